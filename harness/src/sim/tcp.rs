//! TCP as an engine sees it: bytes in order, but split anywhere, held up, damaged or cut off.

use std::cell::{RefCell, RefMut};
use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::time::Duration;

use keyway::iwarp::{Arrived, Ended, Ends, Tcp};
use keyway::{Error, Instant, Marking};
use rand::{RngExt, SeedableRng};

use super::choices::SimRng;
use super::network::Faults;

const LATENCY: Duration = Duration::from_micros(5);
/// How often TCP tries a link that is cut.
const RETRY: Duration = Duration::from_millis(700);
/// How long TCP waits for a silent peer. The engine gives up sooner, if it sees the acknowledgements.
const KEEPALIVE: Duration = Duration::from_secs(50);

fn pick<T: Copy>(rng: &mut SimRng, options: &[T]) -> T {
    options[rng.random_range(0..options.len())]
}

/// A socket's number, which is never used again.
pub type SocketId = u64;

/// Bytes that one socket has sent to another, and that the [`Internet`] has not delivered.
pub struct Intercepted {
    /// The sender.
    pub from: SocketId,
    /// The socket to [`inject`](Internet::inject) them into.
    pub to: SocketId,
    /// The sender's ends.
    pub ends: Ends,
    /// All that it had to send.
    pub bytes: Vec<u8>,
}

/// What a TCP does with the bytes that it holds.
#[derive(Clone, Copy, Debug)]
pub enum Buffering {
    /// As an embedded TCP does, it keeps what the engine leaves in a ring of this size, and knows what
    /// is unacknowledged.
    Ring(usize),
    /// It does the least that it may: it hands over pieces of at most this size, and keeps nothing.
    Pieces(usize),
}

/// What has befallen the streams.
#[derive(Default)]
pub(super) struct StreamTally {
    pub(super) splits: u64,
    pub(super) stalls: u64,
    pub(super) resets: u64,
    pub(super) corrupted: u64,
}

