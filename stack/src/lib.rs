//! An RDMA stack for firmware and hosts.
#![no_std]
#![forbid(unsafe_code)]
#![cfg_attr(
    not(test),
    deny(
        clippy::arithmetic_side_effects,
        clippy::cast_possible_truncation,
        clippy::cast_possible_wrap,
        clippy::cast_sign_loss,
        clippy::expect_used,
        clippy::indexing_slicing,
        clippy::panic,
        clippy::unreachable,
        clippy::unwrap_used
    )
)]
#![deny(clippy::allow_attributes_without_reason)]

#[cfg(test)]
extern crate std;

mod api;
mod log;
pub mod roce;
mod soft;
pub mod storage;
mod time;
pub mod wire;

pub use api::attributes::{
    Depths, Marking, Path, Recovery, Requester, Responder, RnrDelay, RnrRetries,
};
pub use api::backend::{Backend, InfiniBand};
pub use api::completion::{Cq, Done, Event, Failure, Outcome, Wake, WorkKind};
pub use api::conn::{CloseReason, Conn, Listener, Request, Step, Terms};
pub use api::datagram::{Destination, Lookup, LookupStep, Sender};
pub use api::error::{Error, Limit, Refused, Table};
pub use api::memory::{Access, Buffer, Grant, Pd, Remote, Window};
pub use api::nic::{Discard, Nic};
pub use api::options::{Dial, Limits, Offer};
pub use api::payload::{Buffers, Inline, Piece, ReadOnly, Sink, Source, Writable};
pub use api::qp::{Qp, QpConfig, QpId, Srq};
pub use api::transport::{Rc, Uc, Ud};
pub use api::work::Work;
pub use api::{backend, op, state, transport};
pub use time::Instant;
pub use wire::cm::RejectReason;
pub use wire::{Mtu, Psn, QKey, Qpn, Rkey};

mod sealed {
    /// Closes a public trait to types from other crates.
    pub trait Sealed {}
}
