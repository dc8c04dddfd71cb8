//! The course of a soak run, whatever the protocol: a storm of faults, and then the calm.

use std::time::Duration;

use super::trials;
use crate::sim::network::{Bottleneck, Faults};
use crate::sim::world::{Count, Counts, FOR_EVER, Fabric, OtherUser, Recovers, World};

/// The most steps in a storm, which bounds the cost of a run.
const STORM_STEPS: usize = 2600;

pub(super) fn run<F: Fabric, W: Recovers<F>>(mut world: World<F>) -> Counts {
    let mut workload = W::start(&mut world);
    storm(&mut world, &mut workload);
    world.counts[Count::ClockWraps] += u64::from(world.fabric.now() >= world.plan.wrap);

    world.fabric.heal();
    world.fabric.set_faults(Faults::NONE);
    for host in world.hosts() {
        world.fabric.outage(host, Duration::ZERO);
        world.fabric.limit(host, None);
    }
    world.is_asleep.fill(false);
    world.is_healed = true;
    world.until(&mut workload, "the storm's work to end", W::is_quiet);
    world.rest(&mut workload);
    world.is_calm = true;
    workload.prove(&mut world);
    if world.plan.has_defaults {
        trials::outlast_an_outage(&mut world, &mut workload);
        trials::find_a_dead_peer(&mut world, &mut workload);
    }

    world.is_calm = false;
    world.shut_down(workload);
    world.counts
}

/// Random actions, with the plan's faults, partitions, outages, restarts, short rings and full tables.
pub fn storm<F: Fabric, W: Recovers<F>>(world: &mut World<F>, workload: &mut W) {
    let hosts = world.hosts().end;
    let mut others: Vec<Option<OtherUser>> = world.hosts().map(|_| None).collect();
    // Some runs lack some upsets, which lets the others go deeper.
    let [restarts, cuts, crowding, naps] = [(); 4].map(|()| !world.choices.one_in(3));
    let [outages, vanishing, rings] = [2, 4, 3].map(|odds| world.choices.one_in(odds));
    let mut vanished = None;
    world.fabric.set_faults(world.plan.faults);
    let steps_per_action = world.choices.pick(&[12, 24, 24, 72]);
    for _ in 0..STORM_STEPS / steps_per_action {
        let host = world.choices.below(hosts);
        let peer = (host + world.choices.within(1..=hosts - 1)) % hosts;
        match world.choices.below(40) {
            0 if restarts => {
                world.counts[Count::Restarts] += 1;
                others[host] = None;
                world.fabric.restart(host);
                workload.restart(world, host);
            }
            choice @ 1..3 if cuts => {
                world.counts[Count::Partitions] += 1;
                world.fabric.cut(host, peer);
                (choice == 1).then(|| world.fabric.cut(peer, host));
            }
            3..7 if cuts => world.fabric.heal(),
            7..11 if others[host].is_some() => {
                others[host].take().into_iter().for_each(|it| it.free(world.fabric.nic(host)));
            }
            7 if crowding => {
                others[host] = Some(OtherUser::take(world.fabric.nic(host), &mut world.choices));
            }
            choice @ 11..16 if naps => world.is_asleep[host] = choice == 11,
            16 if outages && vanished != Some(host) => {
                world.counts[Count::Outages] += 1;
                let millis = world.choices.pick(&[1, 100, 2000, 2000, 10_000, 25_000]);
                world.fabric.outage(host, Duration::from_millis(millis));
            }
            17 if vanishing && vanished.is_none() && world.choices.flip() => {
                world.counts[Count::Vanishings] += 1;
                vanished = Some(host);
                world.fabric.outage(host, FOR_EVER);
            }
            18 | 19 if rings => {
                let frames = world.choices.pick(&[1, 2, 4, 8]);
                let per_frame = Duration::from_micros(world.choices.pick(&[2, 20, 500]));
                world.fabric.limit(host, Some(Bottleneck::Ring { frames, per_frame }));
            }
            _ => workload.act(world, host, peer),
        }
        let micros = world.choices.pick(&[0, 3, 12, 40, 200, 2000, 80_000, 400_000, 3_000_000]);
        world.pass(workload, Duration::from_micros(micros), steps_per_action);
    }
    for (host, other) in others.into_iter().enumerate() {
        other.into_iter().for_each(|other| other.free(world.fabric.nic(host)));
    }
}
