//! Cuts messages into fragments and posts them, and acknowledges what has arrived.

use zerocopy::IntoBytes;

use super::credits::Credits;
use super::message::Transfer;
use super::outbox::Queue;
use super::retained::{CongestionMap, Retained};
use super::rings::{Purpose, Rings};
use super::shared::{Context, Shared};
use crate::counting::bump;
use crate::invariant::Expected;
use crate::log::debug;
use crate::state::Rts;
use crate::storage::Storage;
use crate::table::Ix;
use crate::wire::rds::{FRAGMENT_LEN, Header, MAP_LEN, map_bit};
use crate::{Backend, Error, Piece, Qp, Rc, Refused, Work};

/// One message in so many asks for an acknowledgement, even in a burst that never ends.
const ACK_INTERVAL: u64 = 8;
/// A long message wakes the peer after so many bytes, which suits a ring of 16 receives or more.
const WAKE_INTERVAL: usize = 8 * FRAGMENT_LEN;

/// What one connection has yet to send, besides its queue.
pub(super) struct Sender {
    pub(super) credits: Credits,
    /// The last message received on this connection. One from an earlier connection may have come
    /// from before the peer restarted, and would then acknowledge a new message of that number.
    pub(super) ack: u64,
    pub(super) owes_map: bool,
    pub(super) owes_ack: bool,
    /// Whether to ask the peer for an acknowledgement, unless one is outstanding.
    pub(super) owes_probe: bool,
    /// The last message on this connection that asked for one, or zero.
    asked: u64,
    outgoing: Option<Outgoing>,
}

/// The message whose fragments are being posted.
#[derive(Clone, Copy)]
struct Outgoing {
    header: Header,
    body: Body,
    offset: usize,
    /// Whether its READ or WRITE is still to be posted.
    owes_transfer: bool,
    /// Whether the next fragment must wait for a READ.
    fenced: bool,
}

#[derive(Clone, Copy)]
enum Body {
    Map {
        is_paused: bool,
    },
    /// One byte between the ports zero: it is numbered and acknowledged, but never delivered.
    Probe,
    Entry(Ix),
}

impl Sender {
    /// The peer keeps our congestion map from one connection to the next, so each starts with it.
    pub(super) const fn new(credits: Credits) -> Self {
        Self {
            credits,
            ack: 0,
            owes_map: true,
            owes_ack: false,
            owes_probe: false,
            asked: 0,
            outgoing: None,
        }
    }

    fn begin<S: Storage>(
        &mut self,
        (retained, map): (&mut Retained, &CongestionMap),
        shared: &mut Shared<S>,
    ) -> Option<Outgoing> {
        let queue = &mut retained.queue;
        let (mut header, mut owes_transfer) = (Header::default(), false);
        let (body, len) = if core::mem::take(&mut self.owes_map) {
            header.flags.set_map(true);
            (Body::Map { is_paused: retained.is_paused }, MAP_LEN)
        } else if !queue.needs_probe()
            && let Some((ix, entry)) = queue.begin(&mut shared.outbox, |port| map.holds(port))
        {
            let resent = entry.started;
            entry.started = true;
            entry.under_way = true;
            owes_transfer = entry.has_transfer();
            header.sequence.set(entry.sequence);
            header.source.set(entry.source);
            header.destination.set(entry.destination);
            header.flags.set_retransmitted(resent);
            let periodic = entry.sequence % ACK_INTERVAL == 0;
            header.flags.set_ack_required(resent || periodic || owes_transfer || !queue.has_next());
            if resent {
                debug!("RDS resends message {:?}", entry.sequence);
                bump(&mut shared.counters.resent);
            }
            let message = entry.message.as_ref();
            header.extensions = message.map(|m| m.extensions()).unwrap_or_default().to_bytes();
            (Body::Entry(ix), message.map_or(0, |message| message.len))
        } else {
            let is_due = core::mem::take(&mut self.owes_probe) || queue.needs_probe();
            if !is_due || !queue.is_acked(self.asked) {
                return None;
            }
            header.sequence.set(queue.number_probe());
            header.flags.set_ack_required(true);
            (Body::Probe, 1)
        };
        if header.flags.ack_required() {
            self.asked = header.sequence.get();
        }
        header.len.set(u32::try_from(len).unwrap_or(u32::MAX));
        Some(Outgoing { header, body, offset: 0, owes_transfer, fenced: false })
    }

    /// Posts as much as the ring and the credits allow. After a refusal it can be called again.
    pub(super) fn transmit<S: Storage, B: Backend<Buf = S::Buf>>(
        &mut self,
        (rings, qp): (&mut Rings, &Qp<Rc, Rts>),
        (retained, map): (&mut Retained, &CongestionMap),
        cx: &mut Context<'_, S, B>,
    ) -> Result<(), Error> {
        while rings.post_receive(cx.memory(), qp)? {
            self.credits.note_receive_posted();
        }
        while rings.can_send() && self.credits.allow_send() {
            self.outgoing = self.outgoing.or_else(|| self.begin((retained, map), cx.shared));
            let Some(outgoing) = self.outgoing else { break };
            self.outgoing = match outgoing.body {
                Body::Entry(ix) if outgoing.owes_transfer => {
                    let fenced = post_transfer((rings, qp), ix, cx)?;
                    Some(Outgoing { owes_transfer: false, fenced, ..outgoing })
                }
                _ => self.post_fragment((rings, qp), outgoing, &mut retained.queue, cx)?,
            };
        }
        let is_due = self.owes_ack || self.credits.are_due();
        if is_due && rings.can_acknowledge() && self.credits.allow_send() {
            self.post_send((rings, qp), (Header::default(), 0), Purpose::Ack, (true, false), cx)?;
        }
        Ok(())
    }

