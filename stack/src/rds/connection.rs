//! The connection with one peer and type of service: when to dial, to back off and to give up.

use core::mem::{Discriminant, discriminant, replace, take};
use core::time::Duration;

use super::history::History;
use super::retained::{CongestionMap, Retained};
use super::shared::Context;
use super::state::{BUSY, PeerTerms, Session, State, offered_credits};
use super::{Peer, Reason, Version};
use crate::counting::bump;
use crate::lifecycle::{Down, log_refusal};
use crate::log::debug;
use crate::storage::Storage;
use crate::table::Ix;
use crate::wire::rds::Hello;
use crate::{Backend, CloseReason, Instant, Request};

/// The longest wait before a redial, in milliseconds.
const MAX_BACK_OFF: u32 = 1000;
/// How long a peer has to show that it is alive, when a request says that it has restarted.
const CHALLENGE_TIME: Duration = Duration::from_secs(2);

pub(super) struct Connection {
    pub(super) peer: Peer,
    pub(super) state: State,
    pub(super) retained: Retained,
    /// The state at the end of the last round.
    last_state: Discriminant<State>,
    /// The peer's request, while the last queue pair drains.
    request: Option<(Request, PeerTerms)>,
    /// Whether this side has dialled, and the connection has not come up.
    is_unanswered: bool,
    /// Whether to propose 3.1 rather than the newest version.
    falls_back: bool,
    /// The ceiling of the next wait before a redial, in milliseconds.
    back_off_ms: u32,
    /// When to dial, or to post again.
    retry_at: Option<Instant>,
    /// When to fail the messages, while the peer is needed and out of reach.
    pub(super) give_up_at: Option<Instant>,
    /// When the last queue pair ended, and why.
    ended: (Instant, Reason),
}

impl Connection {
    pub(super) fn new(peer: Peer, history: History) -> Self {
        Self {
            peer,
            state: State::default(),
            retained: Retained { history, ..Retained::default() },
            last_state: discriminant(&State::default()),
            request: None,
            is_unanswered: false,
            falls_back: false,
            back_off_ms: 0,
            retry_at: None,
            give_up_at: None,
            ended: (Instant::ZERO, Reason::Closed(CloseReason::Unreachable)),
        }
    }

    /// When it went down, if it can be evicted: nothing is queued, requested or left to report.
    pub(super) fn unused_since(&self) -> Option<Instant> {
        let is_unused = matches!(self.state, State::Down(_)) && self.request.is_none();
        let owes_warning = self.retained.events.maybe_repeated || self.retained.events.maybe_lost;
        (is_unused && !owes_warning && !self.retained.needs_peer()).then_some(self.ended.0)
    }

    /// Whether every message, either way, has been acknowledged.
    pub(super) const fn is_settled(&self) -> bool {
        let State::Up(session) = &self.state else { return self.retained.queue.is_empty() };
        self.retained.queue.is_empty() && session.has_acknowledged()
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        let times = match &self.state {
            State::Down(_) => {
                [self.retry_at.filter(|_| self.retained.needs_peer()), self.give_up_at, None, None]
            }
            State::Connecting(..) => [self.give_up_at, None, None, None],
            State::Up(session) => [
                self.retry_at,
                session.receiver.deadline(),
                self.retained.keepalive.map(|(at, _)| at),
                session.challenged_until,
            ],
            State::Draining(..) => return None,
        };
        times.into_iter().flatten().min()
    }

