//! The stand-in's connections, on any backend.

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::time::{Duration, Instant};

use keyway::state::{Init, Pending, Up};
use keyway::{
    Access, Conn, Cq, Dial, Listener, Offer, Qp, QpConfig, Rc, Remote, Step, Work, WorkKind,
};
use keyway_platform::Host;

use super::layout::*;
use super::model::Act;

const INCARNATION: u64 = 1_700_000_000_000_000;

fn nid(address: Ipv4Addr) -> u64 {
    5 << 48 | u64::from(address.to_bits())
}

/// The stand-in's host.
pub(crate) struct Hosted<H> {
    pub(crate) host: H,
    address: Ipv4Addr,
    /// Runs the node under test, if that is in this process.
    run_node: Box<dyn FnMut()>,
}

pub(crate) struct Link {
    pub(crate) ends: Ends,
    conn: Conn<Up>,
    cq: Cq,
}

impl<H: Host> Hosted<H> {
    pub(crate) fn new(host: H, address: Ipv4Addr, run_node: impl FnMut() + 'static) -> Self {
        Self { host, address, run_node: Box::new(run_node) }
    }

    #[track_caller]
    pub(crate) fn until<T>(&mut self, mut check: impl FnMut(&mut H) -> Option<T>) -> T {
        let deadline = Instant::now() + Duration::from_secs(60);
        loop {
            (self.run_node)();
            if let Some(answer) = check(&mut self.host) {
                return answer;
            }
            assert!(Instant::now() < deadline, "nothing came in time");
            self.host.wait(Some(Duration::from_millis(1))).unwrap();
        }
    }

    /// Connects at depth 8. With `as_keyway` it claims the extensions, and so may READ.
    pub(crate) fn dial(&mut self, to: SocketAddrV4, as_keyway: bool) -> Link {
        let ends = [[nid(self.address), INCARNATION], [nid(*to.ip()), 0]];
        let mut hello = Little.message(ends, CONNREQ, &[&Little.terms(8, 257)]);
        hello[7] = as_keyway.into();
        let (qp, cq) = self.open();
        let dial = Dial::new(Offer::DEFAULT.private_data(&hello));
        let pending = self.host.nic().connect(qp, SocketAddr::V4(to), &dial).unwrap();
        let (conn, answer) = self.establish(pending);
        Link { ends: [ends[0], [ends[1][0], number(&answer, 24, 8)]], conn, cq }
    }

    /// Accepts the next caller, on its terms.
    pub(crate) fn accept(&mut self, listener: &Listener) -> Link {
        let request = self.until(|host| host.nic().incoming(listener));
        let hello = self.host.nic().private_data(&request).to_vec();
        let caller = [number(&hello, 16, 8), number(&hello, 24, 8)];
        let ends = [[nid(self.address), INCARNATION], caller];
        let answer = Little.message(ends, CONNACK, &[&hello[48..56]]);
        let (qp, cq) = self.open();
        let pending = self.host.nic().accept(request, qp, &Offer::DEFAULT.private_data(&answer));
        Link { ends, conn: self.establish(pending.unwrap()).0, cq }
    }

    fn open(&mut self) -> (Qp<Rc, Init>, Cq) {
        let nic = self.host.nic();
        let (pd, cq) = (nic.create_pd().unwrap(), nic.create_cq().unwrap());
        let qp = nic.open(&QpConfig::new(&pd, &cq).depths(32, 18), Access::WRITE).unwrap();
        for _ in 0..18 {
            let buffer = self.host.alloc(4096).unwrap();
            self.host.nic().post(&qp, Work::recv(buffer)).unwrap();
        }
        (qp, cq)
    }

    fn establish(&mut self, conn: Conn<Pending>) -> (Conn<Up>, Vec<u8>) {
        let (mut pending, mut data) = (Some(conn), Vec::new());
        let conn = self.until(|host| {
            match host.nic().advance_with(pending.take()?, |bytes| data = bytes.to_vec()) {
                Step::Wait(conn) => pending = Some(conn),
                Step::Up(conn) => return Some(conn),
                Step::Down(conn) => panic!("{}", conn.reason()),
            }
            None
        });
        (conn, data)
    }

    pub(crate) fn hang_up(&mut self, link: Link) {
        self.host.nic().discard(link.conn).unwrap();
        let mut cq = Some(link.cq);
        self.until(|host| {
            let (nic, queue) = (host.nic(), cq.take()?);
            while nic.poll(&queue).is_some() || nic.poll_event(&queue).is_some() {}
            nic.destroy_cq(queue).map_err(|refused| cq = Some(refused.back)).ok()
        });
    }

    pub(crate) fn perform(&mut self, link: &Link, act: Act) {
        let (Act::Send(bytes) | Act::Write(_, bytes)) = &act;
        let mut buffer = self.host.alloc(bytes.len()).unwrap();
        buffer.copy_from_slice(bytes);
        let (nic, qp) = (self.host.nic(), link.conn.qp());
        match act {
            Act::Send(_) => nic.post(qp, Work::send(buffer)).unwrap(),
            Act::Write(to, _) => nic.post(qp, Work::write(buffer, to)).unwrap(),
        }
    }

    pub(crate) fn send(&mut self, link: &Link, kind: u8, body: &[&[u8]]) {
        self.perform(link, Act::Send(Little.message(link.ends, kind, body)));
    }

    /// The bytes, unless the READ fails.
    pub(crate) fn read(&mut self, link: &Link, from: Remote, len: usize) -> Option<Vec<u8>> {
        let buffer = self.host.alloc(len).unwrap();
        self.host.nic().post(link.conn.qp(), Work::read(buffer, from)).unwrap();
        let done =
            self.until(|host| host.nic().poll(&link.cq).filter(|done| done.kind == WorkKind::Read));
        done.result.ok()?;
        Some(done.into_buffer()?.to_vec())
    }

    /// The next message that is not a NOOP, or nothing once the connection has ended.
    pub(crate) fn receive(&mut self, link: &Link) -> Option<Vec<u8>> {
        loop {
            let done = self
                .until(|host| host.nic().poll(&link.cq).filter(|done| done.kind == WorkKind::Recv));
            let len = done.result.ok()?.len;
            let buffer = done.into_buffer()?;
            let message = buffer[..len].to_vec();
            self.host.nic().post(link.conn.qp(), Work::recv(buffer)).unwrap();
            if message[6] != NOOP {
                return Some(message);
            }
        }
    }
}
