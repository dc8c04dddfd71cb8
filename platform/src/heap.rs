//! Tables and buffers on the heap.

use std::marker::PhantomData;

use keyway::Buffer;
use keyway::storage::{Allocate, Storage};

/// Storage on a host: tables that are made once, for buffers of type `M`.
///
/// A software engine's buffers are boxes. A protocol above a host `H` uses `Heap<Buf<H>>`.
#[derive(Debug)]
pub struct Heap<M = Box<[u8]>>(PhantomData<M>);

impl<M: Buffer> Storage for Heap<M> {
    type Buf = M;
    type Table<T: 'static> = Box<[T]>;
}

impl<M: Buffer> Allocate for Heap<M> {
    fn table<T: 'static>(len: usize, empty: impl FnMut() -> T) -> Box<[T]> {
        std::iter::repeat_with(empty).take(len).collect()
    }
}
