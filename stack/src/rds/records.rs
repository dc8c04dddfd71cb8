//! Datagrams that wait to be read: records that follow each other in one buffer.
//!
//! Room for a whole datagram is reserved at its first fragment, so that several connections can
//! fill one buffer at once. Records are freed in any order, and when the end of the buffer is
//! reached those that remain move to its front. So no record, whether a slow peer is filling it or
//! nobody reads it, keeps more than its own room from the others.

use core::net::{IpAddr, Ipv6Addr, SocketAddr};

use zerocopy::native_endian::{U16, U32};
use zerocopy::{FromBytes, IntoBytes};

use super::{Cookie, Peer};
use crate::Rkey;
use crate::invariant::Expected;
use crate::wire::header;
use crate::wire::rds::{Extensions, Header};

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
    /// What comes before each datagram.
    struct Record: 46 bytes {
        state: u8,
        tos: u8,
        /// The row of the connection that is filling it, and then the port that it is for.
        key: U16,
        source: U16,
        len: U32,
        kept: U32,
        address: [u8; 16],
        extensions: [u8; 16],
    }
}

const FREED: u8 = 0;
const FILLING: u8 = 1;
const READY: u8 = 2;
const MAYBE_REPEATED: u8 = 4;

impl Record {
    fn size(&self) -> usize {
        queue_len(1, self.kept.get() as usize)
    }
}

/// A record that is being filled.
#[derive(Clone, Copy, Debug)]
pub(super) struct Reservation {
    connection: u16,
    /// Where it started when the buffer had been compacted so many times.
    start: usize,
    compactions: u32,
}

/// How much of a buffer is in use.
#[derive(Default)]
pub(super) struct Usage {
    /// No record before this one is ready.
    first_ready: usize,
    end: usize,
    /// The bytes in records that have not been freed.
    live: usize,
    compactions: u32,
}

impl Usage {
    pub(super) const fn is_empty(&self) -> bool {
        self.live == 0
    }

    /// Whether a buffer of `capacity` bytes takes a record of `size` now.
    pub(super) const fn has_room(&self, capacity: usize, size: usize) -> bool {
        // Compacting must gain a ninth, so that at most eight bytes move for each that arrives.
        let can_compact = self.end.wrapping_sub(self.live) >= self.live / 8;
        size <= capacity.saturating_sub(if can_compact { self.live } else { self.end })
    }
}

pub(super) struct Records<'a> {
    pub(super) bytes: &'a mut [u8],
    pub(super) usage: &'a mut Usage,
}

impl<'a> Records<'a> {
    /// Begins the record of a message, to keep so many of its bytes. There must be room for it.
    pub(super) fn reserve(
        &mut self,
        (connection, peer): (u16, &Peer),
        header: &Header,
        kept: u32,
    ) -> Option<Reservation> {
        let address = match peer.address {
            IpAddr::V4(address) => address.to_ipv6_mapped(),
            IpAddr::V6(address) => address,
        };
        let record = Record {
            state: FILLING,
            tos: peer.tos,
            key: connection.into(),
            source: header.source.get().into(),
            len: header.len.get().into(),
            kept: kept.into(),
            address: address.octets(),
            extensions: header.extensions,
        };
        if record.size() > self.bytes.len().saturating_sub(self.usage.end) {
            self.compact();
        }
        let start = self.usage.end;
        record.write_to_prefix(self.bytes.get_mut(start..)?).ok().expected()?;
        self.usage.end = start.wrapping_add(record.size());
        self.usage.live = self.usage.live.wrapping_add(record.size());
        Some(Reservation { connection, start, compactions: self.usage.compactions })
    }

    /// Moves the records that have not been freed to the front, in their order.
    fn compact(&mut self) {
        let (mut from, mut to) = (0, 0);
        while let Some(record) = self.record(from) {
            let (size, is_live) = (record.size(), record.state != FREED);
            let (gap, end) = (from.wrapping_sub(to), from.wrapping_add(size));
            if is_live {
                shift_down(self.bytes.get_mut(to..end).unwrap_or_default(), gap);
                to = to.wrapping_add(size);
            }
            from = end;
        }
        self.usage.first_ready = 0;
        self.usage.end = to;
        self.usage.compactions = self.usage.compactions.wrapping_add(1);
    }

    fn record(&mut self, start: usize) -> Option<&mut Record> {
        Some(Record::mut_from_prefix(self.bytes.get_mut(start..self.usage.end)?).ok()?.0)
    }

    /// The start of the first record, from `start` on, that is in `state` and has this key, or any.
    fn find(&mut self, mut start: usize, state: u8, key: Option<u16>) -> Option<usize> {
        loop {
            let record = self.record(start)?;
            if record.state & state != 0 && key.is_none_or(|key| record.key.get() == key) {
                return Some(start);
            }
            start = start.wrapping_add(record.size());
        }
    }

    /// Where a record that is being filled starts now.
    pub(super) fn locate(&mut self, reservation: &mut Reservation) -> Option<usize> {
        if reservation.compactions != self.usage.compactions {
            reservation.start = self.find(0, FILLING, Some(reservation.connection)).expected()?;
            reservation.compactions = self.usage.compactions;
        }
        Some(reservation.start)
    }

