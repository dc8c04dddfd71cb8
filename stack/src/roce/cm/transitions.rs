//! The CM's whole table of transitions. Each consumes a state, and builds the next from its data.
//!
//! Every state has at most one message. Entering it sends that message, unless the table says
//! [`quietly`]; so does a resend, which stays in the state.

use super::parameters::{LocalParameters, RemoteEnd};
use super::private_data::PrivateData;
use super::state::*;
use super::timer::{Retry, Timer};
use crate::storage::Storage;
use crate::table::Ix;
use crate::wire::cm::{RejectReason, Subject};
use crate::wire::roce::TimeoutCode;
use crate::{CloseReason, Mtu};

/// Something that happens to a connection. The slices are private data.
pub(super) enum Input<'a> {
    // From the peer.
    RepeatedReq,
    Mra(Subject, TimeoutCode),
    Rej(RejectReason, &'a [u8]),
    /// A REJ that this smaller MTU may overcome.
    RejOfMtu(Mtu),
    /// A REP that has made the queue pair ready, or that this side must reject.
    Rep(RemoteEnd, Result<(), RejectReason>, &'a [u8]),
    RepeatedRep,
    /// The RTU, or the first packet of data.
    Rtu,
    Dreq,
    Drep,
    SidrRep(Result<Found, RejectReason>, &'a [u8]),
    /// The peer has put its queue pair into another connection.
    Superseded,
    /// A REQ, which may be forged, says so.
    Challenged,
    /// The probes have shown that the peer still has this connection.
    Alive,
    // From the clock.
    Timeout,
    // From the application.
    Accept(Ix, LocalParameters, &'a [u8]),
    /// It accepts with this queue pair, but the request is withdrawn or cannot be met.
    AcceptFailed(Ix),
    /// It rejects a request, or answers a lookup.
    Answer(Result<Found, RejectReason>, &'a [u8]),
    Close,
}

impl Input<'_> {
    /// Why the connection ends, if this ends it.
    pub(super) const fn close_reason(&self) -> CloseReason {
        match *self {
            Self::Rej(reason, _) => CloseReason::Rejected { reason, depths: None },
            Self::Dreq => CloseReason::Peer,
            Self::Superseded | Self::Drep => CloseReason::Stale,
            Self::Timeout => CloseReason::Unreachable,
            _ => CloseReason::Local,
        }
    }
}

/// What an input has done.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Effect {
    /// The message of the state that it has led to is to be sent.
    Send,
    Quiet,
    /// The state has no use for it, and is as it was.
    Unexpected,
}

fn send(state: impl Into<State>) -> (State, Effect) {
    (state.into(), Effect::Send)
}

fn quietly(state: impl Into<State>) -> (State, Effect) {
    (state.into(), Effect::Quiet)
}

impl Ends {
    fn time_wait(self, last_message: Option<Teardown>) -> (State, Effect) {
        let effect = if last_message.is_some() { Effect::Send } else { Effect::Quiet };
        let timer = Timer::Queued;
        (TimeWait { pair: self, timer, last_message, is_unanswered: false }.into(), effect)
    }

    fn close(self, last_message: Option<Teardown>) -> (State, Effect) {
        let effect = if last_message.is_some() { Effect::Send } else { Effect::Quiet };
        (Closed { pair: self, last_message, is_unanswered: false }.into(), effect)
    }
}

impl State {
    /// Takes `input`. Each new message may be resent `resends` times.
    pub(super) fn step<S: Storage>(
        &mut self,
        input: &Input<'_>,
        resends: u8,
        table: &mut PrivateData<S>,
    ) -> Effect {
        self.stay(input, resends).unwrap_or_else(|| {
            let (next, effect) =
                core::mem::replace(self, Forgotten.into()).leave(input, resends, table);
            *self = next;
            effect
        })
    }

    /// The inputs that keep a connection in its state.
    fn stay(&mut self, input: &Input<'_>, resends: u8) -> Option<Effect> {
        match (self, input) {
            (Self::ReqSent(ReqSent { retry, .. }), &Input::Mra(Subject::REQ, service_timeout))
            | (Self::RepSent(RepSent { retry, .. }), &Input::Mra(Subject::REP, service_timeout)) => {
                retry.extend(service_timeout).then_some(Effect::Quiet)
            }
            (Self::ReqSent(state), &Input::RejOfMtu(mtu)) => {
                state.shared.mtu = mtu;
                state.retry = Retry::new(resends);
                Some(Effect::Send)
            }
            // The peer ends its stale connection as it rejects, so the next sending will get in.
            (Self::ReqSent(state), Input::Rej(RejectReason::STALE, _)) => {
                (state.retry.resends_left != 0).then_some(Effect::Quiet)
            }
            // These get their answer again, but no more time.
            (Self::ReqReceived(_) | Self::RepSent(_), Input::RepeatedReq)
            | (Self::Established(_), Input::RepeatedRep) => Some(Effect::Send),
            (state, Input::Timeout) => state.retry()?.resend().then_some(Effect::Send),
            _ => None,
        }
    }

    /// The inputs that take it to another. A timeout gets here only when no resend is left.
    fn leave<S: Storage>(
        self,
        input: &Input<'_>,
        resends: u8,
        table: &mut PrivateData<S>,
    ) -> (Self, Effect) {
        use Input::*;

        const DREP: Option<Teardown> = Some(Teardown::Drep);
        let retry = Retry::new(resends);
        match (self, input) {
            (Self::ReqSent(ReqSent { qp, data, .. }), &Rep(remote, verdict, theirs)) => {
                let pair = Ends { qp, remote, unread: Some(table.store_rep(data, theirs)) };
                match verdict {
                    Ok(()) => send(Established(pair, Timer::Queued)),
                    Err(reason) => pair.close(Some(Teardown::Rej(Subject::REP, reason))),
                }
            }
            (Self::ReqSent(ReqSent { qp, data, .. }), Rej(_, theirs)) => {
                quietly(Abandoned { qp, unread: Some(table.store_theirs(data, theirs)) })
            }
            (Self::ReqSent(ReqSent { qp, data, .. }), Timeout | Close) => {
                table.free(data);
                send(Abandoned { qp, unread: None })
            }

            (Self::ReqReceived(ReqReceived { remote, data, .. }), &Accept(qp, local, ours)) => {
                send(RepSent { qp, remote, data: table.store_ours(data, ours), retry, local })
            }
            (Self::ReqReceived(ReqReceived { remote, data, .. }), &AcceptFailed(qp)) => {
                table.free(data);
                let rej = Teardown::Rej(Subject::REQ, RejectReason::NO_QP);
                Ends { qp, remote, unread: None }.close(Some(rej))
            }
            (Self::ReqReceived(ReqReceived { remote, data, .. }), &Answer(answer, ours)) => {
                send(Answering { remote, data: table.store_ours(data, ours), answer })
            }
            (
                Self::ReqReceived(ReqReceived {
                    remote, data, holder: Holder::Application, ..
                }),
                Rej(..) | Superseded,
            ) => quietly(Withdrawn { remote, data, reason: input.close_reason() }),
            (Self::ReqReceived(ReqReceived { data, .. }), Rej(..) | Superseded)
            | (Self::Withdrawn(Withdrawn { data, .. }), Answer(..))
            | (Self::LookedUp(LookedUp::Answered(_, data)), Close) => {
                table.free(data);
                quietly(Forgotten)
            }
            (Self::ReqReceived(ReqReceived { remote, data, .. }), Close) => {
                send(Withdrawn { remote, data, reason: CloseReason::Local })
            }
            (Self::Withdrawn(Withdrawn { remote, data, .. }), &AcceptFailed(qp)) => {
                table.free(data);
                Ends { qp, remote, unread: None }.close(None)
            }

            (Self::RepSent(RepSent { qp, remote, data, .. }), Rej(_, theirs)) => {
                Ends { qp, remote, unread: Some(table.store_theirs(data, theirs)) }.time_wait(None)
            }
            (
                Self::RepSent(RepSent { qp, remote, data, .. }),
                Rtu | Superseded | Dreq | Timeout | Close,
            ) => {
                table.free(data);
                let pair = Ends { qp, remote, unread: None };
                match input {
                    Rtu => quietly(Established(pair, Timer::Queued)),
                    Dreq => pair.time_wait(DREP),
                    Timeout => pair.time_wait(Some(Teardown::GIVE_UP)),
                    Close => pair
                        .time_wait(Some(Teardown::Rej(Subject::OTHER, RejectReason::APPLICATION))),
                    _ => pair.time_wait(None),
                }
            }

            (
                Self::Established(Established(pair, _))
                | Self::Probing(Probing { pair, is_keepalive: true, .. }),
                Challenged,
            ) => send(Probing { pair, retry, is_keepalive: false }),
            #[cfg(feature = "unreliable")]
            (Self::Established(Established(pair, _)), Timeout) => send(Probing {
                pair,
                retry: Retry::new(super::keepalive::RESENDS),
                is_keepalive: true,
            }),
            #[cfg(feature = "unreliable")]
            (Self::Probing(Probing { pair, is_keepalive: true, .. }), Timeout) => {
                send(DreqSent { pair, retry })
            }
            (Self::Probing(Probing { pair, .. }), Alive) => {
                quietly(Established(pair, Timer::Queued))
            }
            (
                Self::Established(Established(pair, _)) | Self::Probing(Probing { pair, .. }),
                Close | Superseded,
            ) => send(DreqSent { pair, retry }),
            (
                Self::Established(Established(pair, _))
                | Self::Probing(Probing { pair, .. })
                | Self::DreqSent(DreqSent { pair, .. }),
                Dreq | Rej(..),
            ) => pair.time_wait(DREP.filter(|_| matches!(input, Dreq))),
            (Self::Probing(Probing { pair, .. }) | Self::DreqSent(DreqSent { pair, .. }), Drep) => {
                pair.time_wait(None)
            }
            (Self::DreqSent(DreqSent { pair, .. }), Timeout) => {
                let timer = Timer::Queued;
                quietly(TimeWait { pair, timer, last_message: None, is_unanswered: true })
            }

            (Self::TimeWait(TimeWait { pair, is_unanswered, .. }), Timeout) => {
                quietly(Closed { pair, last_message: None, is_unanswered })
            }

            (Self::SidrSent(SidrSent { data, .. }), &SidrRep(answer, theirs)) => {
                quietly(LookedUp::Answered(answer, table.store_theirs(data, theirs)))
            }
            (Self::SidrSent(SidrSent { data, .. }), Timeout) => {
                table.free(data);
                quietly(LookedUp::Unanswered)
            }
            (Self::SidrSent(SidrSent { data, .. }), Close) => {
                table.free(data);
                quietly(Forgotten)
            }
            (Self::LookedUp(LookedUp::Unanswered), Close) => quietly(Forgotten),

            (unchanged, _) => (unchanged, Effect::Unexpected),
        }
    }
}
