//! The fabric that carries byte streams between iWARP engines.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use keyway::iwarp::{Capacity, Config, Engine, Revision, RtrKinds, Tables};
use keyway::{Instant, Nic};
use keyway_platform::{Heap, crc32c};
use rand::SeedableRng;

use super::counts::{Count, Counts};
use super::fabric::Fabric;
use super::plan::Plan;
use crate::sim::audit::Audited;
use crate::sim::choices::{Choices, SimRng};
use crate::sim::network::{Faults, SimNic};
use crate::sim::tcp::{HostTcp, Internet, Wake};

type StreamEngine = Engine<Heap<Audited>, HostTcp, SimRng>;

/// iWARP engines on an [`Internet`].
pub struct Streams {
    /// Their sockets.
    pub internet: Rc<RefCell<Internet>>,
    nics: Vec<Nic<StreamEngine>>,
    capacity: Capacity,
    rng: SimRng,
}

impl Streams {
    /// The hosts of `plan`, each with random settings. They suit each other unless it is hostile.
    pub fn new(plan: &Plan, choices: &mut Choices) -> Self {
        let mut rng = SimRng::seed_from_u64(choices.seed());
        let internet =
            Internet::new(plan.start, plan.addresses.clone(), SimRng::from_rng(&mut rng));
        let internet = Rc::new(RefCell::new(internet));
        let mut streams = Self { internet, nics: Vec::new(), capacity: plan.capacity, rng };

        let mut config = Config::DEFAULT;
        config.crc32c = crc32c;
        let revisions =
            [[Revision::Two; 2], [Revision::TwoThenOne; 2], [Revision::TwoThenOne, Revision::One]];
        let mut agreed = None;
        for host in 0..plan.addresses.len() {
            let (revisions, kinds) = *agreed.insert(
                agreed
                    .filter(|_| !plan.is_hostile)
                    .unwrap_or_else(|| (choices.pick(&revisions), choices.below(9))),
            );
            let kinds =
                RtrKinds { write: kinds & 1 != 0, send: kinds & 2 != 0, read: kinds & 4 != 0 };
            config.peer_to_peer = Some(kinds).filter(|it| it.write || it.send || it.read);
            config.revision = choices.pick(&revisions);
            config.extensions = !(plan.is_hostile && choices.one_in(8));
            config.crc = plan.faults.corruption > 0.0 || choices.flip();
            config.markers = choices.flip();
            config.max_segment = choices.pick(&[128, 700, u16::MAX, u16::MAX]);
            let nic = streams.boot(host, config);
            streams.nics.push(nic);
        }
        streams
    }

    fn boot(&mut self, host: usize, config: Config) -> Nic<StreamEngine> {
        let tables = Tables::allocate(&self.capacity).expect("the tables are small");
        let tcp = HostTcp::new(&self.internet, host);
        Nic::new(Engine::new(config, tables, tcp, SimRng::from_rng(&mut self.rng)))
    }

    fn next_engine(&self) -> Option<(Instant, usize)> {
        self.nics.iter().zip(0..).filter_map(|(nic, host)| Some((nic.deadline()?, host))).min()
    }

    /// Tells the engines which of their sockets have news.
    pub fn pass_on_wakes(&mut self) {
        for (host, wake) in self.internet.borrow_mut().wakes.drain(..) {
            match wake {
                Wake::Port(port) => self.nics[host].wake_port(port),
                Wake::Stream(stream) => self.nics[host].wake_stream(stream),
            }
        }
    }
}

impl Fabric for Streams {
    type Backend = StreamEngine;

    fn nic(&mut self, host: usize) -> &mut Nic<StreamEngine> {
        &mut self.nics[host]
    }

    fn roce(&mut self, _: usize) -> Option<&mut SimNic<Audited>> {
        None
    }

    fn now(&self) -> Instant {
        self.internet.borrow().now
    }

    /// An engine runs only when it is woken or its deadline says so.
    fn step(&mut self, limit: Instant) {
        let (socket, engine) = (self.internet.borrow().next(), self.next_engine());
        let times = [socket.map(|(at, _)| at), engine.map(|(at, _)| at)];
        let now = times.into_iter().flatten().fold(limit, Ord::min).max(self.now());
        self.internet.borrow_mut().now = now;
        match (socket, engine) {
            (Some((at, id)), _) if at <= now => self.internet.borrow_mut().serve(id),
            (_, Some((at, host))) if at <= now => self.nics[host].run(now),
            _ => {}
        }
        self.pass_on_wakes();
    }

    fn is_idle(&mut self) -> bool {
        self.internet.borrow().next().is_none() && self.next_engine().is_none()
    }

    fn set_faults(&mut self, faults: Faults) {
        self.internet.borrow_mut().faults = faults;
    }

    fn cut(&mut self, from: usize, to: usize) {
        self.internet.borrow_mut().cuts.insert([from, to]);
    }

    fn heal(&mut self) {
        self.internet.borrow_mut().cuts.clear();
    }

    fn outage(&mut self, host: usize, length: Duration) {
        let end = self.now() + length;
        self.internet.borrow_mut().outages.insert(host, end);
    }

    fn restart(&mut self, host: usize) {
        self.internet.borrow_mut().forget(host);
        self.nics[host] = self.boot(host, *self.nics[host].backend().config());
    }

    fn has_damaged_a_stream(&self) -> bool {
        self.internet.borrow().tally.corrupted > 0
    }

    fn finish(&mut self, counts: &mut Counts) {
        let internet = self.internet.borrow();
        assert!(internet.is_empty(), "a socket is open at the end");
        counts[Count::Splits] += internet.tally.splits;
        counts[Count::Stalls] += internet.tally.stalls;
        counts[Count::Resets] += internet.tally.resets;
        counts[Count::Corrupted] += internet.tally.corrupted;
    }
}
