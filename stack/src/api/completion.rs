//! What comes back: completions and events.

use crate::{Buffers, CloseReason, Failure, QpId, Rkey, Sender};

/// Which completions are worth waking an application for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[cfg_attr(feature = "inspect", derive(Hash))]
pub enum Wake {
    /// Any.
    #[default]
    Always,
    /// Failures, and messages that the peer marked [`solicited`](crate::Work::solicited).
    /// Each raises [`Event::Solicited`].
    Solicited,
}

/// A work completion. Each queue's completions come in the order of posting.
#[must_use = "this holds the request's buffers"]
#[non_exhaustive]
#[doc(alias("CQE", "WC", "ibv_wc"))]
pub struct Done<M> {
    /// The queue pair that did the work.
    pub qp: QpId,
    /// The request's [`tag`](crate::Work::tag).
    pub tag: u64,
    /// What was posted.
    pub kind: WorkKind,
    /// How it went. After a failure, whatever it was to write holds unspecified bytes.
    pub result: Result<Outcome, Failure>,
    /// The buffers that it held.
    pub buffers: Buffers<M>,
}

impl<M> Done<M> {
    /// A completion, for a backend to report.
    #[doc(hidden)]
    #[inline]
    pub const fn new(
        qp: QpId,
        tag: u64,
        kind: WorkKind,
        result: Result<Outcome, Failure>,
        buffers: Buffers<M>,
    ) -> Self {
        Self { qp, tag, kind, result, buffers }
    }

    /// The request's first buffer, if it held any.
    #[inline]
    pub fn into_buffer(mut self) -> Option<M> {
        self.buffers.next()
    }
}

impl<M> core::fmt::Debug for Done<M> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        let Self { qp, tag, kind, result, buffers } = self;
        write!(f, "{kind:?} {tag} on {qp:?} with {buffers:?}: {result:?}")
    }
}

/// What kind of request a completion ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[doc(alias = "ibv_wc_opcode")]
pub enum WorkKind {
    /// A receive.
    Recv,
    /// Any kind of SEND.
    Send,
    /// A WRITE.
    Write,
    /// A READ.
    Read,
    /// A compare-swap or a fetch-add.
    Atomic,
    /// A local invalidation.
    Invalidate,
}

/// What a successful request did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[doc(alias = "byte_len")]
pub struct Outcome {
    /// The bytes moved; eight for an atomic.
    pub len: usize,
    /// A receive's immediate data.
    pub immediate: Option<u32>,
    /// The receive was used up by a WRITE of `len` bytes, and its own buffer is untouched.
    pub by_write: bool,
    /// The window that a SEND with invalidate closed.
    pub invalidated: Option<Rkey>,
    /// The value of the eight bytes before an atomic changed them.
    pub original: Option<u64>,
    /// Who sent a datagram.
    pub sender: Option<Sender>,
}

/// An asynchronous event of a queue pair or its connection.
///
/// Events are flags, so none is lost however late they are polled, and one that happens twice
/// meanwhile is reported once. Resetting or destroying a queue pair clears its events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Event {
    /// A pending connection came up: [`advance`](crate::Nic::advance) it.
    #[doc(alias = "RDMA_CM_EVENT_ESTABLISHED")]
    Established(QpId),
    /// The queue pair failed: [`fail`](crate::Nic::fail) it, or [`close`](crate::Nic::close) its connection.
    Failed(QpId, Failure),
    /// A connection ended, or did not come up, and not at this side's request:
    /// [`advance`](crate::Nic::advance) or [`close`](crate::Nic::close) it.
    #[doc(alias("RDMA_CM_EVENT_DISCONNECTED", "RDMA_CM_EVENT_REJECTED"))]
    #[doc(alias = "RDMA_CM_EVENT_UNREACHABLE")]
    Closed(QpId, CloseReason),
    /// A connection that is down has left timewait: [`release`](crate::Nic::release) it.
    #[doc(alias = "RDMA_CM_EVENT_TIMEWAIT_EXIT")]
    Releasable(QpId),
    /// Everything that had started before [`drain`](crate::Nic::drain) has finished.
    Drained(QpId),
    /// A completion arrived that [`Wake::Solicited`] wakes for.
    Solicited,
}
