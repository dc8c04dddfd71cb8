//! How long a silent peer's transfer keeps its grants, or its place in the queue for them.

use super::negotiation::FIRST_TIMEOUT;
use crate::wire::roce::TimeoutCode;
use crate::{Instant, Recovery};

/// A requester's waits double, so within so many of its timeouts it has asked three more times.
const TIMEOUTS: u64 = 8;

/// So many requests finish before a lease that has been doubled is halved again.
const REQUESTS_PER_DOUBLING: u8 = u8::MAX / 3;

#[derive(Clone, Copy)]
pub(super) struct Lease {
    /// When the peer last did what it had to.
    pub(super) since: Instant,
    /// It has been told of a grant, so only data will do.
    pub(super) expects_data: bool,
    /// Its grants have lapsed, and no data has come since.
    pub(super) is_on_trial: bool,
    /// A peer that comes back may only be slow or far away, and so gets twice as long, up to three times.
    pub(super) slack: u8,
}

impl Lease {
    pub(super) const NEW: Self =
        Self { since: Instant::ZERO, expects_data: false, is_on_trial: false, slack: 0 };

    /// When it lapses, on a connection that has agreed on `timeout`.
    ///
    /// Grants last 16 timeouts, but at first 0.54 s at most: others wait for them, so no peer keeps them
    /// longer by naming a long timeout. A place in the queue outlasts the longest RNR delay and adaptive
    /// wait together.
    pub(super) fn end(&self, timeout: TimeoutCode) -> Instant {
        let unit = if self.expects_data {
            let doublings = self.slack.div_ceil(REQUESTS_PER_DOUBLING);
            let unit = timeout.nanos().saturating_mul(2).min(Recovery::DEFAULT_TIMEOUT.nanos());
            unit.wrapping_shl(doublings.into())
        } else {
            timeout.max(FIRST_TIMEOUT).nanos()
        };
        self.since.plus_nanos(unit.saturating_mul(TIMEOUTS))
    }

    pub(super) const fn note_heard(&mut self, now: Instant) {
        if !self.expects_data {
            self.since = now;
        }
    }

    pub(super) const fn note_grant_sent(&mut self, now: Instant) {
        self.note_heard(now);
        self.expects_data = true;
    }

    pub(super) const fn note_data(&mut self, now: Instant, expects_more: bool) {
        if self.is_on_trial {
            self.slack = self.slack.saturating_add(REQUESTS_PER_DOUBLING);
        }
        *self = Self { since: now, expects_data: expects_more, is_on_trial: false, ..*self };
    }

    pub(super) const fn note_finished_request(&mut self) {
        self.slack = self.slack.saturating_sub(1);
    }
}
