//! A peer: the application's token for it, and its row in the node's table.

use core::fmt;
use core::marker::PhantomData;
use core::time::Duration;

use super::{Nid, Reason, RejectReason};
use crate::Instant;
use crate::backend::Handle;
use crate::log::debug;
use crate::state::{Pending, Up};
use crate::table::Ix;
use crate::wire::lnet::{Node, Rejection, Terms};

/// The right to use a peer that is in state `S`, [`Pending`] or [`Up`], or has gone since.
///
/// It names one incarnation. A peer that comes back has a new token.
pub struct Peer<S> {
    pub(super) handle: Handle,
    nid: Nid,
    state: PhantomData<fn() -> S>,
}

impl<S> Peer<S> {
    /// The name by which events refer to it.
    pub const fn nid(&self) -> Nid {
        self.nid
    }

    pub(super) const fn new(handle: Handle, nid: Nid) -> Self {
        Self { handle, nid, state: PhantomData }
    }
}

impl<S> fmt::Debug for Peer<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Peer").field(&self.nid).finish()
    }
}

/// Where a peer that was dialled has got to.
#[derive(Debug)]
#[must_use = "this holds the peer"]
pub enum Step {
    /// No news yet.
    Wait(Peer<Pending>),
    /// It is connected.
    Up(Peer<Up>),
    /// It did not come up, or has gone already.
    Down(Reason),
}

pub(super) struct PeerRow {
    /// Its incarnation is zero until a handshake tells it.
    pub(super) node: Node,
    pub(super) state: PeerState,
    /// The event that says it is up, until that is polled.
    pub(super) up_event: Option<UpEvent>,
    /// The application holds a `Peer<Pending>`, so the row must stay to tell it the outcome.
    pub(super) awaited: bool,
    /// Its connections, until the last of their buffers is back.
    pub(super) connections: u16,
    /// The one that takes new transfers.
    pub(super) preferred: Option<Ix>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum PeerState {
    Dialling(Dialler),
    /// It is connecting to us, and the application does not know of it yet.
    Accepting,
    Up,
    /// Its connections are draining.
    Down(Reason),
    /// The application has been told. Its NID is free for another row.
    Gone(Reason),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum UpEvent {
    Dialled,
    Accepted,
}

impl PeerRow {
    pub(super) const fn new(node: Node, state: PeerState) -> Self {
        let awaited = matches!(state, PeerState::Dialling(_));
        Self { node, state, up_event: None, awaited, connections: 0, preferred: None }
    }

    pub(super) const fn ending(&self) -> Option<Reason> {
        match self.state {
            PeerState::Down(reason) | PeerState::Gone(reason) => Some(reason),
            _ => None,
        }
    }

    /// Whether its end has been reported, and all its connections are freed.
    pub(super) const fn is_over(&self) -> bool {
        matches!(self.state, PeerState::Gone(_)) && self.connections == 0
    }

    /// Whether `node` can be the incarnation that this row is about.
    pub(super) fn recognises(&self, node: Node) -> bool {
        [0, node.incarnation].contains(&self.node.incarnation)
    }

    pub(super) fn come_up(&mut self) {
        let up_event = match self.state {
            PeerState::Dialling(_) => UpEvent::Dialled,
            PeerState::Accepting => UpEvent::Accepted,
            PeerState::Up | PeerState::Down(_) | PeerState::Gone(_) => return,
        };
        debug!("LNet peer {:?} is up", self.node.nid);
        self.state = PeerState::Up;
        self.up_event = Some(up_event);
    }

    pub(super) fn go_down(&mut self, reason: Reason) {
        self.state = match self.state {
            PeerState::Accepting => PeerState::Gone(reason),
            PeerState::Dialling(_) | PeerState::Up => PeerState::Down(reason),
            PeerState::Down(_) | PeerState::Gone(_) => return,
        };
        debug!("LNet peer {:?} is down: {:?}", self.node.nid, reason);
    }
}

/// The attempts to connect to a peer.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Dialler {
    pub(super) port: u16,
    pub(super) terms: Terms,
    /// When to dial, unless an attempt is under way.
    pub(super) due: Option<Instant>,
    /// When the first attempt began.
    pub(super) since: Option<Instant>,
    /// Why the last one was refused.
    pub(super) rejection: Option<RejectReason>,
    /// Whether to dial from a port below 1024.
    pub(super) is_privileged: bool,
    pauses: u8,
    races: u8,
}

impl Dialler {
    /// Each pause is this much longer than the last.
    const PAUSE: Duration = Duration::from_millis(10);
    /// After winning this many races, our own attempt is taken to be stuck.
    const MAX_RACES: u8 = 20;

    pub(super) fn new(port: u16, terms: Terms) -> Self {
        Self { port, terms, due: Some(Instant::ZERO), ..Self::default() }
    }

    pub(super) fn pause(&mut self, now: Instant) {
        self.pauses = self.pauses.saturating_add(1);
        self.due = Some(now.plus(Self::PAUSE.saturating_mul(self.pauses.into())));
    }

    /// Schedules a redial if the rejection is temporary, or other terms could avoid it.
    pub(super) fn rejected(&mut self, rejection: &Rejection, now: Instant) {
        let (ours, theirs) = (&mut self.terms, rejection.terms);
        let lower = |ours: &mut u16, theirs| (1..*ours).contains(&theirs).then(|| *ours = theirs);
        let retry = match rejection.reason {
            RejectReason::RACE | RejectReason::STALE | RejectReason::NOT_READY => Some(()),
            RejectReason::FRAGMENTS => lower(&mut ours.fragments, theirs.fragments),
            RejectReason::QUEUE_DEPTH => lower(&mut ours.queue_depth, theirs.queue_depth),
            // With `require_privileged_port`, Lustre rejects before it has looked up the interface
            // whose incarnation it would give (`kiblnd_passive_connect`). Most callers may not bind
            // such a port, so it is tried only now.
            RejectReason::FATAL if rejection.incarnation == 0 && !self.is_privileged => {
                self.is_privileged = true;
                Some(())
            }
            _ => None,
        };
        self.rejection = Some(rejection.reason);
        if retry.is_some() {
            self.pause(now);
        }
    }

    /// Whether to refuse a lower NID's request in favour of our own.
    pub(super) fn wins_race(&mut self) -> bool {
        let wins = self.due.is_none() && self.races < Self::MAX_RACES;
        self.races = self.races.saturating_add(wins.into());
        wins
    }
}
