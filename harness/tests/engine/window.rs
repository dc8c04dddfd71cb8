//! The window and the timeout on paths that the defaults were not told about.
//!
//! The runs are seeded and on a virtual clock. With `--nocapture` they print the manual's figures.

use std::time::Duration;

use keyway::roce::DropReason;
use keyway::{Access, Mtu};
use keyway_harness::sim::network::Bottleneck;
use keyway_harness::sim::{Faults, HostId};

use crate::support::fleet::{CLIENT, Fleet, REGION, Verb};

const SERVER: HostId = HostId(1);

/// A link to a board whose MAC has a small ring.
#[derive(Clone, Copy, Debug)]
struct Board {
    mbit_per_s: u64,
    latency: Duration,
    ring: Bottleneck,
}

/// One with four frames, that takes so long over each.
const fn board(mbit_per_s: u64, latency_us: u64, per_frame_us: u64) -> Board {
    let ring = Bottleneck::Ring { frames: 4, per_frame: Duration::from_micros(per_frame_us) };
    Board { mbit_per_s, latency: Duration::from_micros(latency_us), ring }
}

/// One that takes all four at intervals.
const fn polled(mbit_per_s: u64, latency_us: u64, interval_us: u64) -> Board {
    let ring = Bottleneck::PolledRing { frames: 4, interval: Duration::from_micros(interval_us) };
    Board { ring, ..board(mbit_per_s, latency_us, 0) }
}

impl Board {
    fn connect(&self, verb: Verb, window_packets: u16, resources: usize) -> (Fleet, HostId) {
        let mut fleet = Fleet::new(1, 1, |config, capacity| {
            config.window_packets = window_packets;
            capacity.responder_resources = resources;
        });
        fleet.net.link.bits_per_second = self.mbit_per_s * 1_000_000;
        fleet.net.link.latency = self.latency;
        let receiver = if verb == Verb::Write { SERVER } else { CLIENT };
        fleet.net.limit(receiver, self.ring);
        fleet.connect(SERVER, Access::ALL);
        (fleet, receiver)
    }
}

/// The frames that did not fit, and those that were thrown away for coming after one that had not.
fn wasted(fleet: &Fleet, receiver: HostId) -> u64 {
    let reasons = [DropReason::OutOfSequence, DropReason::ResponseGap, DropReason::Duplicate];
    let dropped = reasons.map(|reason| fleet.counters(receiver).dropped(reason));
    fleet.net.tally().overflowed + dropped.iter().sum::<u64>()
}

#[test]
fn a_ring_of_four_frames_is_found_with_little_loss() {
    // In the last two the ring overflows at no one window, but as the frames happen to fall.
    let boards = [
        board(1000, 20, 100),
        board(25_000, 5, 5),
        polled(1000, 20, 100),
        board(100, 2, 117),
        polled(1000, 50, 144),
    ];
    for (board, verb, resources) in boards.iter().flat_map(|board| {
        [(board, Verb::Write, 16), (board, Verb::Read, 16), (board, Verb::Read, 1)]
    }) {
        let by_hand = board.connect(verb, 4, resources).0.transfer(verb, 1);
        let (mut fleet, receiver) = board.connect(verb, u16::MAX, resources);
        let speed = by_hand.div_duration_f64(fleet.transfer(verb, 1));
        let [lost, wasted] = [fleet.net.tally().overflowed, wasted(&fleet, receiver)]
            .map(|frames| frames as f64 / (REGION / 1024) as f64);
        println!(
            "{board:?} {verb:?} {resources}: {lost:.3} lost, {wasted:.3} wasted, {speed:.2} of the speed"
        );
        assert!(lost <= 0.1 && speed >= 0.8);
    }
}

#[test]
fn a_window_that_writes_have_opened_is_not_used_for_reads() {
    let (mut fleet, _) = board(1000, 20, 100).connect(Verb::Read, u16::MAX, 16);
    fleet.transfer(Verb::Write, 1);
    let before = fleet.net.tally().overflowed;
    fleet.transfer(Verb::Read, 1);
    assert!(fleet.net.tally().overflowed - before <= 102, "{:?}", fleet.net.tally());
}

