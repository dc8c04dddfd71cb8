//! What happens to a packet between leaving one host and reaching another.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use keyway::Instant;
use rand::RngExt;

use super::{Faults, Frame, SimRng};

/// What a [tap](super::Network::tap) wants done with a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Let it take its chances with the [`Faults`].
    Pass,
    /// The same, after this long: the time that it spends in a switch's queue, say.
    Delay(Duration),
    /// Keep it for [`take_held`](super::Network::take_held).
    Hold,
    /// Lose it.
    Drop,
}

/// What has befallen the packets that hosts sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// Packets sent.
    pub sent: u64,
    /// Packets lost: at random, to the tap, or to a partition.
    pub lost: u64,
    /// Packets that arrive twice.
    pub duplicated: u64,
    /// Packets held up at random.
    pub reordered: u64,
    /// Packets damaged.
    pub corrupted: u64,
}

pub(super) type Tap = Box<dyn FnMut(Instant, &mut Frame) -> Verdict>;

pub(super) struct Wires {
    rng: SimRng,
    /// By time of arrival, then by order of departure.
    in_flight: BTreeMap<(Instant, u64), Frame>,
    departures: u64,
    /// The pairs of hosts, sender first, between which nothing passes.
    pub(super) cuts: BTreeSet<(usize, usize)>,
    pub(super) tap: Option<Tap>,
    pub(super) held: Vec<Frame>,
    pub(super) tally: Tally,
}

impl Wires {
    pub(super) fn new(rng: SimRng) -> Self {
        Self {
            rng,
            in_flight: BTreeMap::new(),
            departures: 0,
            cuts: BTreeSet::new(),
            tap: None,
            held: Vec::new(),
            tally: Tally::default(),
        }
    }

    /// Takes a packet that is sent `now`, and would reach its host at `arrival`.
    pub(super) fn carry(
        &mut self,
        now: Instant,
        mut frame: Frame,
        arrival: Instant,
        faults: &Faults,
    ) {
        self.tally.sent += 1;
        let mut arrival = match self.tap.as_mut().map_or(Verdict::Pass, |tap| tap(now, &mut frame))
        {
            Verdict::Pass => arrival,
            Verdict::Delay(delay) => arrival + delay,
            Verdict::Hold => return self.held.push(frame),
            Verdict::Drop => return self.tally.lost += 1,
        };
        if self.rng.random_bool(faults.loss) {
            return self.tally.lost += 1;
        }
        if self.rng.random_bool(faults.duplication) {
            self.tally.duplicated += 1;
            let later = arrival + self.delay(faults);
            self.schedule(later, frame.clone());
        }
        if self.rng.random_bool(faults.reordering) {
            self.tally.reordered += 1;
            arrival = arrival + self.delay(faults);
        }
        if self.rng.random_bool(faults.corruption) && !frame.bytes.is_empty() {
            self.tally.corrupted += 1;
            let bit = self.rng.random_range(0..frame.bytes.len() * 8);
            frame.bytes[bit / 8] ^= 1 << (bit % 8);
        }
        self.schedule(arrival, frame);
    }

    /// Halving it a random number of times makes short delays as common as long ones.
    fn delay(&mut self, faults: &Faults) -> Duration {
        let delay = self.rng.random_range(Duration::ZERO..=faults.max_delay);
        delay / (1 << self.rng.random_range(0..8))
    }

    pub(super) fn schedule(&mut self, arrival: Instant, frame: Frame) {
        self.departures += 1;
        self.in_flight.insert((arrival, self.departures), frame);
    }

    pub(super) fn next_arrival(&self) -> Option<Instant> {
        self.in_flight.first_key_value().map(|(&(arrival, _), _)| arrival)
    }

    pub(super) fn arrived(&mut self, now: Instant) -> Option<Frame> {
        self.in_flight
            .first_entry()
            .filter(|first| first.key().0 <= now)
            .map(|first| first.remove())
    }
}
