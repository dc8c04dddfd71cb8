//! What a requester waits for. How long, and how often, is for RC's [`Timeout`] to say.

use super::negotiation::at_most;
use crate::counting::bump;
use crate::log::debug;
use crate::roce::context::Context;
use crate::roce::rc::requester::Requester;
use crate::roce::rc::requester::timeout::Timeout;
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
    /// It is to ask again, but that may have to wait for a neighbour that is dead too. This is silence
    /// as well, unless the application has said how often to ask.
    Due(Instant),
}

pub(super) struct Timer {
    state: State,
    /// The plain requester's, which gets it back with the send queue.
    pub(super) timeout: Timeout,
}

impl Timer {
    /// Its timeout is no longer than `limit`, since a writer must ask again before it is reaped.
    pub(super) fn new(plain: &Requester, limit: TimeoutCode) -> Self {
        let mut timeout = plain.timeout;
        timeout.code = at_most(timeout.code, limit);
        Self { state: State::Off, timeout }
    }

    pub(super) const fn deadline(&self) -> Option<Instant> {
        match self.state {
            State::Off => None,
            State::Waiting(at) | State::Queued(at) | State::Due(at) => Some(at),
        }
    }

    /// Whether the next request or probe starts it.
    pub(super) const fn awaits_sending(&self) -> bool {
        matches!(self.state, State::Off | State::Due(_))
    }

    pub(super) fn restart<S: Storage>(&mut self, cx: &Context<'_, S>) {
        self.state = State::Waiting(self.timeout.deadline(cx.now, cx.peer_qpn.get()));
    }

    pub(super) fn start<S: Storage>(&mut self, cx: &Context<'_, S>) {
        if self.awaits_sending() {
            self.restart(cx);
        }
    }

    pub(super) const fn stop(&mut self) {
        self.state = State::Off;
    }

    /// Notes that the peer has answered.
    pub(super) fn reload<S: Storage>(&mut self, cx: &Context<'_, S>) {
        self.timeout.reload();
        self.restart(cx);
    }

    /// Notes that data is missing, although the peer is there. A segment that is being timed still is:
    /// its sample can only come out long, and on a lossy path there would be no other.
    pub(super) const fn note_loss(&mut self) {
        self.timeout.set_lossy(true);
    }

    pub(super) fn wait_in_queue<S: Storage>(&mut self, delay: RnrCode, cx: &Context<'_, S>) {
        let turn = cx.now.plus_nanos(delay.nanos());
        self.state = State::Queued(self.timeout.deadline(turn, cx.peer_qpn.get()));
    }

    /// Whether it is time to ask again. With no retry left for that, the queue pair fails.
    pub(super) fn has_run_out<S: Storage>(&mut self, cx: &mut Context<'_, S>) -> bool {
        if self.deadline().is_none_or(|deadline| cx.now < deadline) {
            return false;
        }
        if let State::Waiting(_) | State::Due(_) = core::mem::replace(&mut self.state, State::Off) {
            debug!("queue pair {:?}: TID timeout", cx.queues.ix().position());
            bump(&mut cx.counters.timeouts);
            self.timeout.note_resend();
            if !self.timeout.retry_after_wait() {
                cx.queues.fail_oldest(Failure::RetryExceeded);
            }
        }
        if self.timeout.adapts {
            self.state = State::Due(self.timeout.deadline(cx.now, cx.peer_qpn.get()));
        }
        true
    }
}
