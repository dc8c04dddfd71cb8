//! LNet nodes that PUT to and GET from each other, and answer late, short or not at all.

use std::collections::BTreeMap;
use std::mem::{replace, take};
use std::net::{IpAddr, SocketAddrV4};
use std::num::NonZeroU64;
use std::ops::Range;
use std::time::Duration;

use keyway::lnet::{
    Address, Bulk, Call, Capacity, Config, Done, Errno, Event, Failure, Lnet, MAX_IMMEDIATE,
    MESSAGE_SIZE, PORT, Peer, Put, Reason, Step, Tables,
};
use keyway::state::{Pending, Up};
use keyway::{Error, Instant, Refused};
use keyway_platform::Heap;

use crate::sim::audit::Audited;
use crate::sim::bytes::salted;
use crate::sim::world::{Count, Fabric, Recovers, Workload, World, bounded};

/// The longest transfer, but for an answer that offers more than was asked for.
const LONGEST: usize = 12_000;

#[derive(Default)]
enum Token {
    #[default]
    Nothing,
    Pending(Peer<Pending>),
    Up(Peer<Up>),
    /// It has been closed, and its `Down` is yet to come.
    Closing,
}

struct Node {
    lnet: Lnet<Heap<Audited>>,
    buffers: usize,
    peers: BTreeMap<IpAddr, Token>,
    /// The requests that it has yet to answer, with the numbers of their transfers.
    asked: Vec<(usize, Event<Audited>)>,
}

/// A buffer that a node has been given.
struct Lent {
    address: *const u8,
    len: usize,
    /// Where its bytes are, in the order of the message.
    ranges: Vec<Range<usize>>,
    /// Whether the node has given it back, or has restarted.
    is_over: bool,
    result: Option<Result<usize, Failure>>,
    /// How many bytes at its start were right when it came back.
    right: Option<usize>,
}

/// Its number is its match bits, and picks its bytes.
#[derive(Default)]
struct Transfer {
    /// The initiator's and the target's.
    hosts: [usize; 2],
    lent: [Option<Lent>; 2],
    is_put: bool,
    is_acknowledged: bool,
    was_seen: bool,
}

/// LNet nodes that PUT to and GET from each other, and answer late, short or not at all.
pub struct LnetApps {
    nodes: Vec<Node>,
    transfers: Vec<Transfer>,
}

fn endpoint(address: IpAddr) -> SocketAddrV4 {
    let IpAddr::V4(address) = address else { panic!("LNet needs IPv4") };
    SocketAddrV4::new(address, PORT)
}

/// A source or a sink: a whole buffer, which can be pulled, or up to eight ranges between guards.
/// Under a hostile plan, where no bytes are expected, the ranges may run backwards.
fn lend<F: Fabric>(
    world: &mut World<F>,
    number: usize,
    len: usize,
    is_source: bool,
) -> (Bulk<Audited>, Lent) {
    let count = world.choices.pick(&[0, 0, 0, 1, 2, 8]);
    let buffer = match is_source {
        true => world.audit.source(&salted(len, number), count > 0),
        false => world.audit.sink(len, count > 0),
    };
    let inside = buffer.payload_range();
    let mut cuts = vec![inside.start, inside.end];
    cuts.extend((1..count).map(|_| world.choices.within(inside.start..=inside.end)));
    cuts.sort_unstable();
    let mut ranges = Vec::from_iter(cuts.windows(2).map(|it| it[0]..it[1]));
    if world.plan.is_hostile && count > 1 && world.choices.flip() {
        ranges.reverse();
    }
    let address = buffer.as_ptr();
    let bulk = match count {
        0 => buffer.into(),
        _ => Bulk::scattered(buffer, ranges.clone()).expect("they are inside"),
    };
    let lent = Lent { address, len, ranges, is_over: false, result: None, right: None };
    (bulk.tag(number as u64), lent)
}

