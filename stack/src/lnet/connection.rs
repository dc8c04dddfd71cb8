//! One connection to a peer, and what it has in the NIC.

use core::mem::take;

use super::challenge::Challenge;
use super::credits::Credits;
use crate::lifecycle::{Connecting, Down, Draining, Outstanding, Up};
use crate::table::{Ix, List};
use crate::wire::lnet::{Node, Terms};
use crate::{Backend, CloseReason, Error, Instant, Nic, Pd, QpId, Refused};

/// The receives of a connection: for the peer's credits, for our reply slots, and for two NOOPs.
pub(super) const fn receives_for(depth: u8) -> u16 {
    (depth as u16).saturating_mul(2).saturating_add(2)
}

/// Room for a request, a WRITE and a closing message of each of our transfers, and for answers.
pub(super) const fn sends_for(depth: u8) -> u16 {
    (depth as u16).saturating_mul(4).saturating_add(2)
}

/// Its receives, and `depth` messages on their way out.
pub(super) const fn buffers_for(depth: u8) -> usize {
    (receives_for(depth) as usize).saturating_add(depth as usize)
}

pub(super) const fn requests_for(depth: u8) -> usize {
    (receives_for(depth) as usize).saturating_add(sends_for(depth) as usize)
}

/// Where a connection is in its [life cycle](crate::lifecycle).
pub(super) enum ConnectionState {
    Down(Down),
    /// With the terms that we asked for, if we were the one to dial.
    Connecting(Connecting, Option<Terms>),
    Up(Up),
    Draining(Draining),
}

impl Default for ConnectionState {
    fn default() -> Self {
        Self::Down(Down::default())
    }
}

pub(super) struct Connection {
    pub(super) state: ConnectionState,
    /// Each connection has its own protection domain, so that no peer can reach another's grants.
    pub(super) pd: Pd,
    pub(super) peer: Ix,
    pub(super) node: Node,
    pub(super) credits: Credits,
    pub(super) max_fragments: u16,
    /// Both sides are keyway, and have its extensions turned on.
    pub(super) extended: bool,
    /// We may READ from the peer.
    pub(super) pulls: bool,
    /// The peer may READ from us.
    pub(super) is_pulled: bool,
    /// When it last sent, or else when it was made.
    pub(super) last_sent: Instant,
    pub(super) challenge: Challenge,
    /// It is in the queue of connections that may have something to do.
    pub(super) is_scheduled: bool,
    pub(super) counts: WorkCounts,
    /// Our transfers that wait for one of the others to end.
    pub(super) backlog: List,
    /// Transfers whose next message costs a credit.
    pub(super) credited: List,
    /// Transfers whose next step costs no credit.
    pub(super) free: List,
}

/// A connection's outstanding work requests, buffers and transfers.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct WorkCounts {
    pub(super) receives: u16,
    /// Received messages that transfers still hold.
    pub(super) held: u16,
    /// All that is on the send queue.
    pub(super) sends: u16,
    /// The message buffers on the send queue.
    pub(super) staged: u16,
    /// Sends of no transfer: NOOPs, and the ping of a challenge.
    pub(super) noops: u16,
    pub(super) transfers: u16,
}

impl Outstanding for WorkCounts {
    fn is_empty(&self) -> bool {
        self.receives == 0 && self.sends == 0 && self.transfers == 0
    }
}

pub(super) fn increment(count: &mut u16) {
    *count = count.saturating_add(1);
}

pub(super) fn decrement(count: &mut u16) {
    *count = count.saturating_sub(1);
}

impl Connection {
    pub(super) fn new(pd: Pd, (peer, node): (Ix, Node), now: Instant) -> Self {
        Self {
            state: ConnectionState::default(),
            pd,
            peer,
            node,
            credits: Credits::default(),
            max_fragments: 0,
            extended: false,
            pulls: false,
            is_pulled: false,
            last_sent: now,
            challenge: Challenge::NONE,
            is_scheduled: false,
            counts: WorkCounts::default(),
            backlog: List::EMPTY,
            credited: List::EMPTY,
            free: List::EMPTY,
        }
    }

    /// Settles on `terms`, which are no more than ours.
    pub(super) fn agree(&mut self, terms: Terms, own_depth: u8, extended: bool) {
        self.credits = Credits::new(u8::try_from(terms.queue_depth).unwrap_or(u8::MAX), own_depth);
        self.max_fragments = terms.fragments;
        self.extended = extended;
    }

    pub(super) const fn is_up(&self) -> bool {
        matches!(self.state, ConnectionState::Up(_))
    }

    pub(super) const fn is_closed(&self) -> bool {
        matches!(self.state, ConnectionState::Draining(_) | ConnectionState::Down(_))
    }

    /// Whether the NIC's events about `qp` concern this connection.
    pub(super) fn is_on(&self, qp: QpId) -> bool {
        match &self.state {
            ConnectionState::Connecting(connecting, _) => connecting.id() == qp,
            ConnectionState::Up(up) => up.conn().id() == qp,
            ConnectionState::Draining(_) | ConnectionState::Down(_) => false,
        }
    }

    /// Leaves a connection that could not be started to drain.
    pub(super) const fn abort(&mut self, Refused { why, back }: Refused<Draining>) -> Error {
        self.state = ConnectionState::Draining(back);
        why
    }

    /// Disconnects, which flushes its work, and returns what the NIC says ended it.
    pub(super) fn disconnect<B: Backend>(&mut self, nic: &mut Nic<B>) -> Option<CloseReason> {
        let (draining, reason) = match take(&mut self.state) {
            ConnectionState::Connecting(connecting, _) => connecting.close(nic),
            ConnectionState::Up(up) => up.close(nic),
            closed => {
                self.state = closed;
                return None;
            }
        };
        self.state = ConnectionState::Draining(draining);
        reason.ok()
    }

    /// Ends its drain once all work has completed and all transfers have been polled.
    /// Returns whether it is down, and so can be freed.
    pub(super) fn finish(&mut self) -> bool {
        self.state = match take(&mut self.state) {
            ConnectionState::Draining(state) => state
                .finish(&self.counts)
                .map_or_else(ConnectionState::Draining, ConnectionState::Down),
            other => other,
        };
        matches!(self.state, ConnectionState::Down(_))
    }
}

/// What the tag of a request in the NIC says.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tag {
    pub(super) connection: Ix,
    /// None for a receive, a NOOP or the ping of a challenge.
    pub(super) transfer: Option<Ix>,
}

impl Tag {
    pub(super) fn pack(self) -> u64 {
        let transfer = self.transfer.map_or(u32::MAX.into(), |ix| ix.position() as u64);
        (self.connection.position() as u64) << 32 | transfer
    }

    pub(super) fn unpack(tag: u64) -> Option<Self> {
        let place = |bits: u64| Ix::at(usize::try_from(bits).ok()?);
        Some(Self { connection: place(tag >> 32)?, transfer: place(tag & u64::from(u32::MAX)) })
    }
}
