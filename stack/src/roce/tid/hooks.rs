//! Where the rest of the engine calls on TID RDMA.

use super::allocator::Allocator;
use super::negotiation::{self, offer_in};
use super::peer::Peer;
use super::{Settings, Tables, Usage};
use crate::roce::DropReason;
use crate::roce::cm::ACCEPT_DATA;
use crate::roce::incoming::Verified;
use crate::roce::outgoing::Draft;
use crate::roce::qp::{Context, Rc};
use crate::roce::responder::Order;
use crate::roce::transports::{Task, Transports};
use crate::soft::{Ix, Slab};
use crate::storage::Storage;
use crate::wire::roce::{Header, Operation, Service, Syndrome};
use crate::wire::tid::{Entry, MARKER, Message, Parameters};
use crate::{Error, Instant, Mtu, Psn, Qpn, Table};

type AcceptData = [u8; ACCEPT_DATA as usize];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Unasked,
    /// For good, as a repeated request must get the same answer.
    Declined,
    Peer(Ix),
}

/// The little that every RC queue pair keeps.
pub(in crate::roce) struct Standing {
    state: State,
    /// The peer's negotiating request, until it is answered.
    to_answer: Option<Psn>,
    /// These two are the [`Peer`]'s, as it was last left.
    pub(in crate::roce) has_work: bool,
    pub(in crate::roce) deadline: Option<Instant>,
}

impl Standing {
    pub(in crate::roce) const NEW: Self =
        Self { state: State::Unasked, to_answer: None, has_work: false, deadline: None };

    #[inline]
    pub(in crate::roce) fn is_involved(&self) -> bool {
        self.state != State::Unasked
    }

    /// Whether a packet must go through [`receive`].
    #[inline]
    pub(in crate::roce) fn takes(&self, packet: &Verified<'_>) -> bool {
        self.is_involved()
            || packet.header.service == Service::Tid
            || offer_in(&packet.header.operation).is_some()
    }
}

/// What an engine's queue pairs have in common.
pub(in crate::roce) struct Shared<S: Storage> {
    peers: Slab<S, Peer>,
    allocator: Allocator<S>,
}

impl<S: Storage> Shared<S> {
    pub(super) fn new(settings: Settings, tables: Tables<S>) -> Self {
        Self {
            peers: Slab::new(Table::Tid, 0, tables.peers),
            allocator: Allocator::new(settings, tables.places, tables.flows, tables.entries),
        }
    }

    pub(super) fn usage(&self) -> Usage {
        Usage { peers: self.peers.iter().count(), ..self.allocator.usage() }
    }

    pub(super) fn has_agreed(&self, standing: &Standing) -> bool {
        matches!(standing.state, State::Peer(row) if self.peers.get(row).is_some_and(Peer::has_agreed))
    }

    /// The row of queue pair `qp`, which is given one if it has never been asked and there is room.
    fn enrol(&mut self, rc: &mut Rc, qp: Ix, mtu: Mtu) -> Option<&mut Peer> {
        if rc.tid.state == State::Unasked {
            let (timeout, _) = rc.requester.patience();
            let offer = negotiation::offer(&self.allocator.settings, mtu, timeout);
            let peer = Peer::new(self.peers.vacancy().ok()?, qp, offer)?;
            rc.tid.state = State::Peer(self.peers.insert(peer).ok()?);
        }
        let State::Peer(row) = rc.tid.state else { return None };
        self.peers.get_mut(row)
    }

    /// Takes back a queue pair's row and all its grants.
    fn dismiss(&mut self, standing: &mut Standing) {
        if let State::Peer(row) = standing.state {
            if let Some(peer) = self.peers.get_mut(row) {
                peer.release(&mut self.allocator);
            }
            self.peers.remove(row);
            (standing.state, standing.deadline) = (State::Declined, None);
            standing.has_work = standing.to_answer.is_some();
        }
    }
}

