//! Connections that come and go, on a network that is worse than the soak's.

use std::net::SocketAddr;
use std::time::Duration;

use keyway::roce::{Capacity, Config};
use keyway::{Access, CloseReason, Dial, Event, Mtu, Offer, QpConfig, Rc, Step};
use keyway_harness::sim::apps::RcApps;
use keyway_harness::sim::audit::Audit;
use keyway_harness::sim::choices::Choices;
use keyway_harness::sim::world::{Count, Extra, Packets, Plan, Workload, World};
use keyway_harness::sim::{Faults, Network, SimRng, Verdict, soak};
use rand::{RngExt, SeedableRng};

use crate::support::mutate::mutate;
use crate::support::{address, seeds};

/// Takes the soak's RC applications through its storm, and returns how many connections came up.
fn churn(seed: u64, is_mutated: bool) -> u64 {
    let (mut choices, mut rng) = (Choices::seeded(seed), SimRng::seed_from_u64(seed));
    let mut plan = Plan::new(&mut choices, false);
    plan.is_hostile = is_mutated;
    plan.faults = Faults { max_delay: plan.faults.max_delay, ..Faults::HOSTILE };
    // A mutated REQ or MRA can ask for timeouts of hours.
    plan.time_limit = Duration::from_secs(1 << 24);
    let mut fabric = Packets::new(&plan, &mut choices, Extra::None);
    fabric.net.tap(move |_, frame| {
        if is_mutated && rng.random_ratio(1, 3) {
            let reach = if rng.random() { 72 } else { 220 };
            mutate(frame, reach, &[0, 1, 0x0100, u32::MAX], &mut rng);
        }
        Verdict::Pass
    });
    let mut world = World::new(fabric, plan, choices, Audit::default());
    let mut apps = RcApps::start(&mut world);
    soak::storm(&mut world, &mut apps);
    // The network has not healed.
    world.shut_down(apps);
    world.counts[Count::Connections]
}

#[test]
fn faults_partitions_and_restarts_leave_every_table_empty() {
    let established: Vec<_> = seeds(60).map(|seed| churn(seed, false)).collect();
    assert!(established.iter().sum::<u64>() > 5 * established.len() as u64, "{established:?}");
}

#[test]
fn mutated_messages_leave_every_table_empty() {
    seeds(60).for_each(|seed| _ = churn(seed, true));
}

#[test]
fn patient_applications_connect_and_disconnect_through_faults() {
    for seed in seeds(200) {
        let mut net = Network::new(seed);
        net.faults = Faults::HOSTILE;
        let addresses = [1, 2].map(|number| SocketAddr::new(address(number, seed % 2 == 1), 7174));
        let [client, server] = addresses.map(|address| net.add(address.ip()));
        let listener = net[server].listen(addresses[1]).unwrap();
        let [ours, theirs] = [client, server].map(|host| {
            let (pd, cq) = (net[host].create_pd().unwrap(), net[host].create_cq().unwrap());
            net[host].open::<Rc>(&QpConfig::new(&pd, &cq), Access::NONE).unwrap()
        });
        let ours = net[client].connect(ours, addresses[1], &Dial::DEFAULT).unwrap();
        let request = net.run_until(|net| net[server].incoming(&listener)).unwrap();
        let theirs = net[server].accept(request, theirs, &Offer::DEFAULT).unwrap();
        let steps = (net.establish(client, ours), net.establish(server, theirs));
        let (Ok(Step::Up(ours)), Ok(Step::Up(theirs))) = steps else { panic!("{steps:?}") };

        let ours = net[client].close(ours).unwrap();
        net.settle().unwrap();
        let theirs = net[server].close(theirs).unwrap();
        assert_eq!(theirs.reason(), CloseReason::Peer);
        assert!(net[client].release(ours).is_ok() && net[server].release(theirs).is_ok());
        assert!(net[server].incoming(&listener).is_none(), "one request made two");
    }
}

#[test]
fn either_side_connects_after_every_restart_though_its_qpns_collide() {
    for restarting in [0, 1] {
        let mut net = Network::new(0);
        let addresses = [1, 2].map(|number| SocketAddr::new(address(number, false), 7174));
        // The larger the table, the fewer of a QPN's bits are random: here 11.
        let mut capacity = Capacity::default();
        capacity.queue_pairs = 1024;
        let hosts @ [client, server] =
            addresses.map(|at| net.add_with(Config::new(at.ip(), Mtu::B1024), capacity).unwrap());
        let start = |nic: &mut keyway_harness::sim::SimNic, at| {
            (nic.create_pd().unwrap(), nic.create_cq().unwrap(), nic.listen::<Rc>(at).unwrap())
        };
        let mut sides = [0, 1].map(|side| start(&mut net[hosts[side]], addresses[side]));
        let mut failures = 0;
        for _ in 0..260 {
            net.restart(hosts[restarting]);
            sides[restarting] = start(&mut net[hosts[restarting]], addresses[restarting]);
            let [ours, theirs] = [0, 1].map(|side| {
                let config = QpConfig::new(&sides[side].0, &sides[side].1);
                net[hosts[side]].open::<Rc>(&config, Access::NONE).unwrap()
            });
            let ours = net[client].connect(ours, addresses[1], &Dial::DEFAULT).unwrap();
            let request = net.run_until(|net| net[server].incoming(&sides[1].2)).unwrap();
            let theirs = net[server].accept(request, theirs, &Offer::DEFAULT).unwrap();
            let steps = (net.establish(client, ours), net.establish(server, theirs));
            failures += usize::from(!matches!(steps, (Ok(Step::Up(_)), Ok(Step::Up(_)))));
        }
        let (survivor, cq) = (&mut net[hosts[1 - restarting]], &sides[1 - restarting].1);
        let events = std::iter::from_fn(|| survivor.poll_event(cq));
        let collisions =
            events.filter(|it| matches!(it, Event::Closed(_, CloseReason::Stale))).count();
        assert!(collisions > 0 && failures == 0, "{failures} failures in {collisions} collisions");
    }
}
