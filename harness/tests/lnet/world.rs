//! Nodes on a simulated network, and the audit of what they leave behind.

use std::collections::VecDeque;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::num::NonZeroU64;
use std::ops::{Index, IndexMut};
use std::time::Duration;

use keyway::lnet::{
    Address, Capacity, Config, Done, Event, Get, Lnet, MESSAGE_SIZE, Nid, PORT, Peer, Put, Reason,
    Request, Step, Tables,
};
use keyway::state::{Pending, Up};
use keyway::{Access, Instant, Mtu, QpConfig, Rc, roce};
pub(crate) use keyway_harness::sim::model::{Buf, salted as pattern, zeros};
use keyway_harness::sim::{HostId, Network};
use keyway_platform::Heap;

pub(crate) const A: usize = 0;
pub(crate) const B: usize = 1;
pub(crate) const THERE: Address = Address::new(9, 0x1122_3344_5566_7788).at(5);
const QUEUE_PAIRS: usize = 16;
const REGIONS: usize = 64;

pub(crate) fn address(node: usize) -> SocketAddrV4 {
    SocketAddrV4::new(Ipv4Addr::new(192, 0, 2, 1 + node as u8), PORT)
}

pub(crate) fn nid(node: usize) -> Nid {
    Nid::o2ib(*address(node).ip(), 0)
}

/// How a node is made.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Setup {
    pub(crate) depth: u8,
    pub(crate) connections: usize,
    pub(crate) extensions: bool,
    pub(crate) incarnation: u64,
}

impl Setup {
    pub(crate) const KEYWAY: Self =
        Self { depth: 8, connections: 2, extensions: true, incarnation: 0x0102_0304_0506_0708 };
    pub(crate) const PLAIN: Self = Self { extensions: false, ..Self::KEYWAY };
}

pub(crate) struct Node {
    pub(crate) host: HostId,
    pub(crate) lnet: Lnet<Heap>,
    pub(crate) events: VecDeque<Event<Buf>>,
    /// Its program is stopped, and its NIC runs on.
    pub(crate) is_stopped: bool,
    buffers: usize,
}

/// Indexing it by a node's number gives that node's [`Lnet`].
pub(crate) struct World {
    pub(crate) net: Network,
    pub(crate) nodes: Vec<Node>,
}

impl World {
    pub(crate) fn new(seed: u64, setups: &[Setup]) -> Self {
        let mut world = Self { net: Network::new(seed), nodes: Vec::new() };
        for (number, &setup) in setups.iter().enumerate() {
            let host = world.add_host(number);
            let node = world.boot(host, number, setup);
            world.nodes.push(node);
        }
        world
    }

    /// Two nodes, and the token of each for the other.
    pub(crate) fn pair(seed: u64, setup: Setup) -> (Self, [Peer<Up>; 2]) {
        let mut world = Self::new(seed, &[setup; 2]);
        let peers = world.connect(A, B);
        (world, peers)
    }

    pub(crate) fn add_host(&mut self, number: usize) -> HostId {
        let mut capacity = roce::Capacity::default();
        (capacity.queue_pairs, capacity.regions, capacity.requests) = (QUEUE_PAIRS, REGIONS, 512);
        let config = roce::Config::new((*address(number).ip()).into(), Mtu::B4096);
        self.net.add_with(config, capacity).unwrap()
    }

    fn boot(&mut self, host: HostId, number: usize, setup: Setup) -> Node {
        let incarnation = NonZeroU64::new(setup.incarnation).unwrap();
        let mut config = Config::new(*address(number).ip(), incarnation);
        config.extensions = setup.extensions;
        let mut capacity = Capacity::default();
        (capacity.queue_depth, capacity.connections) = (setup.depth, setup.connections);
        let nic = &mut self.net[host];
        let mut lnet = Lnet::new(nic, config, Tables::allocate(&capacity).unwrap()).unwrap();
        let buffers = lnet.buffers_wanted();
        (0..buffers).for_each(|_| lnet.provide(zeros(MESSAGE_SIZE)).unwrap());
        lnet.listen(nic, PORT).unwrap();
        Node { host, lnet, events: VecDeque::new(), is_stopped: false, buffers }
    }

    /// Kills a node with no goodbye, and starts another in its place.
    pub(crate) fn restart(&mut self, node: usize, setup: Setup) {
        let host = self.nodes[node].host;
        self.net.restart(host);
        self.nodes[node] = self.boot(host, node, setup);
    }

    fn poll(&mut self) {
        let now = self.net.now();
        for Node { host, lnet, events, .. } in self.nodes.iter_mut().filter(|it| !it.is_stopped) {
            events.extend(std::iter::from_fn(|| lnet.poll(&mut self.net[*host], now)));
        }
    }

    /// Goes to the next packet or deadline, but not beyond `limit`.
    fn step(&mut self, limit: Instant) {
        let running = self.nodes.iter().filter(|node| !node.is_stopped);
        let deadlines = running.filter_map(|node| node.lnet.deadline());
        self.net.advance(deadlines.fold(limit, Instant::min));
    }

