//! The two kinds of table that LNet has beyond a plain slab.

use core::ops::{Deref, DerefMut};

use crate::soft::{Ix, Link, List, Slab};
use crate::storage::{Row, Storage};

impl Row for Link {
    const EMPTY: Self = Self::NONE;
}

/// A slab whose rows can each be in one queue.
pub(super) struct Queued<S: Storage, T: 'static> {
    pub(super) slab: Slab<S, T>,
    pub(super) links: S::Table<Link>,
}

impl<S: Storage, T> Queued<S, T> {
    pub(super) fn push(&mut self, queue: &mut List, ix: Ix) {
        queue.push(ix, &mut self.links, |link| link);
    }

    /// Takes `ix` out of `queue`. It must be in that one or in none.
    pub(super) fn unlink(&mut self, queue: &mut List, ix: Ix) {
        queue.remove(ix, &mut self.links, |link| link);
    }

    pub(super) fn pop(&mut self, queue: &mut List) -> Option<Ix> {
        queue.first().inspect(|&ix| self.unlink(queue, ix))
    }
}

impl<S: Storage, T> Deref for Queued<S, T> {
    type Target = Slab<S, T>;

    fn deref(&self) -> &Slab<S, T> {
        &self.slab
    }
}

impl<S: Storage, T> DerefMut for Queued<S, T> {
    fn deref_mut(&mut self) -> &mut Slab<S, T> {
        &mut self.slab
    }
}

/// Every place in a slab, for a scan that changes it.
pub(super) fn places<S: Storage, T>(slab: &Slab<S, T>) -> impl Iterator<Item = Ix> + use<S, T> {
    (0..slab.capacity()).filter_map(Ix::at)
}

#[repr(u8)]
pub(super) enum Spare<M> {
    Absent,
    Present(M),
}

impl<M: 'static> Row for Spare<M> {
    const EMPTY: Self = Self::Absent;
}

/// The message buffers that are not in use.
pub(super) struct Spares<S: Storage> {
    rows: S::Table<Spare<S::Buf>>,
    count: usize,
}

impl<S: Storage> Spares<S> {
    pub(super) const fn new(rows: S::Table<Spare<S::Buf>>) -> Self {
        Self { rows, count: 0 }
    }

    pub(super) fn capacity(&self) -> usize {
        self.rows.len()
    }

    /// There is a row for every buffer that was provided.
    pub(super) fn put(&mut self, buffer: impl Into<Option<S::Buf>>) {
        if let Some(buffer) = buffer.into()
            && let Some(row) = self.rows.get_mut(self.count)
        {
            *row = Spare::Present(buffer);
            self.count = self.count.saturating_add(1);
        }
    }

    pub(super) fn take(&mut self) -> Option<S::Buf> {
        self.count = self.count.checked_sub(1)?;
        match core::mem::replace(self.rows.get_mut(self.count)?, Spare::Absent) {
            Spare::Present(buffer) => Some(buffer),
            Spare::Absent => None,
        }
    }
}