/// What has news for a host's engine.
pub(super) enum Wake {
    Port(usize),
    Stream(usize),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Holder {
    Backlog(usize),
    Stream(usize),
    /// It has been closed, and lingers to send what is left.
    Nobody,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Dialling,
    To(SocketId),
    /// The other socket is gone, and this one has yet to find out.
    Orphaned,
    Broken,
    /// Its peer is a test, which moves its bytes by hand.
    Scripted,
}

/// One end of a stream.
pub struct Socket {
    /// What has arrived, and the engine has not taken.
    pub inbox: Vec<u8>,
    /// What the engine has sent, and the peer has not acknowledged.
    pub outbox: Vec<u8>,
    /// The most that the outbox holds.
    pub window: usize,
    /// Whether the engine has ended its direction.
    pub is_finished: bool,
    /// Why nothing more will arrive.
    pub ended: Option<Ended>,
    /// Its own, and its peer's.
    hosts: [usize; 2],
    ends: Ends,
    holder: Holder,
    state: State,
    /// Where in its [ring](Buffering::Ring) the inbox starts.
    ring_start: usize,
    /// How many bytes were sent, and lost when the stream ended.
    lost: usize,
    has_spoken: bool,
    /// The bytes at the front of the outbox that belong to the start-up, which has no CRC.
    startup: usize,
    due: Option<Instant>,
    blocked_since: Option<Instant>,
}

/// Every socket of every host.
pub struct Internet {
    /// The virtual time.
    pub now: Instant,
    /// If set, it collects every byte that is sent, and none is delivered.
    pub intercepted: Option<Vec<Intercepted>>,
    /// That of every host.
    pub buffering: Buffering,
    is_scripted: bool,
    pub(super) faults: Faults,
    pub(super) cuts: BTreeSet<[usize; 2]>,
    /// When each host's last outage ends.
    pub(super) outages: BTreeMap<usize, Instant>,
    pub(super) wakes: Vec<(usize, Wake)>,
    pub(super) tally: StreamTally,
    addresses: Vec<IpAddr>,
    rng: SimRng,
    ports: BTreeMap<SocketAddr, (usize, usize)>,
    sockets: BTreeMap<SocketId, Socket>,
    opened: SocketId,
}

impl Internet {
    pub(super) fn new(now: Instant, addresses: Vec<IpAddr>, rng: SimRng) -> Self {
        let (cuts, outages, wakes, tally, ports, sockets) = Default::default();
        Self {
            now,
            intercepted: None,
            buffering: Buffering::Ring(1 << 17),
            is_scripted: false,
            faults: Faults::NONE,
            cuts,
            outages,
            wakes,
            tally,
            addresses,
            rng,
            ports,
            sockets,
            opened: 0,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.ports.is_empty() && self.sockets.is_empty()
    }

    /// When a socket is next due, and which.
    pub(super) fn next(&self) -> Option<(Instant, SocketId)> {
        self.sockets.iter().filter_map(|(&id, socket)| Some((socket.due?, id))).min()
    }

    /// Drops a host's sockets without a word to their peers.
    pub(super) fn forget(&mut self, host: usize) {
        self.ports.retain(|_, (owner, _)| *owner != host);
        self.drop_all(|socket| socket.hosts[0] == host, KEEPALIVE);
    }

    fn drop_all(&mut self, is_picked: impl Fn(&Socket) -> bool, noticed: Duration) {
        while let Some((&id, _)) = self.sockets.iter().find(|(_, socket)| is_picked(socket)) {
            self.disconnect(id, noticed);
            self.sockets.remove(&id);
        }
    }

    fn socket(&mut self, id: SocketId) -> &mut Socket {
        self.sockets.get_mut(&id).expect("a connection leads to a socket")
    }

    fn open(&mut self, hosts: [usize; 2], ends: Ends, holder: Holder, state: State) -> SocketId {
        let (window, state) = match self.is_scripted {
            true => (1 << 20, State::Scripted),
            false => (pick(&mut self.rng, &[532, 1460, 9000, 1 << 16]), state),
        };
        let socket = Socket {
            inbox: Vec::new(),
            outbox: Vec::new(),
            window,
            is_finished: false,
            ended: None,
            hosts,
            ends,
            holder,
            state,
            ring_start: 0,
            lost: 0,
            has_spoken: false,
            startup: 0,
            due: None,
            blocked_since: None,
        };
        self.opened += 1;
        self.sockets.insert(self.opened, socket);
        self.opened
    }

    fn schedule(&mut self, id: SocketId, within: Duration) {
        let (at, socket) = (self.now + within, self.socket(id));
        socket.due = Some(socket.due.map_or(at, |due| due.min(at)));
    }

    fn wake(&mut self, id: SocketId) {
        let Socket { hosts: [host, _], holder, .. } = *self.socket(id);
        match holder {
            Holder::Backlog(port) => self.wakes.push((host, Wake::Port(port))),
            Holder::Stream(stream) => self.wakes.push((host, Wake::Stream(stream))),
            Holder::Nobody => {}
        }
    }

    /// The peer finds out when it next sends, or else after `noticed`.
    fn disconnect(&mut self, id: SocketId, noticed: Duration) {
        if let State::To(peer) = std::mem::replace(&mut self.socket(id).state, State::Broken) {
            self.socket(peer).state = State::Orphaned;
            self.schedule(peer, noticed);
        }
    }

    fn end(&mut self, id: SocketId, why: Ended, noticed: Duration) {
        self.disconnect(id, noticed);
        self.wake(id);
        let socket = self.socket(id);
        socket.ended.get_or_insert(why);
        socket.lost += std::mem::take(&mut socket.outbox).len();
        socket.due = None;
        if socket.holder == Holder::Nobody {
            self.sockets.remove(&id);
        }
    }

    /// Gives one of a host's sockets its turn at once, and says whether any was waiting for one.
    pub fn serve_any(&mut self, host: usize) -> bool {
        let waiting = self.sockets.iter().find(|(_, it)| it.hosts[0] == host && it.due.is_some());
        waiting.map(|(&id, _)| id).map(|id| self.serve(id)).is_some()
    }

    /// Makes `bytes` arrive at a socket that is still open, and then its end if there is one.
    pub fn inject(&mut self, id: SocketId, bytes: &[u8], ended: Option<Ended>) {
        if let Some(socket) = self.sockets.get_mut(&id).filter(|socket| socket.ended.is_none()) {
            socket.inbox.extend_from_slice(bytes);
            socket.ended = ended;
            self.wake(id);
        }
    }

    /// Has a caller that is no host connect to `address`, if that listens, and send only `bytes`.
    pub fn call(&mut self, address: SocketAddr, bytes: &[u8]) -> Option<SocketId> {
        let (ends, (host, port)) =
            (Ends { local: address, peer: address }, *self.ports.get(&address)?);
        let id = self.open([host; 2], ends, Holder::Backlog(port), State::Scripted);
        self.inject(id, bytes, None);
        Some(id)
    }

    /// Gives a socket that is due its turn on the wire.
    pub(super) fn serve(&mut self, id: SocketId) {
        let (now, Faults { loss, duplication, max_delay, .. }) = (self.now, self.faults);
        let Socket { hosts: [host, other], state, .. } = *self.socket(id);
        self.socket(id).due = None;
        if self.rng.random_bool(duplication / 20.0) {
            self.tally.resets += 1;
            return self.end(id, Ended::Reset, LATENCY);
        } else if self.is_cut(host, other) || self.is_cut(other, host) {
            let has_given_up =
                now.since(*self.socket(id).blocked_since.get_or_insert(now)) >= KEEPALIVE;
            return match has_given_up {
                true => self.end(id, Ended::Unreachable, KEEPALIVE),
                false => self.schedule(id, RETRY),
            };
        } else if self.rng.random_bool(loss) {
            self.tally.stalls += 1;
            let stall = self.rng.random_range(LATENCY..=4 * max_delay);
            return self.schedule(id, stall);
        }
        self.socket(id).blocked_since = None;
        match state {
            State::Dialling => self.dial(id),
            State::To(peer) if self.intercepted.is_some() && !self.socket(id).outbox.is_empty() => {
                self.intercept(id, peer)
            }
            State::To(peer) => self.carry(id, peer),
            State::Scripted => {}
            State::Orphaned | State::Broken => self.end(id, Ended::Reset, LATENCY),
        }
    }

    fn is_cut(&self, from: usize, to: usize) -> bool {
        self.cuts.contains(&[from, to])
            || self.outages.get(&from).is_some_and(|&end| self.now < end)
    }

    fn dial(&mut self, id: SocketId) {
        let Socket { hosts: [host, _], ends: Ends { local, peer }, .. } = *self.socket(id);
        let Some(&(owner, port)) = self.ports.get(&peer) else {
            return self.end(id, Ended::Refused, LATENCY);
        };
        let ends = Ends { local: peer, peer: local };
        let accepted = self.open([owner, host], ends, Holder::Backlog(port), State::To(id));
        self.socket(id).state = State::To(accepted);
        self.wake(id);
        self.wake(accepted);
    }

    fn intercept(&mut self, from: SocketId, to: SocketId) {
        let socket = self.socket(from);
        let (ends, bytes) = (socket.ends, std::mem::take(&mut socket.outbox));

        self.intercepted.get_or_insert_default().push(Intercepted { from, to, ends, bytes });
        self.wake(from);
        // A FIN may be waiting behind them.
        self.schedule(from, LATENCY);
    }

    fn carry(&mut self, id: SocketId, peer: SocketId) {
        let mut len = self.socket(id).outbox.len();
        if len > 1 && self.rng.random_ratio(1, 3) {
            self.tally.splits += 1;
            let most = pick(&mut self.rng, &[len, len.min(24)]);
            len = self.rng.random_range(1..most);
        }
        let socket = self.socket(id);
        let rest = socket.outbox.split_off(len);
        let (mut bytes, startup) = (std::mem::replace(&mut socket.outbox, rest), socket.startup);
        socket.startup = startup.saturating_sub(len);
        if startup < len && self.rng.random_bool(self.faults.corruption / 2.0) {
            self.tally.corrupted += 1;
            let end = pick(&mut self.rng, &[len, len.min(startup + 24)]);
            bytes[self.rng.random_range(startup..end)] ^= 1 << self.rng.random_range(0..8);
        }

        if len > 0 && self.socket(peer).holder == Holder::Nobody {
            self.socket(id).lost += len;
            return self.end(id, Ended::Reset, LATENCY);
        }
        self.socket(peer).inbox.extend_from_slice(&bytes);
        self.wake(id);
        self.wake(peer);
        let socket = self.socket(id);

        if !socket.outbox.is_empty() {
            self.schedule(id, LATENCY);
        } else if socket.holder == Holder::Nobody {
            self.end(id, Ended::Closed, LATENCY);
        } else if socket.is_finished {
            self.socket(peer).ended.get_or_insert(Ended::Closed);
        }
    }
}

/// One host's view of the [`Internet`].
pub struct HostTcp {
    internet: Rc<RefCell<Internet>>,
    host: usize,
    streams: BTreeMap<usize, SocketId>,
}

impl HostTcp {
    pub(super) fn new(internet: &Rc<RefCell<Internet>>, host: usize) -> Self {
        Self { internet: Rc::clone(internet), host, streams: BTreeMap::new() }
    }

