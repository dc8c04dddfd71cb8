//! The source of a run's decisions: a seed, or a fuzzer's bytes.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use rand::{Rng, RngExt, SeedableRng};
use zerocopy::{FromBytes, IntoBytes};

/// The generator behind every seed. Its sequence is the same on all platforms.
pub type SimRng = rand::rngs::Xoshiro256PlusPlus;

/// Answers every question that a run asks.
pub enum Choices {
    /// A generator, which never runs out.
    Seeded(SimRng),
    /// A fuzzer's input. A choice takes as few bytes as it can, so that a small change to the input
    /// is a small change to the run. Once they run out, every choice is the first.
    Fuzzed(VecDeque<u8>),
}

impl Choices {
    /// The choices that `seed` decides.
    pub fn seeded(seed: u64) -> Self {
        Self::Seeded(SimRng::seed_from_u64(seed))
    }

    /// The choices that `input` spells out.
    pub fn fuzzed(input: &[u8]) -> Self {
        Self::Fuzzed(input.to_vec().into())
    }

    /// Any value of an integer type, or of an array of them.
    pub fn any<T: FromBytes + IntoBytes>(&mut self) -> T {
        let mut value = T::new_zeroed();
        match self {
            Self::Seeded(rng) => rng.fill_bytes(value.as_mut_bytes()),
            Self::Fuzzed(input) => {
                value.as_mut_bytes().fill_with(|| input.pop_front().unwrap_or(0));
            }
        }
        value
    }

    /// A number below `end`, or zero if there is none.
    pub fn below(&mut self, end: usize) -> usize {
        let end = end.max(1);
        if let Self::Seeded(rng) = self {
            return rng.random_range(0..end);
        }
        let bytes = (usize::BITS - (end - 1).leading_zeros()).div_ceil(8);
        (0..bytes).fold(0, |number, _| number << 8 | usize::from(self.any::<u8>())) % end
    }

    /// A number in `range`.
    pub fn within(&mut self, range: RangeInclusive<usize>) -> usize {
        range.start() + self.below(range.end() - range.start() + 1)
    }

    /// True once in so many times, and never once a fuzzer's input has run out.
    pub fn one_in(&mut self, times: usize) -> bool {
        self.below(times) == times - 1
    }

    /// True half the time.
    pub fn flip(&mut self) -> bool {
        self.one_in(2)
    }

    /// One of `options`. Repeat an option to make it likelier.
    pub fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())]
    }

    /// Removes one of `items`.
    pub fn take<T>(&mut self, items: &mut Vec<T>) -> Option<T> {
        (!items.is_empty()).then(|| items.remove(self.below(items.len())))
    }

    /// A seed for a part that has a generator of its own. It costs a fuzzer one byte.
    pub fn seed(&mut self) -> u64 {
        match self {
            Self::Seeded(rng) => rng.random(),
            Self::Fuzzed(_) => self.any::<u8>().into(),
        }
    }

    /// Whether a fuzzer's input has run out.
    pub fn is_spent(&self) -> bool {
        matches!(self, Self::Fuzzed(input) if input.is_empty())
    }

    /// One of `items`, most often one of the last.
    pub fn recent<'i, T>(&mut self, items: &'i [T]) -> Option<&'i T> {
        let span = self.pick(&[2, 4, 16, 256]);
        items.iter().nth_back(self.below(items.len().min(span)))
    }

    /// A number close to `number`.
    pub fn near(&mut self, number: u32) -> u32 {
        number.wrapping_add_signed(self.pick(&[0, 0, 1, 1, -1, 2, -2, 3, 4, -4, 8, 17]))
    }

    /// A number at which arithmetic tends to go wrong.
    pub fn edge(&mut self) -> u32 {
        let edge = self.pick(&[0, 0, 256, 4096, 1 << 16, 1 << 20, 1 << 23, 1 << 31]);
        self.near(edge)
    }
}