    /// Replaces the current queue pair on the peer's request, or rejects the request.
    ///
    /// Anyone can forge a request, so a working connection is not replaced until it has failed to
    /// carry an acknowledgement. A peer that has really restarted dials again meanwhile.
    ///
    /// When requests cross, that of the lower address stands. Linux rejects ours in any case, and
    /// then the random back-off decides.
    pub(super) fn on_request<S: Storage, B: Backend>(
        &mut self,
        request: Request,
        terms: PeerTerms,
        cx: &mut Context<'_, S, B>,
    ) {
        let crossed = matches!(self.state, State::Connecting(_, _, None));
        let loser = if let State::Up(session) = &mut self.state
            && !session.rings.has_failed
        {
            session.sender.owes_ack |= session.challenged_until.is_none();
            session.challenged_until.get_or_insert(cx.now.plus(CHALLENGE_TIME));
            Some(request)
        } else if crossed && cx.shared.config.address < self.peer.address {
            Some(request)
        } else {
            self.state.end(Some(Reason::Replaced), cx);
            self.request.replace((request, terms)).map(|(older, _)| older)
        };
        if let Some(request) = loser {
            debug!("RDS rejects a request from {:?}", self.peer);
            bump(&mut cx.shared.counters.rejections);
            log_refusal(cx.nic.reject(request, &BUSY));
        }
    }

    /// Ends the connection for good. Returns whether it has drained, and its messages have failed.
    pub(super) fn shut_down<S: Storage, B: Backend>(&mut self, cx: &mut Context<'_, S, B>) -> bool {
        const REASON: Reason = Reason::Closed(CloseReason::Local);
        if let Some((request, _)) = self.request.take() {
            log_refusal(cx.nic.reject(request, &BUSY));
        }
        self.state.end(Some(REASON), cx);
        self.state.finish();
        let is_down = matches!(self.state, State::Down(_));
        if is_down {
            self.retained.queue.rewind(&mut cx.shared.outbox, REASON, |_| true);
        }
        is_down
    }

    /// Follows the queue pair, and deals with what has arrived.
    pub(super) fn receive<S: Storage, B: Backend<Buf = S::Buf>>(
        &mut self,
        map: &mut CongestionMap,
        cx: &mut Context<'_, S, B>,
    ) {
        if let Some(terms) = self.state.advance(&self.peer, cx) {
            self.note_up(terms, cx);
        }
        let mut fault = None;
        if let State::Up(session) = &mut self.state {
            // Only traffic resets the back-off. If coming up did, two peers whose connections die
            // at once would redial in step for ever.
            if session.rings.has_arrivals() {
                self.back_off_ms = 0;
                session.is_in_the_way = false;
            }
            if session.rings.has_arrivals() || session.has_acknowledged() {
                session.challenged_until = None;
            }
            if session.has_acknowledged() && !session.rings.has_failed {
                self.retained.history.note_released(session.sender.ack);
            }
            let Session { receiver, rings, sender, .. } = session;
            fault =
                receiver.receive((rings, sender), (&self.peer, &mut self.retained, map), cx).err();
        }
        if fault.is_some() || self.state.rings().is_some_and(|rings| rings.has_failed) {
            self.state.end(fault, cx);
        }
    }

    fn note_up<S: Storage, B>(&mut self, terms: PeerTerms, cx: &mut Context<'_, S, B>) {
        debug!("RDS connection with {:?} is up, in version {:?}", self.peer, terms.version);
        bump(&mut cx.shared.counters.connections);
        self.retained.queue.note_ack(terms.ack);
        self.retained.queue.release(&mut cx.shared.outbox);
        self.retained.events.up = Some(terms.version);
        self.retained.keepalive = None;
        self.is_unanswered = false;
        self.falls_back = false;
        self.retry_at = None;
        self.give_up_at = None;
    }

    /// Sends, or takes the next step towards being able to. Returns whether the state changed.
    pub(super) fn transmit<S: Storage, B: Backend<Buf = S::Buf>>(
        &mut self,
        (ix, map): (Ix, &mut CongestionMap),
        cx: &mut Context<'_, S, B>,
    ) -> bool {
        match &mut self.state {
            State::Down(down) => {
                let down = take(down);
                if self.has_waited_too_long(cx) {
                    self.give_up(map, cx);
                }
                self.start(down, ix, cx);
            }
            State::Connecting(..) => {
                if self.has_waited_too_long(cx) {
                    self.state.end(Some(self.ended.1), cx);
                }
            }
            State::Up(session) => match session.transmit((&mut self.retained, map), cx) {
                Ok(retry_at) => self.retry_at = retry_at,
                Err(reason) => self.state.end(Some(reason), cx),
            },
            State::Draining(..) => {
                if let Some(reason) = self.state.finish() {
                    self.note_down(reason, cx);
                }
            }
        }
        let state = discriminant(&self.state);
        replace(&mut self.last_state, state) != state
    }

