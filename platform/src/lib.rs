//! Runs keyway on a host.
//!
//! A [`Host`] is a [`Nic`](keyway::Nic) with what the core leaves out: memory, I/O and sleep.
//! A program written against that trait runs on every backend.
#![deny(unsafe_op_in_unsafe_fn)]

mod clock;
mod error;
mod heap;
mod host;

pub use clock::Clock;
pub use error::Error;
pub use heap::Heap;
pub use host::{Buf, Host};
