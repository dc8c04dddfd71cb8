//! A datagram on its way out.

use core::fmt;

use super::{Cookie, MAX_MESSAGE_LEN};
use crate::wire::rds::Extensions;
use crate::{Buffer, Error, Limit};

/// A datagram to send, and what goes with it. A bare buffer converts into one.
///
/// ```
/// # use keyway::rds::{Cookie, Message};
/// # let [reply, block] = [Box::<[u8]>::from([0; 64]), Box::from([0; 4096])];
/// # let cookie = Cookie::from(1);
/// let message = Message::new(reply).first(16).tos(8).write(block, cookie).tag(42);
/// ```
#[must_use = "this holds buffers"]
pub struct Message<M> {
    /// The datagram's bytes.
    pub buffer: M,
    /// What [`write`](Self::write) or [`read`](Self::read) was given.
    pub rdma_buffer: Option<M>,
    /// A number for the caller's own use.
    pub tag: u64,
    pub(super) len: usize,
    pub(super) tos: u8,
    pub(super) transfer: Option<Transfer>,
    cookie: Option<Cookie>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Transfer {
    Write(Cookie),
    Read(Cookie),
}

impl<M: Buffer> Message<M> {
    /// All of `buffer`, with type of service zero.
    pub fn new(buffer: M) -> Self {
        let len = buffer.len();
        Self { buffer, rdma_buffer: None, tag: 0, len, tos: 0, transfer: None, cookie: None }
    }

    /// Sends only the first `len` bytes.
    pub fn first(self, len: usize) -> Self {
        Self { len, ..self }
    }

    /// Sets the type of service: the traffic class, whose low four bits are the service level.
    pub fn tos(self, tos: u8) -> Self {
        Self { tos, ..self }
    }

    /// Sets the tag.
    pub fn tag(self, tag: u64) -> Self {
        Self { tag, ..self }
    }

    /// Shows the receiver the cookie of a [`Region`](super::Region).
    pub fn cookie(self, cookie: Cookie) -> Self {
        Self { cookie: Some(cookie), ..self }
    }

    /// WRITEs all of `data` to the receiver's memory before the datagram arrives.
    ///
    /// Such a message is never sent twice: it fails if its connection ends while it is under way.
    pub fn write(self, data: M, to: Cookie) -> Self {
        Self { rdma_buffer: Some(data), transfer: Some(Transfer::Write(to)), ..self }
    }

    /// Fills `into` from the receiver's memory before the datagram leaves.
    ///
    /// Such a message is never sent twice: it fails if its connection ends while it is under way.
    pub fn read(self, into: M, from: Cookie) -> Self {
        Self { rdma_buffer: Some(into), transfer: Some(Transfer::Read(from)), ..self }
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        const MAX: u32 = 1 << MAX_MESSAGE_LEN.ilog2();
        let rdma_len = self.rdma_buffer.as_ref().map_or(0, |buffer| buffer.len());
        Limit::MessageLength.check(self.len.max(rdma_len), MAX)?;
        let fits = self.len <= self.buffer.len() && !self.is_lent();
        fits.then_some(()).ok_or(Error::OutOfBounds)
    }

    /// Whether the buffer for its READ or WRITE is elsewhere.
    pub(super) const fn is_lent(&self) -> bool {
        self.transfer.is_some() && self.rdma_buffer.is_none()
    }

    pub(super) fn extensions(&self) -> Extensions {
        let used = |(Transfer::Write(cookie) | Transfer::Read(cookie))| cookie.rkey;
        Extensions { rdma_done: self.transfer.map(used), cookie: self.cookie }
    }
}

impl<M: Buffer> From<M> for Message<M> {
    fn from(buffer: M) -> Self {
        Self::new(buffer)
    }
}

impl<M> fmt::Debug for Message<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "message {} of {} bytes", self.tag, self.len)
    }
}