    /// A host alone, whose peers a test plays through [`call`](Self::call) and [`socket`](Self::socket).
    pub fn scripted(address: IpAddr, buffering: Buffering) -> Self {
        let internet = Internet::new(Instant::ZERO, vec![address], SimRng::seed_from_u64(0));
        Self::new(&Rc::new(RefCell::new(Internet { buffering, is_scripted: true, ..internet })), 0)
    }

    /// A scripted peer connects to the port at `address`, and sends `bytes`.
    pub fn call(&mut self, address: SocketAddr, bytes: &[u8]) {
        self.internet.borrow_mut().call(address, bytes).expect("the engine listens there");
    }

    /// The socket of one of the engine's streams.
    pub fn socket(&self, stream: usize) -> RefMut<'_, Socket> {
        RefMut::map(self.internet.borrow_mut(), |internet| internet.socket(self.id(stream)))
    }

    /// How many streams the engine holds.
    pub fn streams(&self) -> usize {
        self.streams.len()
    }

    fn id(&self, stream: usize) -> SocketId {
        *self.streams.get(&stream).expect("the engine used a socket that it had closed")
    }

    fn hold(&mut self, stream: usize, id: SocketId) {
        let old = self.streams.insert(stream, id);
        assert!(old.is_none(), "the engine reused a number that it had not closed");
    }
}

impl Tcp for HostTcp {
    fn listen(&mut self, port: usize, address: SocketAddr) -> Result<SocketAddr, Error> {
        let old = self.internet.borrow_mut().ports.insert(address, (self.host, port));
        assert!(old.is_none(), "no workload listens twice on a port");
        Ok(address)
    }

