//! Puts one direction of a TCP connection back in order, in bounded memory.

use std::collections::BTreeMap;

/// The most that waits behind a gap, in one direction and in all of them together.
const MAX_HELD: usize = 4 << 20;
const MAX_HELD_IN_ALL: usize = 64 << 20;
/// What a held segment costs beyond its bytes.
const OVERHEAD: usize = 64;

/// More has come behind a gap than can be held, so the capture is taken to lack those bytes.
pub(super) struct Gap;

pub(super) struct Reassembly {
    first_sequence: u32,
    /// The bytes passed on so far.
    position: u64,
    early: BTreeMap<u64, Vec<u8>>,
    pub(super) held: usize,
}

impl Reassembly {
    pub(super) fn new(first_sequence: u32) -> Self {
        Self { first_sequence, position: 0, early: BTreeMap::new(), held: 0 }
    }

    pub(super) fn starts_at(&self, sequence: u32) -> bool {
        self.first_sequence == sequence
    }

    /// Returns the bytes that `payload` brings into order. `held_in_all` is kept up to date.
    pub(super) fn add(
        &mut self,
        sequence: u32,
        payload: &[u8],
        held_in_all: &mut usize,
    ) -> Result<Vec<u8>, Gap> {
        let expected = self.first_sequence.wrapping_add(self.position as u32);
        let start =
            self.position.checked_add_signed((sequence.wrapping_sub(expected) as i32).into());
        let Some(start) = start.filter(|_| !payload.is_empty()) else { return Ok(Vec::new()) };
        let before = self.held;
        let place = self.early.entry(start).or_insert_with(|| {
            self.held += OVERHEAD;
            Vec::new()
        });
        let more = payload.get(place.len()..).unwrap_or_default();
        place.extend(more);
        self.held += more.len();

        let mut ordered = Vec::new();
        while let Some(entry) = self.early.first_entry().filter(|it| *it.key() <= self.position) {
            let (start, bytes) = entry.remove_entry();
            let new = bytes.get((self.position - start) as usize..).unwrap_or_default();
            ordered.extend(new);
            self.position += new.len() as u64;
            self.held -= bytes.len() + OVERHEAD;
        }
        *held_in_all = *held_in_all + self.held - before;
        let is_too_much = self.held > MAX_HELD || (self.held > 0 && *held_in_all > MAX_HELD_IN_ALL);
        if is_too_much { Err(Gap) } else { Ok(ordered) }
    }
}
