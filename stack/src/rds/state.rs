//! What an RDS connection owns in each state of its [life cycle](crate::lifecycle).

use core::mem::take;
use core::time::Duration;

use super::credits::Credits;
use super::receiver::Receiver;
use super::retained::{CongestionMap, Retained};
use super::rings::Rings;
use super::sender::Sender;
use super::shared::Context;
use super::{Peer, Reason, Version};
use crate::lifecycle::{Connecting, Down, Draining, Progress, Up, log_refusal};
use crate::log::debug;
use crate::storage::Storage;
use crate::table::Ix;
use crate::wire::rds::{Hello, INCOMPATIBLE, MAX_HELLO_LEN, listening_port};
use crate::{
    Backend, CloseReason, Error, Instant, QpConfig, QpId, Refused, RejectReason, Request, Table,
};

/// The private data of a rejection that says nothing about versions. Linux dials again after it.
pub(super) const BUSY: [u8; 4] = [0; 4];
/// How long to wait for an acknowledgement, a map or a fragment before sending a keepalive.
const KEEPALIVE: Duration = Duration::from_secs(1);
/// After this many in silence the connection is ended. RC has found a dead peer by then, so this is
/// for one whose program has stopped while its NIC or its kernel still answers.
const MAX_KEEPALIVES: u8 = 25;
/// How soon to post again when the NIC's other users have filled its table of requests.
const CROWDED_RETRY: Duration = Duration::from_millis(1);

#[cfg_attr(
    target_pointer_width = "64",
    expect(clippy::large_enum_variant, reason = "there is no heap")
)]
pub(super) enum State {
    Down(Down),
    /// With the peer's terms, if it was the one to dial.
    Connecting(Connecting, Rings, Option<PeerTerms>),
    Up(Session),
    Draining(Draining, Rings, Reason),
}

/// What a connection keeps of the peer's [`Hello`].
#[derive(Clone, Copy)]
pub(super) struct PeerTerms {
    /// The version agreed on.
    pub(super) version: Version,
    pub(super) ack: u64,
    credits: u32,
}

impl PeerTerms {
    pub(super) const fn new(hello: &Hello, version: Version) -> Self {
        Self { version, ack: hello.ack, credits: hello.credits }
    }
}

/// An established connection.
pub(super) struct Session {
    pub(super) up: Up,
    pub(super) rings: Rings,
    pub(super) sender: Sender,
    pub(super) receiver: Receiver,
    /// A request for a new connection has come. Unless the peer is heard by then, it has restarted.
    pub(super) challenged_until: Option<Instant>,
    /// Another peer waits for what this one holds, so it must answer within one keepalive more.
    pub(super) is_in_the_way: bool,
}

impl Session {
    /// Posts what it can. Returns when to try again, if the NIC had no room.
    pub(super) fn transmit<S: Storage, B: Backend<Buf = S::Buf>>(
        &mut self,
        (retained, map): (&mut Retained, &CongestionMap),
        cx: &mut Context<'_, S, B>,
    ) -> Result<Option<Instant>, Reason> {
        retained.queue.release(&mut cx.shared.outbox);
        self.keep_alive(retained, cx.now)?;
        if self.challenged_until.is_some_and(|until| until <= cx.now) {
            return Err(Reason::Replaced);
        }
        match self.sender.transmit((&mut self.rings, self.up.qp()), (retained, map), cx) {
            Ok(()) => Ok(None),
            Err(Error::TableFull(Table::Requests)) => Ok(Some(cx.now.plus(CROWDED_RETRY))),
            Err(why) => Err(why.into()),
        }
    }

    /// While waiting for the peer, tests its NIC with an acknowledgement and its RDS with a probe.
    fn keep_alive(&mut self, retained: &mut Retained, now: Instant) -> Result<(), Reason> {
        let is_blocked = self.receiver.is_blocked();
        let waits =
            retained.needs_peer() || self.receiver.is_in_mid_message() || self.is_in_the_way;
        let limit = if self.is_in_the_way { 1 } else { MAX_KEEPALIVES };
        let has_progressed = take(&mut self.rings.has_progressed);
        retained.keepalive = match retained.keepalive.filter(|_| !has_progressed) {
            _ if !waits && !is_blocked => None,
            None => Some((now.plus(KEEPALIVE), 0)),
            Some((due, sent)) if due > now => Some((due, sent)),
            Some((_, sent)) if sent >= limit && !is_blocked => return Err(Reason::Silent),
            Some((_, sent)) => {
                self.sender.owes_ack = true;
                self.sender.owes_probe |= retained.needs_peer();
                Some((now.plus(KEEPALIVE), if is_blocked { 0 } else { sent.wrapping_add(1) }))
            }
        };
        Ok(())
    }

    /// Whether all that has arrived is acknowledged, and the NIC has finished with every SEND.
    pub(super) const fn has_acknowledged(&self) -> bool {
        !self.sender.owes_ack && !self.rings.is_sending()
    }
}

impl Default for State {
    fn default() -> Self {
        Self::Down(Down::default())
    }
}

