//! A sensor that streams readings into a host's ring buffer.
//!
//! Each reading is one WRITE, whose immediate data tells the host its number. The host answers with
//! an empty message once it has read the slot, so the sensor never overwrites an unread one.
//!
//! ```console
//! $ cargo run --example sensor roce 127.0.0.2 &
//! $ cargo run --example sensor roce 127.0.0.3 127.0.0.2
//! ```

mod launch;

use std::net::SocketAddr;

use anyhow::{Context, Result, bail, ensure};
use keyway::{
    Access, CloseReason, Dial, Failure, Inline, Offer, Piece, QpConfig, Rc, Refused, Remote, Rkey,
    Step, Work,
};
use keyway_platform::Host;

const SLOTS: u32 = 16;
const READINGS: u32 = 1000;

fn offset_of(number: u32) -> usize {
    (number % SLOTS) as usize * size_of::<u64>()
}

struct Sensor;

impl launch::Example for Sensor {
    fn server(mut host: impl Host, address: SocketAddr) -> Result<()> {
        let memory = host.alloc(SLOTS as usize * size_of::<u64>())?;
        let nic = host.nic();
        let (pd, cq) = (nic.create_pd()?, nic.create_cq()?);
        // The ring starts at address zero, so the sensor needs only its key.
        let ring = nic.grant_at(&pd, memory, Access::WRITE, 0).map_err(Refused::give_up)?;
        let key = ring.remote().rkey.0.to_be_bytes();
        let qp = nic.open::<Rc>(&QpConfig::new(&pd, &cq), Access::WRITE)?;
        for _ in 0..SLOTS {
            nic.post(&qp, Work::recv(Piece::empty())).map_err(Refused::give_up)?;
        }
        let listener = nic.listen(address)?;
        println!("listening on {address}");
        let request = host.next_request(&listener)?;
        let offer = Offer::DEFAULT.private_data(&key);
        let conn = host.nic().accept(request, qp, &offer).map_err(Refused::give_up)?;
        let conn = host.establish(conn)?;

        let (mut count, mut sum) = (0, 0u64);
        loop {
            let number = match host.next_done(&cq)?.result {
                Err(Failure::Flushed) => break,
                result => result?.immediate.context("a message that is no reading")?,
            };
            let (nic, mut reading) = (host.nic(), [0; 8]);
            nic.copy_out(&ring, offset_of(number), &mut reading)?;
            (count, sum) = (count + 1, sum.wrapping_add(u64::from_be_bytes(reading)));
            nic.post(conn.qp(), Work::recv(Piece::empty())).map_err(Refused::give_up)?;
            nic.post(conn.qp(), Work::send(Piece::empty()).unsignalled())
                .map_err(Refused::give_up)?;
        }
        let reason = host.nic().close(conn).map_err(Refused::give_up)?.reason();
        ensure!(
            reason == CloseReason::Peer,
            "the sensor was lost after {count} readings: {reason}"
        );
        println!("{count} readings add up to {sum}");
        Ok(())
    }

    fn client(mut host: impl Host, server: SocketAddr) -> Result<()> {
        let nic = host.nic();
        let (pd, cq) = (nic.create_pd()?, nic.create_cq()?);
        let qp = nic.open::<Rc>(&QpConfig::new(&pd, &cq), Access::NONE)?;
        let mut pending = nic.connect(qp, server, &Dial::DEFAULT).map_err(Refused::give_up)?;
        let mut key = None;
        let conn = loop {
            pending =
                match host.nic().advance_with(pending, |data| key = data.first_chunk().copied()) {
                    Step::Wait(pending) => pending,
                    Step::Up(conn) => break conn,
                    Step::Down(conn) => bail!("no connection: {}", conn.reason()),
                };
            host.wait(None)?;
        };
        let ring = Remote { address: 0, rkey: Rkey(u32::from_be_bytes(key.context("no key")?)) };

        let mut written = 0;
        for read in 0..READINGS {
            while written < READINGS.min(read + SLOTS) {
                let reading = Inline::new(&u64::from(written).pow(2).to_be_bytes());
                let write = Work::write(reading, ring.plus(offset_of(written) as u64));
                let nic = host.nic();
                nic.post(conn.qp(), Work::recv(Piece::empty())).map_err(Refused::give_up)?;
                nic.post(conn.qp(), write.immediate(written).unsignalled())
                    .map_err(Refused::give_up)?;
                written += 1;
            }
            host.next_done(&cq)?.result?;
        }
        Ok(host.nic().discard(conn).map_err(Refused::give_up)?)
    }
}

fn main() -> Result<()> {
    launch::main::<Sensor>()
}
