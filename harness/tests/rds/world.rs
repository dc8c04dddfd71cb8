//! Endpoints on a simulated network. Each is polled only as its documentation asks.

use std::net::{IpAddr, SocketAddr};
use std::ops::{Index, IndexMut};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use keyway::rds::{
    Capacity, Config, Datagram, Event, Message, Rds, Reason, Socket, Tables, Version, queue_len,
};
use keyway::{Backend, Error, Instant, Nic, Refused};
pub(crate) use keyway_harness::sim::model::{Buf as Bytes, salted as pattern, zeros};
use keyway_harness::sim::{Frame, HostId, Network, SimNic, SimRng, Verdict};
use keyway_platform::Heap;
use rand::SeedableRng;

pub(crate) const PORT: u16 = 4000;
pub(crate) const A: usize = 0;
pub(crate) const B: usize = 1;

pub(crate) fn ipv4(node: usize) -> IpAddr {
    [10, 0, 0, node as u8 + 1].into()
}

/// All that can differ between endpoints.
#[derive(Clone, Copy)]
pub(crate) struct Setup {
    pub(crate) config: Config,
    pub(crate) capacity: Capacity,
    pub(crate) queue: usize,
}

impl Setup {
    pub(crate) fn at(address: IpAddr) -> Self {
        let mut capacity = Capacity::default();
        capacity.connections = 2;
        Self { config: Config::new(address), capacity, queue: queue_len(3, 1 << 20) }
    }

    pub(crate) fn open(
        &self,
        nic: &mut Nic<impl Backend<Buf = Bytes>>,
        seed: u64,
    ) -> Result<Rds<Heap>, Error> {
        let memory = zeros(self.config.memory_len(self.capacity.connections));
        let (tables, rng) = (Tables::allocate(&self.capacity)?, &mut SimRng::seed_from_u64(seed));
        Rds::open(nic, &self.config, tables, memory, rng).map_err(Refused::give_up)
    }
}

/// An endpoint with a socket at [`PORT`], and the events that it has reported.
pub(crate) struct Node {
    pub(crate) host: HostId,
    pub(crate) setup: Setup,
    pub(crate) rds: Rds<Heap>,
    pub(crate) socket: Socket,
    /// Whether it is no longer polled. Its NIC runs on.
    pub(crate) is_stopped: bool,
    pub(crate) sent: Vec<(Message<Bytes>, Result<(), Reason>)>,
    pub(crate) ups: Vec<(u8, Version)>,
    pub(crate) downs: Vec<Reason>,
    pub(crate) uncongested: usize,
    pub(crate) maybe_repeated: usize,
    pub(crate) maybe_lost: usize,
}

impl Node {
    fn open(net: &mut Network, host: HostId, setup: Setup) -> Self {
        let seed = setup.config.address.to_string().bytes().map(u64::from).sum();
        let mut rds = setup.open(&mut net[host], seed).unwrap();
        let socket = rds.bind(PORT, zeros(setup.queue)).unwrap();
        Self {
            host,
            setup,
            rds,
            socket,
            is_stopped: false,
            sent: vec![],
            ups: vec![],
            downs: vec![],
            uncongested: 0,
            maybe_repeated: 0,
            maybe_lost: 0,
        }
    }

    pub(crate) fn address(&self) -> SocketAddr {
        (self.setup.config.address, PORT).into()
    }

    pub(crate) fn recv(&mut self) -> Option<Datagram<'_>> {
        self.rds.recv_from(&self.socket)
    }

    pub(crate) fn take(&mut self) -> Option<Bytes> {
        self.recv().map(|datagram| datagram.bytes.into())
    }

    fn poll(&mut self, nic: &mut SimNic, now: Instant) {
        while let Some(event) = self.rds.poll(nic, now) {
            match event {
                Event::Sent { message, result } => self.sent.push((message, result)),
                Event::Up(peer, version) => self.ups.push((peer.tos, version)),
                Event::Down(_, reason) => self.downs.push(reason),
                Event::Uncongested(_) => self.uncongested += 1,
                Event::MaybeRepeated(_) => self.maybe_repeated += 1,
                Event::MaybeLost(_) => self.maybe_lost += 1,
                other => panic!("{other:?}"),
            }
        }
        assert!(self.rds.deadline().is_none_or(|due| due > now), "an endpoint spins at {now:?}");
    }
}

