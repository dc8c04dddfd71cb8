//! One queue pair's congestion state: its pace, its share of the link, and when it may send a CNP.

use super::{Flow, Rate, Settings};
use crate::Instant;
use crate::time::nanos;

/// The bytes that a queue pair may send in one turn: any one packet.
const TURN_BYTES: i32 = 4096 + 128;

#[derive(Debug, Default)]
pub(in crate::roce) struct Shaper {
    pub(in crate::roce) flow: Flow,
    limit: Option<Rate>,
    /// When the next packet may leave.
    pub(in crate::roce) next_at: Instant,
    /// It has been refused a packet, and must be woken at `next_at`.
    pub(in crate::roce) is_held: bool,
    pub(in crate::roce) owes_cnp: bool,
    /// It sends no other CNP before this.
    pub(in crate::roce) quiet_until: Instant,
    /// What it has sent in this turn, or overran its last turn by.
    turn_bytes: i32,
}

impl Shaper {
    pub(in crate::roce) fn set_limit(&mut self, limit: Option<Rate>) {
        self.limit = limit;
        self.next_at = Instant::ZERO;
    }

    #[inline]
    pub(in crate::roce) fn rate(&self, settings: &Settings) -> Option<Rate> {
        match (self.limit, settings.control.and(self.flow.rate)) {
            (Some(limit), Some(rate)) => Some(limit.min(rate)),
            (limit, rate) => limit.or(rate),
        }
    }

    pub(in crate::roce) fn charge(&mut self, bytes: u32, now: Instant, settings: &Settings) {
        if let (Some(control), Some(_)) = (settings.control, self.flow.rate) {
            control.on_sent(&mut self.flow, now, bytes);
        }
        let earliest = Instant::from_nanos(now.as_nanos().saturating_sub(nanos(settings.burst)));
        self.next_at = self
            .next_at
            .max(earliest)
            .plus_nanos(self.rate(settings).map_or(0, |rate| rate.nanos_for(bytes)));
    }

    /// Counts a packet towards the turn, and says whether that is over.
    #[inline]
    pub(in crate::roce) fn ends_turn(&mut self, bytes: u32) -> bool {
        self.turn_bytes = self.turn_bytes.saturating_add_unsigned(bytes);
        let is_over = self.turn_bytes >= TURN_BYTES;
        if is_over {
            self.turn_bytes = self.turn_bytes.wrapping_sub(TURN_BYTES);
        }
        is_over
    }
}
