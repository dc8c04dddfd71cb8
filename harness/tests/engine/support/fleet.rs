//! A client with connections to any number of servers, all made by the CM, and bulk work on them.

use std::net::SocketAddr;
use std::time::Duration;

use keyway::roce::{Capacity, Config, Counters};
use keyway::state::Up;
use keyway::{
    Access, Conn, Cq, Dial, Done, Event, Failure, Grant, Listener, Mtu, Offer, Pd, Piece, QpConfig,
    Rc, Step, Work,
};
use keyway_harness::sim::{HostId, Network};

use super::{Buf, address, pattern, zeros};

/// The size of each host's region, and so of the longest message.
pub(crate) const REGION: usize = 1 << 20;
pub(crate) const CLIENT: HostId = HostId(0);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Verb {
    Write,
    Read,
}

struct Node {
    pd: Pd,
    cq: Cq,
    listener: Listener,
    /// What it sends from, and what it receives into.
    regions: [Grant; 2],
}

/// A connection's two ends, the client's first, and what the client has got done on it.
pub(crate) struct Flow {
    pub(crate) ends: [Conn<Up>; 2],
    server: HostId,
    pub(crate) outstanding: usize,
    pub(crate) done: usize,
    pub(crate) failure: Option<Failure>,
}

pub(crate) struct Fleet {
    pub(crate) net: Network,
    pub(crate) dial: Dial<'static>,
    pub(crate) flows: Vec<Flow>,
    nodes: Vec<Node>,
}

impl Fleet {
    /// A client and `servers`, with the default settings but for what `tune` changes.
    pub(crate) fn new(seed: u64, servers: u8, tune: impl Fn(&mut Config, &mut Capacity)) -> Self {
        let mut net = Network::new(seed);
        net.keeps_alive = true;
        let nodes = (1..=servers + 1).map(|number| {
            let at = SocketAddr::new(address(number, false), 7174);
            let (mut config, mut capacity) =
                (Config::new(at.ip(), Mtu::B1024), Capacity::default());
            tune(&mut config, &mut capacity);
            let host = net.add_with(config, capacity).unwrap();
            let nic = &mut net[host];
            let (pd, cq) = (nic.create_pd().unwrap(), nic.create_cq().unwrap());
            let regions = [(pattern(REGION), Access::READ), (zeros(REGION), Access::WRITE)]
                .map(|(bytes, access)| nic.grant(&pd, bytes, access).unwrap());
            Node { pd, cq, listener: nic.listen(at).unwrap(), regions }
        });
        Self { nodes: nodes.collect(), net, dial: Dial::DEFAULT, flows: Vec::new() }
    }

    /// One server, and the default settings.
    pub(crate) fn pair(seed: u64) -> Self {
        Self::new(seed, 1, |_, _| ())
    }

    /// Adds a flow to `server`, whose queue pairs give their peers `access`.
    pub(crate) fn connect(&mut self, server: HostId, access: Access) {
        let (net, listener) = (&mut self.net, &self.nodes[server.0].listener);
        let [ours, theirs] = [CLIENT, server].map(|host| {
            let Node { pd, cq, .. } = &self.nodes[host.0];
            net[host].open::<Rc>(&QpConfig::new(pd, cq), access).unwrap()
        });
        let ours = net[CLIENT].connect(ours, listener.address(), &self.dial).unwrap();
        let request = net.run_until(|net| net[server].incoming(listener)).unwrap();
        let theirs = net[server].accept(request, theirs, &Offer::DEFAULT).unwrap();
        let ends = [(CLIENT, ours), (server, theirs)].map(|(host, conn)| {
            let Ok(Step::Up(conn)) = net.establish(host, conn) else { panic!("no connection") };
            while net[host].poll_event(&self.nodes[host.0].cq).is_some() {}
            conn
        });
        self.flows.push(Flow { ends, server, outstanding: 0, done: 0, failure: None });
    }

    pub(crate) fn post(&mut self, flow: usize, verb: Verb, len: usize) {
        let Flow { ends: [conn, _], server, outstanding, .. } = &mut self.flows[flow];
        let [[source, sink], [their_source, their_sink]] =
            [CLIENT, *server].map(|host| &self.nodes[host.0].regions);
        let (nic, tag) = (&mut self.net[CLIENT], flow as u64);
        if verb == Verb::Write {
            let work = Work::write(Piece::region(source, ..len), their_sink.remote());
            nic.post(conn.qp(), work.tag(tag)).unwrap();
        } else {
            let work = Work::read(Piece::region(sink, ..len), their_source.remote());
            nic.post(conn.qp(), work.tag(tag)).unwrap();
        }
        *outstanding += 1;
    }

    pub(crate) fn poll(&mut self) -> Option<Done<Buf>> {
        self.net[CLIENT].poll(&self.nodes[0].cq)
    }

    /// Runs until the client has a completion, and returns its flow.
    pub(crate) fn next_done(&mut self) -> usize {
        let done = self.net.run_until(|net| net[CLIENT].poll(&self.nodes[0].cq)).unwrap();
        let flow = &mut self.flows[done.tag as usize];
        flow.outstanding -= 1;
        flow.done += usize::from(done.result.is_ok());
        flow.failure = flow.failure.or(done.result.err());
        done.tag as usize
    }

    /// Runs until all that is posted has completed, and says how long that took.
    pub(crate) fn finish(&mut self) -> Duration {
        let start = self.net.now();
        for _ in 0..self.flows.iter().map(|flow| flow.outstanding).sum() {
            self.next_done();
        }
        self.net.now().since(start)
    }

    /// Moves `count` whole regions on the first flow, checks the bytes, and says how long it took.
    pub(crate) fn transfer(&mut self, verb: Verb, count: usize) -> Duration {
        (0..count).for_each(|_| self.post(0, verb, REGION));
        let (time, mut arrived) = (self.finish(), zeros(REGION));
        assert_eq!(self.flows[0].failure, None);
        let host = if verb == Verb::Write { self.flows[0].server } else { CLIENT };
        self.net[host].copy_out(&self.nodes[host.0].regions[1], 0, &mut arrived).unwrap();
        assert!(arrived == pattern(REGION));
        time
    }

    /// Runs until `host` has an event, or for `limit`.
    pub(crate) fn next_event(&mut self, host: HostId, limit: Duration) -> Option<Event> {
        let end = self.net.now() + limit;
        loop {
            let event = self.net[host].poll_event(&self.nodes[host.0].cq);
            if event.is_some() || self.net.now() >= end {
                return event;
            }
            self.net.advance(end);
        }
    }

    pub(crate) fn counters(&self, host: HostId) -> &Counters {
        self.net[host].backend().counters()
    }
}
