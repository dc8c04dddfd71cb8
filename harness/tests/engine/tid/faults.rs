//! Engine against engine, on a bad network.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use keyway::roce::congestion::Rate;
use keyway::roce::{Counters, DropReason, Integrity};
use keyway::wire::tid::{FlowPsn, Message};
use keyway::{Event, Failure, Recovery, Work};
use keyway_harness::sim::{Faults, Frame, Network, Verdict};
use rand::RngExt;

use super::star::Star;
use super::{held, message};
use crate::support::mutate::mutate;
use crate::support::traffic::Traffic;
use crate::support::{pattern, seeds, zeros};

/// What the network has carried.
#[derive(Default)]
struct Seen {
    opcodes: [u32; 8],
    generations: BTreeSet<u32>,
    highest_sequence: u16,
}

fn watch<B: keyway::Buffer>(net: &mut Network<B>, seen: &Rc<RefCell<Seen>>) {
    let seen = Rc::clone(seen);
    net.tap(move |_, frame| {
        if let Some((message, _)) = message(frame) {
            let mut seen = seen.borrow_mut();
            seen.opcodes[usize::from(frame.bytes[0] - 0xE0)] += 1;
            if let Message::WriteData { data, .. } | Message::ReadResponse(data) = message {
                seen.generations.insert(data.flow.generation.get());
                seen.highest_sequence = seen.highest_sequence.max(data.flow.sequence);
            }
        }
        Verdict::Pass
    });
}

/// Eight losses in a row rightly end a connection, so one in fifty may give up.
fn survive(seeds: impl Iterator<Item = u64>, faults: Faults, connections: usize, requests: u64) {
    let (seen, mut failures, mut exercised) = (Rc::default(), Vec::new(), [0; 3]);
    for seed in seeds {
        let mut traffic = Traffic::with_tid(seed);
        traffic.net.faults = faults;
        watch(&mut traffic.net, &seen);
        (0..connections).for_each(|_| traffic.connect(requests, Recovery::DEFAULT, false));
        traffic.run();
        failures.extend(traffic.connections.iter().map(|connection| connection.failure));
        for host in traffic.hosts {
            assert_eq!(held(&traffic.net[host]), [0; 4], "a grant has leaked");
            let counts: [fn(&Counters) -> u64; 3] = [
                |counters| counters.dropped(DropReason::StaleGeneration),
                |counters| counters.dropped(DropReason::ResponseGap),
                |counters| counters.tid_resyncs,
            ];
            let counters = traffic.net[host].backend().counters();
            exercised.iter_mut().zip(counts).for_each(|(sum, count)| *sum += count(counters));
        }
        traffic.finish();
    }
    let gave_up: Vec<_> = failures.iter().flatten().collect();
    println!("{} of {} connections gave up", gave_up.len(), failures.len());
    assert!(gave_up.iter().all(|&&why| why == Failure::RetryExceeded), "{gave_up:?}");
    assert!(gave_up.len() <= failures.len().div_ceil(50));

    // So many of each that every fault has befallen every kind.
    let Seen { opcodes, generations, .. } = &*seen.borrow();
    assert!(opcodes.iter().all(|&count| count > 100), "{opcodes:?}");
    assert!(!exercised.contains(&0), "{exercised:?}");
    assert!(generations.contains(&0xF_FFFE) && generations.contains(&0), "no generation wrapped");
    assert!(!generations.contains(&0xF_FFFF));
}

#[test]
fn mixed_work_arrives_once_and_in_order_on_a_hostile_network() {
    survive(seeds(30), Faults::HOSTILE, 3, 50);
}

#[test]
fn packets_that_outlive_the_ack_timeout_do_no_harm() {
    let faults =
        Faults { duplication: 0.3, max_delay: Duration::from_millis(300), ..Faults::HOSTILE };
    survive(seeds(15), faults, 2, 50);
}

