//! Runs keyway on a host.
//!
//! A [`Host`] is a [`Nic`](keyway::Nic) with what the core leaves out: memory, I/O and sleep.
//! A program written against that trait runs on every backend. [`EngineHost`] is the software RoCE
//! engine on a [`Link`], such as the [`UdpLink`] that any user can open.
#![deny(unsafe_op_in_unsafe_fn)]

mod clock;
mod crc;
mod engine;
mod error;
mod ethernet;
mod heap;
mod host;
mod interface;
mod iwarp;
mod link;
mod pcap;
mod udp;
#[cfg(feature = "verbs")]
pub mod verbs;

pub use clock::Clock;
pub use crc::{crc32, crc32c};
pub use engine::{EngineHost, EngineNic};
pub use error::Error;
pub use ethernet::{EthernetLink, EthernetOptions};
pub use heap::Heap;
pub use host::{Buf, Host};
pub use iwarp::{IwarpHost, SystemTcp};
pub use link::{Link, LinkCounters};
pub use pcap::Recorder;
pub use udp::{UdpLink, UdpOptions};
