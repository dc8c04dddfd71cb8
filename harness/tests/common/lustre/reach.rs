//! What a peer can do to a transfer's buffer, checked on any backend.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::num::NonZeroU64;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use keyway::Remote;
use keyway::lnet::{
    Address, Bulk, Call, Capacity, Config, Done, Event, Lnet, MESSAGE_SIZE, Peer, Tables,
};
use keyway::state::Up;
use keyway_harness::sim::model::salted;
use keyway_platform::{Buf, Clock, Heap, Host};

use super::hosted::{Hosted, Link};
use super::layout::*;
use super::model::{Act, Model};

/// What a buffer holds before its transfer. No pattern has this byte.
const OLD: u8 = 0xFE;
const BUFFER_LEN: usize = 12_000;
/// The bytes that a sink is offered.
const LEN: usize = 6000;
/// One range, two with a gap, and a whole buffer. The last two have more room than is used.
#[expect(clippy::single_range_in_vec_init, reason = "these are lists of ranges")]
const SINKS: [&[Range<usize>]; 3] = [&[1000..7000], &[7000..10_000, 1000..5000], &[0..BUFFER_LEN]];

struct Node<H: Host> {
    host: H,
    lnet: Lnet<Heap<Buf<H>>>,
    events: VecDeque<Event<Buf<H>>>,
}

/// A keyway node, and the stand-in.
pub(crate) struct Rig<H: Host> {
    node: Rc<RefCell<Node<H>>>,
    server: SocketAddrV4,
    lustre: Hosted<H>,
}

/// What a sink of `ranges` should hold once `data` has come.
fn filled(ranges: &[Range<usize>], data: &[u8]) -> Vec<u8> {
    let mut buffer = vec![OLD; BUFFER_LEN];
    ranges.iter().cloned().flatten().zip(data).for_each(|(at, &byte)| buffer[at] = byte);
    buffer
}

/// The lowest address in `fragments`, and how far they reach from there.
fn extent(fragments: &[(Remote, usize)]) -> (Remote, usize) {
    let (low, _) = *fragments.iter().min_by_key(|(at, _)| at.address).unwrap();
    let ends = fragments.iter().map(|(at, len)| (at.address - low.address) as usize + len);
    (low, ends.max().unwrap())
}