    /// Fails the messages for a peer that has been out of reach for too long.
    fn give_up<S: Storage, B>(&mut self, map: &mut CongestionMap, cx: &mut Context<'_, S, B>) {
        debug!("RDS gives up on {:?}: {:?}", self.peer, self.ended.1);
        self.retained.queue.rewind(&mut cx.shared.outbox, self.ended.1, |_| true);
        map.0.fill(0);
        self.retained.note_new_map();
        self.give_up_at = None;
        self.retry_at = None;
        self.back_off_ms = 0;
    }

    fn has_waited_too_long<S: Storage, B>(&mut self, cx: &Context<'_, S, B>) -> bool {
        let limit = self.give_up_at.or_else(|| Some(cx.now.plus(cx.shared.config.patience?)));
        self.give_up_at = limit.filter(|_| self.retained.needs_peer());
        self.give_up_at.is_some_and(|at| at <= cx.now)
    }

    /// Accepts the peer's request if one waits, or dials if that is due.
    fn start<S: Storage, B: Backend>(&mut self, down: Down, ix: Ix, cx: &mut Context<'_, S, B>) {
        let config = &cx.shared.config;
        let mut ours = Hello {
            from: config.address,
            to: self.peer.address,
            version: if self.falls_back { Version::V3_1 } else { config.version },
            minors: config.version.minors(),
            tos: self.peer.tos,
            ack: self.retained.history.received,
            credits: offered_credits(cx).into(),
        };
        if let Some((_, theirs)) = &self.request {
            debug!("RDS accepts {:?}", self.peer);
            ours.version = theirs.version;
        } else if self.retained.needs_peer() && self.retry_at.is_none_or(|at| at <= cx.now) {
            debug!("RDS dials {:?}", self.peer);
            self.is_unanswered = true;
        } else {
            return;
        }
        self.state = State::start(down, ix, self.request.take(), &ours, cx);
    }

    fn note_down<S: Storage, B>(&mut self, reason: Reason, cx: &mut Context<'_, S, B>) {
        debug!("RDS connection with {:?} is down: {:?}", self.peer, reason);
        if !(take(&mut self.is_unanswered) && rules_out_a_connection(reason)) {
            self.retained.history.note_connection_ended();
        }
        // Drop the answers to pings once the back-off is at its limit. Otherwise a host that pinged
        // and left would be redialled, and keep its row, for ever.
        let has_left = self.back_off_ms == MAX_BACK_OFF;
        self.retained.queue.rewind(&mut cx.shared.outbox, reason, |entry| {
            (entry.started && entry.has_transfer()) || (has_left && entry.message.is_none())
        });
        self.retained.events.down = Some(reason);
        self.retained.events.up = None;
        self.ended = (cx.now, reason);
        // Linux also rejects crossed requests as incompatible, so redials alternate between the
        // newest version and 3.1. Version 3.1 has no type of service, so it can serve only TOS 0.
        self.falls_back ^= reason == Reason::Incompatible && self.peer.tos == 0;

        let share = u64::from(cx.shared.jitter.next());
        let wait = u64::from(self.back_off_ms).wrapping_mul(1_000_000).wrapping_mul(share) >> 16;
        self.retry_at = Some(cx.now.plus_nanos(wait));
        self.back_off_ms = self.back_off_ms.saturating_mul(2).clamp(1, MAX_BACK_OFF);
    }
}

/// Whether a dial that ended so cannot have come up at the peer either.
const fn rules_out_a_connection(reason: Reason) -> bool {
    matches!(
        reason,
        Reason::Incompatible
            | Reason::Closed(
                CloseReason::Rejected { .. }
                    | CloseReason::Unreachable
                    | CloseReason::Undecided
                    | CloseReason::NoRoute
            )
    )
}
