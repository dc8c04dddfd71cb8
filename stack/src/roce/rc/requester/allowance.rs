//! What may be sent now: what fits the path's window, and the engine's budget.

use super::Requester;
use crate::roce::budget::{Allowance, Budget, cost_of_packet};
use crate::roce::context::{Context, Pace};
use crate::storage::Storage;
use crate::table::{Ix, Schedule};

impl Requester {
    #[inline]
    pub(super) fn in_flight(&self) -> u32 {
        self.next.since(self.unacked)
    }

    /// One that has timed out sends a packet at a time, and one with no timeout might hold its share
    /// for ever. Neither counts against the budget.
    #[inline]
    fn is_budgeted(&self) -> bool {
        !self.has_timed_out && !self.timeout.is_never()
    }

    /// Asks to send `psns` more within `window`, and returns how many it may: those, `fewest` or none.
    fn reserve<S: Storage>(
        &self,
        (fewest, psns): (u32, u32),
        window: u16,
        cx: &mut Context<'_, S>,
    ) -> Option<u32> {
        // With nothing in flight even a READ that is resent after the window has shrunk must fit.
        let (in_flight, is_single) = (self.in_flight(), self.has_timed_out || self.is_overflowed);
        let psns = if is_single { fewest } else { psns };
        if in_flight != 0 && (is_single || in_flight.saturating_add(psns) > window.into()) {
            return None;
        }
        if !self.is_budgeted() {
            return Some(psns);
        }
        let cost = cost_of_packet(self.most_in_flight);
        let [held, more] = [in_flight, psns].map(|psns| psns.wrapping_mul(cost));
        match cx.budget.ask(cx.queues.ix(), self.peer, held, more) {
            Allowance::All => Some(psns),
            Allowance::One => Some(fewest),
            Allowance::Nothing => None,
        }
    }

    /// Whether a packet of a SEND or a WRITE may go. If so, it says whether it is the last that may.
    ///
    /// They are allowed in bursts, each ending in AckReq. Eight to a window keep the ACKs coming
    /// through a long message. One that has waited in line gets more, to make its turn worth an ACK.
    #[inline]
    pub(super) fn allow_data<S: Storage>(&mut self, cx: &mut Context<'_, S>) -> Option<bool> {
        if self.burst == 0 {
            let window = self.writes.size;
            let burst = match cx.pace {
                Pace::Free if cx.budget.is_contended() => {
                    window.min((self.most_in_flight / 4).max(1))
                }
                Pace::Free => window.div_ceil(8),
                #[cfg(feature = "congestion")]
                _ => 1,
            };
            self.burst = u16::try_from(self.reserve((1, burst.into()), window, cx)?).ok()?;
        }
        self.burst = if cx.pace == Pace::Free { self.burst.saturating_sub(1) } else { 0 };
        Some(self.burst == 0)
    }

    /// Whether a READ or an atomic that takes `psns` may go.
    pub(super) fn allow_rd_atomic<S: Storage>(
        &mut self,
        psns: u32,
        cx: &mut Context<'_, S>,
    ) -> bool {
        self.burst = 0;
        // A depth lowered to zero under a queued READ gets the peer's NAK, not an endless wait.
        self.rd_atomics < self.depth.max(1)
            && self.reserve((psns, psns), self.reads.size, cx).is_some()
    }

    /// The packet after the last that the READ request covering packet `index` asks for.
    ///
    /// A responder sends a whole READ at once, so a long one is asked for in parts.
    #[inline]
    pub(super) fn end_of_read_part(&self, index: u32, packets: u32) -> u32 {
        (index | !u32::MAX.wrapping_shl(self.read_part_log2.into())).saturating_add(1).min(packets)
    }

    /// Fits the parts of a READ of `packets` to the window, and says whether it may go on.
    ///
    /// A repeated request must stay within the original, so the size can change only while no READ is
    /// outstanding. Waiting for that costs a round trip, so any size that fits will do.
    pub(super) fn fit_read_parts(&mut self, packets: u32) -> bool {
        let (best, largest) = self.reads.read_parts(self.depth);
        if self.next != self.frontier {
            return true;
        }
        if self.rd_atomics == 0 {
            self.read_part_log2 = best;
        }
        (best..=largest).contains(&self.read_part_log2)
            || packets <= 1u32.wrapping_shl(best.min(self.read_part_log2).into())
    }

    /// Brings what it holds of the budget into line with what it has in flight, or may yet send.
    #[inline]
    pub(in crate::roce) fn settle<S: Storage>(
        &mut self,
        ix: Ix,
        has_ended: bool,
        budget: &mut Budget<S>,
        schedule: &mut Schedule<S>,
    ) {
        let psns = u16::try_from(self.in_flight()).unwrap_or(u16::MAX).saturating_add(self.burst);
        let held = if self.is_budgeted() && !has_ended { psns } else { 0 };
        if held != self.held {
            let cost = cost_of_packet(self.most_in_flight);
            let costs = [self.held, held].map(|psns| u32::from(psns).wrapping_mul(cost));
            self.held = held;
            budget.charge(ix, costs, schedule);
        }
    }
}
