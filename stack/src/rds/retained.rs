//! What is kept of a peer from one queue pair to the next.

use core::mem::take;

use super::history::History;
use super::outbox::Queue;
use super::{Event, Peer, Reason, Version};
use crate::Instant;
use crate::storage::Row;
use crate::wire::rds::{MAP_LEN, RESERVED_PORT, map_bit};

/// A peer's congestion map.
pub(super) struct CongestionMap(pub(super) [u8; MAP_LEN]);

impl Row for CongestionMap {
    const EMPTY: Self = Self([0; MAP_LEN]);
}

impl CongestionMap {
    pub(super) fn is_marked(&self, port: u16) -> bool {
        let (byte, bit) = map_bit(port);
        self.0.get(byte).is_some_and(|byte| byte & bit != 0)
    }

    /// Whether the messages that are already queued for `port` must wait too.
    pub(super) fn holds(&self, port: u16) -> bool {
        self.is_marked(RESERVED_PORT) && self.is_marked(port)
    }
}

#[derive(Default)]
pub(super) struct Retained {
    pub(super) queue: Queue,
    pub(super) history: History,
    /// Whether a message was refused on account of the peer's congestion map.
    pub(super) awaits_map: bool,
    /// Whether the peer is told that every port is congested.
    pub(super) is_paused: bool,
    /// When the next keepalive is due, and how many have gone before it.
    pub(super) keepalive: Option<(Instant, u8)>,
    pub(super) events: PendingEvents,
}

/// The events that have not been polled.
#[derive(Default)]
pub(super) struct PendingEvents {
    pub(super) down: Option<Reason>,
    pub(super) up: Option<Version>,
    uncongested: bool,
    pub(super) maybe_repeated: bool,
    pub(super) maybe_lost: bool,
}

impl Retained {
    pub(super) fn note_new_map(&mut self) {
        self.events.uncongested |= take(&mut self.awaits_map);
    }

    /// Whether this side has a reason to dial. A peer that has something to send dials for itself.
    pub(super) const fn needs_peer(&self) -> bool {
        !self.queue.is_empty() || self.awaits_map
    }
}

impl PendingEvents {
    pub(super) const fn any(&self) -> bool {
        let Self { down, up, uncongested, maybe_repeated, maybe_lost } = self;
        down.is_some() || up.is_some() || *uncongested || *maybe_repeated || *maybe_lost
    }

    pub(super) fn pop<M>(&mut self, peer: Peer) -> Option<Event<M>> {
        (self.down.take().map(|reason| Event::Down(peer, reason)))
            .or_else(|| self.up.take().map(|version| Event::Up(peer, version)))
            .or_else(|| take(&mut self.uncongested).then_some(Event::Uncongested(peer)))
            .or_else(|| take(&mut self.maybe_repeated).then_some(Event::MaybeRepeated(peer)))
            .or_else(|| take(&mut self.maybe_lost).then_some(Event::MaybeLost(peer)))
    }
}
