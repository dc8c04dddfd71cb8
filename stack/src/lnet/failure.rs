//! Why transfers and connections fail.

use super::{Errno, ProtocolError, RejectReason};
use crate::{CloseReason, Error};

/// Why a transfer failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Failure {
    /// The peer said no.
    #[error("the peer refused, because {0}")]
    Refused(Errno),
    /// No ACK or REPLY came in time. That is how Lustre refuses a PUT or a GET.
    #[error("the peer did not answer; it may have nothing under that portal and those match bits")]
    Unanswered,
    /// The connection ended first.
    #[error("the connection ended: {0}")]
    Down(Reason),
    /// The buffer could not be granted, or has more ranges than the peer takes.
    #[error("{0}")]
    Local(Error),
    /// The source of a [`get_exact`](super::Lnet::get_exact) was shorter than its sink.
    #[error("the peer has fewer bytes than were asked for")]
    Short,
}

/// Why a connection ended, or did not come up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Reason {
    /// Either side closed it, or the NIC gave it up.
    #[error("{0}")]
    Closed(CloseReason),
    /// The peer's LNet refused it, and dialling again would not help or has not.
    #[error("rejected because {0}")]
    Rejected(RejectReason),
    /// The peer has come back as another incarnation.
    #[error("the peer has restarted, or another program has taken its address")]
    Restarted,
    /// A transfer, or connecting, took longer than the [`timeout`](super::Config::timeout).
    #[error("the peer took too long; check its load, and the path")]
    TimedOut,
    /// The peer broke the protocol.
    #[error("the peer broke the protocol: {0}")]
    Protocol(ProtocolError),
    /// This node was full and another peer needed a connection. This one did not answer a ping, or
    /// had more than one.
    #[error("another peer needed its place, and it did not answer or had another connection")]
    Displaced,
}

impl From<ProtocolError> for Reason {
    fn from(error: ProtocolError) -> Self {
        Self::Protocol(error)
    }
}

impl From<Error> for Reason {
    fn from(error: Error) -> Self {
        Self::Closed(CloseReason::Error(error))
    }
}
