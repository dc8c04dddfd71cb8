//! Two engines, mixed work in both directions, and a bad network.

use std::time::Duration;

use keyway::roce::{Counters, DropReason};
use keyway::{Failure, Recovery};
use keyway_harness::sim::Faults;
use rand::RngExt;

use crate::support::mutate::mutate;
use crate::support::seeds;
use crate::support::traffic::Traffic;

fn total(traffic: &Traffic, count: impl Fn(&Counters) -> u64) -> u64 {
    traffic.hosts.iter().map(|&host| count(traffic.net[host].backend().counters())).sum()
}

/// Runs `connections` of `requests` each way for every seed.
fn survive(seeds: impl Iterator<Item = u64>, faults: Faults, connections: usize, requests: u64) {
    let mut exercised = [0; 5];
    for seed in seeds {
        let mut traffic = Traffic::new(seed);
        traffic.net.faults = faults;
        (0..connections).for_each(|_| traffic.connect(requests, Recovery::DEFAULT, false));
        traffic.run();
        for connection in &traffic.connections {
            assert_eq!(connection.failure, None);
        }
        let counts: [fn(&Counters) -> u64; 5] = [
            |counters| counters.timeouts,
            |counters| counters.losses_noticed,
            |counters| counters.rnr_waits,
            |counters| counters.dropped(DropReason::Duplicate),
            |counters| counters.dropped(DropReason::BadIcrc),
        ];
        exercised.iter_mut().zip(counts).for_each(|(sum, count)| *sum += total(&traffic, count));
        traffic.finish();
    }
    assert!(!exercised.contains(&0), "{exercised:?}");
}

#[test]
fn mixed_work_arrives_once_and_in_order_on_a_hostile_network() {
    survive(seeds(60), Faults::HOSTILE, 1, 150);
}

#[test]
fn packets_that_outlive_the_ack_timeout_do_no_harm() {
    let faults =
        Faults { duplication: 0.3, max_delay: Duration::from_millis(300), ..Faults::HOSTILE };
    survive(seeds(30), faults, 1, 100);
}

#[test]
fn hundreds_of_queue_pairs_share_a_hostile_network() {
    survive(seeds(2), Faults::HOSTILE, 200, 6);
}

#[test]
fn a_perfect_network_sees_no_loss_and_no_timeout() {
    let plain = seeds(20).map(|seed| (Traffic::new(seed), 60, false));
    let with_tid = seeds(10).map(|seed| (Traffic::with_tid(seed), 40, true));
    for (mut traffic, requests, uses_tid) in plain.chain(with_tid) {
        (0..3).for_each(|_| traffic.connect(requests, Recovery::DEFAULT, false));
        traffic.run();
        assert!(traffic.connections.iter().all(|connection| connection.failure.is_none()));
        assert_eq!(total(&traffic, |counters| counters.timeouts + counters.losses_noticed), 0);
        let segments =
            traffic.hosts.map(|host| traffic.net[host].backend().counters().tid_segments);
        assert_eq!(segments.map(|count| count != 0), [uses_tid; 2]);
        traffic.finish();
    }
}

#[test]
fn a_partition_ends_in_a_failure_that_returns_every_buffer() {
    let mut traffic = Traffic::new(1);
    traffic.connect(50, Recovery::DEFAULT, false);
    traffic.net.cut(traffic.hosts[0], traffic.hosts[1]);
    traffic.run();
    assert_eq!(traffic.connections[0].failure, Some(Failure::RetryExceeded));
    traffic.finish();
}

#[test]
fn a_seed_decides_the_whole_run() {
    let run = |seed| {
        let mut traffic = Traffic::new(seed);
        traffic.net.faults = Faults::HOSTILE;
        traffic.connect(40, Recovery::DEFAULT, false);
        traffic.run();
        (traffic.net.now(), traffic.net.tally())
    };
    assert_eq!(run(3), run(3));
    assert_ne!(run(3), run(13));
}

/// The victims' work must end, one way or another, with no byte written outside its pieces and
/// grants. The bystander's must be perfect, although its keys appear in the victims' packets.
#[test]
fn mutated_packets_harm_no_memory_and_no_other_connection() {
    let mut failures = Vec::new();
    for seed in seeds(60) {
        let mut traffic = Traffic::new(seed);
        traffic.run_tampered((40, 8), &[0, 1, 8, 1 << 31, u32::MAX], |frame, words, rng| {
            if !rng.random_ratio(9, 10) {
                mutate(frame, 40, words, rng);
            }
        });
        failures.extend(traffic.connections.iter().filter_map(|connection| connection.failure));
        traffic.finish();
    }
    for deep in [Failure::RemoteAccess, Failure::RemoteInvalidRequest, Failure::BadResponse] {
        assert!(failures.contains(&deep), "no mutation got as far as {deep:?}");
    }
}
