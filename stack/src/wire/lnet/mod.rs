//! The messages of Lustre's LNet over RDMA (o2iblnd), version 0x12.
//!
//! A [`Message`] is in its sender's byte order, which its first four bytes reveal. Parsing checks
//! every length, count and address, so nothing unchecked can be used.
//!
//! ```
//! use keyway::wire::lnet::{Body, Message, Nid, Node, Order};
//!
//! let node = |host| Node { nid: Nid::o2ib([192, 0, 2, host].into(), 0), incarnation: 7 };
//! let noop =
//!     Message { order: Order::Big, credits: 4, from: node(1), to: node(2), body: Body::Noop };
//! let mut bytes = [0; 48];
//! assert_eq!(noop.emit(&mut bytes), Some(48));
//! assert_eq!(Message::parse(&bytes), Ok(noop));
//! assert_eq!(noop.from.nid.to_string(), "192.0.2.1@o2ib");
//! ```

mod cursor;
mod descriptor;
mod header;
mod message;
mod numbers;
mod ping;
mod rejection;

pub use cursor::Order;
pub use descriptor::{Descriptor, Fragment};
pub use header::{Address, Handle, Header, Operation};
pub use message::{Body, Cookie, Message, Node, Terms};
pub use numbers::{Errno, Nid};
pub use ping::{Interface, Ping};
pub use rejection::{RejectReason, Rejection};

/// The port that Lustre listens on.
pub const PORT: u16 = 987;
/// The bytes in the longest message, and so in every receive.
pub const MESSAGE_SIZE: usize = 4096;
/// The most bytes that travel inside a message.
pub const MAX_IMMEDIATE: u32 = 3976;
/// The most bytes that one PUT or GET moves.
pub const MAX_TRANSFER: u32 = 1 << 20;
/// The most fragments in a descriptor: the pages of a transfer that does not start on one.
pub const MAX_FRAGMENTS: u16 = 257;
/// The one version that is spoken here.
pub const VERSION: u16 = 0x12;
/// The process ID of Lustre, and of keyway.
pub const PID: u32 = 12345;

const MAGIC: u32 = 0x0BE9_1B91;

/// How a peer broke the protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum ProtocolError {
    /// The bytes end before the message does.
    #[error("a message is shorter than its contents")]
    Short,
    /// The magic number is not LNet's, in either byte order.
    #[error("a message is not LNet's")]
    Magic,
    /// The version is not 0x12.
    #[error("a message has version {0:#x}, not 0x12")]
    Version(u16),
    /// The type of the message, or of the LNet header in it, is unknown or out of place.
    #[error("a message's type is unknown, or out of place")]
    Type,
    /// The checksum is wrong.
    #[error("a message's checksum is wrong")]
    Checksum,
    /// A descriptor has no fragments, more than 257, or more than its message holds.
    #[error("a descriptor has an impossible number of fragments")]
    FragmentCount,
    /// A fragment has no bytes.
    #[error("a descriptor has an empty fragment")]
    EmptyFragment,
    /// A fragment ends beyond the address space, or a descriptor's lengths add up to 2 GiB.
    #[error("a descriptor's addresses or lengths overflow")]
    Overflow,
    /// A length is more than was offered, or than its kind of message can have.
    #[error("a length is more than was offered")]
    Length,
    /// The source NID is not the peer's.
    #[error("a message's source NID is not the peer's")]
    Source,
    /// The destination NID is not ours.
    #[error("a message's destination NID is not this node's")]
    Destination,
    /// An incarnation is not the connection's.
    #[error("a message is from or for another incarnation")]
    Incarnation,
    /// No transfer on this connection waits for that message under that cookie.
    #[error("a message has an unknown cookie")]
    Cookie,
    /// More credits came back than were spent.
    #[error("more credits came back than were spent")]
    ExcessCredits,
    /// A message that costs a credit came from a peer that had none.
    #[error("a message came without a credit")]
    NoCredit,
    /// A queue depth or a limit on fragments is zero or was raised, or messages are too large.
    #[error("the queue depth, fragment limit or message size is impossible")]
    Terms,
}
