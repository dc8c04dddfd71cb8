//! Requests, before they are posted.

use core::marker::PhantomData;

use super::handle::Handle;
use super::op::{self, Notifying, Outbound, WithImmediate};
use super::payload::Payload;
use crate::opaque::debug_opaque;
use crate::wire::roce::{Atomic, SendExtra};
use crate::{Buffer, Buffers, Destination, Remote, Rkey, Sink, Source, Window, WorkKind};

/// A work request of kind `K`, holding buffers of type `M`, for [`Nic::post`](crate::Nic::post).
///
/// ```
/// # use keyway::{Piece, Remote, Rkey, Work};
/// # let (body, ring) = (Box::<[u8]>::from([0; 100]), Remote { address: 0, rkey: Rkey(1) });
/// let work = Work::write([Piece::constant(b"v1"), Piece::part(body, ..40)], ring.plus(128))
///     .immediate(7)
///     .tag(42);
/// ```
#[must_use = "work does nothing until it is posted"]
#[doc(alias("WR", "WQE", "ibv_send_wr", "ibv_recv_wr"))]
pub struct Work<K, M> {
    job: Job<M>,
    kind: PhantomData<fn() -> K>,
}

debug_opaque!([K, M] Work<K, M>, tag: job.tag, op: job.op);

impl<M: Buffer> Work<op::Recv, M> {
    /// Waits for the next message, or for the next WRITE with immediate data.
    #[inline]
    pub fn recv(into: impl Sink<M>) -> Self {
        Self::new(Op::Recv, into.into_payload())
    }
}

impl<M: Buffer> Work<op::Send, M> {
    /// Sends a message to the peer's next receive.
    #[inline]
    #[doc(alias = "IBV_WR_SEND")]
    pub fn send(data: impl Source<M>) -> Self {
        Self::new(Op::Send(SendExtra::None), data.into_payload())
    }
}

impl<M: Buffer> Work<op::SendInvalidate, M> {
    /// Sends a message, and closes the peer's [`Window`] with this key before it is received.
    #[inline]
    #[doc(alias = "IBV_WR_SEND_WITH_INV")]
    pub fn send_and_invalidate(data: impl Source<M>, window: Rkey) -> Self {
        Self::new(Op::Send(SendExtra::Invalidate(window)), data.into_payload())
    }
}

impl<M: Buffer> Work<op::Datagram, M> {
    /// Sends a message of at most the NIC's MTU.
    #[inline]
    pub fn send_to(data: impl Source<M>, to: Destination) -> Self {
        Self::new(Op::Datagram { to, immediate: None }, data.into_payload())
    }
}

impl<M: Buffer> Work<op::Write, M> {
    /// Writes the peer's memory. The peer is told only if there is [`immediate`](Self::immediate) data.
    #[inline]
    #[doc(alias = "IBV_WR_RDMA_WRITE")]
    pub fn write(data: impl Source<M>, to: Remote) -> Self {
        Self::new(Op::Write { to, immediate: None }, data.into_payload())
    }
}

impl<M: Buffer> Work<op::Read, M> {
    /// Fills `into` from the peer's memory.
    #[inline]
    #[doc(alias = "IBV_WR_RDMA_READ")]
    pub fn read(into: impl Sink<M>, from: Remote) -> Self {
        Self::new(Op::Read { from }, into.into_payload())
    }
}

impl<M: Buffer> Work<op::Atomic, M> {
    /// Stores `swap` in the eight aligned bytes `at`, if they equal `compare`.
    /// The completion has their [`original`](crate::Outcome::original) value.
    #[inline]
    #[doc(alias = "IBV_WR_ATOMIC_CMP_AND_SWP")]
    pub fn compare_swap(at: Remote, compare: u64, swap: u64) -> Self {
        Self::new(Op::Atomic { at, atomic: Atomic::CompareSwap { compare, swap } }, Payload::EMPTY)
    }

    /// Adds to the eight aligned bytes `at`, wrapping.
    /// The completion has their [`original`](crate::Outcome::original) value.
    #[inline]
    #[doc(alias = "IBV_WR_ATOMIC_FETCH_AND_ADD")]
    pub fn fetch_add(at: Remote, add: u64) -> Self {
        Self::new(Op::Atomic { at, atomic: Atomic::FetchAdd(add) }, Payload::EMPTY)
    }
}

impl<M: Buffer> Work<op::Invalidate, M> {
    /// Closes one of this queue pair's windows, once all earlier work has finished.
    #[inline]
    #[doc(alias = "IBV_WR_LOCAL_INV")]
    pub fn invalidate(window: &Window) -> Self {
        Self::new(Op::Invalidate { window: window.handle }, Payload::EMPTY)
    }
}

