//! A connection's share of the endpoint's memory, and the count of its work that the NIC holds.
//!
//! The memory is granted once, so nothing is registered while datagrams flow. In it lie the header
//! of the one acknowledgement in flight, then the send slots, then the receive slots. A slot holds
//! a header and a fragment.

use core::ops::Range;

use zerocopy::{FromZeros, IntoBytes};

use crate::lifecycle::Outstanding;
use crate::op::{Outbound, Recv};
use crate::state::{Rts, Takes};
use crate::table::Ix;
use crate::transport::Carries;
use crate::wire::rds::{FRAGMENT_LEN, Header};
use crate::{Backend, Done, Error, Grant, Nic, Piece, Qp, Rc, Refused, Work, WorkKind};

const CACHE_LINE: usize = 64;
const SEND_LEN: usize = Header::LEN + FRAGMENT_LEN;
/// A slot also has room, after the fragment, for the byte count of the receive's completion.
const SLOT_LEN: usize = (SEND_LEN + size_of::<usize>()).next_multiple_of(CACHE_LINE);

/// The slots in each ring.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sizes {
    pub(super) send: u16,
    pub(super) recv: u16,
}

impl Sizes {
    /// Lowers both to what the device allows, which must take the acknowledgement too.
    pub(super) fn within(self, queue_depth: u32) -> Result<Self, Error> {
        let most = u16::try_from(queue_depth.saturating_sub(1)).unwrap_or(u16::MAX);
        let (send, recv) = (self.send.min(most), self.recv.min(most));
        if send < 2 || recv < 4 {
            return Err(Error::Unsupported("RDS needs rings of at least 2 sends and 4 receives"));
        }
        Ok(Self { send, recv })
    }

    pub(super) const fn bytes(self) -> usize {
        let slots = (self.send as usize).saturating_add(self.recv as usize);
        slots.saturating_mul(SLOT_LEN).saturating_add(CACHE_LINE)
    }
}

/// What a request is, as its tag says.
#[derive(Clone, Copy)]
pub(super) enum Purpose {
    Fragment,
    Ack,
    /// The READ or the WRITE of this message.
    Transfer(Ix),
}

impl Purpose {
    fn tag(self, connection: Ix) -> u64 {
        let low = match self {
            Self::Fragment => 0,
            Self::Ack => 1,
            Self::Transfer(message) => message.position().wrapping_add(2),
        };
        (connection.position() as u64) << 32 | low as u64
    }

    /// The connection and the purpose that `tag` stands for.
    pub(super) fn of(tag: u64) -> Option<(Ix, Self)> {
        let purpose = match usize::try_from(tag & u64::from(u32::MAX)).ok()?.checked_sub(1) {
            None => Self::Fragment,
            Some(0) => Self::Ack,
            Some(low) => Self::Transfer(Ix::at(low.wrapping_sub(1))?),
        };
        Some((Ix::at(usize::try_from(tag >> 32).ok()?)?, purpose))
    }
}

/// A SEND that has arrived, and is still in its slot.
pub(super) struct Arrival {
    /// None if the SEND is shorter than one.
    pub(super) header: Option<Header>,
    /// Where the rest is in the endpoint's memory.
    pub(super) payload: Range<usize>,
}

pub(super) struct Rings {
    connection: Ix,
    sizes: Sizes,
    next_send: u16,
    sending: u16,
    acknowledging: bool,
    /// From this slot on, the receive ring has `arrived` completed receives, then `posted` ones.
    oldest: u16,
    arrived: u16,
    posted: u16,
    /// Whether the queue pair has failed or closed.
    pub(super) has_failed: bool,
    /// Whether the peer's NIC has taken a part of a message since this was last cleared.
    pub(super) has_progressed: bool,
}

impl Outstanding for Rings {
    fn is_empty(&self) -> bool {
        self.posted == 0 && !self.is_sending()
    }
}

/// The slot `steps` after `from`, in a ring of `size`.
fn after(from: u16, steps: u16, size: u16) -> u16 {
    steps.checked_sub(size.saturating_sub(from)).unwrap_or(from.wrapping_add(steps))
}

fn span(start: usize, len: usize) -> Range<usize> {
    start..start.saturating_add(len)
}

impl Rings {
    pub(super) const fn new(connection: Ix, sizes: Sizes) -> Self {
        Self {
            connection,
            sizes,
            next_send: 0,
            sending: 0,
            acknowledging: false,
            oldest: 0,
            arrived: 0,
            posted: 0,
            has_failed: false,
            has_progressed: false,
        }
    }

    /// The number of the connection's row.
    pub(super) fn row(&self) -> u16 {
        u16::try_from(self.connection.position()).unwrap_or(u16::MAX)
    }

    fn ack_slot(&self) -> usize {
        self.connection.position().wrapping_mul(self.sizes.bytes())
    }