    fn unlisten(&mut self, port: usize) {
        let mut internet = self.internet.borrow_mut();
        internet.ports.retain(|_, owner| *owner != (self.host, port));
        let waiting = (self.host, Holder::Backlog(port));
        internet.drop_all(|socket| (socket.hosts[0], socket.holder) == waiting, LATENCY);
    }

    fn accept(&mut self, port: usize, stream: usize) -> Option<Ends> {
        let (mut internet, waiting) =
            (self.internet.borrow_mut(), (self.host, Holder::Backlog(port)));
        let (&id, socket) =
            internet.sockets.iter_mut().find(|(_, it)| (it.hosts[0], it.holder) == waiting)?;
        socket.holder = Holder::Stream(stream);
        let ends = socket.ends;
        drop(internet);
        self.hold(stream, id);
        Some(ends)
    }

    fn connect(
        &mut self,
        stream: usize,
        peer: SocketAddr,
        _: u16,
        _: Marking,
    ) -> Result<SocketAddr, Error> {
        let mut internet = self.internet.borrow_mut();
        let other = internet.addresses.iter().position(|&address| address == peer.ip());
        let hosts = [self.host, other.ok_or(Error::BadPeerAddress)?];
        let local = (internet.addresses[self.host], internet.opened as u16 | 1 << 15).into();
        let id =
            internet.open(hosts, Ends { local, peer }, Holder::Stream(stream), State::Dialling);
        internet.schedule(id, LATENCY);
        drop(internet);
        self.hold(stream, id);
        Ok(local)
    }

