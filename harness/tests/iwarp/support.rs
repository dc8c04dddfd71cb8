//! An engine on a TCP whose bytes the test moves.

use std::cell::RefMut;
use std::iter::from_fn;
use std::net::SocketAddr;
use std::time::Duration;

use keyway::iwarp::{Capacity, Config, Ended, Engine, Tables};
use keyway::state::{Down, Init, Pending, Up};
use keyway::{
    Access, Conn, Cq, Depths, Dial, Done, Event, Grant, Instant, Listener, Nic, Offer, Pd, Qp,
    QpConfig, Rc, Request, Step,
};
use keyway_harness::sim::SimRng;
pub(crate) use keyway_harness::sim::model::{Buf, zeros};
use keyway_harness::sim::tcp::{Buffering, HostTcp, Socket};
use keyway_platform::Heap;
use rand::SeedableRng;

use crate::script::fpdu;

pub(crate) const RING_LEN: usize = 5000;
pub(crate) const RING: Buffering = Buffering::Ring(RING_LEN);
pub(crate) const KEEPS_NOTHING: Buffering = Buffering::Pieces(usize::MAX);

const HERE: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 1);

/// An engine that listens. Its first connection is stream zero.
pub(crate) struct Side {
    pub(crate) nic: Nic<Engine<Heap, HostTcp, SimRng>>,
    pub(crate) pd: Pd,
    pub(crate) cq: Cq,
    pub(crate) listener: Listener,
    pub(crate) now: Instant,
}

/// The READs that each queue pair of a [`Side`] can serve.
pub(crate) const MAX_RESOURCES: u16 = 1024;
pub(crate) const HANDSHAKES: usize = 3;

pub(crate) const fn depths(local_initiator_depth: u16, local_responder_resources: u16) -> Depths {
    Depths { local_initiator_depth, local_responder_resources }
}

pub(crate) fn config(change: impl FnOnce(&mut Config)) -> Config {
    let mut config = Config::DEFAULT;
    change(&mut config);
    config
}

/// Bytes that differ with `seed`, and do not repeat at any marker's distance.
pub(crate) fn pattern(seed: usize, len: usize) -> Buf {
    keyway_harness::sim::model::salted(len, seed)
}

impl Side {
    pub(crate) fn new(config: Config) -> Self {
        Self::on_tcp(KEEPS_NOTHING, config)
    }

    pub(crate) fn on_tcp(buffering: Buffering, config: Config) -> Self {
        let mut capacity = Capacity::default();
        (capacity.queue_pairs, capacity.requests, capacity.regions) = (2, 128, 8);
        (capacity.handshakes, capacity.responder_resources) = (HANDSHAKES, MAX_RESOURCES.into());
        let tcp = HostTcp::scripted(HERE.ip(), buffering);
        let tables = Tables::allocate(&capacity).unwrap();
        let mut nic = Nic::new(Engine::new(config, tables, tcp, SimRng::seed_from_u64(1)));
        let (pd, cq) = (nic.create_pd().unwrap(), nic.create_cq().unwrap());
        let listener = nic.listen(HERE).unwrap();
        Self { nic, pd, cq, listener, now: Instant::ZERO }
    }

    /// Runs until nothing is due.
    pub(crate) fn run(&mut self) {
        self.nic.wake_all();
        self.pass(Duration::ZERO);
    }

    /// Lets time pass, and runs only if the engine has asked to.
    pub(crate) fn pass(&mut self, time: Duration) {
        self.now = self.now + time;
        while self.nic.deadline().is_some_and(|deadline| deadline <= self.now) {
            self.nic.run(self.now);
        }
    }

