//! The local memory of a transfer.

use core::ops::Range;

use super::Fragment;
use crate::{Buffer, Error, Limit, Refused};

const MAX_RANGES: u8 = 8;

/// The bytes that a transfer takes or fills: all of a buffer, or some ranges of it.
///
/// The ranges say where the bytes should go, but a NIC grants whole buffers. So the peer of a
/// transfer, and no other, can write anywhere in a sink until its [`Done`](super::Done); and where
/// it only claims to have written, the old bytes remain. It can never read outside the ranges.
#[must_use]
pub struct Bulk<M> {
    pub(super) buffer: M,
    pub(super) layout: Layout,
    pub(super) tag: u64,
}

impl<M: Buffer> From<M> for Bulk<M> {
    fn from(buffer: M) -> Self {
        Self { layout: Layout::first(saturate(buffer.len())), buffer, tag: 0 }
    }
}

impl<M: Buffer> Bulk<M> {
    /// One range of `buffer`, unless it reaches outside.
    pub fn part(buffer: M, range: Range<usize>) -> Result<Self, Refused<M>> {
        Self::scattered(buffer, [range])
    }

    /// Up to eight ranges of `buffer` in this order, unless one reaches outside.
    pub fn scattered(
        buffer: M,
        ranges: impl IntoIterator<Item = Range<usize>>,
    ) -> Result<Self, Refused<M>> {
        let mut layout = Layout::default();
        match ranges.into_iter().try_for_each(|range| layout.push(&buffer, range)) {
            Ok(()) => Ok(Self { buffer, layout, tag: 0 }),
            Err(why) => Err(Refused { why, back: buffer }),
        }
    }

    /// Sets the number that the transfer's [`Done`](super::Done) echoes. The default is zero.
    pub fn tag(mut self, tag: u64) -> Self {
        self.tag = tag;
        self
    }
}

impl<M> core::fmt::Debug for Bulk<M> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        write!(f, "Bulk({} bytes, tag {})", self.layout.size(), self.tag)
    }
}

fn saturate(len: usize) -> u32 {
    u32::try_from(len).unwrap_or(u32::MAX)
}

/// Ranges within one buffer, as starts and lengths.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Layout {
    ranges: [(u32, u32); MAX_RANGES as usize],
    count: u8,
}

impl Layout {
    /// The room that a descriptor of any layout needs.
    pub(super) const DESCRIPTOR_LEN: usize = MAX_RANGES as usize * Fragment::WIRE_LEN;

    pub(super) fn first(len: u32) -> Self {
        let mut ranges = Self::default().ranges;
        ranges[0] = (0, len);
        Self { ranges, count: 1 }
    }

    fn push(&mut self, buffer: &[u8], range: Range<usize>) -> Result<(), Error> {
        let start = u32::try_from(range.start).map_err(|_| Error::OutOfBounds)?;
        let len = saturate(buffer.get(range).ok_or(Error::OutOfBounds)?.len());
        let too_many = Error::AboveLimit { what: Limit::Fragments, max: MAX_RANGES.into() };
        *self.ranges.get_mut(usize::from(self.count)).ok_or(too_many)? = (start, len);
        self.count = self.count.saturating_add(1);
        Ok(())
    }

    pub(super) fn size(&self) -> u32 {
        self.ranges.iter().fold(0, |size, &(_, len)| size.saturating_add(len))
    }

    /// Whether it is exactly the bytes of `buffer`, in order.
    pub(super) fn covers(&self, buffer: &[u8]) -> bool {
        self.ranges == Self::first(saturate(buffer.len())).ranges
    }

    /// Its first `len` bytes, for a buffer that starts at address `base`. None is empty.
    pub(super) fn fragments(self, base: u64, mut len: u32) -> impl Iterator<Item = Fragment> {
        self.ranges.into_iter().filter_map(move |(start, size)| {
            let size = size.min(len);
            len = len.saturating_sub(size);
            Fragment::new(base.checked_add(start.into())?, size).filter(|_| size > 0)
        })
    }

    /// Fills `out` from `buffer`.
    pub(super) fn gather(self, buffer: &[u8], out: &mut [u8]) {
        let len = saturate(out.len());
        for pair in super::pair(self.fragments(0, len), Fragment::new(0, len)) {
            copy(buffer, out, pair);
        }
    }

    /// Copies as many of `bytes` as fit into `buffer`.
    pub(super) fn scatter(self, buffer: &mut [u8], bytes: &[u8]) {
        let len = saturate(bytes.len());
        for pair in super::pair(Fragment::new(0, len), self.fragments(0, len)) {
            copy(bytes, buffer, pair);
        }
    }
}

/// `len` bytes from `start`, as a range that no buffer has if they overflow.
pub(super) fn span(start: u64, len: u32) -> Range<usize> {
    let start = usize::try_from(start).unwrap_or(usize::MAX);
    start..start.saturating_add(len as usize)
}

fn copy(source: &[u8], sink: &mut [u8], pair: super::Pair) {
    if let Some(from) = source.get(span(pair.source, pair.len))
        && let Some(to) = sink.get_mut(span(pair.sink, pair.len))
        && from.len() == to.len()
    {
        to.copy_from_slice(from);
    }
}