    fn receive(&mut self, stream: usize, mut take: impl FnMut(&[u8])) -> Result<(), Ended> {
        self.receive_some(stream, |Arrived { pieces, .. }| {
            pieces.into_iter().for_each(&mut take);
            pieces[0].len() + pieces[1].len()
        })
    }

    fn receive_some(
        &mut self,
        stream: usize,
        mut take: impl FnMut(Arrived<'_>) -> usize,
    ) -> Result<(), Ended> {
        let buffering = self.internet.borrow().buffering;
        let socket = &mut *self.socket(stream);
        match buffering {
            Buffering::Pieces(len) => {
                for bytes in std::mem::take(&mut socket.inbox).chunks(len) {
                    take(Arrived { pieces: [bytes, &[]], capacity: 0 });
                }
            }
            Buffering::Ring(capacity) => loop {
                let held = &socket.inbox[..socket.inbox.len().min(capacity)];
                // Bytes that do not wrap come in two pieces all the same.
                let to_wrap = capacity - socket.ring_start;
                let pieces =
                    held.split_at(if to_wrap < held.len() { to_wrap } else { held.len() / 2 });
                let taken = take(Arrived { pieces: pieces.into(), capacity });
                socket.inbox.drain(..taken);
                socket.ring_start = (socket.ring_start + taken) % capacity;
                if taken == 0 {
                    assert!(socket.inbox.len() < capacity, "the engine waits on a full ring");
                    break;
                }
            },
        }
        socket.ended.map_or(Ok(()), Err)
    }

    fn unacknowledged(&mut self, stream: usize) -> usize {
        let is_known = matches!(self.internet.borrow().buffering, Buffering::Ring(_));
        let socket = self.socket(stream);
        if is_known { socket.outbox.len() + socket.lost } else { 0 }
    }

    fn room(&mut self, stream: usize) -> usize {
        let socket = self.socket(stream);
        let window = if socket.state == State::Dialling { 0 } else { socket.window };
        window.saturating_sub(socket.outbox.len())
    }

    fn send(&mut self, stream: usize, bytes: &[u8]) {
        let (room, id) = (self.room(stream), self.id(stream));
        let mut internet = self.internet.borrow_mut();
        let socket = internet.socket(id);
        assert!(bytes.len() <= room && !socket.is_finished, "the engine sent without room");
        if socket.state == State::Broken {
            socket.lost += bytes.len();
        } else {
            socket.outbox.extend_from_slice(bytes);
            socket.startup += if socket.has_spoken { 0 } else { bytes.len() };
            internet.schedule(id, LATENCY);
        }
    }

    fn flush(&mut self, stream: usize) {
        let socket = &mut *self.socket(stream);
        socket.has_spoken |= socket.startup > 0;
    }

    fn finish(&mut self, stream: usize) {
        let (id, mut internet) = (self.id(stream), self.internet.borrow_mut());
        internet.socket(id).is_finished = true;
        internet.schedule(id, LATENCY);
    }

    fn close(&mut self, stream: usize) {
        let (id, mut internet) = (self.id(stream), self.internet.borrow_mut());
        self.streams.remove(&stream);
        let socket = internet.socket(id);
        socket.holder = Holder::Nobody;
        match socket.state {
            State::To(_) if socket.inbox.is_empty() => internet.schedule(id, LATENCY),
            _ => internet.end(id, Ended::Closed, LATENCY),
        }
    }
}
