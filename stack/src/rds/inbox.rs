//! A socket's queue of datagrams: records that follow each other round one buffer.
//!
//! Room for a whole datagram is reserved at its first fragment, so that several connections can
//! fill one queue at once. No record wraps, so each can be lent as a slice.

use core::net::{IpAddr, Ipv6Addr, SocketAddr};

use zerocopy::native_endian::{U16, U32};
use zerocopy::{FromBytes, IntoBytes};

use super::{Cookie, Peer};
use crate::wire::header;
use crate::wire::rds::{Extensions, Header};
use crate::{Buffer, Rkey};

/// A datagram that has arrived. Its bytes are still in the socket's queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Datagram<'a> {
    /// Who sent it. The answer to a ping comes from port zero.
    pub from: SocketAddr,
    /// Its type of service.
    pub tos: u8,
    /// Its bytes.
    pub bytes: &'a [u8],
    /// The bytes that were cut off its end, because it was longer than the whole queue.
    pub truncated: usize,
    /// Whether it may have been delivered before: see [`Event::MaybeRepeated`](super::Event::MaybeRepeated).
    pub maybe_repeated: bool,
    /// Memory of the sender's, to [`read`](super::Message::read) or [`write`](super::Message::write).
    pub cookie: Option<Cookie>,
    /// The key of a [`Region`](super::Region) that the sender has READ or WRITTEN.
    pub rdma_done: Option<Rkey>,
}

/// The length of a socket's queue that holds `count` datagrams of `len` bytes.
pub const fn queue_len(count: usize, len: usize) -> usize {
    len.saturating_add(size_of::<Record>()).saturating_mul(count)
}

header! {
    /// What comes before each datagram in the queue.
    struct Record: 44 bytes {
        state: u8,
        tos: u8,
        port: U16,
        len: U32,
        kept: U32,
        address: [u8; 16],
        extensions: [u8; 16],
    }
}

const FILLING: u8 = 0;
const READY: u8 = 1;
const READY_MAYBE_REPEATED: u8 = 2;
const SPENT: u8 = 3;

impl Record {
    fn size(&self) -> usize {
        queue_len(1, self.kept.get() as usize)
    }
}

/// Where a record starts.
#[derive(Clone, Copy, Debug)]
pub(super) struct Place(usize);

pub(super) struct Inbox<M> {
    pub(super) buffer: M,
    pub(super) port: u16,
    /// What the peers are told.
    pub(super) congested: bool,
    head: usize,
    tail: usize,
    /// Where the older records end, if newer ones have started again from the front.
    wrap: Option<usize>,
}

impl<M: Buffer> Inbox<M> {
    pub(super) const fn new(buffer: M, port: u16) -> Self {
        Self { buffer, port, congested: false, head: 0, tail: 0, wrap: None }
    }

    fn used(&self) -> usize {
        self.wrap.unwrap_or(0).wrapping_add(self.tail).wrapping_sub(self.head)
    }

    /// Marks the port above half full, and clears it at half of that, as Linux's
    /// `rds_recv_rcvbuf_delta` does with its limit. Returns whether that is news.
    pub(super) fn update_congestion(&mut self) -> bool {
        let mark = if self.congested { self.buffer.len() / 4 } else { self.buffer.len() / 2 };
        let was_congested = self.congested;
        self.congested = self.used() > mark;
        self.congested != was_congested
    }

    /// Where a datagram of `len` bytes would go now, and how many of them would be kept.
    pub(super) fn room_for(&self, len: u32) -> Option<(Place, u32)> {
        let most = self.buffer.len().checked_sub(size_of::<Record>())?;
        let kept = u32::try_from(most).map_or(len, |most| len.min(most));
        let size = queue_len(1, kept as usize);
        let limit = if self.wrap.is_some() { self.head } else { self.buffer.len() };
        if size <= limit.saturating_sub(self.tail) {
            Some((Place(self.tail), kept))
        } else {
            (self.wrap.is_none() && size <= self.head).then_some((Place(0), kept))
        }
    }

    /// Makes room for the message that begins with `header`, if there is any.
    pub(super) fn reserve(&mut self, peer: Peer, header: &Header) -> Option<Place> {
        let (Place(start), kept) = self.room_for(header.len.get())?;
        let address = match peer.address {
            IpAddr::V4(address) => address.to_ipv6_mapped(),
            IpAddr::V6(address) => address,
        };
        let record = Record {
            state: FILLING,
            tos: peer.tos,
            port: header.source.get().into(),
            len: header.len.get().into(),
            kept: kept.into(),
            address: address.octets(),
            extensions: header.extensions,
        };
        record.write_to_prefix(self.buffer.get_mut(start..)?).ok()?;
        if start != self.tail {
            self.wrap = Some(self.tail);
        }
        self.tail = start.wrapping_add(record.size());
        Some(Place(start))
    }

