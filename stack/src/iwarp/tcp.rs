//! What the engine needs of the TCP beneath it.

use core::net::SocketAddr;

use crate::{Error, Marking};

/// The two ends of a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Ends {
    /// This side's address and port.
    pub local: SocketAddr,
    /// The peer's address and port.
    pub peer: SocketAddr,
}

/// Why a stream will bring no more bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Ended {
    /// The peer closed or reset it.
    #[error("the peer closed the TCP connection")]
    Closed,
    /// Nothing listens on the peer's port.
    #[error("nothing listens on the peer's port")]
    Refused,
    /// The peer did not answer, or there is no way to it.
    #[error("the peer cannot be reached")]
    Unreachable,
}

/// Reliable byte streams. No call may block.
///
/// The engine numbers the sockets. Ports count from zero to less than its tables' `queues`, and
/// streams to less than their `queue_pairs` and `handshakes` together. It reuses a number only
/// after closing it.
pub trait Tcp {
    /// Listens at `address`, and returns it with the port chosen if that was zero.
    fn listen(&mut self, port: usize, address: SocketAddr) -> Result<SocketAddr, Error>;

    /// Stops listening.
    fn unlisten(&mut self, port: usize);

    /// Makes a connection that waits at `port`, if one does, into `stream`.
    fn accept(&mut self, port: usize, stream: usize) -> Option<Ends>;

    /// Starts to connect `stream` from `source_port`, or from any if that is zero, and returns its
    /// own address. The network's refusal comes later, from [`receive`](Self::receive).
    fn connect(
        &mut self,
        stream: usize,
        to: SocketAddr,
        source_port: u16,
        marking: Marking,
    ) -> Result<SocketAddr, Error>;

    /// Passes bytes that have arrived to `take`, in any number of pieces. If some are left, the
    /// driver must wake the stream again. The error comes after the last byte.
    fn receive(&mut self, stream: usize, take: impl FnMut(&[u8])) -> Result<(), Ended>;

    /// The bytes that [`send`](Self::send) can take now. The driver must wake the stream when this
    /// grows, and it must be able to reach 532. No FPDU is made longer, so giving at most TCP's
    /// segment size keeps each within a segment.
    fn room(&mut self, stream: usize) -> usize;

    /// Takes all of `bytes`, for which there was room. A stream that has ended forgets them.
    fn send(&mut self, stream: usize, bytes: &[u8]);

    /// Says that nothing more is to be sent for now, so nothing should be held back.
    fn flush(&mut self, stream: usize);

    /// Ends this side's direction, after the bytes already taken. Receiving goes on.
    fn finish(&mut self, stream: usize);

    /// Frees a stream in any state.
    fn close(&mut self, stream: usize);
}
