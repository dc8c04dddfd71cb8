//! What the defaults promise, tried on a calm network where nothing else can be to blame.

use std::time::Duration;

use crate::sim::world::{Count, FOR_EVER, Fabric, Recovers, World};

/// The longest outage that a connection must survive.
const LONGEST_OUTAGE: Duration = Duration::from_secs(10);
/// The longest that an application may take to hear of a dead peer.
const LONGEST_SEARCH: Duration = Duration::from_secs(60);

/// The connections that each application holds, by its host and then the peer's.
fn census<F: Fabric, W: Recovers<F>>(world: &mut World<F>, workload: &W) -> Vec<Vec<usize>> {
    let hosts = world.hosts();
    let of = |host| hosts.clone().map(|peer| workload.connections(world, host, peer)).collect();
    hosts.clone().map(of).collect()
}

/// Gives some of the hosts work for their neighbours, and lets a little of it be done.
fn stir<F: Fabric, W: Recovers<F>>(world: &mut World<F>, workload: &mut W) {
    for (host, peer) in world.ring() {
        if world.choices.one_in(3) {
            workload.add_work(world, host, peer);
        }
    }
    let steps = world.choices.below(12);
    world.pass(workload, Duration::from_millis(1), steps);
}

/// Pulls some host's cable at any point in the keepalive's cycle, and perhaps in the middle of work.
/// More work may be added at any time in the `span` that follows. Returns the host.
fn pull_cable<F: Fabric, W: Recovers<F>>(
    world: &mut World<F>,
    workload: &mut W,
    length: Duration,
    span: Duration,
) -> usize {
    let host = world.choices.below(world.hosts().end);
    let [idle, early] = [Duration::from_secs(35), span - Duration::from_millis(1)]
        .map(|most| most * world.choices.within(0..=1000) as u32 / 1000);
    world.wait_out(workload, idle);
    stir(world, workload);
    world.fabric.outage(host, length);
    let end = world.fabric.now() + span;
    world.wait_out(workload, early);
    stir(world, workload);
    world.wait_out(workload, end.since(world.fabric.now()));
    host
}

/// An outage ends no connection, and fails no work.
pub(super) fn outlast_an_outage<F: Fabric, W: Recovers<F>>(world: &mut World<F>, workload: &mut W) {
    let (before, made) = (census(world, workload), world.counts[Count::Connections]);
    let length = LONGEST_OUTAGE / world.choices.pick(&[1, 1, 2, 5]);
    let host = pull_cable(world, workload, length, length);
    world.until(workload, "work that an outage held up", W::is_quiet);
    world.rest(workload);

    let after = census(world, workload);
    let count = |census: &[Vec<usize>]| census.iter().flatten().sum::<usize>() as u64;
    let are_kept = count(&after) == count(&before) + (world.counts[Count::Connections] - made);
    assert!(are_kept, "an outage of {length:?} ended a connection: {before:?}, then {after:?}");
    world.counts[Count::Outlasted] += before[host].iter().sum::<usize>() as u64;
}

/// A host vanishes. Both it and its peers report that in time, and the others stay connected.
///
/// It may stay away to the end of the run, when the tables must be empty with no word from it.
pub(super) fn find_a_dead_peer<F: Fabric, W: Recovers<F>>(world: &mut World<F>, workload: &mut W) {
    world.is_calm = false;
    let before = census(world, workload);
    let dead = pull_cable(world, workload, FOR_EVER, LONGEST_SEARCH);
    let after = census(world, workload);
    for (host, peer) in world.hosts().flat_map(|host| (0..after.len()).map(move |it| (host, it))) {
        let (before, after) = (before[host][peer], after[host][peer]);
        if (host == dead) == (peer == dead) {
            assert!(after >= before, "host {dead} vanished, and {host} lost {peer} as well");
        } else {
            assert!(after == 0, "host {dead} vanished, and a minute on {host} still has {peer}");
            world.counts[Count::FoundDead] += before as u64;
        }
    }

    if world.choices.flip() {
        world.fabric.outage(dead, Duration::ZERO);
        world.until(workload, "work to end once its peer is back", W::is_quiet);
        world.rest(workload);
    }
}
