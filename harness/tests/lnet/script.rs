//! A stand-in for Lustre. It lays its messages out by hand, with none of keyway's LNet code.

use keyway::lnet::Peer;
use keyway::state::{Init, Pending, Up};
use keyway::{
    Access, Conn, Cq, Depths, Dial, Grant, Listener, Offer, Pd, Qp, QpConfig, Rc, Remote, Request,
    Step, Work, WorkKind,
};
use keyway_harness::sim::{HostId, SimNic};

pub(crate) use crate::stand_in::layout::*;
use crate::stand_in::model::{Act, Model};
use crate::world::{A, Buf, Setup, THERE, World, address, zeros};

/// The number of the script's host.
pub(crate) const SCRIPT: usize = 8;
/// NIDs and incarnations: keyway's node, then the script.
pub(crate) const KEYWAY: [u64; 2] = [0x0005_0000_C000_0201, Setup::KEYWAY.incarnation];
pub(crate) const LUSTRE: [u64; 2] = [0x0005_0000_C000_0209, 1_700_000_000_000_000];
pub(crate) const COOKIE: &[u8] = b"a cookie";
pub(crate) const HANDLE: &[u8] = b"a 16-byte handle";

/// From the script to keyway's node, and back.
pub(crate) const IN: [[u64; 2]; 2] = [LUSTRE, KEYWAY];
pub(crate) const OUT: [[u64; 2]; 2] = [KEYWAY, LUSTRE];

pub(crate) fn put(ends: [[u64; 2]; 2], handle: &[u8], len: u64) -> Vec<u8> {
    header(ends, [1, len], handle, &[(THERE.match_bits, 8), (77, 8), (9, 4), (5, 4)])
}

pub(crate) fn get(ends: [[u64; 2]; 2], handle: &[u8], len: u64) -> Vec<u8> {
    header(ends, [2, 0], handle, &[(THERE.match_bits, 8), (9, 4), (5, 4), (len, 4)])
}

pub(crate) fn ack(ends: [[u64; 2]; 2], handle: &[u8], len: u64) -> Vec<u8> {
    header(ends, [0, 0], handle, &[(THERE.match_bits, 8), (len, 4)])
}

/// The place and the length in a descriptor of keyway's that has one fragment.
#[track_caller]
pub(crate) fn sole_fragment(descriptor: &[u8]) -> (Remote, usize) {
    let [fragment] = fragments(descriptor).try_into().unwrap();
    fragment
}

/// The script's host, in a world whose node `A` is the one under test.
pub(crate) struct Script {
    pub(crate) world: World,
    pub(crate) order: Order,
    /// The credits that keyway has returned in all.
    pub(crate) returned: u32,
    pub(crate) conn: Option<Conn<Up>>,
    host: HostId,
    pd: Pd,
    cq: Cq,
    listener: Listener,
}

impl Script {
    pub(crate) fn new(order: Order, setups: &[Setup]) -> Self {
        let mut world = World::new(0, setups);
        let host = world.add_host(SCRIPT);
        let nic = &mut world.net[host];
        let (pd, cq) = (nic.create_pd().unwrap(), nic.create_cq().unwrap());
        let listener = nic.listen(address(SCRIPT).into()).unwrap();
        Self { world, order, returned: 0, conn: None, host, pd, cq, listener }
    }

    /// Connected at `depth` to a node with the extensions, which it must not use here.
    pub(crate) fn connected(order: Order, depth: u64) -> (Self, Peer<Up>) {
        let mut script = Self::new(order, &[Setup::KEYWAY; 2]);
        script.dial(&script.request(depth)).unwrap();
        let peer = script.world.accepted(A);
        (script, peer)
    }

    /// Being dialled by a node that is made as `setup` says.
    pub(crate) fn dialled(setup: Setup) -> (Self, Peer<Pending>) {
        let mut script = Self::new(Little, &[setup]);
        let pending = script.world[A].connect(address(SCRIPT)).unwrap();
        (script, pending)
    }

    pub(crate) fn nic(&mut self) -> &mut SimNic {
        &mut self.world.net[self.host]
    }

    pub(crate) fn request(&self, depth: u64) -> Vec<u8> {
        self.order.message([LUSTRE, [KEYWAY[0], 0]], CONNREQ, &[&self.order.terms(depth, 257)])
    }

    fn open(&mut self) -> Qp<Rc, Init> {
        let config = QpConfig::new(&self.pd, &self.cq).depths(64, 18);
        let qp = self.nic().open(&config, Access::WRITE).unwrap();
        (0..18).for_each(|_| self.nic().post(&qp, Work::recv(zeros(4096))).unwrap());
        qp
    }

    /// Returns the private data of the acceptance, or of the rejection.
    pub(crate) fn dial(&mut self, request: &[u8]) -> Result<Vec<u8>, Vec<u8>> {
        let (qp, offer) = (self.open(), Offer::DEFAULT.depths(Depths::both(0)));
        let dial = Dial::new(offer.private_data(request));
        let pending = self.nic().connect(qp, address(A).into(), &dial).unwrap();
        self.establish(pending)
    }