impl Node {
    fn start<F: Fabric>(world: &mut World<F>, host: usize) -> Self {
        let incarnation = NonZeroU64::MIN.saturating_add(world.choices.seed());
        let mut config = Config::new(*endpoint(world.plan.addresses[host]).ip(), incarnation);
        config.extensions = !world.choices.one_in(3);
        config.dial = world.plan.dial;
        if !world.plan.has_defaults && !world.choices.one_in(4) {
            config.timeout = Duration::from_secs(2);
        }
        let keep_alive = if world.plan.is_hostile { 4 } else { world.choices.pick(&[60, 100]) };
        config.keep_alive = Duration::from_secs(keep_alive);
        let mut capacity = Capacity::default();
        capacity.connections = world.hosts().len() - world.choices.pick(&[0, 1]);
        capacity.queue_depth = world.choices.pick(&[2, 1, 3]);
        capacity.transfers = world.choices.pick(&[8, 2]);
        world
            .check(capacity.nic_requests() <= world.plan.capacity.requests, "the NIC is too small");

        let nic = world.fabric.nic(host);
        let tables = Tables::allocate(&capacity).expect("the tables are small");
        let mut lnet = Lnet::new(nic, config, tables).expect("a new NIC has room");
        let buffers = lnet.buffers_wanted();
        for _ in 0..buffers {
            lnet.provide(world.audit.sink(MESSAGE_SIZE, false)).expect("it is wanted");
        }
        lnet.listen(nic, PORT).expect("the port is free");
        Self { lnet, buffers, peers: BTreeMap::new(), asked: Vec::new() }
    }

    fn token(&mut self, peer: IpAddr) -> &mut Token {
        self.peers.entry(peer).or_default()
    }

    fn is_up(&self, peer: IpAddr) -> bool {
        matches!(self.peers.get(&peer), Some(Token::Up(_)))
    }

    fn dial<F: Fabric>(&mut self, world: &mut World<F>, peer: usize) {
        let peer = world.address_to_call(peer);
        if matches!(self.token(peer), Token::Nothing) {
            let pending = self.lnet.connect(endpoint(peer));
            *self.token(peer) = world.unless_full(pending).map_or(Token::Nothing, Token::Pending);
        }
    }

    fn advance<F: Fabric>(&mut self, world: &World<F>, peer: IpAddr) {
        *self.token(peer) = match take(self.token(peer)) {
            Token::Pending(pending) => match self.lnet.advance(pending) {
                Step::Wait(pending) => {
                    world.check(false, "a peer still waits after its event");
                    Token::Pending(pending)
                }
                Step::Up(up) => Token::Up(up),
                Step::Down(_) => Token::Closing,
            },
            token => token,
        };
    }

    fn close(&mut self, peer: IpAddr) {
        match replace(self.token(peer), Token::Closing) {
            Token::Pending(pending) => self.lnet.close(pending),
            Token::Up(up) => self.lnet.close(up),
            token => *self.token(peer) = token,
        }
    }
}

impl LnetApps {
    fn launch<F: Fabric>(&mut self, world: &mut World<F>, host: usize, peer: usize) {
        let Node { lnet, peers, .. } = &mut self.nodes[host];
        let Some(Token::Up(up)) = peers.get(&world.plan.addresses[peer]) else { return };
        let (number, most) = (self.transfers.len(), MAX_IMMEDIATE as usize);
        let any = world.choices.below(LONGEST);
        let (len, is_put) = (
            world.choices.pick(&[0, 100, 100, most, most + 1, 2 * most + 1, any]),
            world.choices.flip(),
        );
        let (is_acknowledged, address) =
            (!is_put || !world.choices.one_in(4), Address::new(1, number as u64));
        let (bulk, lent) = lend(world, number, len, is_put);
        let result = match (is_put, is_acknowledged) {
            (false, _) if world.plan.is_hostile && world.choices.flip() => {
                lnet.get_exact(up, world.choices.pick(&[address, Address::PING]), bulk)
            }
            (false, _) => lnet.get(up, address, bulk),
            (true, true) => lnet.put(up, address, bulk),
            (true, false) => lnet.put(up, Put::to(address).unacknowledged(), bulk),
        };
        if world.unless_full(result.map_err(Refused::give_up)).is_some() {
            let (hosts, lent) = ([host, peer], [Some(lent), None]);
            self.transfers.push(Transfer { hosts, lent, is_put, is_acknowledged, was_seen: false });
        }
    }

