//! Cut cables, long paths and dead peers, under the default timeouts.

use std::time::Duration;

use keyway::ethernet::{self, Interface, Mac};
use keyway::roce::congestion::Rate;
use keyway::roce::tid::{Capacity, Settings};
use keyway::wire::tid::Message;
use keyway::{Dial, Event, Failure, Grant, Recovery, Work};
use keyway_harness::sim::{Faults, Network, SimRng, Verdict};
use rand::{RngExt, SeedableRng};

use super::star::{Node, Spoke, Star};
use super::{held, message};
use crate::support::fleet::Verb;
use crate::support::traffic::Traffic;
use crate::support::{address, pattern, seeds, zeros};

const VERBS: [Verb; 2] = [Verb::Write, Verb::Read];
/// Twenty segments, and a little.
const LEN: usize = 20 * 4096 + 77;

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn network(seed: u64) -> Network {
    let mut net = Network::new(seed);
    net.keeps_alive = true;
    net
}

fn star(seed: u64, spokes: u8, adjust: impl Fn(&mut Settings, &mut Capacity)) -> Star {
    let mut star = Star::dialled(network(seed), &Dial::DEFAULT, spokes, adjust);
    star.net.run_for(Duration::from_millis(1));
    star
}

/// The tables of a small board.
fn scarce(settings: &mut Settings, capacity: &mut Capacity) {
    (settings.budget, capacity.flows, capacity.entries) = (16 << 10, 2, 4);
}

/// Bytes on their way to the hub, which a spoke WRITEs or the hub READs.
struct Transfer {
    spoke: usize,
    verb: Verb,
    region: Grant,
}

impl Star {
    fn start(&mut self, spoke: usize, verb: Verb, len: usize) -> Transfer {
        let (net, Spoke { node, conn, at_hub }) = (&mut self.net, &self.spokes[spoke]);
        let region = if verb == Verb::Write {
            let region = self.hub.grant(net, zeros(len));
            net[node.host].post(conn.qp(), Work::write(pattern(len), region.remote())).unwrap();
            region
        } else {
            let region = node.grant(net, pattern(len));
            net[self.hub.host].post(at_hub.qp(), Work::read(zeros(len), region.remote())).unwrap();
            region
        };
        Transfer { spoke, verb, region }
    }

    /// Waits for a transfer to end, checks its bytes, and says how long that took. READs complete on
    /// one queue, so those that are under way together must be of one length.
    fn finish(&mut self, Transfer { spoke, verb, region }: Transfer) -> Result<Duration, Failure> {
        let (start, len) = (self.net.now(), region.size());
        let requester = if verb == Verb::Write { &self.spokes[spoke].node } else { &self.hub };
        let done = requester.done(&mut self.net);
        done.result?;
        let arrived = match verb {
            Verb::Write => self.net[self.hub.host].revoke(region).ok(),
            Verb::Read => done.into_buffer(),
        };
        assert!(arrived == Some(pattern(len)));
        Ok(self.net.now().since(start))
    }

    fn transfer(&mut self, spoke: usize, verb: Verb, len: usize) -> Duration {
        let transfer = self.start(spoke, verb, len);
        self.finish(transfer).unwrap()
    }

    fn await_grant(&mut self) {
        let hub = self.hub.host;
        self.net.run_until(|net| (net[hub].tid_usage().bytes != 0).then_some(())).unwrap();
    }

    /// The resends, timeouts and RESYNCs of the hub and the first spoke.
    fn recoveries(&self) -> u64 {
        let both = [&self.hub, &self.spokes[0].node].map(|node| node.counters(&self.net));
        both.iter().map(|it| it.retransmits + it.timeouts + it.tid_resyncs).sum()
    }
}

fn next_failure(net: &mut Network, node: &Node) -> Failure {
    loop {
        let event = net.run_until(|net| net[node.host].poll_event(&node.cq)).unwrap();
        if let Event::Failed(_, failure) = event {
            return failure;
        }
    }
}

#[test]
fn a_transfer_outlasts_a_cut_whenever_it_comes_and_goes_on_soon_after_it() {
    for (verb, moment) in VERBS.into_iter().flat_map(|verb| (0..24).map(move |it| (verb, it))) {
        let mut star = star(moment, 1, |settings, _| settings.selective = moment % 2 == 0);
        let (transfer, cut) =
            (star.start(0, verb, LEN), seconds([10, 10, 19][moment as usize % 3]));
        star.net.run_for(Duration::from_nanos(1700 * moment));
        star.net.outage(star.hub.host, cut);
        let time = star.finish(transfer).unwrap();
        assert!(cut < time && time < cut + Duration::from_millis(1300), "{verb:?}: {time:?}");
        assert_eq!(held(&star.net[star.hub.host]), [0; 4]);
    }
}

