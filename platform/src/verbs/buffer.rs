//! Buffers, and the arenas that they are cut from.

use std::collections::HashMap;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};

use keyway::Error;

use super::sys::{Mr, Pages, Pd, ffi};

/// Small buffers share an arena of this size, and so one registration.
const ARENA: usize = 128 << 10;
/// Buffers that the device and the CPU write at once should not share a cache line.
const ALIGNMENT: usize = 64;
/// The copies of constant data are forgotten when they would take more than this.
const CONSTANT_BYTES: usize = 4 << 20;

/// Pages that some buffer still lies in. Registrations hold the pages, but not the arena.
pub(super) struct Arena(pub(super) Arc<Pages>);

/// Bytes that a verbs device can reach, from [`Host::alloc`](crate::Host::alloc).
///
/// It may outlive its host, and be posted on another.
pub struct Buffer(Memory);

/// A buffer that the device or a peer may reach at any time, and that therefore lends no slices.
pub(super) struct Memory {
    // No two overlap, and the range of one that is dropped is never given out again. So dropping
    // one is harmless even while the device can still reach it.
    arena: Arc<Arena>,
    offset: usize,
    len: usize,
}

impl Buffer {
    /// `len` zero bytes that start `offset` bytes into an arena of their own.
    pub(super) fn alone(offset: usize, len: usize) -> Result<Self, Error> {
        let pages = Pages::new(offset.saturating_add(len).max(1))?;
        Ok(Self(Memory { arena: Arc::new(Arena(Arc::new(pages))), offset, len }))
    }

    pub(super) fn memory(&self) -> &Memory {
        &self.0
    }

    pub(super) fn memory_mut(&mut self) -> &mut Memory {
        &mut self.0
    }

    pub(super) fn into_memory(self) -> Memory {
        self.0
    }
}

impl Memory {
    /// # Safety
    /// The device must be done with it, and no peer may have a key to it.
    pub(super) unsafe fn into_buffer(self) -> Buffer {
        Buffer(self)
    }

