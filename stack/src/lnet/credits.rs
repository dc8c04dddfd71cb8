//! Who may send how many messages on a connection.
//!
//! A peer's request takes one credit and one row of the transfer table. Its credit must go back
//! before its ACK or REPLY is sent, since those need a credit themselves: otherwise two peers could
//! each hold all of the other's. So a connection has rows for `depth` requests that hold a credit,
//! and for `depth` more that linger without one. Beyond that, credits wait for rows.
//!
//! That wait cannot be mutual, because we never have more than `depth` requests open ourselves.
//!
//! Receives are split in the same way: `depth` for the peer's credits, and `depth` reply slots for
//! its answers to our PUT_REQs and GET_REQs.
//!
//! A node of depth 2 gives Lustre [`MIN_LUSTRE_DEPTH`] credits. The third takes the row of a
//! lingering request, and the receive of a reply slot. Two such nodes can each have one credit
//! waiting for a row, which leaves them two.

use super::ProtocolError;

/// Lustre sends a NOOP whenever it owes at least `depth * (peer_credits / 2) / peer_credits`
/// credits (`kiblnd_credits_highwater`). Below this depth that can round to zero, and it never stops.
pub(super) const MIN_LUSTRE_DEPTH: u8 = 3;
/// The least depth whose rows and receives can stand for that many credits.
pub(super) const MIN_DEPTH: u8 = 2;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Credits {
    /// The credits that each side starts with.
    agreed: u8,
    /// What the connection's rows and buffers are sized for.
    depth: u8,
    ours: u8,
    /// The most that the peer can have.
    theirs: u8,
    /// Earned by the peer, and not yet sent.
    owed: u8,
    /// The peer's requests that have finished with their receive, but still have a row.
    lingering: u16,
    /// Our requests that have started and not ended.
    open: u8,
    /// The reply slots in use.
    slots: u8,
}

impl Credits {
    pub(super) fn new(agreed: u8, own_depth: u8) -> Self {
        let depth = agreed.min(own_depth);
        Self { agreed, depth, ours: agreed, theirs: agreed, ..Self::default() }
    }

    /// The rows, and equally the receives, that the peer's credits leave over.
    const fn spare(&self) -> u8 {
        self.depth.saturating_sub(self.agreed.saturating_sub(self.depth))
    }

    pub(super) const fn depth(&self) -> u8 {
        self.depth
    }

    /// Accounts for a message that returns `returned` credits, and may cost one (`kiblnd_handle_rx`).
    pub(super) fn received(&mut self, returned: u8, costs: bool) -> Result<(), ProtocolError> {
        let ours = self.ours.checked_add(returned).filter(|&ours| ours <= self.agreed);
        self.ours = ours.ok_or(ProtocolError::ExcessCredits)?;
        self.theirs = self.theirs.checked_sub(costs.into()).ok_or(ProtocolError::NoCredit)?;
        Ok(())
    }

    pub(super) const fn can_send(&self) -> bool {
        self.ours > 0
    }

    /// Accounts for a message that may cost a credit, and returns those that it must carry.
    pub(super) fn sending(&mut self, costs: bool) -> u8 {
        self.ours = self.ours.saturating_sub(costs.into());
        self.theirs = self.theirs.saturating_add(self.owed);
        core::mem::take(&mut self.owed)
    }

    /// Whether credits should go back even with no message to carry them.
    ///
    /// Rounding up keeps them to two NOOPs, for which the peer has receives.
    pub(super) const fn are_due(&self) -> bool {
        self.owed > 0 && (self.owed >= self.agreed.div_ceil(2) || self.theirs == 0)
    }

    /// A message that cost a credit has been dealt with, and needs no row.
    pub(super) fn owe(&mut self) {
        self.owed = self.owed.saturating_add(1);
    }

    /// A peer's request has finished with its receive.
    pub(super) fn linger(&mut self) {
        self.lingering = self.lingering.saturating_add(1);
        if self.lingering <= u16::from(self.spare()) {
            self.owe();
        }
    }

    /// A request that lingered has left its row.
    pub(super) fn leave(&mut self) {
        if self.lingering > u16::from(self.spare()) {
            self.owe();
        }
        self.lingering = self.lingering.saturating_sub(1);
    }

    /// Opens one of our requests, if there is room.
    pub(super) fn open(&mut self) -> bool {
        let room = self.open < self.depth;
        self.open = self.open.saturating_add(room.into());
        room
    }

    pub(super) fn close(&mut self) {
        self.open = self.open.saturating_sub(1);
    }

    pub(super) const fn has_slot(&self) -> bool {
        self.slots < self.spare()
    }

    pub(super) fn take_slot(&mut self) {
        self.slots = self.slots.saturating_add(1);
    }

    pub(super) fn free_slot(&mut self) {
        self.slots = self.slots.saturating_sub(1);
    }
}