impl State {
    /// Opens a queue pair. Accepts the peer's request with it if there is one, and otherwise dials.
    pub(super) fn start<S: Storage, B: Backend>(
        down: Down,
        connection: Ix,
        request: Option<(Request, PeerTerms)>,
        ours: &Hello,
        cx: &mut Context<'_, S, B>,
    ) -> Self {
        let (nic, shared) = (&mut *cx.nic, &*cx.shared);
        let config = QpConfig::new(&shared.pd, cx.cq)
            .depths(u32::from(shared.sizes.send).wrapping_add(1), shared.sizes.recv.into());
        let mut rings = Rings::new(connection, shared.sizes);
        let opened = down.open(nic, &config, |nic, qp| {
            while rings.post_receive((nic, &shared.memory), qp)? {}
            Ok(())
        });

        let (mut dial, mut room) = (shared.config.dial, [0; MAX_HELLO_LEN]);
        dial.offer.private_data = ours.emit(&mut room);
        dial.marking.traffic_class = ours.tos;
        dial.marking.service_level = ours.tos & 0xf;
        let (request, theirs) = request.unzip();
        let started = match (opened, request) {
            (Ok(qp), None) => qp.dial(nic, (ours.to, listening_port(ours.to)).into(), dial, 0..0),
            (Ok(qp), Some(request)) => qp.accept(nic, request, &dial.offer).map_err(|refused| {
                refused.map(|(request, draining)| {
                    log_refusal(nic.reject(request, &BUSY));
                    draining
                })
            }),
            (Err(refused), request) => {
                log_refusal(request.map_or(Ok(()), |request| nic.reject(request, &BUSY)));
                Err(refused)
            }
        };
        match started {
            Ok(connecting) => Self::Connecting(connecting, rings, theirs),
            Err(Refused { why, back }) => Self::Draining(back, rings, why.into()),
        }
    }

    /// Catches up with a handshake. Returns the peer's terms if the connection has just come up.
    pub(super) fn advance<S: Storage, B: Backend>(
        &mut self,
        peer: &Peer,
        cx: &mut Context<'_, S, B>,
    ) -> Option<PeerTerms> {
        let taken = matches!(self, Self::Connecting(..)).then(|| take(self));
        let Some(Self::Connecting(connecting, rings, theirs)) = taken else { return None };
        let (mut answer, mut incompatible) = (None, false);
        let progress = connecting.advance(cx.nic, |bytes| {
            answer =
                Hello::parse(bytes, peer.address).ok().map(|it| PeerTerms::new(&it, it.version));
            incompatible = is_incompatible(bytes);
        });
        let newest = cx.shared.config.version;
        let terms = theirs.or(answer).filter(|terms| newest.speaks(terms.version));
        *self = match (progress, terms) {
            (Progress::Wait(connecting), _) => Self::Connecting(connecting, rings, theirs),
            (Progress::Up(up), Some(terms)) => {
                let sender = Sender::new(Credits::new(offered_credits(cx), terms.credits));
                let receiver = Receiver::new();
                Self::Up(Session {
                    up,
                    rings,
                    sender,
                    receiver,
                    challenged_until: None,
                    is_in_the_way: false,
                })
            }
            (Progress::Up(up), None) => {
                Self::Draining(up.close(cx.nic).0, rings, Reason::Incompatible)
            }
            (Progress::Failed(draining, reason), _) => match reason {
                CloseReason::Rejected { reason: RejectReason::APPLICATION, .. } if incompatible => {
                    Self::Draining(draining, rings, Reason::Incompatible)
                }
                _ => Self::Draining(draining, rings, Reason::Closed(reason)),
            },
        };
        terms.filter(|_| matches!(self, Self::Up(_)))
    }

    /// Closes the queue pair, if there is one. With no `reason`, it has failed and the NIC knows why.
    pub(super) fn end<S: Storage, B: Backend>(
        &mut self,
        reason: Option<Reason>,
        cx: &mut Context<'_, S, B>,
    ) {
        let ((draining, closed), rings) = match take(self) {
            Self::Connecting(connecting, rings, _) => (connecting.close(cx.nic), rings),
            Self::Up(Session { up, rings, receiver, .. }) => {
                receiver.abandon(&mut cx.shared.sockets);
                (up.close(cx.nic), rings)
            }
            ended => return *self = ended,
        };
        let reason = reason.unwrap_or(Reason::Closed(closed.unwrap_or_else(CloseReason::Error)));
        debug!("RDS connection drains: {:?}", reason);
        *self = Self::Draining(draining, rings, reason);
    }

    /// Ends a drain if all the work has completed, and then returns why the connection ended.
    pub(super) fn finish(&mut self) -> Option<Reason> {
        let taken = matches!(self, Self::Draining(..)).then(|| take(self));
        let Some(Self::Draining(draining, rings, reason)) = taken else { return None };
        let drained = draining.finish(&rings);
        *self = drained.map_or_else(|draining| Self::Draining(draining, rings, reason), Self::Down);
        matches!(self, Self::Down(_)).then_some(reason)
    }

    /// The rings, if the NIC may hold any of them.
    pub(super) const fn rings(&mut self) -> Option<&mut Rings> {
        match self {
            Self::Down(_) => None,
            Self::Connecting(_, rings, _)
            | Self::Up(Session { rings, .. })
            | Self::Draining(_, rings, _) => Some(rings),
        }
    }

    /// Notes that queue pair `qp` has failed or closed, if it is this connection's.
    pub(super) fn note_ended(&mut self, qp: QpId) {
        match self {
            Self::Connecting(connecting, rings, _) => rings.has_failed |= connecting.id() == qp,
            Self::Up(Session { up, rings, .. }) => rings.has_failed |= up.conn().id() == qp,
            Self::Down(_) | Self::Draining(..) => {}
        }
    }
}

/// The credits that this side offers.
pub(super) fn offered_credits<S: Storage, B>(cx: &Context<'_, S, B>) -> u16 {
    if cx.shared.config.credits { cx.shared.sizes.recv } else { 0 }
}

/// Linux sends this value in its own byte order, so both orders are recognised.
fn is_incompatible(rejection: &[u8]) -> bool {
    let value = rejection.first_chunk();
    value.is_some_and(|&value| value == INCOMPATIBLE || u32::from_be_bytes(value) == 1)
}