    fn has_all_buffers(&self) -> bool {
        self.transfers.iter().rev().flat_map(|it| &it.lent).flatten().all(|lent| lent.is_over)
    }

    fn prove_one<F: Fabric>(&mut self, world: &mut World<F>, host: usize, peer: usize) {
        let number = self.transfers.len();
        self.launch(world, host, peer);
        assert!(self.transfers.len() > number, "a new transfer was refused");
        let is_over = |all: &Self| all.transfers[number].was_seen && Recovers::<F>::is_quiet(all);
        world.until(self, "a new transfer", is_over);
    }

    /// Checks a request against what was sent, and returns the number of its transfer.
    fn identify<F: Fabric>(&mut self, world: &World<F>, host: usize, it: &Event<Audited>) -> usize {
        let (from, address, size, is_put) = match it {
            Event::Put(put) => (put.peer(), put.address(), put.size(), true),
            Event::Get(get) => (get.peer(), get.address(), get.size(), false),
            other => panic!("{other:?} was not asked for"),
        };
        if world.plan.is_hostile {
            let forged =
                Transfer { hosts: [host; 2], is_put, was_seen: true, ..Transfer::default() };
            self.transfers.push(forged);
            return self.transfers.len() - 1;
        }
        let number = address.match_bits as usize;
        let transfer = self.transfers.get_mut(number).expect("a request came that was not sent");
        let len = transfer.lent[0].as_ref().map(|lent| lent.len);
        let hosts = [world.host_at(from.address().into()).expect("a stranger is named"), host];
        assert_eq!(
            (transfer.hosts, transfer.is_put, len),
            (hosts, is_put, Some(size)),
            "a request changed"
        );
        assert!(!replace(&mut transfer.was_seen, true), "request {number} came twice");
        number
    }

    fn answer<F: Fabric>(
        &mut self,
        world: &mut World<F>,
        host: usize,
        (number, request): (usize, Event<Audited>),
    ) {
        let lnet = &mut self.nodes[host].lnet;
        let choice = if world.is_healed { 2 } else { 19 - world.choices.below(20) };
        let mut lend = |size: usize, is_source| {
            let size = size.min(LONGEST);
            let len = world.choices.pick(&[size, size, size / 2, size + 9]);
            lend(world, number, len, is_source)
        };
        let (lent, result) = match (choice, request) {
            (1, Event::Put(put)) => return lnet.refuse(put, Errno::NO_MATCH),
            (1, Event::Get(get)) => return lnet.refuse(get, Errno::DENIED),
            (2.., Event::Put(put)) => {
                let (sink, lent) = lend(put.size(), false);
                (lent, lnet.accept(put, sink))
            }
            (2.., Event::Get(get)) => {
                let (source, lent) = lend(get.size(), true);
                (lent, lnet.reply(get, source))
            }
            _ => return,
        };
        match result {
            Ok(()) => self.transfers[number].lent[1] = Some(lent),
            Err(Refused { why, .. }) => {
                world.check(why == Error::Expired, format_args!("an answer was refused: {why}"));
                world.reported(why);
            }
        }
    }

    fn complete<F: Fabric>(&mut self, world: &mut World<F>, done: &Done<Audited>) {
        let (number, side) =
            (done.tag as usize, usize::from(matches!(done.call, Call::Accept | Call::Reply)));
        let is_source = matches!(done.call, Call::Put | Call::Reply);
        let moved = self.transfers[number].moved();
        let lent = self.transfers[number].lent[side]
            .as_mut()
            .expect("a buffer came back that was not lent");
        assert!(!replace(&mut lent.is_over, true), "transfer {number} ended twice");
        assert!(done.buffer.as_ptr() == lent.address, "a buffer is lost");
        lent.result = Some(done.result);
        match done.result {
            Ok(_) => world.counts[Count::Messages] += 1,
            Err(failure) => world.reported(failure),
        }
        if !lent.ranges.is_sorted_by_key(|range| range.start) {
            world.audit.note(format_args!("backwards, {:?} ends {:?}", done.call, done.result));
        }
        done.buffer.checked();
        let payload =
            Vec::from_iter(lent.ranges.iter().map(|it| &done.buffer[it.clone()])).concat();
        let claimed =
            payload.get(..done.result.unwrap_or(0)).expect("more was moved than there is");
        // A sink starts out full of secrets, of which none may pass for data.
        world.audit.disclose(claimed);
        let len = if is_source { lent.len } else { moved.unwrap_or(0) };
        // LNet clears a sink before it lets a peer write to it.
        let is_blank = |&byte: &u8| byte == 0 || byte == world.audit.secret();
        let is_right =
            payload[..len] == *salted(len, number) && payload[len..].iter().all(is_blank);
        let may_be_partial = !is_source && done.result.is_err();
        world.check(is_right || may_be_partial, format_args!("transfer {number} has wrong bytes"));
        lent.right = Some(if is_right { len } else { 0 });
    }