#[test]
fn a_negotiation_outlasts_a_cut_but_not_its_peer() {
    for (cut, limit) in [(10, 10..12), (100, 20..30)] {
        let mut net = network(1);
        net.tap(move |now, frame| {
            let is_offer = frame.bytes[0] == 0x13;
            let is_cut = now.as_nanos() < cut * 1_000_000_000;
            if is_offer && is_cut { Verdict::Drop } else { Verdict::Pass }
        });
        let mut star = Star::dialled(net, &Dial::DEFAULT, 1, |_, _| ());
        let transfer = star.start(0, Verb::Write, LEN);
        let failure = star.finish(transfer).err();
        assert_eq!(failure, (cut == 100).then_some(Failure::RetryExceeded));
        assert_eq!(star.hub.counters(&star.net).tid_segments, if cut == 100 { 0 } else { 21 });
        assert!(limit.contains(&(star.net.now().as_nanos() / 1_000_000_000)));
    }
}

#[test]
fn either_end_of_a_transfer_finds_its_peer_dead_after_20_to_30_seconds() {
    // Those that wait for a grant find out no later than those that have one.
    for (verb, hub_dies) in [(Verb::Write, true), (Verb::Write, false), (Verb::Read, false)] {
        let mut star = star(1, 60, scarce);
        let _transfers: Vec<_> = (0..60).map(|spoke| star.start(spoke, verb, LEN)).collect();
        star.net.run_for(Duration::from_micros(20));
        let (Star { net, hub, spokes }, mut times) = (&mut star, Vec::new());
        let start = net.now();
        spokes.iter().for_each(|spoke| net.partition(spoke.node.host, hub.host));
        for spoke in spokes {
            let survivor = if hub_dies { &spoke.node } else { &*hub };
            assert_eq!(next_failure(net, survivor), Failure::RetryExceeded);
            times.push(net.now().since(start));
        }
        assert!(seconds(20) < times[0] && times[59] < seconds(30), "{verb:?}: {times:?}");
        assert!(hub_dies || net[hub.host].tid_usage() == Default::default());
    }
}

#[test]
fn so_it_does_on_ethernet_where_each_resend_waits_for_the_neighbour() {
    for (verb, idle) in VERBS.into_iter().flat_map(|verb| [(verb, 0), (verb, 35), (verb, 50)]) {
        let mut star = star(idle, 1, |_, _| ());
        let hosts = [star.hub.host, star.spokes[0].node.host];
        for host in hosts {
            let config = ethernet::Config::new(Mac([2, 0, 0, 0, 0, host.0 as u8]));
            star.net.host(host).interface = Some(Interface::new(config));
        }
        star.net.run_for(seconds(idle));
        star.net.outage(hosts[0], seconds(600));
        let (start, transfer) = (star.net.now(), star.start(0, verb, LEN));
        assert_eq!(star.finish(transfer), Err(Failure::RetryExceeded));
        let time = star.net.now().since(start);
        assert!(seconds(20) < time && time < seconds(30), "{verb:?} from {idle} s: {time:?}");
    }
}

#[test]
fn an_application_s_own_retries_or_timeout_hold_to_the_letter() {
    // Each waits once, twice, and from then on four times its timeout.
    for (lifetime, retries, code, waits) in [(16, 2, 14, 7), (10, 6, 14, 23), (900, 6, 20, 23)] {
        for verb in VERBS {
            let mut dial = Dial::DEFAULT;
            (dial.packet_lifetime, dial.retries) = (Duration::from_millis(lifetime), retries);
            let mut star = Star::dialled(Network::new(1), &dial, 1, |_, _| ());
            star.net.settle().unwrap();
            star.net.partition(star.hub.host, star.spokes[0].node.host);
            let (start, transfer) = (star.net.now(), star.start(0, verb, 1));
            assert_eq!(star.finish(transfer), Err(Failure::RetryExceeded));
            let time = star.net.now().since(start);
            assert_eq!(time, Duration::from_nanos(waits * (4096 << code)), "{verb:?}");
        }
    }
}

