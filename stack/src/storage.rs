//! Where a software engine keeps its tables.
//!
//! The engine never allocates. Firmware lends it [`FixedTables`](crate::roce::FixedTables); a host
//! makes the tables once, at any size, through [`Allocate`]:
//!
//! ```
//! use keyway::storage::{Allocate, Storage};
//!
//! struct Heap;
//!
//! impl Storage for Heap {
//!     type Buf = Box<[u8]>;
//!     type Table<T: 'static> = Box<[T]>;
//! }
//!
//! impl Allocate for Heap {
//!     fn table<T: 'static>(len: usize, empty: impl FnMut() -> T) -> Box<[T]> {
//!         core::iter::repeat_with(empty).take(len).collect()
//!     }
//! }
//!
//! let tables = keyway::roce::Tables::<Heap>::allocate(&Default::default());
//! assert!(tables.is_ok());
//! ```

use core::marker::PhantomData;
use core::ops::DerefMut;

use crate::Buffer;

/// The kind of memory that an engine's tables and buffers live in.
pub trait Storage {
    /// The buffers that are posted and granted.
    type Buf: Buffer;
    /// A table, whose length never changes.
    type Table<T: 'static>: DerefMut<Target = [T]>;
}

/// Storage that can make a table of any length.
pub trait Allocate: Storage {
    /// A table of `len` values of `empty`.
    fn table<T: 'static>(len: usize, empty: impl FnMut() -> T) -> Self::Table<T>;
}

/// Tables that are borrowed for `'a`, with buffers of type `M`.
#[derive(Debug)]
pub struct Borrowed<'a, M>(PhantomData<&'a mut M>);

impl<'a, M: Buffer> Storage for Borrowed<'a, M> {
    type Buf = M;
    type Table<T: 'static> = &'a mut [T];
}

/// A table's row, which starts out empty.
pub(crate) trait Row: Sized + 'static {
    const EMPTY: Self;
}

pub(crate) fn allocate<S: Allocate, T: Row>(len: usize) -> S::Table<T> {
    S::table(len, || T::EMPTY)
}

pub(crate) const fn rows<T: Row, const N: usize>() -> [T; N] {
    [const { T::EMPTY }; N]
}

/// Lends rows, clearing whatever an earlier engine left in them.
pub(crate) fn lend<T: Row>(rows: &mut [T]) -> &mut [T] {
    rows.fill_with(|| T::EMPTY);
    rows
}