/// Calls `work` if the queue pair has a row and has not failed, and then brings it up to date.
fn with_peer<S: Storage, T>(
    rc: &mut Rc,
    cx: &mut Context<'_, S>,
    work: impl FnOnce(&mut Peer, &mut Rc, &mut Allocator<S>, &mut Context<'_, S>) -> T,
) -> Option<T> {
    let State::Peer(row) = rc.tid.state else { return None };
    let shared = cx.tid.take()?;
    let peer = shared.peers.get_mut(row).filter(|_| !cx.queues.state.has_failed());
    let mut is_over = true;
    let result = peer.map(|peer| {
        let result = work(peer, rc, &mut shared.allocator, cx);
        peer.settle(rc, &mut cx.queues);
        rc.tid.has_work = rc.tid.to_answer.is_some() || peer.has_work(&mut shared.allocator);
        rc.tid.deadline = peer.deadline();
        is_over = cx.queues.state.has_failed() || peer.is_declined();
        result
    });
    if is_over {
        shared.dismiss(&mut rc.tid);
    }
    cx.tid = Some(shared);
    result
}

#[inline(never)]
pub(in crate::roce) fn receive<S: Storage>(
    rc: &mut Rc,
    packet: &Verified<'_>,
    cx: &mut Context<'_, S>,
) -> Result<(), DropReason> {
    if let Some(theirs) = offer_in(&packet.header.operation)
        && take_offer(rc, packet.header.psn, theirs, cx).is_some()
    {
        return Ok(());
    }
    with_peer(rc, cx, |peer, rc, allocator, cx| peer.receive(packet, rc, allocator, cx))
        .unwrap_or_else(|| match packet.header.operation {
            Operation::Tid(_) => Err(DropReason::UnknownOpcode),
            operation if operation.is_response() => rc.requester.receive(packet, cx),
            _ => rc.responder.receive(packet, cx),
        })
}

/// Takes a negotiating request, unless it is to be turned away like any other atomic.
fn take_offer<S: Storage>(
    rc: &mut Rc,
    psn: Psn,
    theirs: Parameters,
    cx: &mut Context<'_, S>,
) -> Option<()> {
    let shared = cx.tid.as_deref_mut()?;
    match rc.responder.order(psn) {
        Order::Repeated if rc.tid.is_involved() => {}
        Order::Repeated | Order::Unwelcome => return None,
        Order::Next => {
            rc.responder.require_no_message_arriving().ok()?;
            rc.responder.pass(1);
            match shared.enrol(rc, cx.queues.ix(), cx.mtu) {
                Some(peer) => peer.agree(theirs, &rc.responder, cx.mtu),
                None => rc.tid.state = State::Declined,
            }
        }
    }
    (rc.tid.to_answer, rc.tid.has_work) = (Some(psn), true);
    with_peer(rc, cx, |_, _, _, _| ());
    Some(())
}

/// Writes the next packet of a queue pair that [is involved](Standing::is_involved).
#[inline(never)]
pub(in crate::roce) fn transmit<S: Storage>(
    rc: &mut Rc,
    may_send: bool,
    cx: &mut Context<'_, S>,
    draft: &mut Draft<'_>,
) -> Option<()> {
    if let Some(psn) = rc.tid.to_answer.take() {
        rc.tid.has_work = false;
        let offer = with_peer(rc, cx, |peer, _, _, _| peer.has_agreed().then_some(peer.offer));
        let answer = Operation::AtomicAck {
            aeth: rc.responder.aeth(Syndrome::Ack { credits: cx.queues.credits() }),
            original: offer.flatten().unwrap_or(Parameters::DECLINED).into(),
        };
        return draft.write(&Header::new(Service::Rc, cx.peer_qpn, psn, answer), 0).map(drop);
    }
    with_peer(rc, cx, |peer, rc, allocator, cx| peer.transmit(rc, allocator, cx, draft))
        .unwrap_or_else(|| rc.transmit(may_send, cx, draft))
}

pub(in crate::roce) fn check_timer<S: Storage>(rc: &mut Rc, cx: &mut Context<'_, S>) {
    with_peer(rc, cx, |peer, _, allocator, cx| peer.check_timer(allocator, cx));
}

impl<S: Storage> Transports<S> {
    /// Gives what is free to those that wait for it, and wakes them.
    #[inline]
    pub(in crate::roce) fn serve_tid_waiters(&mut self) {
        if self.tid.as_ref().is_some_and(|shared| shared.allocator.has_waiters()) {
            while self.serve_tid_waiter().is_some() {}
        }
    }

    #[inline(never)]
    fn serve_tid_waiter(&mut self) -> Option<()> {
        let Shared { peers, allocator } = self.tid.as_mut()?;
        let (place, gift) = allocator.serve()?;
        let peer = peers.get_mut(Peer::row_of(place)?)?;
        peer.sink_at(place)?.take(gift, allocator);
        if peer.has_work(allocator) {
            self.device.qp(peer.qp)?.1.rc_mut()?.tid.has_work = true;
            Task::Qp(peer.qp).plan(true, None, &mut self.schedule);
        }
        Some(())
    }

    /// Takes back what queue pair `ix` holds, now that it has been failed or is to be cleared.
    pub(in crate::roce) fn end_tid(&mut self, ix: Ix) {
        let rc = self.device.qp(ix).and_then(|(_, qp)| qp.rc_mut());
        if let Some((shared, rc)) = self.tid.as_mut().zip(rc) {
            shared.dismiss(&mut rc.tid);
            self.serve_tid_waiters();
        }
    }

    /// Has queue pair `ix` ask its peer, unless either of them has asked before.
    pub(in crate::roce) fn negotiate_tid(&mut self, ix: Ix) -> Result<(), Error> {
        let shared = self.tid.as_mut().ok_or(Error::Unsupported("call `enable_tid` first"))?;
        let (queues, qp) = self.device.qp(ix).ok_or(Error::Unknown)?;
        let (mtu, rc) = (qp.mtu, qp.rc_mut().ok_or(Error::WrongState)?);
        if !rc.tid.is_involved() && !queues.state.has_failed() {
            let psn = rc.requester.idle_at().ok_or(Error::InUse)?;
            let peer = shared.enrol(rc, ix, mtu).ok_or(Error::TableFull(Table::Tid))?;
            peer.negotiate(psn, &rc.requester);
            rc.tid.has_work = true;
            Task::Qp(ix).plan(true, None, &mut self.schedule);
        }
        Ok(())
    }

    /// A REP's private data with the marker at its end, if this engine may be asked and there is room.
    pub(in crate::roce) fn with_tid_marker(&self, private_data: &[u8]) -> Option<AcceptData> {
        let mut marked = self.tid.as_ref().map(|_| [0; _])?;
        let (front, end) = AcceptData::as_mut_slice(&mut marked).split_last_chunk_mut()?;
        front.get_mut(..private_data.len())?.copy_from_slice(private_data);
        *end = MARKER;
        Some(marked)
    }

    /// The same without its marker, if it has one and this engine may ask.
    pub(in crate::roce) fn without_tid_marker(&self, marked: &AcceptData) -> Option<AcceptData> {
        let mut private_data = self.tid.as_ref().map(|_| *marked)?;
        *private_data.last_chunk_mut().filter(|end| **end == MARKER)? = [0; _];
        Some(private_data)
    }
}

impl Draft<'_> {
    /// Writes a message's headers, and returns the place of the payload.
    pub(super) fn write_tid(&mut self, message: &Message, to: Qpn, len: u32) -> Option<&mut [u8]> {
        self.write_with(|buffer| message.emit(to, len as usize, buffer))
    }

    /// Writes a message whose payload lists one entry.
    pub(super) fn write_grant(&mut self, message: &Message, to: Qpn, entry: Entry) -> Option<()> {
        *self.write_tid(message, to, 4)?.first_chunk_mut()? = entry.to_bytes();
        Some(())
    }
}
