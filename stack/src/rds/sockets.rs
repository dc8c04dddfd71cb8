//! The ports that are bound, and the datagrams that wait at them.
//!
//! A congested port still gets the datagrams that were already under way. Linux queues them beyond
//! the socket's limit (`rds_recv_incoming`). Here those that do not fit go to an overflow that all
//! sockets share, so that the connection carries on for its other ports.

use super::Peer;
use super::records::{Datagram, Records, Reservation, Usage, queue_len};
use crate::backend::Handle;
use crate::invariant::Expected;
use crate::storage::{Row, Storage};
use crate::table::Slab;
use crate::wire::rds::{Header, RESERVED_PORT};
use crate::{Buffer, Error, Refused};

/// The unit of the overflow's size.
pub(super) type Page = [u8; 4096];

impl Row for Page {
    const EMPTY: Self = [0; 4096];
}

/// A bound port.
#[derive(Debug)]
#[must_use = "dropping the token leaks the port"]
pub struct Socket {
    pub(super) handle: Handle,
    port: u16,
}

impl Socket {
    /// The port, as chosen if zero was asked for.
    pub const fn port(&self) -> u16 {
        self.port
    }
}

/// A socket's queue.
pub(super) struct Inbox<M> {
    pub(super) buffer: M,
    usage: Usage,
    port: u16,
    /// What the peers are told.
    pub(super) congested: bool,
    /// The bytes in its records that are ready: in the buffer, and in the overflow.
    queued: usize,
    overflowed: usize,
}

impl<M: Buffer> Inbox<M> {
    /// Marks the port above half full, and clears it at half of that, as Linux's
    /// `rds_recv_rcvbuf_delta` does with its limit. Returns whether that is news.
    fn update_congestion(&mut self) -> bool {
        let mark = if self.congested { self.buffer.len() / 4 } else { self.buffer.len() / 2 };
        let was_congested = self.congested;
        self.congested = self.queued > mark || self.overflowed > 0;
        self.congested != was_congested
    }
}

/// The room that is reserved for a datagram while its fragments arrive.
#[derive(Clone, Copy)]
pub(super) struct Place {
    socket: Handle,
    in_overflow: bool,
    reservation: Reservation,
}

pub(super) struct Sockets<S: Storage> {
    pub(super) inboxes: Slab<S, Inbox<S::Buf>>,
    overflow: S::Table<Page>,
    overflow_usage: Usage,
    /// What the peers are told: whether the overflow is in use.
    is_overflowing: bool,
}

impl<S: Storage> Sockets<S> {
    pub(super) fn new(inboxes: Slab<S, Inbox<S::Buf>>, overflow: S::Table<Page>) -> Self {
        Self { inboxes, overflow, overflow_usage: Usage::default(), is_overflowing: false }
    }

    pub(super) fn bind(
        &mut self,
        port: u16,
        queue: S::Buf,
        random: u16,
    ) -> Result<Socket, Refused<S::Buf>> {
        let is_free = |&port: &u16| port > RESERVED_PORT && self.at(port).is_none();
        let port = match port {
            0 => (0..1 << 15).map(|step| random.wrapping_add(step) | 1 << 15).find(is_free),
            port => Some(port).filter(is_free),
        };
        let checked = match port {
            _ if queue.len() < queue_len(1, 0) => Err(Error::OutOfBounds),
            Some(port) => self.inboxes.vacancy().map(|ix| (ix, port)),
            None => Err(Error::PortInUse),
        };
        match checked {
            Ok((ix, port)) => {
                let (buffer, usage) = (queue, Usage::default());
                let inbox =
                    Inbox { buffer, usage, port, congested: false, queued: 0, overflowed: 0 };
                self.inboxes.insert(inbox).ok().expected();
                Ok(Socket { handle: self.inboxes.handle(ix), port })
            }
            Err(why) => Err(Refused { why, back: queue }),
        }
    }

    pub(super) fn unbind(&mut self, socket: Handle) -> Option<Inbox<S::Buf>> {
        while self.take(socket).is_some() {}
        self.inboxes.remove(self.inboxes.find(socket).ok()?.0)
    }

    /// The socket that is bound to `port`.
    pub(super) fn at(&self, port: u16) -> Option<Handle> {
        self.inboxes
            .iter()
            .find(|(_, inbox)| inbox.port == port)
            .map(|(ix, _)| self.inboxes.handle(ix))
    }

    fn inbox(&mut self, socket: Handle) -> Option<&mut Inbox<S::Buf>> {
        self.inboxes.find_mut(socket).ok().map(|(_, inbox)| inbox)
    }

