//! What an endpoint is told.

use core::net::IpAddr;
use core::time::Duration;

use super::Version;
use super::rings::Sizes;
use crate::{Dial, RnrDelay};

pub(super) const DEFAULT_PATIENCE: Duration = Duration::from_secs(30);

/// An endpoint's address, and how it treats its peers.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Config {
    /// One of the NIC's addresses. For both families, open two endpoints.
    pub address: IpAddr,
    /// The fragments that a connection can have in flight: at least 2.
    /// It is lowered to what the device allows.
    pub send_ring: u16,
    /// The fragments that a connection has receives posted for: at least 4.
    /// It is lowered to what the device allows.
    pub recv_ring: u16,
    /// Whether to offer credit flow control. Without it, RNR NAKs hold a fast sender back.
    /// iWARP has none, so there it is always offered.
    pub credits: bool,
    /// The newest version to speak.
    pub version: Version,
    /// How long a peer may be out of reach before its messages fail. `None` is for ever.
    ///
    /// It counts from the end of the connection, which takes 20 to 26 s of silence. The default,
    /// and only that, is cut to 2 s when another peer needs the row.
    pub patience: Option<Duration>,
    /// The path's timers and retries. The private data, the traffic class and the service level
    /// are replaced.
    pub dial: Dial<'static>,
}

impl Config {
    /// Rings of 64 fragments, no credits on RoCE, version 4.1 and 30 s of patience.
    pub const fn new(address: IpAddr) -> Self {
        let mut dial = Dial::DEFAULT;
        dial.offer.rnr_delay = RnrDelay(Duration::from_micros(320));
        Self {
            address,
            send_ring: 64,
            recv_ring: 64,
            credits: false,
            version: Version::V4_1,
            patience: Some(DEFAULT_PATIENCE),
            dial,
        }
    }

    /// The bytes that [`Rds::open`](super::Rds::open) needs for the rings of so many connections.
    pub const fn memory_len(&self, connections: usize) -> usize {
        Sizes { send: self.send_ring, recv: self.recv_ring }.bytes().saturating_mul(connections)
    }
}
