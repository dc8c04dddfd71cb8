//! What comes back from [`Lnet::poll`](super::Lnet::poll).

use core::fmt;

use super::{Address, Failure, Get, Nid, Peer, Put, Reason, Request};
use crate::state::Up;

/// Something that happened. None is lost, however late it is polled.
#[derive(Debug)]
#[must_use = "this may hold a request or a buffer"]
#[non_exhaustive]
pub enum Event<M> {
    /// A peer that was dialled is up: [`advance`](super::Lnet::advance) it.
    Up(Nid),
    /// A peer has connected. A server that only answers requests may drop the token.
    Accepted(Peer<Up>),
    /// A peer offers bytes: [`accept`](super::Lnet::accept) or [`refuse`](super::Lnet::refuse) them.
    Put(Request<Put>),
    /// A peer asks for bytes: [`reply`](super::Lnet::reply) or [`refuse`](super::Lnet::refuse).
    Get(Request<Get>),
    /// A transfer has ended.
    Done(Done<M>),
    /// A peer has gone, or did not come up. Every transfer with it has ended before this.
    Down(Nid, Reason),
}

/// The end of a transfer. Transfers may end in any order.
#[must_use = "this holds the transfer's buffer"]
#[non_exhaustive]
pub struct Done<M> {
    /// The other side.
    pub peer: Nid,
    /// The call that handed over the buffer.
    pub call: Call,
    /// What the PUT or the GET was aimed at.
    pub address: Address,
    /// The buffer's [`tag`](super::Bulk::tag).
    pub tag: u64,
    /// The bytes moved: the lesser of what one side had and the other had room for.
    /// After a failure a sink holds unspecified bytes, and the peer may have taken a source's.
    pub result: Result<usize, Failure>,
    /// The buffer, which no peer can reach any more.
    pub buffer: M,
}

impl<M> fmt::Debug for Done<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { peer, call, address, tag, result, .. } = self;
        write!(f, "{call:?} {tag} of {address:?} with {peer}: {result:?}")
    }
}

/// The method of [`Lnet`](super::Lnet) that a transfer came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Call {
    /// Our PUT.
    Put,
    /// Our GET.
    Get,
    /// A peer's PUT.
    Accept,
    /// A peer's GET.
    Reply,
}