    /// Runs until `ready` has an answer, which must come within five virtual minutes.
    #[track_caller]
    pub(crate) fn run_until<T>(&mut self, mut ready: impl FnMut(&mut Self) -> Option<T>) -> T {
        let limit = self.net.now() + Duration::from_secs(300);
        loop {
            self.poll();
            if let Some(answer) = ready(self) {
                return answer;
            }
            assert!(self.net.now() < limit, "it never happened");
            self.step(limit);
        }
    }

    pub(crate) fn run_for(&mut self, time: Duration) {
        let end = self.net.now() + time;
        while self.net.now() < end {
            self.poll();
            self.step(end);
        }
        self.poll();
    }

    #[track_caller]
    pub(crate) fn event(&mut self, node: usize) -> Event<Buf> {
        self.run_until(|world| world.nodes[node].events.pop_front())
    }

    /// Dials, and returns the dialler's token for the peer, or why there is none.
    #[track_caller]
    pub(crate) fn dial(&mut self, from: usize, to: usize) -> Result<Peer<Up>, Reason> {
        let pending = self[from].connect(address(to)).unwrap();
        self.outcome(from, pending)
    }

    #[track_caller]
    pub(crate) fn outcome(
        &mut self,
        node: usize,
        pending: Peer<Pending>,
    ) -> Result<Peer<Up>, Reason> {
        match (self.event(node), self[node].advance(pending)) {
            (Event::Up(named), Step::Up(peer)) if named == peer.nid() => Ok(peer),
            (Event::Down(_, told), Step::Down(reason)) if told == reason => Err(reason),
            other => panic!("{other:?}"),
        }
    }

    #[track_caller]
    pub(crate) fn connect(&mut self, from: usize, to: usize) -> [Peer<Up>; 2] {
        [self.dial(from, to).unwrap(), self.accepted(to)]
    }

    /// Checks that a peer answers, and that the node has no other news.
    #[track_caller]
    pub(crate) fn ping(&mut self, node: usize, peer: &Peer<Up>) {
        self[node].get(peer, Address::PING, zeros(48)).unwrap();
        assert_eq!(self.done(node).result, Ok(48));
    }

    /// What `work` returns, which must take less than so many virtual seconds.
    #[track_caller]
    pub(crate) fn within<T>(&mut self, seconds: f64, work: impl FnOnce(&mut Self) -> T) -> T {
        let (started, outcome) = (self.net.now(), work(self));
        let taken = self.net.now().since(started);
        assert!(taken.as_secs_f64() < seconds, "it took {taken:?}");
        outcome
    }

    /// Stops every node, and checks that all its buffers, grants and queue pairs are free.
    #[track_caller]
    pub(crate) fn audit(mut self) {
        self.net.heal();
        for node in &mut self.nodes {
            node.is_stopped = false;
            node.lnet.stop(&mut self.net[node.host]);
        }
        self.run_until(|world| world.nodes.iter().all(|node| node.lnet.is_idle()).then_some(()));
        self.net.settle().unwrap();
        for Node { host, lnet, events, buffers, .. } in self.nodes {
            assert!(events.iter().all(|event| !matches!(event, Event::Done(_))), "{events:?}");
            let nic = &mut self.net[host];
            assert_eq!(lnet.destroy(nic).unwrap().count(), buffers);
            let (pd, cq) = (nic.create_pd().unwrap(), nic.create_cq().unwrap());
            assert!((0..REGIONS).all(|_| nic.grant(&pd, zeros(1), Access::NONE).is_ok()));
            let config = QpConfig::new(&pd, &cq).depths(1, 1);
            assert!((0..QUEUE_PAIRS).all(|_| nic.create_qp::<Rc>(&config).is_ok()));
        }
    }
}

macro_rules! expectations {
    ($($name:ident: $pattern:pat => $value:ident: $kind:ty;)*) => {
        /// A node's next event, which must be of this kind.
        impl World {$(
            #[track_caller]
            pub(crate) fn $name(&mut self, node: usize) -> $kind {
                match self.event(node) {
                    $pattern => $value,
                    other => panic!("node {node} had {other:?}"),
                }
            }
        )*}
    };
}

expectations! {
    accepted: Event::Accepted(peer) => peer: Peer<Up>;
    put_request: Event::Put(request) => request: Request<Put>;
    get_request: Event::Get(request) => request: Request<Get>;
    done: Event::Done(done) => done: Done<Buf>;
    down: Event::Down(_, reason) => reason: Reason;
}

impl Index<usize> for World {
    type Output = Lnet<Heap>;

    fn index(&self, node: usize) -> &Lnet<Heap> {
        &self.nodes[node].lnet
    }
}

impl IndexMut<usize> for World {
    fn index_mut(&mut self, node: usize) -> &mut Lnet<Heap> {
        &mut self.nodes[node].lnet
    }
}