    pub(super) fn arena(&self) -> &Arc<Arena> {
        &self.arena
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// Registers `len` bytes from `start` alone. Their addresses count from `base` at its first byte.
    pub(super) fn register(
        &self,
        pd: &Arc<Pd>,
        (start, len): (usize, usize),
        base: u64,
        access: ffi::ibv_access_flags,
    ) -> Result<Mr, Error> {
        Mr::new(pd, &self.arena.0, (self.offset + start, len), base + start as u64, access)
    }

    pub(super) fn address(&self) -> u64 {
        self.start().expose_provenance() as u64
    }

    /// Copies `bytes` in. An aligned word is written whole.
    pub(super) fn store(&mut self, offset: usize, bytes: &[u8]) -> Result<(), Error> {
        let (mut to, head) = self.span(offset, bytes.len())?;
        let (head, rest) = bytes.split_at(head);
        let (words, tail) = rest.as_chunks();
        fence(Ordering::Release);
        // SAFETY: the writes stay within the span, in which `head` aligns the words. The buffer
        // is borrowed mutably, so no reference to its bytes exists.
        unsafe {
            head.iter().for_each(|&byte| step::<u8>(&mut to).write_volatile(byte));
            words.iter().for_each(|&w| step::<u64>(&mut to).write_volatile(u64::from_ne_bytes(w)));
            tail.iter().for_each(|&byte| step::<u8>(&mut to).write_volatile(byte));
        }
        Ok(())
    }

    /// Copies `bytes` out. An aligned word is read whole.
    pub(super) fn load(&self, offset: usize, bytes: &mut [u8]) -> Result<(), Error> {
        let (mut from, head) = self.span(offset, bytes.len())?;
        let (head, rest) = bytes.split_at_mut(head);
        let (words, tail) = rest.as_chunks_mut();
        // SAFETY: the reads stay within the span, in which `head` aligns the words.
        unsafe {
            head.iter_mut().for_each(|byte| *byte = step::<u8>(&mut from).read_volatile());
            words
                .iter_mut()
                .for_each(|w| *w = step::<u64>(&mut from).read_volatile().to_ne_bytes());
            tail.iter_mut().for_each(|byte| *byte = step::<u8>(&mut from).read_volatile());
        }
        fence(Ordering::Acquire);
        Ok(())
    }

    /// Where a range starts, and how many of its bytes come before the first aligned word.
    fn span(&self, offset: usize, len: usize) -> Result<(*mut u8, usize), Error> {
        if self.len.checked_sub(offset).is_none_or(|room| len > room) {
            return Err(Error::OutOfBounds);
        }
        let start = self.start().wrapping_add(offset);
        Ok((start, (start.addr().wrapping_neg() % size_of::<u64>()).min(len)))
    }

    fn start(&self) -> *mut u8 {
        self.arena.0.start().wrapping_add(self.offset)
    }
}

/// Returns `cursor`, and moves it past one `T`.
fn step<T>(cursor: &mut *mut u8) -> *mut T {
    std::mem::replace(cursor, cursor.wrapping_add(size_of::<T>())).cast()
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the range is mapped and this buffer's alone. While the device can reach it, it is
        // a `Memory` or is hidden in a `Lent`, and only unsafe code turns those back.
        unsafe { std::slice::from_raw_parts(self.0.start(), self.0.len) }
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`.
        unsafe { std::slice::from_raw_parts_mut(self.0.start(), self.0.len) }
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({} bytes)", self.0.len)
    }
}

/// Cuts buffers from arenas.
#[derive(Default)]
pub(super) struct Allocator {
    /// What is left of the newest shared arena.
    rest: Option<Memory>,
    /// Copies of constant data, by its address and length.
    constants: HashMap<(usize, usize), Arc<Memory>>,
    constant_bytes: usize,
}

impl Allocator {
    pub(super) fn alloc(&mut self, len: usize) -> Result<Buffer, Error> {
        if len > ARENA / 4 {
            return Buffer::alone(0, len);
        }
        let taken = len.max(1).next_multiple_of(ALIGNMENT);
        let rest = match &mut self.rest {
            Some(rest) if rest.len >= taken => rest,
            spent => spent.insert(Buffer::alone(0, ARENA)?.0),
        };
        let buffer = Buffer(Memory { arena: rest.arena.clone(), offset: rest.offset, len });
        rest.offset += taken;
        rest.len -= taken;
        Ok(buffer)
    }

    /// A copy of `bytes` that the device can read, made on first use.
    pub(super) fn constant(&mut self, bytes: &'static [u8]) -> Result<Arc<Memory>, Error> {
        let key = (bytes.as_ptr().addr(), bytes.len());
        if let Some(copy) = self.constants.get(&key) {
            return Ok(copy.clone());
        }
        let mut copy = self.alloc(bytes.len())?;
        copy.copy_from_slice(bytes);
        if self.constant_bytes > CONSTANT_BYTES {
            (self.constants, self.constant_bytes) = Default::default();
        }
        self.constant_bytes += bytes.len().clamp(ALIGNMENT, CONSTANT_BYTES / 4);
        Ok(self.constants.entry(key).or_insert(Arc::new(copy.0)).clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffers_start_as_zeros_and_never_overlap() {
        let mut allocator = Allocator::default();
        let sizes = [0, 1, 63, 64, 65, 5000, ARENA / 4, ARENA / 4 + 1, ARENA + 1];
        let buffers: Vec<_> = (1..=u8::MAX)
            .zip(sizes.into_iter().cycle())
            .map(|(mark, len)| {
                let mut buffer = allocator.alloc(len).unwrap();
                assert_eq!(*buffer, vec![0; len]);
                buffer.fill(mark);
                (mark, buffer)
            })
            .collect();
        for (mark, buffer) in buffers {
            assert!(buffer.iter().all(|&byte| byte == mark));
        }
    }

    #[test]
    fn shared_copies_are_exact_at_every_alignment() {
        let bytes: Vec<u8> = (1..=24).collect();
        for (offset, len) in (0..9).flat_map(|offset| (0..=24).map(move |len| (offset, len))) {
            let (mut buffer, mut expected) = (Buffer::alone(0, 32).unwrap(), [0; 32]);
            buffer.0.store(offset, &bytes[..len]).unwrap();
            expected[offset..][..len].copy_from_slice(&bytes[..len]);
            assert_eq!(*buffer, expected);
            let mut read = vec![0; len];
            buffer.0.load(offset, &mut read).unwrap();
            assert_eq!(read, bytes[..len]);
            assert_eq!(buffer.0.store(33 - len, &read), Err(Error::OutOfBounds));
            assert_eq!(buffer.0.load(usize::MAX, &mut read), Err(Error::OutOfBounds));
        }
    }
}