    fn slot(&self, number: usize) -> usize {
        self.ack_slot().wrapping_add(CACHE_LINE).wrapping_add(number.wrapping_mul(SLOT_LEN))
    }

    fn recv_slot(&self, steps: u16) -> usize {
        let number = after(self.oldest, steps, self.sizes.recv);
        self.slot(usize::from(self.sizes.send).wrapping_add(number.into()))
    }

    pub(super) const fn has_arrivals(&self) -> bool {
        self.arrived > 0
    }

    pub(super) const fn is_sending(&self) -> bool {
        self.sending > 0 || self.acknowledging
    }

    pub(super) const fn can_send(&self) -> bool {
        self.sending < self.sizes.send
    }

    pub(super) const fn can_acknowledge(&self) -> bool {
        !self.acknowledging
    }

    /// Posts a receive, and returns whether there was a slot for one.
    pub(super) fn post_receive<B: Backend, S: Takes<Recv>>(
        &mut self,
        (nic, memory): (&mut Nic<B>, &Grant),
        qp: &Qp<Rc, S>,
    ) -> Result<bool, Error> {
        let taken = self.arrived.wrapping_add(self.posted);
        if taken >= self.sizes.recv {
            return Ok(false);
        }
        let work = Work::recv(Piece::region(memory, span(self.recv_slot(taken), SEND_LEN)));
        nic.post(qp, work.tag(Purpose::Fragment.tag(self.connection))).map_err(Refused::give_up)?;
        self.posted = self.posted.wrapping_add(1);
        Ok(true)
    }

    /// The oldest SEND that has arrived, until [`consume`](Self::consume).
    pub(super) fn peek<B: Backend>(
        &self,
        (nic, memory): (&Nic<B>, &Grant),
    ) -> Result<Option<Arrival>, Error> {
        if self.arrived == 0 {
            return Ok(None);
        }
        let (slot, mut len, mut header) = (self.recv_slot(0), 0usize, Header::new_zeroed());
        nic.copy_out(memory, slot.wrapping_add(SEND_LEN), len.as_mut_bytes())?;
        nic.copy_out(memory, slot, header.as_mut_bytes())?;
        Ok(Some(Arrival {
            header: (len >= Header::LEN).then_some(header),
            payload: span(slot.wrapping_add(Header::LEN), len.saturating_sub(Header::LEN)),
        }))
    }

    pub(super) fn consume(&mut self) {
        self.oldest = after(self.oldest, 1, self.sizes.recv);
        self.arrived = self.arrived.saturating_sub(1);
    }

    /// Where the header of the next SEND goes. A fragment's bytes follow it.
    pub(super) fn send_slot(&self, purpose: Purpose) -> usize {
        match purpose {
            Purpose::Ack => self.ack_slot(),
            _ => self.slot(self.next_send.into()),
        }
    }

    /// Posts on the send queue. A refusal returns the buffer, if the work held one.
    pub(super) fn post<B: Backend, K: Outbound>(
        &mut self,
        nic: &mut Nic<B>,
        qp: &Qp<Rc, Rts>,
        work: Work<K, B::Buf>,
        purpose: Purpose,
    ) -> Result<(), Refused<Option<B::Buf>>>
    where
        Rc: Carries<K>,
    {
        nic.post(qp, work.tag(purpose.tag(self.connection)))
            .map_err(|refused| refused.map(|work| work.into_buffers().next()))?;
        if matches!(purpose, Purpose::Ack) {
            self.acknowledging = true;
        } else {
            self.next_send = after(self.next_send, 1, self.sizes.send);
            self.sending = self.sending.wrapping_add(1);
        }
        Ok(())
    }

    /// Counts a request as given back.
    pub(super) fn complete<B: Backend>(
        &mut self,
        (nic, memory): (&mut Nic<B>, &Grant),
        done: &Done<B::Buf>,
        purpose: Purpose,
    ) {
        self.has_failed |= done.result.is_err();
        match (done.kind, purpose) {
            (WorkKind::Recv, _) => {
                self.posted = self.posted.saturating_sub(1);
                let Ok(outcome) = done.result else { return };
                // A WRITE with immediate data leaves an older SEND in the slot.
                let len = if outcome.by_write { 0 } else { outcome.len };
                let place = self.recv_slot(self.arrived).wrapping_add(SEND_LEN);
                match nic.copy_in(memory, place, len.as_bytes()) {
                    Ok(()) => self.arrived = self.arrived.wrapping_add(1),
                    Err(_) => self.has_failed = true,
                }
            }
            (_, Purpose::Ack) => self.acknowledging = false,
            _ => {
                self.sending = self.sending.saturating_sub(1);
                self.has_progressed = true;
            }
        }
    }
}
