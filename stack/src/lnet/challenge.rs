//! Having a peer show that it is there, in less time than the NIC takes to give it up.

use core::time::Duration;

use super::Reason;
use crate::Instant;

/// The time between two checks, and the least between two challenges. Each takes one of the peer's
/// receives, which a stream of forged requests must not use up.
const INTERVAL: Duration = Duration::from_secs(1);
/// Checks are counted, and not time, so that a pause on this side is not blamed on the peer.
const CHECKS: u8 = 2;

/// What the peer has yet to do. Any message from it will do as well.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Demand {
    /// Its NIC must acknowledge something.
    Ack,
    /// It must finish the handshake, or answer a ping that is yet to be sent. That tells a running
    /// process from a stopped one, whose NIC or TCP goes on acknowledging.
    Ping,
    /// The ping has been sent.
    Reply,
}

pub(super) struct Challenge {
    pub(super) demand: Option<Demand>,
    /// A request says that the peer has restarted. Otherwise another peer needs the connection.
    is_restart: bool,
    next_check: Instant,
    checks: u8,
    /// About how many seconds the latest READ or WRITE took.
    bulk_seconds: u8,
}

impl Challenge {
    pub(super) const NONE: Self = Self {
        demand: None,
        is_restart: false,
        next_check: Instant::ZERO,
        checks: 0,
        bulk_seconds: 0,
    };

    /// Does nothing during another challenge, or just after one.
    pub(super) fn begin(&mut self, demand: Demand, is_restart: bool, now: Instant) {
        if self.demand.is_none() && self.next_check <= now {
            self.demand = Some(demand);
            self.is_restart = is_restart;
            self.next_check = now.plus(INTERVAL);
            self.checks = 0;
        }
    }

    pub(super) const fn suspects_restart(&self) -> bool {
        self.demand.is_some() && self.is_restart
    }

    pub(super) fn note_ack(&mut self) {
        self.demand.take_if(|demand| *demand == Demand::Ack);
    }

    pub(super) fn note_bulk(&mut self, started: Instant, now: Instant) {
        let seconds = now.as_nanos().saturating_sub(started.as_nanos()) >> 30;
        self.bulk_seconds = u8::try_from(seconds).unwrap_or(u8::MAX);
    }

    /// Returns when to check again, or why the connection must end.
    ///
    /// A NIC reports no progress inside a READ or a WRITE, so one that `is_sending` has longer.
    pub(super) fn check(
        &mut self,
        is_sending: bool,
        now: Instant,
    ) -> Result<Option<Instant>, Reason> {
        if self.demand.is_none() {
            return Ok(None);
        }
        if self.next_check <= now {
            self.next_check = now.plus(INTERVAL);
            self.checks = self.checks.saturating_add(1);
        }
        let extra = if is_sending { self.bulk_seconds.saturating_add(1) } else { 0 };
        if self.checks < CHECKS.saturating_add(extra) {
            return Ok(Some(self.next_check));
        }
        Err(if self.is_restart { Reason::Restarted } else { Reason::Displaced })
    }
}
