//! Puts fragments together, and delivers what they make.
//!
//! A datagram that fits neither its socket nor the overflow waits in the receive ring, which holds
//! the peer back. But the peer's acknowledgements wait behind it, and the reader may be waiting for
//! those. So after a while the connection sheds: it reads on, and neither keeps nor acknowledges any
//! message. Once there is room it ends, and the next connection has them all sent again.

use core::ops::Range;
use core::time::Duration;

use super::history::Classification;
use super::retained::{CongestionMap, Retained};
use super::rings::{Arrival, Rings};
use super::sender::Sender;
use super::shared::Context;
use super::sockets::{Place, Sockets};
use super::{Peer, Reason};
use crate::counting::bump;
use crate::log::debug;
use crate::storage::Storage;
use crate::wire::rds::{Extensions, FRAGMENT_LEN, Header, MAP_LEN};
use crate::{Backend, Instant};

/// How long a datagram waits in the ring for room in its socket.
const STALL_LIMIT: Duration = Duration::from_secs(1);

pub(super) struct Receiver {
    incoming: Option<Incoming>,
    flow: Flow,
}

#[derive(Clone, Copy)]
enum Flow {
    Running,
    Stalled { until: Instant },
    Shedding { port: u16, len: u32 },
}

/// The message whose fragments are arriving.
#[derive(Clone, Copy)]
struct Incoming {
    header: Header,
    offset: usize,
    disposition: Disposition,
}

#[derive(Clone, Copy)]
enum Disposition {
    Map,
    Deliver(Place),
    /// A ping, a probe, or a datagram for a port that is not bound.
    Undelivered,
    Duplicate,
    Shed,
}

impl Receiver {
    pub(super) const fn new() -> Self {
        Self { incoming: None, flow: Flow::Running }
    }

    pub(super) const fn is_in_mid_message(&self) -> bool {
        self.incoming.is_some()
    }

    pub(super) const fn is_blocked(&self) -> bool {
        !matches!(self.flow, Flow::Running)
    }

    pub(super) const fn deadline(&self) -> Option<Instant> {
        if let Flow::Stalled { until } = self.flow { Some(until) } else { None }
    }

    /// Frees the socket space that is reserved for a partly received datagram.
    pub(super) fn abandon<S: Storage>(self, sockets: &mut Sockets<S>) {
        if let Some(Incoming { disposition: Disposition::Deliver(place), .. }) = self.incoming {
            sockets.free(place);
        }
    }

    /// Decides what becomes of the message that begins with `header`, unless it has to wait.
    fn admit<S: Storage, B>(
        &mut self,
        (row, peer, retained): (u16, &Peer, &mut Retained),
        header: &Header,
        cx: &mut Context<'_, S, B>,
    ) -> Option<Disposition> {
        if header.is_map() {
            return Some(Disposition::Map);
        } else if matches!(self.flow, Flow::Shedding { .. }) {
            return Some(Disposition::Shed);
        }
        let class = retained.history.classify(header);
        if class != Classification::New {
            retained.events.maybe_lost |= class == Classification::LikelyDuplicate;
            return Some(Disposition::Duplicate);
        }
        let (port, sockets) = (header.destination.get(), &mut cx.shared.sockets);
        let disposition = match sockets.at(port) {
            Some(socket) => sockets.reserve(socket, (row, peer), header).map(Disposition::Deliver),
            None => Some(Disposition::Undelivered),
        };
        self.flow = match (disposition, self.flow) {
            (Some(_), _) => Flow::Running,
            (None, Flow::Stalled { until }) if cx.now >= until => {
                debug!("RDS drops datagrams from {:?} until port {:?} has room", peer, port);
                self.flow = Flow::Shedding { port, len: header.len.get() };
                return Some(Disposition::Shed);
            }
            (None, Flow::Running) => Flow::Stalled { until: cx.now.plus(STALL_LIMIT) },
            (None, flow) => flow,
        };
        disposition
    }

