//! What a node is told about itself.

use core::net::Ipv4Addr;
use core::num::NonZeroU64;
use core::time::Duration;

use super::Nid;
use crate::Dial;

/// A node's name and its patience. The defaults are Lustre's.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The NIC's address.
    pub address: Ipv4Addr,
    /// The number of the network: 1 for `o2ib1`.
    pub network: u16,
    /// A number that differs on each start, such as a random one, or the time in microseconds.
    pub incarnation: NonZeroU64,
    /// How long a transfer, or connecting, may take. A request must be answered in half of it.
    pub timeout: Duration,
    /// How long a connection may send nothing before it checks that the peer lives. While it has
    /// transfers that is at most 3 s, except on iWARP.
    pub keep_alive: Duration,
    /// Whether to offer what only keyway knows: pulled PUTs, and refusals of small transfers.
    pub extensions: bool,
    /// The path of the connections that this side makes. LNet sets the private data and the depths.
    pub dial: Dial<'static>,
}

impl Config {
    /// A node on network 0 with a timeout of 50 s, a keep-alive of 100 s, and the extensions.
    pub const fn new(address: Ipv4Addr, incarnation: NonZeroU64) -> Self {
        Self {
            address,
            network: 0,
            incarnation,
            timeout: Duration::from_secs(50),
            keep_alive: Duration::from_secs(100),
            extensions: true,
            dial: Dial::DEFAULT,
        }
    }

    /// The node's name.
    pub const fn nid(&self) -> Nid {
        Nid::o2ib(self.address, self.network)
    }
}
