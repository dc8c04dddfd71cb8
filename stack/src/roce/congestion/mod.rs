//! Sending no faster than the network can take: ECN, congestion notifications (CNPs), and pacing.
//!
//! With this feature an engine answers congestion marks with CNPs, as stock NICs expect, and its
//! queue pairs share the link by bytes. It slows down itself once it is given a [`RateControl`], or
//! a queue pair is given a limit.
//!
//! ```
//! use keyway::roce::Engine;
//! use keyway::roce::congestion::{Dcqcn, Rate, Settings};
//! use keyway::{Conn, Error, Nic, state::Up, storage::Storage};
//!
//! static DCQCN: Dcqcn = Dcqcn::new(Rate::from_mbit_per_s(25_000));
//!
//! fn be_polite<S: Storage>(nic: &mut Nic<Engine<S, impl rand::Rng>>, backup: &Conn<Up>) -> Result<(), Error> {
//!     nic.set_congestion(Settings::with_control(&DCQCN));
//!     nic.set_rate_limit(backup.qp(), Some(Rate::from_mbit_per_s(100)))
//! }
//! # mod stage { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/examples/stage.rs")); }
//! # let (mut nic, _pd, _cq, [backup, _peer]) = stage::connected();
//!
//! be_polite(&mut nic, &backup)?;
//! assert_eq!(nic.rate(backup.qp())?, Some(Rate::from_mbit_per_s(100)));
//! # Ok::<(), Error>(())
//! ```

mod dcqcn;
mod shaper;

use core::fmt::Debug;
use core::num::NonZeroU32;
use core::time::Duration;

pub use dcqcn::Dcqcn;
pub(super) use shaper::Shaper;

use crate::{Instant, Marking};

/// A sending rate, from 1 kb/s to 4 Tb/s. It counts whole IP packets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Rate(NonZeroU32);

impl Rate {
    /// So many thousand bits a second. Zero becomes one.
    pub const fn from_kbit_per_s(kbit_per_s: u32) -> Self {
        Self(NonZeroU32::MIN.saturating_add(kbit_per_s.saturating_sub(1)))
    }

    /// So many million bits a second.
    pub const fn from_mbit_per_s(mbit_per_s: u32) -> Self {
        Self::from_kbit_per_s(mbit_per_s.saturating_mul(1000))
    }

    /// The rate in thousands of bits a second.
    pub const fn kbit_per_s(self) -> u32 {
        self.0.get()
    }

    fn nanos_for(self, bytes: u32) -> u64 {
        u64::from(bytes).saturating_mul(8_000_000) / core::num::NonZeroU64::from(self.0)
    }
}

/// One queue pair, as a [`RateControl`] sees it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Flow {
    /// How fast it may send. `None`, as at first, is as fast as the link.
    pub rate: Option<Rate>,
    /// The algorithm's own notes, zero at first.
    pub notes: [u8; 32],
}

/// An algorithm that sets each connected queue pair's rate from the CNPs that it draws.
pub trait RateControl: Debug + Sync {
    /// The peer has reported congestion.
    fn on_notification(&self, flow: &mut Flow, now: Instant);

    /// A packet of `bytes` is leaving while the flow has a rate. The rate that this leaves sets the
    /// gap before the next one.
    fn on_sent(&self, flow: &mut Flow, now: Instant, bytes: u32);
}

/// How an engine deals with congestion.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// What to do about CNPs. With one, connected queue pairs mark their packets as ECN-capable.
    pub control: Option<&'static dyn RateControl>,
    /// The least time between two CNPs from one queue pair.
    pub notification_interval: Duration,
    /// How CNPs are marked, so that switches can let them overtake the congestion.
    pub notification_marking: Marking,
    /// How much lost time a paced queue pair may make up in a burst. It should be as long as the
    /// link is ever late for a deadline.
    pub burst: Duration,
}

impl Settings {
    /// No rate control; a CNP at most every 50 µs, with DSCP 48 and priority 6; bursts of 100 µs.
    pub const DEFAULT: Self = Self {
        control: None,
        notification_interval: Duration::from_micros(50),
        notification_marking: Marking {
            traffic_class: 48 << 2,
            service_level: 6,
            ..Marking::DEFAULT
        },
        burst: Duration::from_micros(100),
    };

    /// The defaults, with this rate control.
    pub const fn with_control(control: &'static dyn RateControl) -> Self {
        Self { control: Some(control), ..Self::DEFAULT }
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self::DEFAULT
    }
}
