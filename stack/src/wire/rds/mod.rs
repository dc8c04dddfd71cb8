//! RDS over RDMA: the header that starts every SEND.
//!
//! ```
//! use keyway::wire::rds::Header;
//!
//! let mut ack = Header::default();
//! ack.ack.set(7);
//! ack.seal();
//! assert!(ack.is_intact() && ack.is_ack_only(0));
//! ```

mod header;
mod hello;

pub use header::{Flags, Header};
#[doc(hidden)]
pub use {
    header::{Cookie, Extensions},
    hello::{Hello, INCOMPATIBLE, MAX_HELLO_LEN, Version},
};

use core::net::IpAddr;

/// The bytes of a message in each of its SENDs but the last.
pub const FRAGMENT_LEN: usize = 4096;

/// The bytes in the longest message.
pub const MAX_MESSAGE_LEN: usize = 1 << 20;

/// The bytes in a congestion map, which has a bit for each port.
#[doc(hidden)]
pub const MAP_LEN: usize = 8192;

/// No socket has this port: Linux keeps it for the probes of RDS over TCP.
///
/// keyway marks it in a congestion map to ask that messages already queued for the congested ports
/// be held back too. Linux never marks it, and needs no such thing, as its queues have no hard limit.
pub(crate) const RESERVED_PORT: u16 = 1;

/// The CM port on which the host at `address` takes RDS connections.
#[doc(hidden)]
pub const fn listening_port(address: IpAddr) -> u16 {
    if address.is_ipv4() { 18634 } else { 16385 }
}

/// The byte of a congestion map that holds `port`, and its bit there (Linux's `rds_cong_set_bit`).
#[doc(hidden)]
pub const fn map_bit(port: u16) -> (usize, u8) {
    (port as usize / 8, 1 << (port % 8))
}
