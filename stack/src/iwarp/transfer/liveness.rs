//! Whether the peer of an open stream is alive.
//!
//! TCP cannot tell: the kernel of a stopped process goes on acknowledging, and nothing in TCP waits
//! for the end of an FPDU. So while the peer owes something, the stream is checked for progress.
//! Checks are counted, and not time, so that a pause on this side is not blamed on the peer.

use super::requester::awaited_answer;
use super::{Open, RtrState};
use crate::CloseReason;
use crate::device::Queues;
use crate::storage::Storage;

/// The checks in one [`user_timeout`](crate::iwarp::Config::user_timeout).
pub(in crate::iwarp) const CHECKS: u64 = 8;

pub(super) struct Liveness {
    /// The position up to which the peer's TCP had acknowledged, at the last check.
    acknowledged: u32,
    /// A whole FPDU has arrived since then. Part of one does not count, because after a damaged
    /// length every later byte looks like more of the same FPDU.
    pub(super) has_heard: bool,
    checks_since_progress: u8,
}

impl Liveness {
    /// The start-up frame lies before position zero, and may not be acknowledged yet.
    pub(super) const NEW: Self =
        Self { acknowledged: u32::MAX, has_heard: false, checks_since_progress: 0 };
}

impl Open {
    /// Whether the peer may owe an acknowledgement, room to send, an answer, or the rest of a message.
    #[inline]
    pub(in crate::iwarp) fn is_busy<S: Storage>(&self, queues: &Queues<'_, S>) -> bool {
        self.position != self.liveness.acknowledged
            || !self.is_between_messages()
            || self.responder.has_replies()
            || (self.rtr_state != RtrState::AwaitAnything && queues.oldest().is_some())
    }

    /// Returns whether the stream has been idle since the last check, or else why to give it up.
    #[cold]
    pub(in crate::iwarp) fn check<S: Storage>(
        &mut self,
        unacknowledged: usize,
        queues: &Queues<'_, S>,
    ) -> Result<bool, CloseReason> {
        let unacknowledged = u32::try_from(unacknowledged).unwrap_or(u32::MAX);
        let acknowledged = self.position.wrapping_sub(unacknowledged);
        let before = core::mem::replace(&mut self.liveness.acknowledged, acknowledged);
        // Once the peer owes an FPDU, acknowledgements show only that its kernel is alive.
        let since = |position| self.position.wrapping_sub(position);
        let owes_fpdu = !self.is_between_messages()
            || awaited_answer(queues).is_some_and(|request| since(request) >= since(before));
        let has_progressed =
            core::mem::take(&mut self.liveness.has_heard) || (acknowledged != before && !owes_fpdu);

        let is_busy = self.is_busy(queues);
        let earlier = if has_progressed { 0 } else { self.liveness.checks_since_progress };
        self.liveness.checks_since_progress = if is_busy { earlier.saturating_add(1) } else { 0 };
        if u64::from(self.liveness.checks_since_progress) <= CHECKS {
            Ok(!is_busy && !has_progressed)
        } else if unacknowledged == 0 && !self.is_between_messages() {
            Err(CloseReason::Stalled)
        } else {
            Err(CloseReason::Unreachable)
        }
    }
}