    fn open(self, start: usize) -> Option<(&'a mut Record, &'a mut [u8])> {
        let (record, rest) = Record::mut_from_prefix(self.bytes.get_mut(start..)?).ok()?;
        let bytes = rest.get_mut(..record.kept.get() as usize)?;
        Some((record, bytes))
    }

    /// The bytes that are kept of a datagram, to fill in.
    pub(super) fn payload(self, start: usize) -> Option<&'a mut [u8]> {
        Some(self.open(start)?.1)
    }

    /// Lets a datagram that is whole be taken at `port`. Returns the size of its record.
    pub(super) fn commit(
        &mut self,
        start: usize,
        port: u16,
        maybe_repeated: bool,
    ) -> Option<usize> {
        self.usage.first_ready = self.usage.first_ready.min(start);
        let record = self.record(start)?;
        record.state = if maybe_repeated { READY | MAYBE_REPEATED } else { READY };
        record.key.set(port);
        Some(record.size())
    }

    /// Frees a record, and returns the state that it was in.
    pub(super) fn free(&mut self, start: usize) -> Option<u8> {
        let record = self.record(start)?;
        let (size, state) = (record.size(), core::mem::replace(&mut record.state, FREED));
        self.usage.live = self.usage.live.wrapping_sub(size);
        if self.usage.is_empty() {
            self.usage.first_ready = 0;
            self.usage.end = 0;
        }
        Some(state)
    }

    /// Takes the oldest datagram for `port` that is whole.
    pub(super) fn take(mut self, port: u16) -> Option<Datagram<'a>> {
        let first_ready = self.find(self.usage.first_ready, READY, None);
        self.usage.first_ready = first_ready.unwrap_or(self.usage.end);
        let start = self.find(first_ready?, READY, Some(port))?;
        let maybe_repeated = self.free(start)? & MAYBE_REPEATED != 0;
        let (record, bytes) = self.open(start)?;
        let Extensions { rdma_done, cookie } = Extensions::parse(&record.extensions);
        Some(Datagram {
            from: (Ipv6Addr::from(record.address).to_canonical(), record.source.get()).into(),
            tos: record.tos,
            truncated: (record.len.get() as usize).saturating_sub(bytes.len()),
            bytes,
            maybe_repeated,
            cookie,
            rdma_done,
        })
    }
}

/// Moves what follows the first `gap` of `bytes` to their start. `copy_within` could panic.
fn shift_down(mut bytes: &mut [u8], gap: usize) {
    while gap > 0
        && let Some((target, rest)) = bytes.split_at_mut_checked(gap)
    {
        let len = gap.min(rest.len());
        if let (Some(target), Some(source)) = (target.get_mut(..len), rest.get(..len)) {
            target.copy_from_slice(source);
        }
        bytes = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use std::vec::Vec;

    proptest! {
        #[test]
        fn it_behaves_like_a_list(steps in proptest::collection::vec((0..5u8, 0..305u32), 0..200)) {
            let (mut bytes, mut usage) = ([0; 350], Usage::default());
            let peer = Peer { address: [10, 0, 0, 1].into(), tos: 0 };
            // Each record, its bytes, and its port once it is ready.
            let mut model: Vec<(Reservation, Vec<u8>, Option<u16>)> = Vec::new();
            for (mark, (step, size)) in (0..=u8::MAX).zip(steps) {
                let mut records = Records { bytes: &mut bytes, usage: &mut usage };
                let filling: Vec<_> = (0..model.len()).filter(|&i| model[i].2.is_none()).collect();
                let port = u16::from(mark % 2);
                match (step, filling.get(size as usize % filling.len().max(1))) {
                    (0, Some(&i)) => {
                        let start = records.locate(&mut model[i].0).unwrap();
                        records.commit(start, port, mark % 4 < 2);
                        model[i].2 = Some(port);
                    }
                    (1, Some(&i)) => {
                        let start = records.locate(&mut model.remove(i).0).unwrap();
                        records.free(start);
                    }
                    (2, _) => {
                        let oldest = model.iter().position(|it| it.2 == Some(port));
                        let taken = records.take(port).map(|datagram| datagram.bytes.to_vec());
                        prop_assert_eq!(taken, oldest.map(|i| model.remove(i).1));
                    }
                    _ => {
                        let len = size >> (mark % 4);
                        let size = queue_len(1, len as usize);
                        let live: usize = model.iter().map(|it| queue_len(1, it.1.len())).sum();
                        let has_room = records.usage.has_room(350, size);
                        prop_assert!(has_room || live + live / 8 + size > 350);
                        if has_room {
                            let owner = (mark.into(), &peer);
                            let place = records.reserve(owner, &Header::default(), len).unwrap();
                            records.payload(place.start).unwrap().fill(mark);
                            model.push((place, std::vec![mark; len as usize], None));
                        }
                    }
                }
            }
        }
    }
}