    fn handle<F: Fabric>(&mut self, world: &mut World<F>, host: usize, event: Event<Audited>) {
        match event {
            Event::Up(nid) => {
                world.counts[Count::Connections] += 1;
                self.nodes[host].advance(world, nid.address().into());
            }
            Event::Accepted(up) => {
                world.counts[Count::Connections] += 1;
                let old = replace(self.nodes[host].token(up.nid().address().into()), Token::Up(up));
                world.check(matches!(old, Token::Nothing), "a peer came up twice");
            }
            Event::Down(nid, reason) => {
                world.check(!matches!(reason, Reason::Protocol(_)), reason);
                world.reported(reason);
                let (node, address) = (&mut self.nodes[host], nid.address().into());
                node.advance(world, address);
                // A careless program goes on using the token of a peer that has gone.
                if !(world.plan.is_hostile && host == 1 && node.is_up(address)) {
                    *node.token(address) = Token::Nothing;
                }
                let is_with_peer =
                    |it: &Transfer| it.hosts.map(Some).contains(&world.host_at(address));
                let is_out = |it: &Transfer| is_with_peer(it) && it.is_lent_to(host);
                world.check(
                    !self.transfers.iter().any(is_out),
                    "a peer went before its buffers came back",
                );
            }
            Event::Done(done) => self.complete(world, &done),
            request => {
                let number = self.identify(world, host, &request);
                self.nodes[host].asked.push((number, request));
            }
        }
    }
}

impl Transfer {
    /// The bytes that it moves, once the target has answered.
    fn moved(&self) -> Option<usize> {
        Some(self.lent[0].as_ref()?.len.min(self.lent[1].as_ref()?.len))
    }

    fn is_lent_to(&self, host: usize) -> bool {
        (0..2).any(|side| {
            self.hosts[side] == host && self.lent[side].as_ref().is_some_and(|it| !it.is_over)
        })
    }

    /// Checks that each side's success is borne out by the other.
    fn audit(&self, number: usize) {
        let [initiator, target] = self.lent.each_ref().map(|lent| lent.as_ref()?.result?.ok());
        let initiator = initiator.filter(|_| self.is_acknowledged);
        for len in initiator.into_iter().chain(target) {
            assert_eq!(Some(len), self.moved(), "transfer {number} has the wrong length");
        }
        if let (true, Some(len), Some(right)) =
            (self.is_put, initiator, self.lent[1].as_ref().and_then(|it| it.right))
        {
            assert_eq!(right, len, "PUT {number} succeeded, and never arrived");
        }
    }
}

impl<F: Fabric> Workload<F> for LnetApps {
    fn start(world: &mut World<F>) -> Self {
        Self {
            nodes: world.hosts().map(|host| Node::start(world, host)).collect(),
            transfers: Vec::new(),
        }
    }

    fn act(&mut self, world: &mut World<F>, host: usize, peer: usize) {
        match world.choices.below(30) {
            0 => self.nodes[host].close(world.plan.addresses[peer]),
            1..4 => {
                self.nodes[host].dial(world, peer);
                self.nodes[peer].dial(world, host);
            }
            choice @ 4.. if choice < 20 || world.plan.is_hostile => {
                self.nodes[host].dial(world, peer);
                (0..world.choices.pick(&[1, 1, 4])).for_each(|_| self.launch(world, host, peer));
            }
            _ => {}
        }
    }