pub(crate) struct World {
    pub(crate) net: Network,
    pub(crate) nodes: Vec<Node>,
}

impl World {
    /// Two endpoints, each set up by `change`.
    pub(crate) fn pair(seed: u64, change: impl Fn(usize, &mut Setup)) -> Self {
        let mut world = Self::new(seed);
        for node in [A, B] {
            let mut setup = Setup::at(ipv4(node));
            change(node, &mut setup);
            world.add(setup);
        }
        world
    }

    pub(crate) fn new(seed: u64) -> Self {
        Self { net: Network::new(seed), nodes: Vec::new() }
    }

    pub(crate) fn add(&mut self, setup: Setup) -> usize {
        let host = self.net.add(setup.config.address);
        self.add_on(host, setup)
    }

    pub(crate) fn add_on(&mut self, host: HostId, setup: Setup) -> usize {
        self.nodes.push(Node::open(&mut self.net, host, setup));
        self.nodes.len() - 1
    }

    /// Replaces an endpoint and its engine with ones that remember nothing.
    pub(crate) fn restart(&mut self, node: usize) {
        let Node { host, setup, .. } = self[node];
        self.net.restart(host);
        self.nodes[node] = Node::open(&mut self.net, host, setup);
    }

    /// Lets every frame pass, and records what `pick` makes of each.
    pub(crate) fn record<T: 'static>(
        &mut self,
        pick: fn(&Frame) -> Option<T>,
    ) -> Receiver<(Instant, T)> {
        let (log, seen) = channel();
        self.net.tap(move |now, frame| {
            pick(frame).and_then(|it| log.send((now, it)).ok());
            Verdict::Pass
        });
        seen
    }

    pub(crate) fn parts(&mut self, node: usize) -> (&mut Rds<Heap>, &mut SimNic) {
        let Node { rds, host, .. } = &mut self.nodes[node];
        (rds, &mut self.net[*host])
    }

    pub(crate) fn send_to(
        &mut self,
        from: usize,
        to: SocketAddr,
        message: impl Into<Message<Bytes>>,
    ) -> Result<(), Refused<Message<Bytes>>> {
        let Node { rds, socket, .. } = &mut self[from];
        rds.send_to(socket, to, message)
    }

    /// Sends from one of a pair to the other.
    #[track_caller]
    pub(crate) fn send(&mut self, from: usize, message: impl Into<Message<Bytes>>) {
        self.send_to(from, self[1 - from].address(), message).unwrap();
    }

    #[track_caller]
    pub(crate) fn receive(&mut self, node: usize) -> Bytes {
        self.until(|world| world[node].take())
    }

    /// Sends a datagram, and checks that it is the next to arrive.
    #[track_caller]
    pub(crate) fn deliver(&mut self, from: usize, bytes: &[u8]) {
        self.send(from, Bytes::from(bytes));
        assert!(*self.receive(1 - from) == *bytes);
    }

    #[track_caller]
    pub(crate) fn settle(&mut self) {
        self.until(|world| world.nodes.iter().all(|node| node.rds.is_settled()).then_some(()));
    }

    #[track_caller]
    pub(crate) fn until<T>(&mut self, check: impl FnMut(&mut Self) -> Option<T>) -> T {
        self.within(Duration::from_secs(600), check).expect("it never happened")
    }

    pub(crate) fn run_for(&mut self, time: Duration) {
        self.within(time, |_| None::<()>);
    }

    pub(crate) fn within<T>(
        &mut self,
        time: Duration,
        mut check: impl FnMut(&mut Self) -> Option<T>,
    ) -> Option<T> {
        let end = self.net.now() + time;
        loop {
            let now = self.net.now();
            let running = self.nodes.iter_mut().filter(|node| !node.is_stopped);
            running.for_each(|node| node.poll(&mut self.net[node.host], now));
            let answer = check(self);
            if answer.is_some() || now >= end {
                return answer;
            }
            let running = self.nodes.iter().filter(|node| !node.is_stopped);
            let due = running.filter_map(|node| node.rds.deadline()).fold(end, Ord::min);
            if due > now {
                self.net.advance(due);
            }
        }
    }
}

impl Index<usize> for World {
    type Output = Node;

    fn index(&self, node: usize) -> &Node {
        &self.nodes[node]
    }
}

impl IndexMut<usize> for World {
    fn index_mut(&mut self, node: usize) -> &mut Node {
        &mut self.nodes[node]
    }
}