    /// Deals with what has arrived. An error is the reason to end the connection.
    pub(super) fn receive<S: Storage, B: Backend<Buf = S::Buf>>(
        &mut self,
        (rings, sender): (&mut Rings, &mut Sender),
        (peer, retained, map): (&Peer, &mut Retained, &mut CongestionMap),
        cx: &mut Context<'_, S, B>,
    ) -> Result<(), Reason> {
        while let Some(Arrival { header, payload }) = rings.peek((cx.nic, &cx.shared.memory))? {
            let header = header.ok_or(Reason::Fragment)?;
            if !header.is_intact() {
                return Err(Reason::Checksum);
            }
            if !header.is_ack_only(payload.len()) {
                let incoming = match self.incoming {
                    Some(incoming) => incoming,
                    None => match self.admit((rings.row(), peer, retained), &header, cx) {
                        Some(disposition) => Incoming { header, offset: 0, disposition },
                        None => break,
                    },
                };
                let incoming = self.incoming.insert(incoming);
                if matches!(incoming.disposition, Disposition::Map) {
                    // Any fragment can clear a port, whose held messages must then be the first.
                    retained.queue.retry_held(&mut cx.shared.outbox);
                }
                if incoming.reassemble(&header, payload, map, cx)? {
                    incoming.finish(sender, retained, cx);
                    self.incoming = None;
                }
            }
            retained.queue.note_ack(header.ack.get());
            // While it sheds, this side's keepalives are all that the peer hears.
            retained.keepalive = retained.keepalive.filter(|_| self.is_blocked());
            sender.credits.note_granted(header.credits);
            rings.consume();
        }
        match self.flow {
            Flow::Shedding { port, len } if cx.shared.sockets.takes(port, len) => {
                Err(Reason::Overrun)
            }
            _ => Ok(()),
        }
    }
}

impl Incoming {
    fn finish<S: Storage, B: Backend<Buf = S::Buf>>(
        &self,
        sender: &mut Sender,
        retained: &mut Retained,
        cx: &mut Context<'_, S, B>,
    ) {
        let (&Self { ref header, disposition, .. }, shared) = (self, &mut *cx.shared);
        match (disposition, header.source.get(), header.destination.get()) {
            (Disposition::Map, ..) => return retained.note_new_map(),
            (Disposition::Shed, ..) => return,
            (Disposition::Duplicate, ..) => bump(&mut shared.counters.duplicates),
            (Disposition::Deliver(place), ..) => {
                let maybe_repeated = retained.history.may_repeat();
                if shared.sockets.commit(place, maybe_repeated).is_some() {
                    retained.events.maybe_repeated |= maybe_repeated;
                }
            }
            (Disposition::Undelivered, 0, 0) => {}
            (Disposition::Undelivered, pinger, 0) => {
                if !retained.queue.push_pong(pinger, &mut shared.outbox) {
                    bump(&mut shared.counters.unanswered_pings);
                }
            }
            (Disposition::Undelivered, ..) => bump(&mut shared.counters.unbound),
        }
        if !matches!(disposition, Disposition::Duplicate) {
            retained.history.received = header.sequence.get();
            if let Some(rkey) = Extensions::parse(&header.extensions).rdma_done {
                shared.regions.revoke_if_single_use(cx.nic, rkey);
            }
        }
        // Acknowledge even if not asked to: otherwise the peer would resend the message after this
        // side restarts, when it can no longer be recognised as a duplicate.
        sender.ack = header.sequence.get();
        sender.owes_ack = true;
    }

    /// Copies a fragment to its place, and returns whether it was the last.
    fn reassemble<S: Storage, B: Backend>(
        &mut self,
        header: &Header,
        payload: Range<usize>,
        map: &mut CongestionMap,
        cx: &mut Context<'_, S, B>,
    ) -> Result<bool, Reason> {
        let total = self.header.len.get() as usize;
        let len = total.saturating_sub(self.offset).min(FRAGMENT_LEN);
        if !header.continues(&self.header) || payload.len() < len {
            return Err(Reason::Fragment);
        }
        let whole: &mut [u8] = match &mut self.disposition {
            Disposition::Map if total == MAP_LEN => &mut map.0,
            Disposition::Map => return Err(Reason::Fragment),
            Disposition::Deliver(place) => cx.shared.sockets.payload(place),
            _ => &mut [],
        };
        let rest = whole.get_mut(self.offset..).unwrap_or_default();
        let kept = len.min(rest.len());
        let place = rest.get_mut(..kept).unwrap_or_default();
        cx.nic.copy_out(&cx.shared.memory, payload.start, place)?;
        self.offset = self.offset.wrapping_add(len);
        Ok(self.offset >= total)
    }
}
