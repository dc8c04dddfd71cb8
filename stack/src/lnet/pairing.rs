//! Pairing the fragments of two scatter lists.

use core::iter::{Fuse, FusedIterator};

use super::Fragment;

/// A run of bytes that is contiguous on both sides, so that one READ or WRITE can move it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Pair {
    /// Where it comes from.
    pub source: u64,
    /// Where it goes.
    pub sink: u64,
    /// The number of bytes, which is never zero.
    pub len: u32,
}

/// The fewest runs that move the bytes of `source` to `sink`, in order, until either ends.
///
/// Empty fragments are passed over, and fragments that touch count as one.
///
/// ```
/// use keyway::lnet::{Fragment, Pair, pair};
///
/// let source = [(0, 100), (4096, 500)].map(|(at, len)| Fragment::new(at, len).unwrap());
/// let sink = Fragment::new(9000, 400);
/// assert!(pair(source, sink).offsets(40, 0).truncate(200).eq([
///     Pair { source: 40, sink: 9000, len: 60 },
///     Pair { source: 4096, sink: 9060, len: 140 },
/// ]));
/// ```
pub fn pair<A, B>(source: A, sink: B) -> Pairs<A::IntoIter, B::IntoIter>
where
    A: IntoIterator<Item = Fragment>,
    B: IntoIterator<Item = Fragment>,
{
    Pairs { source: Cursor::new(source), sink: Cursor::new(sink), left: u64::MAX }
}

/// The iterator that [`pair`] makes.
#[derive(Clone, Debug)]
#[must_use]
pub struct Pairs<A, B> {
    source: Cursor<A>,
    sink: Cursor<B>,
    left: u64,
}

impl<A: Iterator<Item = Fragment>, B: Iterator<Item = Fragment>> Pairs<A, B> {
    /// Passes over this many bytes of each list.
    pub fn offsets(mut self, source: u64, sink: u64) -> Self {
        self.source.skip(source);
        self.sink.skip(sink);
        self
    }

    /// Stops after `len` more bytes.
    pub fn truncate(mut self, len: u64) -> Self {
        self.left = self.left.min(len);
        self
    }
}

impl<A: Iterator<Item = Fragment>, B: Iterator<Item = Fragment>> Iterator for Pairs<A, B> {
    type Item = Pair;

    fn next(&mut self) -> Option<Pair> {
        let len = self.left.min(self.source.run()).min(self.sink.run());
        let len = u32::try_from(len).unwrap_or(u32::MAX);
        let pair = Pair { source: self.source.start, sink: self.sink.start, len };
        self.source.skip(len.into());
        self.sink.skip(len.into());
        self.left = self.left.saturating_sub(len.into());
        (len > 0).then_some(pair)
    }
}

impl<A: Iterator<Item = Fragment>, B: Iterator<Item = Fragment>> FusedIterator for Pairs<A, B> {}

/// A place in one list: what is left of a contiguous run, and the fragment after it.
#[derive(Clone, Debug)]
struct Cursor<I> {
    start: u64,
    len: u64,
    ahead: Option<Fragment>,
    rest: Fuse<I>,
}

impl<I: Iterator<Item = Fragment>> Cursor<I> {
    fn new(list: impl IntoIterator<IntoIter = I>) -> Self {
        Self { start: 0, len: 0, ahead: None, rest: list.into_iter().fuse() }
    }

    /// The contiguous bytes from here on; zero at the end of the list.
    fn run(&mut self) -> u64 {
        while let Some(next) = self.ahead.take().or_else(|| self.rest.find(|f| f.size() > 0)) {
            if self.len == 0 {
                self.start = next.address();
            } else if self.start.saturating_add(self.len) != next.address() {
                self.ahead = Some(next);
                break;
            }
            self.len = self.len.saturating_add(next.size().into());
        }
        self.len
    }

    fn skip(&mut self, mut bytes: u64) {
        while let step @ 1.. = bytes.min(self.run()) {
            self.start = self.start.saturating_add(step);
            self.len = self.len.saturating_sub(step);
            bytes = bytes.saturating_sub(step);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use std::vec::Vec;

    /// Fragments of these sizes that do not touch, the n-th at 1000 n.
    fn apart(sizes: &[u32]) -> Vec<Fragment> {
        (0..).zip(sizes).map(|(n, &size)| Fragment::new(1000 * n, size).unwrap()).collect()
    }

    fn runs(pairs: impl Iterator<Item = Pair>) -> Vec<(u64, u64, u32)> {
        pairs.map(|pair| (pair.source, pair.sink, pair.len)).collect()
    }

    /// Few addresses, so that fragments often touch and overlap; some at the top of the space.
    fn list() -> impl Strategy<Value = Vec<Fragment>> {
        let fragment = (prop_oneof![9 => 0..12u64, 1 => u64::MAX - 12..u64::MAX - 5], 0..7u32);
        prop::collection::vec(fragment.prop_map(|(at, n)| Fragment::new(at, n).unwrap()), 0..12)
    }

    fn addresses(list: &[Fragment]) -> impl Iterator<Item = u64> {
        list.iter().flat_map(|f| f.address()..f.address() + u64::from(f.size()))
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(4000))]

        #[test]
        fn pairing_agrees_with_a_byte_by_byte_model(
            source in list(), sink in list(), skip in [0..12usize, 0..12usize], limit in 0..50usize,
        ) {
            let bytes = addresses(&source).skip(skip[0]).zip(addresses(&sink).skip(skip[1]));
            // A new run starts only where it must, so these are the fewest.
            let mut model: Vec<(u64, u64, u32)> = Vec::new();
            for (from, to) in bytes.take(limit) {
                match model.last_mut() {
                    Some((a, b, len)) if (*a + *len as u64, *b + *len as u64) == (from, to) => *len += 1,
                    _ => model.push((from, to, 1)),
                }
            }
            let pairs = pair(source, sink).offsets(skip[0] as u64, skip[1] as u64);
            prop_assert_eq!(runs(pairs.truncate(limit as u64)), model);
        }
    }

    #[test]
    fn a_source_fragment_may_end_inside_a_sink_fragment_whatever_follows_it() {
        for (source, rest) in [
            (&[100, 300][..], &[(1000, 100, 300)][..]),
            (&[100, 500], &[(1000, 100, 300)]),
            (&[100, 50, 250], &[(1000, 100, 50), (2000, 150, 250)]),
        ] {
            assert_eq!(runs(pair(apart(source), apart(&[400]))), [&[(0, 0, 100)], rest].concat());
        }
    }

    #[test]
    fn as_many_pieces_as_a_descriptor_holds_are_not_too_many() {
        let mut pairs = pair(apart(&[4; 257]), apart(&[4 * 257]));
        assert_eq!(pairs.nth(256), Some(Pair { source: 256_000, sink: 1024, len: 4 }));
        assert_eq!(pairs.next(), None);
    }

    #[test]
    fn unequal_totals_truncate_to_the_shorter_or_to_nothing() {
        assert_eq!(runs(pair(apart(&[150]), apart(&[100, 300]))), [(0, 0, 100), (100, 1000, 50)]);
        assert_eq!(runs(pair(apart(&[150]), apart(&[400])).truncate(0)), []);
        assert_eq!(runs(pair(apart(&[150]), apart(&[]))), []);
    }

    #[test]
    fn a_run_too_long_for_one_piece_is_split() {
        let huge = [0, u32::MAX.into()].map(|at| Fragment::new(at, u32::MAX).unwrap());
        let second = u64::from(u32::MAX);
        assert_eq!(runs(pair(huge, huge)), [(0, 0, u32::MAX), (second, second, u32::MAX)]);
    }
}