    fn record(&mut self, Place(start): Place) -> Option<(&mut Record, &mut [u8])> {
        let (record, rest) = Record::mut_from_prefix(self.buffer.get_mut(start..)?).ok()?;
        let bytes = rest.get_mut(..record.kept.get() as usize)?;
        Some((record, bytes))
    }

    /// The bytes that are kept of a datagram, to fill in.
    pub(super) fn bytes_mut(&mut self, place: Place) -> &mut [u8] {
        self.record(place).map(|(_, bytes)| bytes).unwrap_or_default()
    }

    /// Lets a datagram that is whole be taken.
    pub(super) fn commit(&mut self, place: Place, maybe_repeated: bool) {
        if let Some((record, _)) = self.record(place) {
            record.state = if maybe_repeated { READY_MAYBE_REPEATED } else { READY };
        }
    }

    /// Frees a record. Its room comes back when all older ones have been freed.
    pub(super) fn release(&mut self, place: Place) -> Option<()> {
        self.record(place)?.0.state = SPENT;
        while self.used() > 0 {
            let (oldest, _) = self.record(Place(self.head))?;
            let size = (oldest.state == SPENT).then(|| oldest.size())?;
            self.head = self.head.wrapping_add(size);
            if self.wrap == Some(self.head) {
                self.head = 0;
                self.wrap = None;
            }
        }
        self.head = 0;
        self.tail = 0;
        Some(())
    }

    /// The oldest datagram that is whole.
    pub(super) fn take(&mut self) -> Option<Datagram<'_>> {
        let (mut start, mut left) = (self.head, self.used());
        let maybe_repeated = loop {
            let (record, _) = self.record(Place(start))?;
            left = left.checked_sub(record.size())?;
            if matches!(record.state, READY | READY_MAYBE_REPEATED) {
                break record.state == READY_MAYBE_REPEATED;
            }
            start = start.wrapping_add(record.size());
            if self.wrap == Some(start) {
                start = 0;
            }
        };
        self.release(Place(start));
        let (record, bytes) = self.record(Place(start))?;
        let Extensions { rdma_done, cookie } = Extensions::parse(&record.extensions);
        Some(Datagram {
            from: (Ipv6Addr::from(record.address).to_canonical(), record.port.get()).into(),
            tos: record.tos,
            truncated: (record.len.get() as usize).saturating_sub(bytes.len()),
            bytes,
            maybe_repeated,
            cookie,
            rdma_done,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use std::vec::Vec;

    proptest! {
        #[test]
        fn it_behaves_like_a_list(steps in proptest::collection::vec((0..5u8, 0..330u32), 0..200)) {
            let mut inbox = Inbox::new(std::vec![0; 350], 7);
            let peer = Peer { address: [10, 0, 0, 1].into(), tos: 0 };
            let mut model: Vec<(Place, Vec<u8>, bool)> = Vec::new();
            for (mark, (step, size)) in (0..=u8::MAX).zip(steps) {
                let filling: Vec<_> = (0..model.len()).filter(|&i| !model[i].2).collect();
                match (step, filling.get(size as usize % filling.len().max(1))) {
                    (0, Some(&i)) => {
                        inbox.commit(model[i].0, mark % 2 == 0);
                        model[i].2 = true;
                    }
                    (1, Some(&i)) => drop(inbox.release(model.remove(i).0)),
                    (2, _) => {
                        let oldest = model.iter().position(|&(_, _, ready)| ready);
                        let taken = inbox.take().map(|datagram| datagram.bytes.to_vec());
                        prop_assert_eq!(taken, oldest.map(|i| model.remove(i).1));
                    }
                    _ => {
                        let (mut header, len) = (Header::default(), size >> (mark % 4));
                        header.len.set(len);
                        let place = inbox.reserve(peer, &header);
                        prop_assert!(place.is_some() || !model.is_empty());
                        if let Some(place) = place {
                            inbox.bytes_mut(place).fill(mark);
                            model.push((place, std::vec![mark; len.min(350 - 44) as usize], false));
                        }
                    }
                }
            }
        }
    }
}
