//! Tables and buffers on the heap.

use keyway::storage::{Allocate, Storage};

/// Storage for a software engine on a host: its tables are made once, and its buffers are boxes.
#[derive(Debug)]
pub enum Heap {}

impl Storage for Heap {
    type Buf = Box<[u8]>;
    type Table<T: 'static> = Box<[T]>;
}

impl Allocate for Heap {
    fn table<T: 'static>(len: usize, empty: impl FnMut() -> T) -> Box<[T]> {
        std::iter::repeat_with(empty).take(len).collect()
    }
}