#[test]
fn small_messages_do_not_open_the_window_for_a_long_one() {
    let (mut fleet, _) = board(1000, 20, 100).connect(Verb::Write, u16::MAX, 16);
    for _ in 0..500 {
        fleet.post(0, Verb::Write, 8);
        fleet.finish();
    }
    fleet.transfer(Verb::Write, 1);
    assert!(fleet.net.tally().overflowed <= 102, "{:?}", fleet.net.tally());
}

#[test]
fn the_window_grows_again_when_the_bottleneck_goes() {
    for verb in [Verb::Write, Verb::Read] {
        let long = board(1000, 500, 100);
        let (mut fleet, receiver) = long.connect(verb, u16::MAX, 16);
        let slow = fleet.transfer(verb, 1);
        fleet.net.limit(receiver, Bottleneck::Ring { frames: 1000, per_frame: Duration::ZERO });
        fleet.transfer(verb, 1);
        // Eight windows of 128 KiB, and a millisecond for each.
        let fast = fleet.transfer(verb, 1);
        assert!(
            fast < Duration::from_millis(17) && slow > 5 * fast,
            "{verb:?}: {slow:?}, {fast:?}"
        );
    }
}

#[test]
fn nothing_is_resent_on_a_clean_long_path() {
    for (one_way, verb) in
        [50, 100].into_iter().flat_map(|ms| [(ms, Verb::Write), (ms, Verb::Read)])
    {
        let mut fleet = Fleet::pair(1);
        fleet.net.link.latency = Duration::from_millis(one_way);
        fleet.connect(SERVER, Access::ALL);
        for _ in 0..3 {
            fleet.post(0, verb, 8);
            fleet.finish();
            fleet.transfer(verb, 2);
        }
        let counters = fleet.counters(CLIENT);
        assert_eq!((counters.retransmits, counters.timeouts), (0, 0), "{one_way} ms, {verb:?}");
    }
}

#[test]
fn the_timeout_catches_up_with_a_path_that_grows_longer() {
    let mut fleet = Fleet::pair(1);
    fleet.connect(SERVER, Access::ALL);
    fleet.transfer(Verb::Write, 1);
    fleet.net.link.latency = Duration::from_millis(300);
    let resends = [(); 2].map(|()| {
        for _ in 0..20 {
            fleet.post(0, Verb::Write, 8);
            fleet.finish();
        }
        fleet.counters(CLIENT).retransmits
    });
    assert!((1..8).contains(&resends[0]) && resends[1] == resends[0], "{resends:?}");
}

#[test]
fn a_lone_sender_keeps_most_of_the_link_at_one_percent_loss() {
    let links = [(25_000, 5, Mtu::B4096), (1000, 25, Mtu::B1024)];
    for (link @ (mbit_per_s, latency_us, mtu), verb) in
        links.into_iter().flat_map(|link| [(link, Verb::Write), (link, Verb::Read)])
    {
        let shares = [1, 2, 3].map(|seed| {
            let mut fleet = Fleet::new(seed, 1, |config, _| config.mtu = mtu);
            fleet.net.link.bits_per_second = mbit_per_s * 1_000_000;
            fleet.net.link.latency = Duration::from_micros(latency_us);
            fleet.connect(SERVER, Access::ALL);
            fleet.net.faults = Faults::loss(0.01);
            let count = mtu.bytes() as usize / 128;
            let seconds = fleet.transfer(verb, count).as_secs_f64();
            (8 * count * REGION) as f64 / seconds / (mbit_per_s * 1_000_000) as f64
        });
        println!("{link:?} {verb:?}: {shares:.3?} of the link");
        let least = if verb == Verb::Write { 0.8 } else { 0.75 };
        assert!(shares.iter().all(|&share| share >= least));
    }
}