    pub(crate) fn socket(&mut self) -> RefMut<'_, Socket> {
        self.nic.tcp_mut().socket(0)
    }

    pub(crate) fn sockets(&mut self) -> usize {
        self.nic.tcp_mut().streams()
    }

    pub(crate) fn hear(&mut self, bytes: &[u8]) {
        self.socket().inbox.extend(bytes);
        self.run();
    }

    pub(crate) fn hear_segments(&mut self, segments: &[Vec<u8>]) {
        segments.iter().for_each(|segment| self.hear(&fpdu(segment)));
    }

    pub(crate) fn hear_end(&mut self, ended: Ended) {
        self.socket().ended = Some(ended);
        self.run();
    }

    /// What it has sent since the last call.
    pub(crate) fn said(&mut self) -> Vec<u8> {
        self.run();
        std::mem::take(&mut self.socket().outbox)
    }

    pub(crate) fn qp(&mut self) -> Qp<Rc, Init> {
        self.nic.open(&QpConfig::new(&self.pd, &self.cq), Access::ALL).unwrap()
    }

    pub(crate) fn grant(&mut self, buffer: Buf, access: Access) -> Grant {
        self.nic.grant(&self.pd, buffer, access).unwrap()
    }

    pub(crate) fn dial(&mut self, offer: Offer<'_>) -> Conn<Pending> {
        let qp = self.qp();
        self.nic.connect(qp, HERE, &Dial::new(offer)).unwrap()
    }

    /// Dials with the default offer, and the peer answers with `reply`.
    pub(crate) fn replied(&mut self, reply: &[u8]) -> Conn<Pending> {
        let conn = self.dial(Offer::DEFAULT);
        self.said();
        self.hear(reply);
        conn
    }

    /// A peer connects, and sends `bytes`.
    pub(crate) fn call(&mut self, bytes: &[u8]) {
        self.nic.tcp_mut().call(HERE, bytes);
    }

    /// The same, and the request that comes of it.
    pub(crate) fn called(&mut self, bytes: &[u8]) -> Option<Request> {
        self.call(bytes);
        self.run();
        self.nic.incoming(&self.listener)
    }

    pub(crate) fn accept(&mut self, request: Request, depths: Depths) -> Conn<Pending> {
        let qp = self.qp();
        self.nic.accept(request, qp, &Offer::DEFAULT.depths(depths)).unwrap()
    }

    #[track_caller]
    pub(crate) fn up(&mut self, conn: Conn<Pending>) -> Conn<Up> {
        assert!(self.events().contains(&Event::Established(conn.id())));
        match self.nic.advance(conn) {
            Step::Up(conn) => conn,
            other => panic!("{other:?}"),
        }
    }

    #[track_caller]
    pub(crate) fn down(&mut self, conn: Conn<Pending>) -> Conn<Down> {
        let Step::Down(conn) = self.nic.advance(conn) else { panic!("it is not down") };
        assert!(self.events().contains(&Event::Closed(conn.id(), conn.reason())));
        conn
    }

    pub(crate) fn depths(&self, conn: &Conn<Up>) -> Option<Depths> {
        self.nic.terms(conn).unwrap().depths
    }

    pub(crate) fn events(&mut self) -> Vec<Event> {
        from_fn(|| self.nic.poll_event(&self.cq)).collect()
    }

    pub(crate) fn done(&mut self) -> Vec<Done<Buf>> {
        from_fn(|| self.nic.poll(&self.cq)).collect()
    }
}

/// Carries bytes both ways until both sides are silent, in pieces of the lengths that `cut` gives.
pub(crate) fn converse(sides: [&mut Side; 2], mut cut: impl FnMut() -> usize) {
    let [mut from, mut to] = sides;
    let mut silences = 0;
    while silences < 2 {
        let said = from.said();
        silences = if said.is_empty() { silences + 1 } else { 0 };
        let mut rest = &said[..];
        while !rest.is_empty() {
            to.hear(rest.split_off(..cut().min(rest.len())).unwrap());
        }
        (from, to) = (to, from);
    }
}

/// Connects two engines. Also returns the depths in the request.
pub(crate) fn join(
    [client, server]: [&mut Side; 2],
    [calling, answering]: [Depths; 2],
    cut: impl FnMut() -> usize,
) -> ([Conn<Up>; 2], Option<Depths>) {
    let called = client.dial(Offer::DEFAULT.depths(calling));
    let request = server.called(&client.said()).unwrap();
    let asked = request.terms().depths;
    let accepted = server.accept(request, answering);
    converse([client, server], cut);
    ([client.up(called), server.up(accepted)], asked)
}