    fn poll(&mut self, world: &mut World<F>) {
        let now = world.fabric.now();
        for host in world.awake() {
            for _ in bounded("events never end") {
                let Some(event) = self.nodes[host].lnet.poll(world.fabric.nic(host), now) else {
                    break;
                };
                world.audit.note(format_args!("{host} hears {event:?}"));
                self.handle(world, host, event);
            }
            assert!(self.nodes[host].lnet.deadline().is_none_or(|due| due > now), "a node spins");
            while let Some(request) = self.nodes[host].asked.pop_if(|_| !world.hesitates()) {
                self.answer(world, host, request);
            }
        }
    }

    fn deadline(&self, world: &World<F>) -> Option<Instant> {
        world.awake().into_iter().filter_map(|host| self.nodes[host].lnet.deadline()).min()
    }

    fn stop(mut self, world: &mut World<F>) {
        // Some transfers are under way when the nodes stop.
        world.ring().for_each(|(host, peer)| self.launch(world, host, peer));
        let steps = world.choices.below(12);
        world.pass(&mut self, Duration::from_millis(1), steps);
        world.hosts().for_each(|host| self.nodes[host].lnet.stop(world.fabric.nic(host)));
        world.until(&mut self, "the nodes to stop", |all| {
            all.nodes.iter().all(|node| node.lnet.is_idle())
        });
        assert!(self.has_all_buffers(), "a buffer never came back");
        if !world.plan.is_hostile {
            assert!(Recovers::<F>::is_quiet(&self), "a peer never went down");
            self.transfers.iter().zip(0..).for_each(|(transfer, number)| transfer.audit(number));
        }

        for (host, Node { lnet, buffers, .. }) in self.nodes.into_iter().enumerate() {
            let mut lnet = Some(lnet);
            let returned = world.drive("a node's connections to close", |world| {
                lnet.take()?.destroy(world.fabric.nic(host)).map_err(|it| lnet = Some(it.back)).ok()
            });
            assert_eq!(returned.count(), buffers, "a message buffer never came back");
        }
    }
}

impl<F: Fabric> Recovers<F> for LnetApps {
    fn restart(&mut self, world: &mut World<F>, host: usize) {
        self.nodes[host] = Node::start(world, host);
        for Transfer { hosts, lent, .. } in &mut self.transfers {
            let lost = hosts.iter().zip(lent).filter(|(owner, _)| **owner == host);
            lost.flat_map(|(_, lent)| lent).for_each(|lent| lent.is_over = true);
        }
    }

    fn is_quiet(&self) -> bool {
        let mut peers = self.nodes.iter().flat_map(|node| node.peers.values());
        peers.all(|token| matches!(token, Token::Nothing | Token::Up(_))) && self.has_all_buffers()
    }

    fn connections(&self, world: &mut World<F>, host: usize, peer: usize) -> usize {
        self.nodes[host].is_up(world.plan.addresses[peer]).into()
    }

    fn add_work(&mut self, world: &mut World<F>, host: usize, peer: usize) {
        self.launch(world, host, peer);
    }

    fn prove(&mut self, world: &mut World<F>) {
        for (host, peer) in world.ring() {
            if self.nodes[host].is_up(world.plan.addresses[peer]) {
                self.prove_one(world, host, peer);
            }
        }

        // Nodes that dialled each other at once may have kept both connections, and have no room.
        world.is_calm = false;
        self.nodes
            .iter_mut()
            .for_each(|node| world.plan.addresses.iter().for_each(|&peer| node.close(peer)));
        world.rest(self);
        world.is_calm = true;
        for (host, peer) in world.ring() {
            self.nodes[host].dial(world, peer);
            let [own, theirs] = [host, peer].map(|it| world.plan.addresses[it]);
            world.until(self, "a new connection", |all| {
                all.nodes[host].is_up(theirs) && all.nodes[peer].is_up(own)
            });
            self.prove_one(world, host, peer);
        }
    }
}
