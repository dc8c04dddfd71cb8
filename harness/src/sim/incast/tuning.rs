//! The windows and timers that an operator who knew the fabric would choose.

use std::net::IpAddr;
use std::time::Duration;

use keyway::roce::congestion::{Dcqcn, Rate, Settings};
use keyway::roce::{Config, tid};
use keyway::wire::roce::TimeoutCode;
use keyway::{Dial, Mtu};

use super::{LINK, Mode, Scenario};

/// The smallest window with which one sender fills the link. A larger one only overflows the queue
/// sooner, and has more to send again after each loss.
const WINDOW: u32 = 48 << 10;

static DCQCN: Dcqcn = Dcqcn::new(Rate::from_mbit_per_s((LINK.bits_per_second / 1_000_000) as u32));

impl Scenario {
    fn window(&self) -> u32 {
        // READs are asked for in whole pieces, so they need more to keep the link full.
        self.window.unwrap_or(if self.mode == Mode::Read { 2 * WINDOW } else { WINDOW })
    }

    /// The shortest timeout that the longest possible queue does not set off.
    fn ack_timeout(&self) -> Duration {
        let queued = u64::from(self.queue).min(u64::from(self.senders) * u64::from(self.window()));
        let draining = Duration::from_nanos(queued * 8_000_000_000 / LINK.bits_per_second);
        TimeoutCode::at_least(2 * LINK.latency + draining + draining / 4).duration()
    }

    pub(super) fn config(&self, address: IpAddr) -> Config {
        let mut config = Config::new(address, Mtu::B4096);
        (config.window, config.ack_delay) = (self.window(), self.ack_timeout() / 2);
        config
    }

    pub(super) fn dial(&self) -> Dial<'static> {
        let mut dial = Dial::DEFAULT;
        (dial.packet_lifetime, dial.response_timeout) =
            (self.ack_timeout() / 4, self.ack_timeout());
        dial.retries = 7;
        dial
    }

    pub(super) fn congestion(&self) -> Settings {
        let mut settings = if self.mode == Mode::Dcqcn {
            Settings::with_control(&DCQCN)
        } else {
            Settings::DEFAULT
        };
        // A simulated link is never late.
        settings.burst = Duration::ZERO;
        settings
    }

    pub(super) fn tid(&self) -> Option<tid::Settings> {
        let mut settings = tid::Settings::DEFAULT;
        settings.budget = self.read_budget();
        settings.segment = settings.segment.min(settings.budget / 4);
        settings.link_mbit_per_s = (LINK.bits_per_second / 1_000_000) as u32;
        (self.mode == Mode::Tid).then_some(settings)
    }

    /// The most that the receiver has on order at once: it fits the queue, headers and all.
    pub(super) fn read_budget(&self) -> u32 {
        self.queue / 4 * 3
    }
}
