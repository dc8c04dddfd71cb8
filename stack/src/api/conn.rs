//! Connections: their tokens, and what is learnt about them.

use core::fmt;
use core::marker::PhantomData;
use core::net::SocketAddr;

use super::handle::Handle;
use super::state::{ConnState, Down, Pending, Up};
use crate::{CloseReason, Depths, Marking, Mtu, Qp, QpId, Qpn, Rc, Recovery};

/// A token for a connection that is in state `S`, or has ended since.
///
/// It holds its queue pair, and lends it for posting but never for a transition.
#[must_use = "dropping the token leaks the connection"]
#[doc(alias = "rdma_cm_id")]
pub struct Conn<S: ConnState, T = Rc> {
    pub(super) qp: Qp<T, S::Qp>,
    state: S,
}

impl<S: ConnState, T> Conn<S, T> {
    /// The queue pair, to post on: receives while pending, and anything once up.
    pub const fn qp(&self) -> &Qp<T, S::Qp> {
        &self.qp
    }

    /// The name by which completions and events refer to this connection.
    pub const fn id(&self) -> QpId {
        self.qp.id()
    }

    pub(super) const fn new(qp: Handle, state: S) -> Self {
        Self { qp: Qp::new(qp), state }
    }
}

impl<T> Conn<Down, T> {
    /// Why the connection ended.
    pub const fn reason(&self) -> CloseReason {
        self.state.0
    }
}

impl<S: ConnState + fmt::Debug, T> fmt::Debug for Conn<S, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Conn").field(&self.id()).field(&self.state).finish()
    }
}

/// Where a pending connection has got to.
#[derive(Debug)]
#[must_use = "this holds the connection"]
pub enum Step<T = Rc> {
    /// No news yet.
    Wait(Conn<Pending, T>),
    /// It is established.
    Up(Conn<Up, T>),
    /// It did not come up, or has ended already. Its completions are still delivered.
    Down(Conn<Down, T>),
}

/// A port on which requests for transport `T` arrive.
#[derive(Debug)]
#[must_use = "dropping the token leaks the port"]
pub struct Listener<T = Rc> {
    pub(super) handle: Handle,
    pub(super) address: SocketAddr,
    pub(super) transport: PhantomData<fn() -> T>,
}

impl<T> Listener<T> {
    /// The address listened on, with the port chosen if zero was asked for.
    pub const fn address(&self) -> SocketAddr {
        self.address
    }
}

/// A peer's request, which must be accepted or rejected.
#[derive(Debug)]
#[must_use = "the peer waits until this is accepted or rejected"]
pub struct Request<T = Rc> {
    pub(super) handle: Handle,
    pub(super) terms: Terms,
    pub(super) transport: PhantomData<fn() -> T>,
}

impl<T> Request<T> {
    /// Who asks, and for what. The depths are the most that the peer allows and wants.
    pub const fn terms(&self) -> &Terms {
        &self.terms
    }
}

/// What a connection is asked to be, or was agreed to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[cfg_attr(feature = "inspect", derive(Hash))]
pub struct Terms {
    /// This side's address and port.
    pub local: SocketAddr,
    /// The peer's address and port.
    pub peer: SocketAddr,
    /// READs and atomics in flight, unless the protocol does not say.
    pub depths: Option<Depths>,
    /// On the iWARP engine, the most that the peer allowed and wanted, just as it said them.
    pub peer_offer: Option<Depths>,
    /// How packets are marked.
    pub marking: Marking,
    /// The path MTU, where the protocol has one.
    pub mtu: Option<Mtu>,
    /// The peer's queue pair, where the protocol names it.
    pub peer_qpn: Option<Qpn>,
    /// This side's timeout and retries, where the protocol has them.
    pub recovery: Option<Recovery>,
}

impl Terms {
    /// Terms that name only the two ends, for a backend to fill in.
    #[doc(hidden)]
    pub const fn new(local: SocketAddr, peer: SocketAddr) -> Self {
        Self {
            local,
            peer,
            depths: None,
            peer_offer: None,
            marking: Marking::DEFAULT,
            mtu: None,
            peer_qpn: None,
            recovery: None,
        }
    }
}