impl<K, M> Work<K, M> {
    /// Sets the number that the completion echoes. The default is zero.
    #[inline]
    #[doc(alias = "wr_id")]
    pub fn tag(mut self, tag: u64) -> Self {
        self.job.tag = tag;
        self
    }

    /// Gives up a request that was not posted, and returns its buffers.
    pub fn into_buffers(self) -> Buffers<M> {
        self.job.payload.into()
    }

    /// Asks for no completion, so that a run of requests costs one.
    ///
    /// A request that fails, or that has a buffer to give back, completes all the same. It may not
    /// do so, nor leave the queue, until a later request that is signalled does.
    #[inline]
    #[doc(alias = "IBV_SEND_SIGNALED")]
    pub fn unsignalled(mut self) -> Self
    where
        K: Outbound,
    {
        self.job.signalled = false;
        self
    }

    /// Waits for all earlier READs and atomics to finish before starting.
    #[inline]
    #[doc(alias = "IBV_SEND_FENCE")]
    pub fn fenced(mut self) -> Self
    where
        K: Outbound,
    {
        self.job.fenced = true;
        self
    }

    /// Wakes a peer that sleeps through ordinary messages: see [`Wake`](crate::Wake).
    #[inline]
    #[doc(alias = "IBV_SEND_SOLICITED")]
    pub fn solicited(mut self) -> Self
    where
        K: Notifying,
    {
        self.job.solicited = true;
        self
    }

    /// Adds four bytes for the peer's completion. With them a WRITE uses up one of its receives.
    #[inline]
    #[doc(alias("IBV_WR_SEND_WITH_IMM", "IBV_WR_RDMA_WRITE_WITH_IMM", "imm_data"))]
    pub fn immediate(mut self, value: u32) -> Self
    where
        K: WithImmediate,
    {
        match &mut self.job.op {
            Op::Send(extra) => *extra = SendExtra::Immediate(value),
            Op::Write { immediate, .. } | Op::Datagram { immediate, .. } => {
                *immediate = Some(value)
            }
            _ => {}
        }
        self
    }

    #[inline]
    const fn new(op: Op, payload: Payload<M>) -> Self {
        Self::from_job(Job {
            tag: 0,
            op,
            signalled: true,
            fenced: false,
            solicited: false,
            payload,
        })
    }

    #[inline]
    pub(super) const fn from_job(job: Job<M>) -> Self {
        Self { job, kind: PhantomData }
    }
}

/// [`Work`] without its type.
#[non_exhaustive]
#[cfg_attr(feature = "inspect", derive(Hash))]
#[doc(hidden)]
pub struct Job<M> {
    /// For the completion to echo.
    pub tag: u64,
    /// What to do.
    pub op: Op,
    /// Whether success must be reported even with no buffer to give back.
    pub signalled: bool,
    /// Whether to wait for earlier READs and atomics.
    pub fenced: bool,
    /// Whether to wake the peer.
    pub solicited: bool,
    /// The local memory.
    pub payload: Payload<M>,
}

debug_opaque!([M] Job<M>, tag: tag, op: op);

/// What a request does. [`Work`]'s constructors describe each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[cfg_attr(feature = "inspect", derive(Hash))]
#[doc(hidden)]
pub enum Op {
    Recv,
    Send(SendExtra),
    Datagram { to: Destination, immediate: Option<u32> },
    Write { to: Remote, immediate: Option<u32> },
    Read { from: Remote },
    Atomic { at: Remote, atomic: Atomic },
    Invalidate { window: Handle },
}

impl Op {
    /// What its completion calls it.
    #[inline]
    pub const fn kind(&self) -> WorkKind {
        match self {
            Self::Recv => WorkKind::Recv,
            Self::Send(_) | Self::Datagram { .. } => WorkKind::Send,
            Self::Write { .. } => WorkKind::Write,
            Self::Read { .. } => WorkKind::Read,
            Self::Atomic { .. } => WorkKind::Atomic,
            Self::Invalidate { .. } => WorkKind::Invalidate,
        }
    }
}

#[doc(hidden)]
impl<K, M> From<Work<K, M>> for Job<M> {
    #[inline]
    fn from(work: Work<K, M>) -> Self {
        work.job
    }
}

#[doc(hidden)]
impl<K, M> AsRef<Job<M>> for Work<K, M> {
    fn as_ref(&self) -> &Job<M> {
        &self.job
    }
}