impl<H: Host + 'static> Rig<H> {
    pub(crate) fn new(addresses: [Ipv4Addr; 2], open: impl Fn(Ipv4Addr) -> H) -> Self {
        let [mut host, other] = addresses.map(open);
        let mut capacity = Capacity::default();
        capacity.connections = 2;
        let config = Config::new(addresses[0], NonZeroU64::MIN);
        let mut lnet = Lnet::new(host.nic(), config, Tables::allocate(&capacity).unwrap()).unwrap();
        for _ in 0..lnet.buffers_wanted() {
            lnet.provide(host.alloc(MESSAGE_SIZE).unwrap()).unwrap();
        }
        let server = SocketAddrV4::new(addresses[0], lnet.listen(host.nic(), 0).unwrap());
        let node = Rc::new(RefCell::new(Node { host, lnet, events: VecDeque::new() }));
        let (running, clock) = (Rc::clone(&node), Clock::start());
        let lustre = Hosted::new(other, addresses[1], move || {
            let Node { host, lnet, events } = &mut *running.borrow_mut();
            events.extend(std::iter::from_fn(|| lnet.poll(host.nic(), clock.now())));
            host.wait(Some(Duration::ZERO)).unwrap();
        });
        Self { node, server, lustre }
    }

    pub(crate) fn check_all(mut self) {
        self.a_peer_writes_only_inside_a_sinks_ranges();
        self.a_sinks_old_bytes_are_never_reported_as_data();
        self.a_key_works_only_on_its_connection_and_until_its_transfer_ends();
        self.a_peer_reads_only_a_sources_bytes();
        self.a_peer_neither_reads_a_sink_nor_writes_a_source();
        self.a_short_source_arrives_whole();
    }

    pub(crate) fn a_peer_writes_only_inside_a_sinks_ranges(&mut self) {
        let data = salted(LEN, 1);
        for ranges in SINKS {
            let buffer = self.put(ranges, |sink| {
                let mut rest = &data[..];
                let piece = |&(to, len)| Act::Write(to, rest.split_off(..len).unwrap().to_vec());
                sink.iter().map(piece).collect()
            });
            assert!(buffer == (true, filled(ranges, &data)), "{ranges:?}");

            let buffer = self.put(ranges, |sink| {
                let (low, len) = extent(sink);
                vec![Act::Write(low, vec![7; len])]
            });
            assert!(buffer == (true, filled(ranges, &[7; LEN])), "one WRITE over {ranges:?}");

            for is_before in [true, false] {
                let (succeeded, buffer) = self.put(ranges, |sink| {
                    let (low, len) = extent(sink);
                    let beside = low.plus(if is_before { u64::MAX } else { len as u64 });
                    vec![Act::Write(beside, vec![7])]
                });
                assert!(!succeeded && !buffer.contains(&7), "a WRITE beside {ranges:?}");
            }
        }
    }

    pub(crate) fn a_sinks_old_bytes_are_never_reported_as_data(&mut self) {
        for ranges in SINKS {
            assert!(self.put(ranges, |_| Vec::new()) == (true, filled(ranges, &[0; LEN])));
        }
        let (link, peer) = self.connect(true);
        let sink = self.bulk(SINKS[0]);
        self.node.borrow_mut().lnet.get(&peer, Address::new(1, 1), sink).unwrap();
        let request = self.lustre.receive(&link).unwrap();
        self.lustre.send(&link, GET_DONE, &[&request[120..128], &Little.status(LEN as i32)]);
        let done = self.done();
        assert!(done.result == Ok(LEN) && *done.buffer == filled(SINKS[0], &[0; LEN]));
        self.disconnect(link);
    }

    pub(crate) fn a_key_works_only_on_its_connection_and_until_its_transfer_ends(&mut self) {
        let (link, _) = self.connect(false);
        let (cookie, sink) = self.offer(&link, SINKS[0]);
        let other = self.lustre.dial(self.server, false);
        self.lustre.perform(&other, Act::Write(sink[0].0, vec![7]));
        assert_eq!(self.lustre.receive(&other), None);
        self.lustre.hang_up(other);

        self.lustre.send(&link, PUT_DONE, &[&cookie, &Little.status(LEN as i32)]);
        let done = self.done();
        assert_eq!(done.result, Ok(LEN));
        self.lustre.perform(&link, Act::Write(sink[0].0, vec![7]));
        assert_eq!(self.lustre.receive(&link), None);
        assert!(!done.buffer.contains(&7));
        self.disconnect(link);
    }

    pub(crate) fn a_peer_reads_only_a_sources_bytes(&mut self) {
        let (link, peer) = self.connect(true);
        let [part, whole] = [SINKS[0], SINKS[2]].map(|ranges| {
            let source = self.bulk(ranges);
            self.node.borrow_mut().lnet.put(&peer, Address::new(1, 1), source).unwrap();
            self.lustre.receive(&link).unwrap()
        });
        assert_eq!(part.len(), 128, "a part is offered with no key");
        let [(from, len)] = fragments(&whole[128..]).try_into().unwrap();
        assert!(self.lustre.read(&link, from, len) == Some(vec![OLD; BUFFER_LEN]));
        // On verbs, other buffers lie there.
        assert_eq!(self.lustre.read(&link, from.plus(len as u64), 1), None);
        assert!(self.done().result.is_err() && self.done().result.is_err());
        self.disconnect(link);
    }

    pub(crate) fn a_peer_neither_reads_a_sink_nor_writes_a_source(&mut self) {
        for call in [Call::Accept, Call::Get, Call::Put] {
            let (link, peer) = self.connect(true);
            let granted = if call == Call::Accept {
                self.offer(&link, SINKS[2]).1
            } else {
                let (bulk, at) = (self.bulk(SINKS[2]), Address::new(1, 1));
                match call {
                    Call::Get => self.node.borrow_mut().lnet.get(&peer, at, bulk).unwrap(),
                    _ => self.node.borrow_mut().lnet.put(&peer, at, bulk).unwrap(),
                }
                fragments(&self.lustre.receive(&link).unwrap()[128..])
            };
            if call == Call::Put {
                self.lustre.perform(&link, Act::Write(granted[0].0, vec![7]));
            }
            // Either this READ is refused, or the WRITE before it has ended the connection.
            assert_eq!(self.lustre.read(&link, granted[0].0, 1), None, "{call:?}");
            let done = self.done();
            assert!(done.result.is_err() && !done.buffer.contains(&7), "{call:?}");
            self.disconnect(link);
        }
    }

    pub(crate) fn a_short_source_arrives_whole(&mut self) {
        let (link, peer) = self.connect(false);
        let mut model = Model::new(Little, link.ends, 8);
        for ranges in SINKS {
            let data = salted(5000, 2);
            model.sources.insert((1, 0), data.to_vec());
            let sink = self.bulk(ranges);
            self.node.borrow_mut().lnet.get(&peer, Address::new(1, 1), sink).unwrap();
            let mut is_over = false;
            while !is_over {
                for act in model.take(&self.lustre.receive(&link).unwrap()) {
                    is_over = matches!(&act, Act::Send(message) if message[6] != PUT_REQ);
                    self.lustre.perform(&link, act);
                }
            }
            let done = self.done();
            assert!(done.result == Ok(5000) && *done.buffer == filled(ranges, &data));
        }
        self.disconnect(link);
    }

    /// PUTs into a sink of `ranges` on a new connection, with the `writes` that the peer chooses
    /// for its fragments. Returns whether that succeeded, and the buffer.
    fn put(
        &mut self,
        ranges: &[Range<usize>],
        writes: impl FnOnce(&[(Remote, usize)]) -> Vec<Act>,
    ) -> (bool, Vec<u8>) {
        let (link, _) = self.connect(false);
        let (cookie, sink) = self.offer(&link, ranges);
        writes(&sink).into_iter().for_each(|write| self.lustre.perform(&link, write));
        self.lustre.send(&link, PUT_DONE, &[&cookie, &Little.status(LEN as i32)]);
        let done = self.done();
        self.disconnect(link);
        (done.result == Ok(LEN), done.buffer.to_vec())
    }

    /// Offers a PUT, which the node accepts. Returns the sink's cookie and fragments.
    fn offer(&mut self, link: &Link, ranges: &[Range<usize>]) -> (Vec<u8>, Vec<(Remote, usize)>) {
        let put = header(link.ends, [1, LEN as u64], &[0xFF; 16], &[]);
        self.lustre.send(link, PUT_REQ, &[&put, &[1; 8]]);
        let Event::Put(request) = self.event() else { panic!("no PUT came") };
        let sink = self.bulk(ranges);
        self.node.borrow_mut().lnet.accept(request, sink).unwrap();
        let answer = self.lustre.receive(link).unwrap();
        (answer[56..64].to_vec(), fragments(&answer[64..]))
    }

    fn bulk(&mut self, ranges: &[Range<usize>]) -> Bulk<Buf<H>> {
        let mut buffer = self.node.borrow_mut().host.alloc(BUFFER_LEN).unwrap();
        buffer.fill(OLD);
        Bulk::scattered(buffer, ranges.iter().cloned()).unwrap()
    }

    fn connect(&mut self, as_keyway: bool) -> (Link, Peer<Up>) {
        let link = self.lustre.dial(self.server, as_keyway);
        // On iWARP the side that accepts may have to hear from the other before it can send.
        self.lustre.send(&link, NOOP, &[]);
        let Event::Accepted(peer) = self.event() else { panic!("no peer came") };
        (link, peer)
    }

    fn disconnect(&mut self, link: Link) {
        self.lustre.hang_up(link);
        assert!(matches!(self.event(), Event::Down(..)));
    }

    fn event(&mut self) -> Event<Buf<H>> {
        self.lustre.until(|_| self.node.borrow_mut().events.pop_front())
    }

    #[track_caller]
    fn done(&mut self) -> Done<Buf<H>> {
        let Event::Done(done) = self.event() else { panic!("no transfer ended") };
        done
    }
}
