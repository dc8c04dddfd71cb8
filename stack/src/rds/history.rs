//! What has been received from a peer, and so whether a message is new.
//!
//! RDS over RDMA does not say when a sender has restarted and numbers its messages from one again.
//! A first copy with an old number shows it. If that copy is lost, the next is marked as resent,
//! and looks like a duplicate, here as in Linux's `rds_recv_incoming`. keyway sends a probe to rule
//! that out, but Linux does not.

use super::Peer;
use crate::storage::Row;
use crate::wire::rds::Header;

/// The number of a Linux sender's first message. keyway gives it to the probe, which it never marks
/// as resent.
const FIRST: u64 = 1;

/// Whether a message has been delivered before.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Classification {
    /// It is to be delivered, though [`History::may_repeat`] can still hold.
    New,
    Duplicate,
    /// A duplicate, unless its sender has restarted and has never sent the messages before it.
    LikelyDuplicate,
}

#[derive(Clone, Copy, Default)]
pub(super) struct History {
    /// The number of the last message received.
    pub(super) received: u64,
    /// The newest acknowledgement that is known to have arrived. Only a restarted peer resends
    /// that message or an earlier one.
    released: u64,
    /// Whether the peer has sent a first copy since this count began. Until then, what it resends
    /// may have been delivered under a count that is lost.
    is_in_step: bool,
    /// Whether a numbered message has begun to arrive on this connection.
    is_heard: bool,
    /// Whether a connection has ended without one since the last did. A restarted peer has nothing
    /// to resend until it has had a connection, so it can hide only behind such a one.
    may_have_restarted: bool,
}

impl History {
    /// Judges the message that begins with `header`. A new one stays new if it is judged again.
    pub(super) fn classify(&mut self, header: &Header) -> Classification {
        let (sequence, is_resent) = (header.sequence.get(), header.flags.retransmitted());
        let may_have_restarted = core::mem::take(&mut self.may_have_restarted);
        self.is_heard = true;
        if sequence <= self.received {
            if is_resent && !may_have_restarted {
                return Classification::Duplicate;
            }
            if is_resent && sequence > self.released.max(FIRST) {
                return Classification::LikelyDuplicate;
            }
            // The count restarts now: if this copy is never finished, the next is no duplicate.
            self.received = sequence.saturating_sub(1);
            self.released = 0;
            self.is_in_step = false;
        }
        self.is_in_step |= !is_resent;
        Classification::New
    }

    /// Whether the message that was last judged new may have been delivered even so.
    pub(super) const fn may_repeat(&self) -> bool {
        !self.is_in_step
    }

    /// Notes that the peer's NIC has taken the acknowledgement of message `sequence`.
    pub(super) fn note_released(&mut self, sequence: u64) {
        self.released = self.released.max(sequence);
    }

    /// Notes the end of a connection on which the peer may have sent.
    pub(super) const fn note_connection_ended(&mut self) {
        self.may_have_restarted |= !self.is_heard;
        self.is_heard = false;
    }
}

/// A row of the table of peers whose connections' rows have gone to others, newest first.
#[derive(Clone, Copy)]
#[repr(u8)]
pub(super) enum Remembered {
    Nobody,
    Peer(Peer, History),
}

impl Row for Remembered {
    const EMPTY: Self = Self::Nobody;
}

/// Takes the history of `peer` out of `table`, or begins one.
pub(super) fn recall(table: &mut [Remembered], peer: &Peer) -> History {
    let row = table.iter_mut().find(|row| matches!(row, Remembered::Peer(it, _) if it == peer));
    match row.map(|row| core::mem::replace(row, Remembered::Nobody)) {
        Some(Remembered::Peer(_, history)) => history,
        _ => History::default(),
    }
}

/// Puts `history` into `table`. If that is full, the oldest is forgotten.
pub(super) fn remember(table: &mut [Remembered], peer: Peer, history: History) {
    // A peer that has sent nothing has nothing to repeat, and must not push out one that has.
    if history.received == 0 {
        return;
    }
    let mut moving = Remembered::Peer(peer, history);
    for row in table {
        core::mem::swap(row, &mut moving);
        if matches!(moving, Remembered::Nobody) {
            return;
        }
    }
}
