//! What the topics share.

pub(crate) mod cm;
pub(crate) mod fleet;
pub(crate) mod mutate;
pub(crate) mod rig;
pub(crate) mod script;
pub(crate) mod traffic;

use std::net::IpAddr;
use std::ops::Range;

use keyway::state::{Init, Rts};
use keyway::{Buffer, Mtu, Path, Psn, Qp, Qpn, Rc, Recovery, Requester, Responder};
use keyway_harness::sim::SimNic;
pub(crate) use keyway_harness::sim::address;
pub(crate) use keyway_harness::sim::model::{Buf, pattern, zeros};

/// The seeds `0..count`, or those in `KEYWAY_SEEDS`, such as `17..18`. A failure prints the last.
pub(crate) fn seeds(count: u64) -> impl Iterator<Item = u64> {
    let chosen = std::env::var("KEYWAY_SEEDS").ok().map(|text| -> Range<u64> {
        let (start, end) = text.split_once("..").expect("KEYWAY_SEEDS is START..END");
        start.parse().unwrap()..end.parse().unwrap()
    });
    chosen.unwrap_or(0..count).inspect(|seed| println!("seed {seed}"))
}

/// What an RC queue pair is connected with by hand.
#[derive(Clone, Copy)]
pub(crate) struct Wiring {
    pub(crate) mtu: Mtu,
    pub(crate) send_psn: Psn,
    pub(crate) receive_psn: Psn,
    pub(crate) depth: u16,
    pub(crate) recovery: Recovery,
}

impl Wiring {
    pub(crate) fn connect<B: Buffer>(
        &self,
        nic: &mut SimNic<B>,
        qp: Qp<Rc, Init>,
        peer: IpAddr,
        qpn: Qpn,
    ) -> Qp<Rc, Rts> {
        let path = Path::new(peer, qpn, self.receive_psn, self.mtu);
        let qp = nic.rtr(qp, Responder::new(path, self.depth)).unwrap();
        let mut requester = Requester::new(self.send_psn, self.depth);
        requester.recovery = self.recovery;
        nic.rts(qp, requester).unwrap()
    }
}