/// Each spoke WRITEs to the hub, and then checks the end with an atomic. The hub READs from it
/// meanwhile. Every transfer is longer than a generation.
#[test]
fn long_transfers_cross_sync_points_and_share_scarce_flows() {
    const LEN: usize = 2100 * 256 + 77;
    for seed in seeds(4) {
        let (flows, selective) = ([1, 4][seed as usize % 2], seed % 4 < 2);
        let Star { mut net, hub, spokes } = Star::new(seed, 2, |settings, capacity| {
            (settings.segment, settings.selective, capacity.flows) = (8192, selective, flows);
        });
        let seen = Rc::default();
        watch(&mut net, &seen);
        net.faults = Faults { loss: 0.02, duplication: 0.02, reordering: 0.01, ..Faults::NONE };
        let targets = spokes.iter().map(|spoke| {
            let (target, source) =
                (hub.grant(&mut net, zeros(LEN)), spoke.node.grant(&mut net, pattern(LEN)));
            net[spoke.node.host]
                .post(spoke.conn.qp(), Work::write(pattern(LEN), target.remote()))
                .unwrap();
            let last_word = target.remote().plus(LEN as u64 / 8 * 8 - 8);
            net[spoke.node.host].post(spoke.conn.qp(), Work::fetch_add(last_word, 0)).unwrap();
            net[hub.host].post(spoke.at_hub.qp(), Work::read(zeros(LEN), source.remote())).unwrap();
            target
        });
        let targets: Vec<_> = targets.collect();
        net.run_for(Duration::from_micros(50));
        assert!(net[hub.host].tid_usage().flows <= flows);

        for (spoke, target) in spokes.iter().zip(targets) {
            assert!(spoke.node.done(&mut net).result.is_ok());
            let found = spoke.node.done(&mut net).result.unwrap().original.unwrap();
            assert_eq!(found.to_ne_bytes(), pattern(LEN)[LEN / 8 * 8 - 8..][..8]);
            assert!(net[hub.host].revoke(target).unwrap() == pattern(LEN));
            let read = hub.done(&mut net);
            assert!(read.result.is_ok() && read.into_buffer() == Some(pattern(LEN)));
        }
        net.settle().unwrap();
        assert_eq!(held(&net[hub.host]), [0; 4]);
        assert_eq!(hub.counters(&net).tid_segments, 4 * LEN.div_ceil(8192) as u64);
        // With a flow each they run to the sync point. With one between them, they take turns.
        let reached = if flows == 1 { 8 * 32..FlowPsn::SYNC } else { 2015..2016 };
        let highest = seen.borrow().highest_sequence + u16::from(flows == 1);
        assert!(reached.contains(&highest), "{highest}");
    }
}

#[test]
fn selective_resend_repeats_exactly_the_packets_that_were_lost() {
    const LEN: usize = 1000 * 256;
    for (reads, selective) in [(false, true), (true, true), (false, false), (true, false)] {
        let Star { mut net, hub, spokes } =
            Star::new(0, 1, |settings, _| settings.selective = selective);
        let (spoke, region) = (&spokes[0], hub.grant(&mut net, pattern(LEN)));
        let (data, mut lost) = (Rc::new(Cell::new(0)), BTreeSet::new());
        let sent = Rc::clone(&data);
        net.tap(move |_, frame| {
            let Some((Message::WriteData { data, .. } | Message::ReadResponse(data), _)) =
                message(frame)
            else {
                return Verdict::Pass;
            };
            sent.set(sent.get() + 1);
            let is_lost = data.flow.sequence % 100 == 7 && lost.insert(data.flow.sequence);
            if is_lost { Verdict::Drop } else { Verdict::Pass }
        });
        let (nic, qp) = (&mut net[spoke.node.host], spoke.conn.qp());
        match reads {
            true => nic.post(qp, Work::read(zeros(LEN), region.remote())).unwrap(),
            false => nic.post(qp, Work::write(pattern(LEN), region.remote())).unwrap(),
        }
        let done = spoke.node.done(&mut net);
        assert!(done.result.is_ok() && done.into_buffer() == Some(pattern(LEN)));
        assert!(if selective { data.get() == 1010 } else { data.get() > 1100 }, "{}", data.get());
    }
}

#[test]
fn a_sender_that_dies_loses_its_grants_to_one_that_has_waited() {
    let Star { mut net, hub, spokes } = Star::new(0, 2, |settings, _| settings.budget = 8192);
    let ([dead, waiting], target) = (&spokes[..], hub.grant(&mut net, zeros(20_000))) else {
        panic!()
    };
    net[dead.node.host].post(dead.conn.qp(), Work::write(zeros(20_000), target.remote())).unwrap();
    net.run_until(|net| (net[hub.host].tid_usage().bytes != 0).then_some(())).unwrap();
    net.partition(dead.node.host, hub.host);

    let started = net.now();
    let write = Work::write(pattern(20_000), target.remote());
    net[waiting.node.host].post(waiting.conn.qp(), write).unwrap();
    assert!(waiting.node.done(&mut net).result.is_ok());
    assert_eq!(net.now().since(started).as_nanos() / (4096 << 14), 8);

    assert_eq!(dead.node.done(&mut net).result, Err(Failure::RetryExceeded));
    net.settle().unwrap();
    let mut events = std::iter::from_fn(|| net[hub.host].poll_event(&hub.cq));
    assert!(events.any(|event| event == Event::Failed(dead.at_hub.id(), Failure::RetryExceeded)));
    assert_eq!((hub.counters(&net).tid_reaped, held(&net[hub.host])), (1, [0; 4]));
    assert_eq!(net[hub.host].tid_usage().peers, 1);
    assert!(net[hub.host].revoke(target).unwrap() == pattern(20_000));
}

