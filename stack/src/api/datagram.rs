//! Where datagrams go and come from, and how a UD service is found.

use core::net::IpAddr;

use super::handle::Handle;
use crate::{CloseReason, Marking, QKey, Qpn};

/// A UD queue pair that datagrams can be sent to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[cfg_attr(feature = "inspect", derive(Hash))]
#[doc(alias("AH", "ibv_ah", "ibv_create_ah"))]
pub struct Destination {
    /// Its host.
    pub address: IpAddr,
    /// Its number.
    pub qpn: Qpn,
    /// Its key. One with the top bit set stands for the sending queue pair's own.
    pub qkey: QKey,
    /// How datagrams to it are marked.
    pub marking: Marking,
}

impl Destination {
    /// A destination with the default [`Marking`].
    pub const fn new(address: IpAddr, qpn: Qpn, qkey: QKey) -> Self {
        Self { address, qpn, qkey, marking: Marking::DEFAULT }
    }
}

/// The queue pair that a datagram came from, as its headers claim. Nothing authenticates it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[cfg_attr(feature = "inspect", derive(Hash))]
pub struct Sender {
    /// Its host.
    pub address: IpAddr,
    /// Its number.
    pub qpn: Qpn,
}

impl Sender {
    /// The queue pair `qpn` at `address`.
    pub const fn new(address: IpAddr, qpn: Qpn) -> Self {
        Self { address, qpn }
    }

    /// Where to send a reply. A datagram does not say which key its sender expects.
    pub const fn with_key(self, qkey: QKey) -> Destination {
        Destination::new(self.address, self.qpn, qkey)
    }
}

/// A SIDR request in progress, which asks for the UD queue pair that serves a port.
#[derive(Debug)]
#[must_use = "dropping the token leaks its place in the NIC"]
pub struct Lookup(pub(crate) Handle);

/// Where a [`Lookup`] has got to.
#[derive(Debug)]
#[must_use = "this may hold the lookup"]
pub enum LookupStep {
    /// No news yet.
    Wait(Lookup),
    /// This queue pair serves the port.
    Found(Destination),
    /// The peer refused, or never answered.
    Failed(CloseReason),
}