    /// Whether a datagram of `len` bytes would go to the overflow, and how many would be kept.
    fn room_for(&self, socket: Handle, len: u32) -> Option<(bool, u32)> {
        let (_, inbox) = self.inboxes.find(socket).ok()?;
        let most = inbox.buffer.len().saturating_sub(queue_len(1, 0));
        let kept = u32::try_from(most).map_or(len, |most| len.min(most));
        let size = queue_len(1, kept as usize);
        // The buffer is read first, so a datagram in it would overtake those in the overflow.
        let fits = inbox.overflowed == 0 && inbox.usage.has_room(inbox.buffer.len(), size);
        let overflow = self.overflow.as_flattened().len();
        (fits || self.overflow_usage.has_room(overflow, size)).then_some((!fits, kept))
    }

    /// Whether a datagram of `len` bytes for `port` would be dealt with now.
    pub(super) fn takes(&self, port: u16, len: u32) -> bool {
        self.at(port).is_none_or(|socket| self.room_for(socket, len).is_some())
    }

    fn records(&mut self, socket: Handle, in_overflow: bool) -> Option<Records<'_>> {
        if in_overflow {
            let bytes = self.overflow.as_flattened_mut();
            return Some(Records { bytes, usage: &mut self.overflow_usage });
        }
        self.inbox(socket)
            .map(|inbox| Records { bytes: &mut inbox.buffer, usage: &mut inbox.usage })
    }

    /// Makes room, if there is any, for the message that `header` begins on this connection.
    pub(super) fn reserve(
        &mut self,
        socket: Handle,
        from: (u16, &Peer),
        header: &Header,
    ) -> Option<Place> {
        let (in_overflow, kept) = self.room_for(socket, header.len.get())?;
        let reservation = self.records(socket, in_overflow)?.reserve(from, header, kept)?;
        Some(Place { socket, in_overflow, reservation })
    }

    /// The records that `place` is among and its start there, unless they went with their socket.
    fn locate(&mut self, place: &mut Place) -> Option<(Records<'_>, usize)> {
        let mut records = self.records(place.socket, place.in_overflow)?;
        let start = records.locate(&mut place.reservation)?;
        Some((records, start))
    }

    /// The bytes that are kept of a datagram, to fill in.
    pub(super) fn payload(&mut self, place: &mut Place) -> &mut [u8] {
        self.locate(place).and_then(|(records, start)| records.payload(start)).unwrap_or_default()
    }

    /// Gives up a datagram that is not whole.
    pub(super) fn free(&mut self, mut place: Place) {
        if let Some((mut records, start)) = self.locate(&mut place) {
            records.free(start);
        }
    }

    /// Lets a datagram that is whole be taken, or frees it if its socket has been unbound.
    pub(super) fn commit(&mut self, mut place: Place, maybe_repeated: bool) -> Option<()> {
        let Some(&mut Inbox { port, .. }) = self.inbox(place.socket) else {
            self.free(place);
            return None;
        };
        let (mut records, start) = self.locate(&mut place)?;
        let size = records.commit(start, port, maybe_repeated)?;
        let Inbox { queued, overflowed, .. } = self.inbox(place.socket)?;
        let count = if place.in_overflow { overflowed } else { queued };
        *count = count.wrapping_add(size);
        Some(())
    }

    /// Takes a socket's oldest datagram that is whole.
    pub(super) fn take(&mut self, socket: Handle) -> Option<Datagram<'_>> {
        let (_, inbox) = self.inboxes.find_mut(socket).ok()?;
        let (bytes, usage, count) = if inbox.queued == 0 && inbox.overflowed > 0 {
            (self.overflow.as_flattened_mut(), &mut self.overflow_usage, &mut inbox.overflowed)
        } else {
            (&mut *inbox.buffer, &mut inbox.usage, &mut inbox.queued)
        };
        let datagram = Records { bytes, usage }.take(inbox.port)?;
        *count = count.wrapping_sub(queue_len(1, datagram.bytes.len()));
        Some(datagram)
    }

    /// Updates what the peers are told, and returns whether it has changed.
    pub(super) fn update_congestion(&mut self) -> bool {
        let was_overflowing = self.is_overflowing;
        self.is_overflowing = !self.overflow_usage.is_empty();
        let changed = self.is_overflowing != was_overflowing;
        self.inboxes
            .iter_mut()
            .fold(changed, |changed, (_, inbox)| inbox.update_congestion() | changed)
    }

    /// The ports to mark in a peer's map: all of them if it is paused.
    pub(super) fn marked_ports(&self, is_paused: bool) -> impl Iterator<Item = u16> {
        let marked = self.inboxes.iter().filter(move |(_, inbox)| is_paused || inbox.congested);
        let hold = (is_paused || self.is_overflowing).then_some(RESERVED_PORT);
        marked.map(|(_, inbox)| inbox.port).chain(hold)
    }
}
