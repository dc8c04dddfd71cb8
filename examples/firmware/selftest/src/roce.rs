//! The RoCE engine alone: RC and the CM, through loss.

use core::net::IpAddr;

use keyway::roce::{Config, Engine, FixedTables, Integrity};
use keyway::storage::Borrowed;
use keyway::{Instant, Mtu};
use rand_xoshiro::Xoshiro128PlusPlus;
use rand_xoshiro::rand_core::{Rng, SeedableRng};

use crate::{Buffer, Link, Pair, Side, fixed, operations};

/// An engine whose "entropy" is seeded, so that every run is the same.
pub type Roce = Engine<Borrowed<'static, Buffer>, Xoshiro128PlusPlus>;

/// The tables of one engine.
pub type Tables = FixedTables<Buffer, 2, 32, 8, 2, 2, 2>;

/// The client's and the server's IPv4 addresses.
pub const IPV4: [[u8; 4]; 2] = [[192, 0, 2, 1], [192, 0, 2, 2]];

/// Two engines at these addresses, as `adjust` configures them.
pub fn pair<L>(
    addresses: [impl Into<IpAddr>; 2],
    tables: [&'static mut Tables; 2],
    link: L,
    adjust: fn(&mut Config),
) -> Pair<Roce, L> {
    let side = |address: IpAddr, tables: &'static mut Tables, seed| {
        let mut config = Config::new(address, Mtu::B1024);
        adjust(&mut config);
        let entropy = Xoshiro128PlusPlus::seed_from_u64(seed);
        Side::new(Engine::new(config, tables.lend(), entropy), address)
    };
    let ([client, server], [client_tables, server_tables]) = (addresses.map(Into::into), tables);
    Pair { client: side(client, client_tables, 1), server: side(server, server_tables, 2), link }
}

const ECN: u8 = 0b11;

/// Carries UDP payloads, and loses some.
pub struct Wire {
    /// The time at both ends.
    pub now: Instant,
    /// Whether it marks ECN-capable packets, as a congested switch does.
    pub is_congested: bool,
    loss_percent: u32,
    dice: Xoshiro128PlusPlus,
}

impl Wire {
    /// A wire that loses this share of its packets.
    pub fn new(loss_percent: u32) -> Self {
        Self {
            now: Instant::ZERO,
            is_congested: false,
            loss_percent,
            dice: Xoshiro128PlusPlus::seed_from_u64(3),
        }
    }

    fn carry(&mut self, from: &mut Side<Roce>, to: &mut Side<Roce>) {
        let mut buffer = [0; 1100];
        while let Some(outgoing) = from.nic.transmit(self.now, &mut buffer).unwrap() {
            let mut envelope = outgoing.envelope;
            if self.is_congested && envelope.traffic_class & ECN != 0 {
                envelope.traffic_class |= ECN;
            }
            if self.dice.next_u32() % 100 >= self.loss_percent {
                // After a loss, some packets are rightly dropped.
                let _ = to.nic.ingest(self.now, &envelope, Integrity::Check, outgoing.seal());
            }
        }
    }
}

impl Link<Roce> for Wire {
    fn step(&mut self, [client, server]: [&mut Side<Roce>; 2]) {
        let deadline = [&client, &server].into_iter().filter_map(|side| side.nic.deadline()).min();
        self.now = self.now.max(deadline.unwrap_or(self.now));
        self.carry(client, server);
        self.carry(server, client);
    }
}

pub(crate) fn test() {
    let mut pair = pair(IPV4, [fixed!(Tables), fixed!(Tables)], Wire::new(15), |_| ());
    operations::run(&mut pair, fixed!(operations::Buffers));
    assert!(pair.client.nic.backend().counters().retransmits > 0, "some packets were lost");
}