#[test]
fn closing_at_either_end_passes_the_grants_on_at_once() {
    let Star { mut net, hub, spokes } = Star::new(0, 3, |settings, _| settings.budget = 4096);
    let target = hub.grant(&mut net, zeros(4096));
    net.tap(|_, frame| if frame.bytes[0] & 0xFE == 0xE2 { Verdict::Drop } else { Verdict::Pass });
    for spoke in &spokes {
        net[spoke.node.host]
            .post(spoke.conn.qp(), Work::write(zeros(4096), target.remote()))
            .unwrap();
        net.run_for(Duration::from_micros(50));
    }
    assert_eq!(held(&net[hub.host]), [3, 1, 4096, 2]);

    let [first, second, third] = <[_; 3]>::try_from(spokes).ok().unwrap();
    net[hub.host].discard(second.at_hub).unwrap();
    assert_eq!(held(&net[hub.host]), [2, 1, 4096, 1]);
    net.untap();
    net[first.node.host].discard(first.conn).unwrap();
    net.run_for(Duration::from_micros(100));
    assert!(net[third.node.host].poll(&third.node.cq).unwrap().result.is_ok());
    assert_eq!(held(&net[hub.host]), [0; 4]);
}

#[test]
fn closing_on_the_last_write_does_not_fail_it_at_its_sender() {
    let Star { mut net, hub, mut spokes } = Star::new(0, 1, |_, _| ());
    let (spoke, target) = (spokes.remove(0), hub.grant(&mut net, zeros(1)));
    net.tap(|_, frame| if frame.bytes[0] == 0xE3 { Verdict::Hold } else { Verdict::Pass });
    net[spoke.node.host].post(spoke.conn.qp(), Work::write(pattern(1), target.remote())).unwrap();
    let (Frame { envelope, bytes }, now) =
        (net.run_until(|net| net.take_held().pop()).unwrap(), net.now());
    net[hub.host].ingest(now, &envelope, Integrity::Check, &bytes).unwrap();
    net[hub.host].discard(spoke.at_hub).unwrap();
    assert!(spoke.node.done(&mut net).result.is_ok());
}

#[test]
fn a_refusal_waits_for_the_requests_before_it() {
    for reads in [false, true] {
        let Star { mut net, hub, spokes } = Star::new(0, 1, |_, _| ());
        let (spoke, region) = (&spokes[0], hub.grant(&mut net, zeros(20_000)));
        for at in [0, 20_000, 0].map(|offset| region.remote().plus(offset)) {
            let nic = &mut net[spoke.node.host];
            match reads {
                true => nic.post(spoke.conn.qp(), Work::read(zeros(20_000), at)).unwrap(),
                false => nic.post(spoke.conn.qp(), Work::write(zeros(20_000), at)).unwrap(),
            }
        }
        let results = [(); 3].map(|()| spoke.node.done(&mut net).result.err());
        assert_eq!(results, [None, Some(Failure::RemoteAccess), Some(Failure::Flushed)]);
        assert_eq!(spoke.node.counters(&net).timeouts, 0);
        assert_eq!(
            [hub.host, spoke.node.host].map(|host| net[host].tid_usage()),
            [Default::default(); 2]
        );
    }
}

#[test]
fn a_sender_slower_than_every_timer_is_neither_timed_out_nor_reaped() {
    let Star { mut net, hub, spokes } = Star::new(0, 1, |_, _| ());
    let (spoke, target, started) = (&spokes[0], hub.grant(&mut net, zeros(4096)), net.now());
    let nic = &mut net[spoke.node.host];
    nic.set_rate_limit(spoke.conn.qp(), Some(Rate::from_kbit_per_s(5))).unwrap();
    nic.post(spoke.conn.qp(), Work::write(pattern(4096), target.remote())).unwrap();
    assert!(spoke.node.done(&mut net).result.is_ok());
    assert!(net.now().since(started) > Duration::from_secs(8));
    assert_eq!(spoke.node.counters(&net).timeouts, 0);
}

/// As for plain RC: the victims' work ends somehow, and the bystander's is perfect, although it
/// shares their flows and entries.
#[test]
fn mutated_packets_harm_no_memory_and_no_other_connection() {
    for seed in seeds(20) {
        let mut traffic = Traffic::with_tid(seed);
        traffic.run_tampered((20, 6), &[0, 1, 1 << 31, u32::MAX], |frame, words, rng| {
            if frame.bytes[0] >= 0xE0 && !rng.random_ratio(9, 10) {
                if rng.random_ratio(1, 8) {
                    frame.bytes[0] = rng.random_range(0xE0..0xE8);
                }
                mutate(frame, 60, words, rng);
            }
        });
        assert_eq!(traffic.hosts.map(|host| held(&traffic.net[host])), [[0; 4]; 2]);
        traffic.finish();
    }
}
