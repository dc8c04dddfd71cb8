//! Making connections: dialling, accepting, and agreeing on terms.

use core::mem::take;
use core::net::SocketAddr;
use core::ops::Range;

use super::connection::{Connection, ConnectionState, receives_for, sends_for};
use super::credits::{MIN_DEPTH, MIN_LUSTRE_DEPTH};
use super::peer::{Dialler, PeerRow, PeerState};
use super::receive::check_endpoints;
use super::send::post_receives;
use super::{Lnet, MESSAGE_SIZE, Nid, ProtocolError, Reason, RejectReason};
use crate::lifecycle::{Down, Opened, Progress, Up, log_refusal};
use crate::log::debug;
use crate::storage::Storage;
use crate::table::Ix;
use crate::wire::lnet::{Body, MAX_FRAGMENTS, Message, Node, Order, Rejection, Terms, VERSION};
use crate::{
    Backend, CloseReason, Depths, Dial, Error, Event, Instant, Nic, Offer, QpConfig, Refused,
    Request, Table,
};

/// The bytes in a CONNREQ or a CONNACK.
const HELLO_LEN: usize = 56;
/// The privileged ports to dial from, highest first. The lower ones are those of common services.
const PRIVILEGED_PORTS: Range<u16> = 512..1024;

/// What a peer says of itself in a CONNREQ or a CONNACK.
#[derive(Clone, Copy)]
struct Hello {
    node: Node,
    terms: Terms,
    extended: bool,
    is_shallow: bool,
}

impl Hello {
    fn new(message: &Message<'_>, terms: Terms) -> Result<Self, ProtocolError> {
        if message.from.incarnation == 0 {
            return Err(ProtocolError::Incarnation);
        } else if terms.queue_depth.min(terms.fragments) == 0
            || terms.message_size as usize > MESSAGE_SIZE
        {
            return Err(ProtocolError::Terms);
        }
        let extended = message.credits & Message::EXTENSIONS != 0;
        let is_shallow = message.credits & Message::SHALLOW != 0;
        Ok(Self { node: message.from, terms, extended, is_shallow })
    }

    /// Checks the answer of `peer` to our request for `asked` (`kiblnd_check_connreply`).
    fn from_answer(
        bytes: &[u8],
        asked: Terms,
        peer: Nid,
        own: Node,
    ) -> Result<Self, ProtocolError> {
        let message = Message::parse(bytes)?;
        let Body::ConnAck(terms) = message.body else { return Err(ProtocolError::Type) };
        check_endpoints(&message, Node { nid: peer, ..message.from }, own)?;
        if terms.queue_depth > asked.queue_depth || terms.fragments > asked.fragments {
            return Err(ProtocolError::Terms);
        }
        Self::new(&message, terms)
    }

    /// Checks a request that came from `caller` (`kiblnd_passive_connect`).
    fn from_request(bytes: &[u8], caller: Option<Nid>, own: Node) -> Result<Self, RejectReason> {
        let message = Message::parse(bytes).map_err(|error| match error {
            ProtocolError::Version(_) => RejectReason::VERSION,
            _ => RejectReason::FATAL,
        })?;
        // The NID must match the caller's IP address. Otherwise any node could claim another's NID,
        // and so end or join that node's connections.
        let is_ours = (Some(message.from.nid), message.to.nid) == (caller, own.nid);
        let (true, Body::ConnReq(terms)) = (is_ours, message.body) else {
            return Err(RejectReason::FATAL);
        };
        if ![0, own.incarnation].contains(&message.to.incarnation) {
            return Err(RejectReason::STALE);
        }
        Self::new(&message, terms).map_err(|_| RejectReason::FATAL)
    }
}

impl<S: Storage> Lnet<S> {
    pub(super) fn own_terms(&self) -> Terms {
        let message_size = u32::try_from(MESSAGE_SIZE).unwrap_or(u32::MAX);
        let queue_depth = self.depth.max(MIN_LUSTRE_DEPTH).into();
        Terms { queue_depth, fragments: MAX_FRAGMENTS, message_size }
    }

