//! How long a requester waits for an answer, and how often.

use super::negotiation::at_most;
use crate::counting::bump;
use crate::log::debug;
use crate::roce::context::Context;
use crate::roce::rc::requester::Requester;
use crate::storage::Storage;
use crate::wire::roce::{RnrCode, TimeoutCode};
use crate::{Failure, Instant};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Off,
    /// For an answer.
    Waiting(Instant),
    /// In the receiver's queue, which spends no retry however long it takes.
    Queued(Instant),
}

pub(super) struct Timer {
    state: State,
    timeout: TimeoutCode,
    retries: u8,
    /// The timeouts since the peer last answered.
    spent: u8,
}

impl Timer {
    /// It never waits longer than `limit`: a reader holds grants that others need, and a writer
    /// must ask again before it is reaped.
    pub(super) fn new(plain: &Requester, limit: TimeoutCode) -> Self {
        let (timeout, retries) = (plain.timeout.code, plain.timeout.retries);
        Self { state: State::Off, timeout: at_most(timeout, limit), retries, spent: 0 }
    }

    pub(super) const fn deadline(&self) -> Option<Instant> {
        match self.state {
            State::Off => None,
            State::Waiting(deadline) | State::Queued(deadline) => Some(deadline),
        }
    }

    pub(super) fn restart(&mut self, now: Instant) {
        let wait = self.timeout.nanos().wrapping_shl(self.spent.min(2).into());
        self.state = State::Waiting(now.plus_nanos(wait));
    }

    pub(super) fn start(&mut self, now: Instant) {
        if self.state == State::Off {
            self.restart(now);
        }
    }

    pub(super) const fn stop(&mut self) {
        self.state = State::Off;
    }

    /// Notes that the peer has answered.
    pub(super) fn reload(&mut self, now: Instant) {
        self.spent = 0;
        self.restart(now);
    }

    pub(super) fn wait_in_queue(&mut self, delay: RnrCode, now: Instant) {
        self.reload(now.plus_nanos(delay.nanos()));
        self.state = self.deadline().map_or(State::Off, State::Queued);
    }

    /// Whether it is time to ask again. With no retry left for that, the queue pair fails.
    pub(super) fn has_run_out<S: Storage>(&mut self, cx: &mut Context<'_, S>) -> bool {
        if self.deadline().is_none_or(|deadline| cx.now < deadline) {
            return false;
        }
        if let State::Waiting(_) = core::mem::replace(&mut self.state, State::Off) {
            debug!("queue pair {:?}: TID timeout", cx.queues.ix().position());
            bump(&mut cx.counters.timeouts);
            if self.spent >= self.retries {
                cx.queues.fail_oldest(Failure::RetryExceeded);
            }
            self.spent = self.spent.saturating_add(1);
        }
        true
    }
}