    /// Posts a SEND with the acknowledgement, the credits and the checksum that every header carries.
    fn post_send<S: Storage, B: Backend>(
        &mut self,
        (rings, qp): (&mut Rings, &Qp<Rc, Rts>),
        (mut header, len): (Header, usize),
        purpose: Purpose,
        (solicited, fenced): (bool, bool),
        cx: &mut Context<'_, S, B>,
    ) -> Result<(), Error> {
        header.ack.set(self.ack);
        header.credits = self.credits.to_grant();
        header.seal();
        let (slot, memory) = (rings.send_slot(purpose), &cx.shared.memory);
        cx.nic.copy_in(memory, slot, header.as_bytes())?;
        let end = slot.saturating_add(Header::LEN.wrapping_add(len));
        let work = Work::send(Piece::region(memory, slot..end));
        let work = if solicited { work.solicited() } else { work };
        let work = if fenced { work.fenced() } else { work };
        rings.post(cx.nic, qp, work, purpose).map_err(Refused::give_up)?;
        self.credits.note_sent();
        self.owes_ack = false;
        Ok(())
    }

    /// Returns what is left of the message.
    fn post_fragment<S: Storage, B: Backend>(
        &mut self,
        (rings, qp): (&mut Rings, &Qp<Rc, Rts>),
        outgoing: Outgoing,
        queue: &mut Queue,
        cx: &mut Context<'_, S, B>,
    ) -> Result<Option<Outgoing>, Error> {
        let Outgoing { header, body, offset, fenced, .. } = outgoing;
        let left = (header.len.get() as usize).saturating_sub(offset);
        let (len, is_last) = (left.min(FRAGMENT_LEN), left <= FRAGMENT_LEN);
        fill(
            rings.send_slot(Purpose::Fragment).wrapping_add(Header::LEN),
            body,
            (offset, len),
            cx,
        )?;
        let offset = offset.wrapping_add(len);
        // Linux polls its receive queue only on a solicited event, even if the ring is full.
        let solicited = is_last || offset.is_multiple_of(WAKE_INTERVAL) || self.credits.are_low();
        self.post_send((rings, qp), (header, len), Purpose::Fragment, (solicited, fenced), cx)?;
        if !is_last {
            return Ok(Some(Outgoing { offset, fenced: false, ..outgoing }));
        }
        queue.note_sent(header.sequence.get());
        if let Body::Entry(ix) = body
            && let Some(entry) = cx.shared.outbox.entries.row_mut(ix)
        {
            entry.under_way = false;
        }
        Ok(None)
    }
}

/// Posts the READ or the WRITE of a message, and returns whether it was a READ.
fn post_transfer<S: Storage, B: Backend<Buf = S::Buf>>(
    (rings, qp): (&mut Rings, &Qp<Rc, Rts>),
    ix: Ix,
    cx: &mut Context<'_, S, B>,
) -> Result<bool, Error> {
    let entry = cx.shared.outbox.entries.row_mut(ix);
    let message =
        entry.and_then(|entry| entry.message.as_mut().expected()).ok_or(Error::Unknown)?;
    let transfer = message.transfer.expected().ok_or(Error::Unknown)?;
    let buffer = message.rdma_buffer.take().expected().ok_or(Error::Unknown)?;
    let purpose = Purpose::Transfer(ix);
    let posted = match transfer {
        Transfer::Write(to) => rings.post(cx.nic, qp, Work::write(buffer, to.into()), purpose),
        Transfer::Read(from) => rings.post(cx.nic, qp, Work::read(buffer, from.into()), purpose),
    };
    posted.map(|()| matches!(transfer, Transfer::Read(_))).map_err(|refused| {
        message.rdma_buffer = refused.back;
        refused.why
    })
}

/// Copies `len` bytes of `body`, from `offset` on, to `place` in the rings' memory.
fn fill<S: Storage, B: Backend>(
    place: usize,
    body: Body,
    (offset, len): (usize, usize),
    cx: &mut Context<'_, S, B>,
) -> Result<(), Error> {
    const STEP: usize = 128;
    let Shared { memory, outbox, sockets, .. } = &*cx.shared;
    match body {
        Body::Probe => cx.nic.copy_in(memory, place, &[0]),
        Body::Entry(ix) => {
            let message = outbox.entries.row(ix).and_then(|entry| entry.message.as_ref());
            let bytes = message.and_then(|message| message.buffer.get(offset..)?.get(..len));
            cx.nic.copy_in(memory, place, bytes.unwrap_or_default())
        }
        // Our own map is not stored: it is made from the sockets, a little at a time.
        Body::Map { is_paused } => (0..FRAGMENT_LEN / STEP).try_for_each(|step| {
            let (start, mut part) = (step.wrapping_mul(STEP), [0; STEP]);
            for (byte, bit) in sockets.marked_ports(is_paused).map(map_bit) {
                if let Some(byte) = part.get_mut(byte.wrapping_sub(offset).wrapping_sub(start)) {
                    *byte |= bit;
                }
            }
            cx.nic.copy_in(memory, place.wrapping_add(start), &part)
        }),
    }
}