    /// Our CONNREQ or CONNACK.
    fn hello(&self, to: Node, body: Body<'_>, extended: bool) -> [u8; HELLO_LEN] {
        let shallow = if self.depth == MIN_DEPTH { Message::SHALLOW } else { 0 };
        let credits = if extended { Message::EXTENSIONS | shallow } else { 0 };
        let (from, mut bytes) = (self.shared.node, [0; HELLO_LEN]);
        Message { order: Order::Little, credits, from, to, body }.emit(&mut bytes);
        bytes
    }

    /// Only pulled PUTs need READs.
    fn offer<'a>(&self, hello: &'a [u8], extended: bool) -> Offer<'a> {
        let depths = Depths::both(if extended { self.depth.into() } else { 0 });
        Offer { private_data: hello, depths, ..self.shared.dial.offer }
    }

    /// Makes a connection's row, and its queue pair with all its receives posted.
    fn open<B: Backend<Buf = S::Buf>>(
        &mut self,
        nic: &mut Nic<B>,
        peer: Ix,
        terms: Terms,
    ) -> Result<(&mut Connection, Opened), Error> {
        let ix = self.connections.vacancy()?;
        if !self.has_room(1) {
            return Err(Error::TableFull(Table::Messages));
        }
        let row = self.peers.row_mut(peer).ok_or(Error::Unknown)?;
        let depth = u8::try_from(terms.queue_depth).unwrap_or(u8::MAX).min(self.depth);
        // On a verbs device each window takes a place in the send queue too.
        let sends = sends_for(depth).saturating_add(receives_for(depth));
        let pd = nic.create_pd()?;
        let config = QpConfig::new(&pd, &self.cq).depths(sends.into(), receives_for(depth).into());
        let mut connection = Connection::new(pd, (peer, row.node), self.shared.now);
        let (spares, posted) = (&mut self.shared.spares, &mut connection.counts);
        let opened = Down::default()
            .open(nic, &config, |nic, qp| post_receives(nic, qp, (ix, spares), posted, depth));
        row.connections = row.connections.saturating_add(1);
        self.connections.insert(connection)?;
        self.shared.wake_at(self.shared.now.plus_nanos(self.shared.timeout_ns));
        let connection = self.schedule(ix).ok_or(Error::Unknown)?.connection;
        let opened = opened.map_err(|refused| connection.abort(refused))?;
        Ok((connection, opened))
    }

    pub(super) fn dial<B: Backend<Buf = S::Buf>>(
        &mut self,
        nic: &mut Nic<B>,
        peer: Ix,
        &Dialler { port, terms, is_privileged, .. }: &Dialler,
    ) -> Result<(), Error> {
        if !self.has_room(1) && self.make_room(nic, true) && self.dial_later(peer) {
            return Ok(());
        }
        let nid = self.peers.row(peer).ok_or(Error::Unknown)?.node.nid;
        let extended = self.shared.extensions;
        let hello = self.hello(Node { nid, incarnation: 0 }, Body::ConnReq(terms), extended);
        let dial = Dial { offer: self.offer(&hello, extended), ..self.shared.dial };
        let ports = if is_privileged && dial.source_port == 0 { PRIVILEGED_PORTS } else { 0..0 };
        debug!("LNet dials {:?}", nid);
        let (connection, opened) = self.open(nic, peer, terms)?;
        let dialled = opened.dial(nic, SocketAddr::from((nid.address(), port)), dial, ports);
        let connecting = dialled.map_err(|refused| connection.abort(refused))?;
        connection.state = ConnectionState::Connecting(connecting, Some(terms));
        Ok(())
    }

    /// Accepts or rejects a peer's request for a connection.
    pub(super) fn on_request<B: Backend<Buf = S::Buf>>(
        &mut self,
        nic: &mut Nic<B>,
        request: Request,
    ) {
        let (own, network) = (self.shared.node, self.shared.network);
        let caller = match request.terms().peer.ip().to_canonical() {
            core::net::IpAddr::V4(address) => Some(Nid::o2ib(address, network)),
            core::net::IpAddr::V6(_) => None,
        };
        let hello = Hello::from_request(nic.private_data(&request), caller, own);
        let (request, reason) = match hello.and_then(|hello| Ok((self.admit(nic, hello)?, hello))) {
            Err(reason) => (request, reason),
            Ok((peer, hello)) => match self.accept_request(nic, request, peer, hello) {
                Ok(()) => return,
                Err(Refused { why, back }) => (back, self.on_no_resources(peer, why)),
            },
        };
        debug!("LNet rejects {:?}: {:?}", caller, reason);
        log_refusal(nic.reject(request, &self.rejection(reason).to_bytes()));
    }

    fn rejection(&self, reason: RejectReason) -> Rejection {
        let incarnation = self.shared.node.incarnation;
        Rejection { version: VERSION, reason, incarnation, terms: self.own_terms() }
    }

    /// Puts off the next attempt if we are dialling `peer`, and returns whether we are.
    fn dial_later(&mut self, peer: Ix) -> bool {
        let state = self.peers.row_mut(peer).map(|row| &mut row.state);
        let Some(PeerState::Dialling(dialler)) = state else { return false };
        dialler.pause(self.shared.now);
        self.shared.wake_at(Instant::ZERO);
        true
    }

    /// The reason with which to reject a request that there are no resources for.
    fn on_no_resources(&mut self, peer: Ix, why: Error) -> RejectReason {
        // Our own dial holds the free row. Delaying our retry lets the peer's retry win.
        if self.dial_later(peer) {
            return RejectReason::RACE;
        }
        // Lustre's other attempts may have been accepted, and be on their way up.
        if self.prefer(peer).is_none() {
            self.fail_peer(peer, why.into());
        }
        RejectReason::NO_RESOURCES
    }

    /// Finds or makes the row of the peer that sent a CONNREQ, or says why to reject it.
    fn admit<B: Backend>(&mut self, nic: &mut Nic<B>, hello: Hello) -> Result<Ix, RejectReason> {
        let Some(ix) = self.peer_named(hello.node.nid) else {
            let has_row = self.peers.vacancy().is_ok();
            // Lustre dials again after a race, but not after NO_RESOURCES or NOT_READY (`kiblnd_rejected`).
            if !(has_row && self.has_room(1)) && self.make_room(nic, has_row) {
                return Err(RejectReason::RACE);
            }
            let row = PeerRow::new(hello.node, PeerState::Accepting);
            return self.peers.insert(row).map_err(|_| RejectReason::NO_RESOURCES);
        };
        let may_add = self.peers.row(ix).is_some_and(|peer| self.may_add(peer.connections));
        let peer = self.peers.row_mut(ix).ok_or(RejectReason::FATAL)?;
        if peer.ending().is_some() || !peer.recognises(hello.node) {
            // The peer redials (`kiblnd_rejected`), until the old incarnation has gone down.
            self.challenge(ix);
            return Err(RejectReason::STALE);
        }
        if !may_add && !matches!(peer.state, PeerState::Dialling(_)) {
            return Err(RejectReason::NO_RESOURCES);
        }
        // Versions of Lustre rank NIDs differently, so both sides could lose a race. Therefore only
        // a keyway peer is ever rejected for one.
        if let PeerState::Dialling(dialler) = &mut peer.state
            && hello.extended
            && hello.node.nid < self.shared.node.nid
            && dialler.wins_race()
        {
            return Err(RejectReason::RACE);
        }
        peer.node = hello.node;
        Ok(ix)
    }

    fn accept_request<B: Backend<Buf = S::Buf>>(
        &mut self,
        nic: &mut Nic<B>,
        request: Request,
        peer: Ix,
        hello: Hello,
    ) -> Result<(), Refused<Request>> {
        let own = self.own_terms();
        let extended = hello.extended && self.shared.extensions;
        let limit = match (extended, hello.is_shallow) {
            (false, _) => own.queue_depth,
            (true, false) => self.depth.into(),
            (true, true) => MIN_DEPTH.into(),
        };
        let queue_depth = limit.min(hello.terms.queue_depth);
        let terms =
            Terms { queue_depth, fragments: own.fragments.min(hello.terms.fragments), ..own };
        let answer = self.hello(hello.node, Body::ConnAck(terms), extended);
        let (offer, depth) = (self.offer(&answer, extended), self.depth);
        debug!("LNet accepts {:?}", hello.node.nid);
        let (connection, opened) = match self.open(nic, peer, terms) {
            Ok(opened) => opened,
            Err(why) => return Err(Refused { why, back: request }),
        };
        match opened.accept(nic, request, &offer) {
            Ok(connecting) => connection.state = ConnectionState::Connecting(connecting, None),
            Err(Refused { why, back: (request, draining) }) => {
                connection.state = ConnectionState::Draining(draining);
                return Err(Refused { why, back: request });
            }
        }
        connection.agree(terms, depth, extended);
        Ok(())
    }

    pub(super) fn on_event<B: Backend>(&mut self, nic: &mut Nic<B>, event: Event) -> Option<()> {
        let (id, ending) = match event {
            Event::Established(id) => (id, None),
            Event::Closed(id, reason) => (id, Some(reason)),
            Event::Failed(id, failure) => (id, Some(CloseReason::Failed(failure))),
            _ => return None,
        };
        let (ix, _) = self.connections.iter().find(|(_, connection)| connection.is_on(id))?;
        self.advance_handshake(nic, ix);
        self.lose_connection(nic, ix, ending?);
        Some(())
    }

    /// Learns how a connection's handshake went, if it was still under way.
    pub(super) fn advance_handshake<B: Backend>(&mut self, nic: &mut Nic<B>, ix: Ix) -> Option<()> {
        let connection = self.connections.row_mut(ix)?;
        let taken = matches!(connection.state, ConnectionState::Connecting(..))
            .then(|| take(&mut connection.state));
        let Some(ConnectionState::Connecting(connecting, asked)) = taken else { return None };
        let (nid, own) = (connection.node.nid, self.shared.node);
        let (mut hello, mut rejection) = (Err(ProtocolError::Short), None);
        let progress = connecting.advance(nic, |bytes| {
            if let Some(asked) = asked {
                hello = Hello::from_answer(bytes, asked, nid, own);
                rejection = Rejection::parse(bytes).ok();
            }
        });
        match progress {
            Progress::Wait(connecting) => {
                connection.state = ConnectionState::Connecting(connecting, asked)
            }
            Progress::Up(up) => {
                if let Err(error) = self.establish(nic, ix, up, asked.map(|_| hello)) {
                    self.end_connection(nic, ix, error);
                }
            }
            Progress::Failed(draining, closed) => {
                connection.state = ConnectionState::Draining(draining);
                let peer = connection.peer;
                let rejection = match closed {
                    // The peer's CM remembers our queue pair from before a restart.
                    CloseReason::Rejected { reason: crate::RejectReason::STALE, .. } => {
                        Some(self.rejection(RejectReason::STALE))
                    }
                    CloseReason::Rejected { .. } => rejection,
                    _ => None,
                };
                if let Some(rejection) = &rejection
                    && let PeerState::Dialling(dialler) = &mut self.peers.row_mut(peer)?.state
                {
                    dialler.rejected(rejection, self.shared.now);
                    self.shared.wake_at(Instant::ZERO);
                }
                let reason =
                    rejection.map_or(Reason::Closed(closed), |r| Reason::Rejected(r.reason));
                self.on_closed(ix, reason);
            }
        }
        Some(())
    }

    /// Puts a connection to use, with the peer's `answer` if we dialled.
    fn establish<B: Backend>(
        &mut self,
        nic: &mut Nic<B>,
        ix: Ix,
        up: Up,
        answer: Option<Result<Hello, ProtocolError>>,
    ) -> Result<(), Reason> {
        let depths =
            nic.terms(up.conn()).ok().and_then(|terms| terms.depths).unwrap_or(Depths::both(0));
        let connection = self.connections.row_mut(ix).ok_or(Error::Unknown)?;
        connection.state = ConnectionState::Up(up);
        if let Some(hello) = answer.transpose()? {
            let peer = self.peers.row_mut(connection.peer).ok_or(Error::Unknown)?;
            if !peer.recognises(hello.node) {
                return Err(Reason::Restarted);
            }
            peer.node = hello.node;
            connection.node = hello.node;
            let extended = hello.extended && self.shared.extensions;
            connection.agree(hello.terms, self.depth, extended);
        }
        connection.pulls = connection.extended && depths.local_initiator_depth > 0;
        connection.is_pulled = connection.extended && depths.local_responder_resources > 0;
        connection.last_sent = self.shared.now;
        connection.challenge.demand = None;
        debug!("LNet connection with {:?} is up", connection.node.nid);
        self.shared.wake_at(self.shared.now.plus_nanos(self.shared.keep_alive_ns));
        self.schedule(ix);
        self.on_established(ix);
        Ok(())
    }
}