#[test]
fn nothing_is_resent_on_a_clean_long_path() {
    for (verb, one_way) in VERBS.into_iter().flat_map(|verb| [(verb, 50), (verb, 100)]) {
        let mut net = network(1);
        net.link.latency = Duration::from_millis(one_way);
        let mut star = Star::dialled(net, &Dial::DEFAULT, 1, |_, _| ());
        star.net.run_for(seconds(1));
        // The longest crosses a sync point.
        for len in [1, LEN, 2100 * 256, 1] {
            star.transfer(0, verb, len);
        }
        assert_eq!(star.recoveries(), 0, "{verb:?}, {one_way} ms");
    }
}

#[test]
fn the_waits_catch_up_with_a_path_that_is_longer_than_all_of_them() {
    for verb in VERBS {
        let mut star = star(1, 1, |_, _| ());
        star.transfer(0, verb, LEN);
        star.net.link.latency = Duration::from_millis(350);
        let recoveries = [(); 2].map(|()| {
            (0..3).for_each(|_| _ = star.transfer(0, verb, LEN));
            star.recoveries()
        });
        assert!(recoveries[0] != 0 && recoveries[1] == recoveries[0], "{verb:?}: {recoveries:?}");
    }
}

#[test]
fn a_lone_sender_keeps_most_of_the_link_at_one_percent_loss() {
    for verb in VERBS {
        let mut star = star(1, 1, |settings, _| settings.segment = 16 << 10);
        star.net.link.bits_per_second = 1_000_000_000;
        let clean = star.transfer(0, verb, 2 << 20);
        star.net.faults = Faults::loss(0.01);
        let share = clean.div_duration_f64(star.transfer(0, verb, 2 << 20));
        assert!(share >= 0.8, "{verb:?}: {share}");
    }
}

#[test]
fn peers_that_are_cut_off_delay_a_live_one_briefly_and_go_on_when_they_are_back() {
    for (verb, (absent, limit_ms)) in
        VERBS.into_iter().flat_map(|verb| [(verb, (2, 600)), (verb, (40, 3000))])
    {
        let mut star = star(1, absent + 1, scarce);
        let live = usize::from(absent);
        let stalled: Vec<_> = (0..live).map(|spoke| star.start(spoke, verb, LEN)).collect();
        star.net.run_for(Duration::from_micros(20));
        (0..live).for_each(|spoke| star.net.outage(star.spokes[spoke].node.host, seconds(10)));
        let waited = star.transfer(live, verb, LEN);
        assert!(waited < Duration::from_millis(limit_ms), "{verb:?}, {absent}: {waited:?}");

        star.net.run_for(seconds(3));
        assert_eq!(held(&star.net[star.hub.host]), [0; 4]);
        assert!(star.transfer(live, verb, LEN) < Duration::from_millis(1));
        stalled.into_iter().for_each(|transfer| _ = star.finish(transfer).unwrap());
        assert_eq!(held(&star.net[star.hub.host]), [0; 4]);
    }
}

#[test]
fn a_sender_that_is_heard_but_cannot_hear_holds_one_segment_at_most() {
    let mut star = star(1, 1, |_, _| ());
    star.net.cut(star.hub.host, star.spokes[0].node.host);
    let transfer = star.start(0, Verb::Write, LEN);
    star.net.run_for(seconds(1));
    let entries = (0..90).map(|_| {
        star.net.run_for(Duration::from_millis(100));
        star.net[star.hub.host].tid_usage().entries
    });
    assert_eq!(entries.max(), Some(1));
    star.net.heal();
    star.finish(transfer).unwrap();
}

#[test]
fn a_transfer_whose_data_alone_is_lost_fails_in_the_end() {
    for verb in VERBS {
        let mut star = star(1, 1, |_, _| ());
        star.net.tap(|_, frame| match message(frame) {
            Some((Message::WriteData { .. } | Message::ReadResponse(_), _)) => Verdict::Drop,
            _ => Verdict::Pass,
        });
        let (start, _transfer) = (star.net.now(), star.start(0, verb, LEN));
        assert_eq!(next_failure(&mut star.net, &star.hub), Failure::RetryExceeded);
        assert!(star.net.now().since(start) < seconds(30), "{verb:?}");
    }
}

