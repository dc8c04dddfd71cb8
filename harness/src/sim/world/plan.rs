//! What is decided before a run starts.

use std::net::IpAddr;
use std::time::Duration;

use keyway::roce::Capacity;
use keyway::{Access, Depths, Dial, Instant, Mtu, RnrDelay};

use crate::sim::choices::Choices;
use crate::sim::network::Faults;

/// The address of host `number`, from the ranges that are kept for examples.
pub fn address(number: u8, is_ipv6: bool) -> IpAddr {
    if is_ipv6 {
        [0x2001, 0xDB8, 0, 0, 0, 0, 0, number.into()].into()
    } else {
        [192, 0, 2, number].into()
    }
}

/// The hosts of a run and their settings.
pub struct Plan {
    /// Whether packets are forged. Applications then believe nothing that arrives, and themselves do
    /// things that are allowed to fail.
    pub is_hostile: bool,
    /// The hosts' addresses.
    pub addresses: Vec<IpAddr>,
    /// The size of each NIC's tables.
    pub capacity: Capacity,
    /// The path MTU.
    pub mtu: Mtu,
    /// The longest RC message, which is at least five packets.
    pub longest: usize,
    /// The rights that RC queue pairs give their peers.
    pub access: Access,
    /// What befalls packets in the soak's storm.
    pub faults: Faults,
    /// The terms of every connection.
    pub dial: Dial<'static>,
    /// Whether every timeout and count of retries is the default, so that RC adapts to the path.
    pub has_defaults: bool,
    /// Whether RoCE engines probe idle peers, as they do by default.
    pub keeps_alive: bool,
    /// The time at the start.
    pub start: Instant,
    /// A time soon after that, at which a narrower clock would wrap.
    pub wrap: Instant,
    /// Whether the first connections start with PSNs that are about to wrap.
    pub has_psns_near_wrap: bool,
    /// Whether RDS handshakes acknowledge nothing, as Linux's do. Only then are duplicates sent.
    pub hides_rds_acks: bool,
    /// The virtual time that any one wait may take once the network has healed.
    pub time_limit: Duration,
}

impl Plan {
    /// Two to four honest hosts, with tables that are small enough to fill.
    pub fn new(choices: &mut Choices, needs_ipv4: bool) -> Self {
        let is_ipv6 = !needs_ipv4 && choices.flip();
        let addresses = (1..=choices.pick(&[2, 2, 3, 3, 4])).map(|it| address(it, is_ipv6));

        let mut capacity = Capacity::default();
        capacity.queue_pairs = 8;
        capacity.requests = 160;
        capacity.regions = 40;
        capacity.queues = 4;
        capacity.handshakes = choices.pick(&[8, 2]);
        capacity.responder_resources = choices.pick(&[16, 2, 1]);

        let mut chance = |worst: f64| worst * choices.pick(&[0.0, 0.1, 0.3, 1.0]);
        let faults = Faults {
            loss: chance(0.2),
            duplication: chance(0.2),
            reordering: chance(0.2),
            corruption: chance(0.05),
            max_delay: Duration::from_micros(choices.pick(&[200, 200, 100_000, 3_000_000])),
        };

        let mut dial = Dial::DEFAULT;
        let has_defaults = !choices.flip();
        if !has_defaults {
            dial.retries = choices.pick(&[1, 3, 7]);
            dial.cm_retries = choices.pick(&[2, 15]);
        }
        // Revision 1 of MPA has no way to agree on these.
        dial.offer.depths = Depths::both(capacity.responder_resources as u16);
        dial.offer.rnr_delay = RnrDelay(Duration::from_micros(choices.pick(&[10, 640, 80_000])));
        if !has_defaults && choices.flip() {
            // Timers this short run out while packets are only held up.
            dial.packet_lifetime = Duration::from_millis(1);
            dial.response_timeout = Duration::from_millis(4);
        }

        let wrap = choices.pick(&[1 << 32, 1000 << 32, 1_000_000 << 32, 1 << 63]);
        let lead = u64::from(choices.any::<u32>()) >> choices.below(16);
        let mtu = choices.pick(&Mtu::ALL);
        Self {
            is_hostile: false,
            addresses: addresses.collect(),
            capacity,
            mtu,
            // That is more than one TID segment at any MTU.
            longest: (5 * mtu.bytes() as usize).max(5000),
            access: Access::ALL,
            faults,
            dial,
            has_defaults,
            keeps_alive: has_defaults || choices.flip(),
            start: Instant::from_nanos(if choices.one_in(4) { 0 } else { wrap - lead }),
            wrap: Instant::from_nanos(wrap),
            has_psns_near_wrap: choices.flip(),
            hides_rds_acks: false,
            time_limit: Duration::from_secs(600),
        }
    }

    /// The `nth` address at which there is no host.
    pub fn absent_address(&self, nth: usize) -> IpAddr {
        address((self.addresses.len() + nth + 1) as u8, self.addresses[0].is_ipv6())
    }
}