    fn establish(&mut self, conn: Conn<Pending>) -> Result<Vec<u8>, Vec<u8>> {
        let (host, mut pending, mut data) = (self.host, Some(conn), Vec::new());
        let step = self.world.run_until(|world| {
            match world.net[host].advance_with(pending.take()?, |bytes| data = bytes.to_vec()) {
                Step::Wait(conn) => pending = Some(conn),
                Step::Up(conn) => return Some(Ok(conn)),
                Step::Down(conn) => return Some(Err(conn)),
            }
            None
        });
        match step {
            Ok(conn) => self.conn = Some(conn),
            Err(conn) => return self.nic().discard(conn).map(|()| Err(data)).unwrap(),
        }
        Ok(data)
    }

    /// Waits for keyway's next attempt to connect, and returns its CONNREQ too.
    pub(crate) fn called(&mut self) -> (Request, Vec<u8>) {
        let (host, listener) = (self.host, &self.listener);
        let request = self.world.run_until(|world| world.net[host].incoming(listener));
        let hello = self.nic().private_data(&request).to_vec();
        (request, hello)
    }

    /// Rejects the next attempt, and returns its CONNREQ.
    pub(crate) fn reject(&mut self, rejection: &[u8]) -> Vec<u8> {
        let (request, hello) = self.called();
        self.nic().reject(request, rejection).unwrap();
        hello
    }

    pub(crate) fn accept(&mut self, request: Request, answer: &[u8]) {
        let (qp, offer) = (self.open(), Offer::DEFAULT.depths(Depths::both(0)));
        let pending = self.nic().accept(request, qp, &offer.private_data(answer)).unwrap();
        // A bad answer may be hung up on before it is confirmed.
        let _ = self.establish(pending);
    }

    pub(crate) fn grant(&mut self, len: usize) -> Grant {
        let nic = &mut self.world.net[self.host];
        nic.grant_at(&self.pd, zeros(len), Access::WRITE, 0xFFFF_8880_0000_0123).unwrap()
    }

    pub(crate) fn write(&mut self, bytes: Buf, to: Remote) {
        let qp = self.conn.as_ref().unwrap().qp();
        self.world.net[self.host].post(qp, Work::write(bytes, to)).unwrap();
    }

    pub(crate) fn send_bytes(&mut self, bytes: Vec<u8>) {
        let qp = self.conn.as_ref().unwrap().qp();
        self.world.net[self.host].post(qp, Work::send(Buf::from(bytes))).unwrap();
    }

    pub(crate) fn send(&mut self, kind: u8, credits: u8, body: &[&[u8]]) {
        let mut message = self.order.message(IN, kind, body);
        message[7] = credits;
        self.send_bytes(message);
    }

    /// A message that has arrived. Its credits are counted, and then blanked.
    pub(crate) fn arrived(&mut self) -> Option<Vec<u8>> {
        let (nic, cq) = (&mut self.world.net[self.host], &self.cq);
        let done = std::iter::from_fn(|| nic.poll(cq))
            .find(|done| done.kind == WorkKind::Recv && done.result.is_ok())?;
        let len = done.result.unwrap().len;
        let buffer = done.into_buffer().unwrap();
        let mut message = buffer[..len].to_vec();
        // After a second dial the buffer may be the first connection's, and then has no place.
        let _ = nic.post(self.conn.as_ref().unwrap().qp(), Work::recv(buffer));
        self.returned += u32::from(std::mem::take(&mut message[7]));
        Some(message)
    }

    /// What keyway sends in the next few milliseconds, but for NOOPs.
    pub(crate) fn all_sent(&mut self) -> Vec<Vec<u8>> {
        self.world.run_for(std::time::Duration::from_millis(5));
        std::iter::from_fn(|| self.arrived()).filter(|message| message[6] != NOOP).collect()
    }

    /// Lets `model` answer all that keyway sends, until both are quiet. Returns how many NOOPs the
    /// model has sent, which it stops doing at 100.
    pub(crate) fn serve(&mut self, model: &mut Model) -> usize {
        let mut noops = 0;
        loop {
            let mut acts: Vec<_> = self.all_sent().iter().flat_map(|it| model.take(it)).collect();
            if acts.is_empty() && noops < 100 {
                acts.extend(model.noop());
                noops += acts.len();
            }
            if acts.is_empty() {
                return noops;
            }
            for act in acts {
                match act {
                    Act::Send(message) => self.send_bytes(message),
                    Act::Write(to, bytes) => self.write(bytes.into(), to),
                }
            }
        }
    }

    /// The body of the one message that keyway sends next, whose front must be right for `kind`.
    #[track_caller]
    pub(crate) fn receive(&mut self, kind: u8) -> Vec<u8> {
        let [message] = self.all_sent().try_into().unwrap();
        assert_eq!(message, Little.message(OUT, kind, &[&message[48..]]));
        message[48..].to_vec()
    }

    #[track_caller]
    pub(crate) fn expect(&mut self, kind: u8, body: &[&[u8]]) {
        assert_eq!(self.receive(kind), body.concat());
    }
}
