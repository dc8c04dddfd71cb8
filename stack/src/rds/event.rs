//! What an endpoint reports.

use core::net::IpAddr;

use super::{Message, Version};
use crate::{CloseReason, Error};

/// The other end of a connection. Each type of service has its own, with its own order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Peer {
    /// The host.
    pub address: IpAddr,
    /// The type of service.
    pub tos: u8,
}

/// News from [`Rds::poll`](super::Rds::poll).
///
/// Only [`Sent`](Self::Sent) needs handling. The others are flags: one that happens twice between
/// polls is reported once.
#[derive(Debug)]
#[must_use = "this may hold a message's buffers"]
#[non_exhaustive]
pub enum Event<M> {
    /// The endpoint has finished with a message.
    Sent {
        /// The message, with its buffers.
        message: Message<M>,
        /// `Ok` if the peer's host acknowledged it. One that failed may have arrived even so.
        result: Result<(), Reason>,
    },
    /// A message that was refused with [`Error::Congested`] is worth sending again.
    Uncongested(Peer),
    /// A connection came up, in this version.
    Up(Peer, Version),
    /// A connection ended, or did not come up. It is made again if it is needed.
    Down(Peer, Reason),
    /// Resent datagrams were delivered without the count that would show them to be duplicates.
    /// Each has [`maybe_repeated`](super::Datagram::maybe_repeated) set.
    ///
    /// This side has restarted or forgotten the peer, or else the peer seems to have restarted.
    MaybeRepeated(Peer),
    /// Resent datagrams were dropped as duplicates, which they almost certainly were.
    ///
    /// They were new only if the peer is Linux, has restarted, and has given up all its messages
    /// before them. The wire does not tell the two apart.
    MaybeLost(Peer),
}

/// Why a connection ended, or a message failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Reason {
    /// The connection beneath ended.
    #[error("{0}")]
    Closed(CloseReason),
    /// The peer speaks no version that this side does. Linux says so after crossed requests too.
    #[error("the peer called the protocol version incompatible, or was connecting itself")]
    Incompatible,
    /// The peer asked for a new connection, and no longer answers on this one.
    #[error("the peer asked for a new connection")]
    Replaced,
    /// A header's checksum was wrong.
    #[error("the peer sent a header with a wrong checksum")]
    Checksum,
    /// A fragment was of the wrong length, or of another message than the one under way.
    #[error("the peer sent a fragment that does not fit its message")]
    Fragment,
    /// Datagrams were turned away from a full socket. A new connection has them sent again.
    #[error("a socket was full for so long that the peer must send again")]
    Overrun,
    /// The peer owed an acknowledgement, a fragment or credits, and sent nothing for 26 s; or for
    /// 2 s while another peer waited for its row, or for its room in a socket.
    #[error("the peer fell silent; check that its program is running")]
    Silent,
}

impl From<Error> for Reason {
    fn from(error: Error) -> Self {
        Self::Closed(CloseReason::Error(error))
    }
}

/// What an endpoint has done since it was opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Counters {
    /// Connections that came up.
    pub connections: u64,
    /// Requests to connect that were rejected.
    pub rejections: u64,
    /// Messages sent again on a new connection.
    pub resent: u64,
    /// Messages dropped because they had arrived before.
    pub duplicates: u64,
    /// Datagrams dropped because nothing was bound to their port.
    pub unbound: u64,
    /// Pings left unanswered because too many answers were unacknowledged.
    pub unanswered_pings: u64,
}