/// The slow one takes over a minute for one segment, and hears nothing meanwhile. The others wait
/// for that long: one for its first grant, and one to have its grants back after a cut.
#[test]
fn neither_a_long_transfer_nor_a_long_wait_is_taken_for_a_death() {
    for verb in VERBS {
        let mut star = star(1, 3, |settings, _| {
            (settings.segment, settings.budget) = (16 << 10, 16 << 10);
        });
        let cut_off = star.start(0, verb, 16 << 10);
        star.await_grant();
        star.net.run_for(Duration::from_micros(7));
        star.net.outage(star.spokes[0].node.host, seconds(10));
        let Spoke { node, conn, .. } = &star.spokes[1];
        star.net[node.host].set_rate_limit(conn.qp(), Some(Rate::from_kbit_per_s(2))).unwrap();
        let slow = star.start(1, verb, 16 << 10);
        star.net.run_for(seconds(10));
        let late = star.start(2, verb, 16 << 10);
        assert!(star.finish(slow).unwrap() > seconds(60), "{verb:?}");
        for transfer in [cut_off, late] {
            assert!(star.finish(transfer).unwrap() < Duration::from_millis(1), "{verb:?}");
        }
    }
}

/// The hub's other queue pairs keep the link's budget spent, and each grant takes a turn on the link.
#[test]
fn a_queue_pair_that_is_busy_granting_keeps_its_place_in_the_link_s_line() {
    let mut star = star(1, 41, |settings, _| settings.threshold = 1 << 20);
    let Star { net, hub, spokes } = &mut star;
    net.link.bits_per_second = 1_000_000_000;
    net.tap(|_, frame| {
        let is_near = [100, 1].map(|it| address(it, false)).contains(&frame.envelope.destination);
        Verdict::Delay(Duration::from_millis(if is_near { 0 } else { 5 }))
    });
    for Spoke { node, at_hub, .. } in &spokes[1..] {
        let region = node.grant(net, zeros(200_000));
        net[hub.host].post(at_hub.qp(), Work::write(zeros(200_000), region.remote())).unwrap();
    }
    let _inbound = star.start(0, Verb::Write, 8 << 20);
    star.net.run_for(Duration::from_millis(12));
    let Star { net, hub, spokes } = &mut star;
    let (region, start) = (spokes[0].node.grant(net, zeros(8)), net.now());
    net[hub.host].post(spokes[0].at_hub.qp(), Work::write(zeros(8), region.remote())).unwrap();
    assert_eq!(hub.done(net).qp, spokes[0].at_hub.id());
    // One round of the line takes up to four round trips.
    assert!(net.now().since(start) < Duration::from_millis(25), "{:?}", net.now().since(start));
}

#[test]
fn mixed_work_arrives_once_and_in_order_through_outages() {
    for seed in seeds(20) {
        let mut traffic = Traffic::with_tid(seed);
        traffic.net.faults = Faults { loss: 0.01, duplication: 0.02, ..Faults::NONE };
        (0..3).for_each(|_| traffic.connect(40, Recovery::DEFAULT, false));
        let mut rng = SimRng::seed_from_u64(traffic.choices.seed());
        let (mut ends, mut rest) = (traffic.net.now(), 0u32);
        // Each outage is followed by enough packets for every connection to get somewhere.
        traffic.net.tap(move |now, _| {
            rest = rest.saturating_sub((ends <= now).into());
            if rest == 0 {
                ends = now + Duration::from_millis(rng.random_range(400..3000));
                rest = rng.random_range(300..900);
            }
            if now < ends { Verdict::Drop } else { Verdict::Pass }
        });
        traffic.run();
        assert!(traffic.connections.iter().all(|it| it.failure.is_none()), "seed {seed}");
        assert_eq!(traffic.hosts.map(|host| held(&traffic.net[host])), [[0; 4]; 2]);
        traffic.finish();
    }
}

/// A plain WRITE takes a share of the link's budget for a whole burst, and a TID WRITE follows it.
#[test]
fn a_queue_pair_holds_none_of_the_link_s_budget_while_tid_rdma_has_its_send_queue() {
    let mut star = star(1, 1, |settings, _| settings.threshold = 4096);
    let [short, long] = [8, LEN].map(|len| star.start(0, Verb::Write, len));
    let sender = star.spokes[0].node.host;
    star.net.run_for(Duration::from_micros(1));
    assert!(!star.net[sender].backend().is_budget_unused());
    star.finish(short).unwrap();
    while star.hub.counters(&star.net).tid_segments != 21 {
        assert!(star.net[sender].backend().is_budget_unused());
        star.net.advance(star.net.now() + seconds(1));
    }
    star.finish(long).unwrap();
}
