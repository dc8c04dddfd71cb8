//! TID RDMA: the receiver of a long WRITE or READ grants it a segment at a time, from one budget
//! for all its queue pairs, and only the packets that are lost are sent again.
//!
//! Both ends must be keyway engines that have enabled it. They then agree on it as they connect,
//! and the application posts what it always does. Any other peer gets plain RC.
//!
//! ```
//! use keyway::roce::{Config, Engine, FixedTables, tid};
//! use keyway::{Mtu, Nic};
//! # use rand::{SeedableRng, rngs::StdRng};
//! # let board_rng = StdRng::seed_from_u64(1);
//!
//! let mut tables = FixedTables::<&'static mut [u8], 8, 32, 1>::new();
//! // Eight peers, of which two send at once, into four segments.
//! let mut tid_tables = tid::FixedTables::<8, 2, 4>::new();
//! let config = Config::new([10, 0, 0, 1].into(), Mtu::B1024);
//! let mut nic = Nic::new(Engine::new(config, tables.lend(), board_rng));
//!
//! // No more is ever on its way than the MAC's ring holds.
//! let mut settings = tid::Settings::DEFAULT;
//! settings.budget = 32 << 10;
//! settings.segment = 8 << 10;
//! nic.enable_tid(settings, tid_tables.lend())?;
//! assert_eq!(nic.tid_usage().bytes, 0);
//! # Ok::<(), keyway::Error>(())
//! ```

mod allocator;
mod flow;
mod hooks;
mod lease;
mod negotiation;
mod peer;
mod read_responder;
mod reader;
mod requests;
mod sink;
mod source;
mod state;
mod tables;
mod timer;
mod write_responder;
mod writer;

pub(super) use state::TidState;
pub use tables::{Capacity, FixedTables, Tables};

/// The most segments that one side of a queue pair has unfinished, and the most requests.
const WINDOW: u8 = 8;

/// How an engine uses TID RDMA.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// The most bytes that all peers together are granted at once.
    ///
    /// It should cover two round trips at the link's speed, and fit, with the packets' headers, the
    /// smallest buffer on the way here.
    pub budget: u32,
    /// The most bytes in one grant, rounded down to whole pages of 4 KiB, and at least one page.
    ///
    /// A connection uses the smaller of its two ends' segments, and at most 64 packets.
    pub segment: u32,
    /// Shorter WRITEs and READs are plain: they need no round trip first, but count against no budget.
    pub threshold: u32,
    /// Whether to offer selective resend. Without it, bytes are placed strictly in order.
    pub selective: bool,
    /// The link's speed, by which a waiting sender is told when to ask again.
    pub link_mbit_per_s: u32,
}

impl Settings {
    /// A budget of 192 KiB, segments and a threshold of 32 KiB, selective resend, and 10 Gb/s.
    pub const DEFAULT: Self = Self {
        budget: 192 << 10,
        segment: 32 << 10,
        threshold: 32 << 10,
        selective: true,
        link_mbit_per_s: 10_000,
    };
}

impl Default for Settings {
    fn default() -> Self {
        Self::DEFAULT
    }
}

/// How much of the [`Tables`] and the budget is in use. With nothing arriving, only `peers` is not zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Usage {
    /// Queue pairs that have negotiated, or are negotiating.
    pub peers: usize,
    /// Flows.
    pub flows: usize,
    /// Entries, which are the segments granted and unfinished.
    pub entries: usize,
    /// The bytes in those segments.
    pub bytes: u32,
    /// Transfers that wait for a flow, an entry or the budget.
    pub waiting: usize,
}
