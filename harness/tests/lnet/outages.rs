//! Cuts, deaths and restarts in mid-transfer, under the default settings.

use std::time::Duration;

use keyway::lnet::{Event, Failure, MAX_TRANSFER, Peer, Reason};
use keyway::state::Up;
use keyway_harness::sim::Verdict;

use crate::script::*;
use crate::world::{A, B, Setup, THERE, World, pattern, zeros};

const MIB: usize = MAX_TRANSFER as usize;

/// Each kind of transfer from `A` to `B`, with `B` about to answer it.
fn each_transfer(test: impl Fn(World, Peer<Up>, &mut dyn FnMut(&mut World))) {
    for setup in [Setup::KEYWAY, Setup::PLAIN] {
        for (is_put, len) in [(true, 10), (true, MIB), (false, 10), (false, MIB)] {
            println!("{setup:?}, {len} bytes, a PUT: {is_put}");
            let (mut world, [peer, _]) = World::pair(0, setup);
            match is_put {
                true => world[A].put(&peer, THERE, pattern(len, 0)).unwrap(),
                false => world[A].get(&peer, THERE, zeros(len)).unwrap(),
            }
            let mut request = Some(world.event(B));
            world.run_for(Duration::from_secs(1));
            test(world, peer, &mut |world| {
                match request.take().unwrap() {
                    Event::Put(put) => world[B].accept(put, zeros(len)).unwrap(),
                    Event::Get(get) => world[B].reply(get, pattern(len, 0)).unwrap(),
                    other => panic!("{other:?}"),
                }
                // A large transfer is then under way.
                world.run_for(Duration::from_micros(if len == MIB { 100 } else { 0 }));
            });
        }
    }
}

#[test]
fn a_transfer_rides_out_a_cut_of_ten_seconds() {
    each_transfer(|mut world, peer, answer| {
        answer(&mut world);
        world.net.outage(world.nodes[B].host, Duration::from_secs(10));
        world.run_for(Duration::from_secs(9));
        for done in [world.done(A), world.done(B)] {
            assert!(
                done.result.is_ok() && done.buffer == pattern(done.buffer.len(), 0),
                "{done:?}"
            );
        }
        world.ping(A, &peer);
        world.audit();
    });
}

#[test]
fn a_transfer_that_only_waits_reports_a_dead_peer_within_30_seconds() {
    each_transfer(|mut world, _, _| {
        world.restart(B, Setup::KEYWAY);
        let done = world.within(30.0, |world| world.done(A));
        assert!(matches!(done.result, Err(Failure::Down(Reason::Closed(_)))), "{done:?}");
        world.audit();
    });
}

#[test]
fn a_node_that_restarts_in_mid_transfer_is_let_in_within_a_few_seconds() {
    each_transfer(|mut world, _, answer| {
        answer(&mut world);
        world.restart(A, Setup { incarnation: 2, ..Setup::KEYWAY });
        world.within(3.5, |world| world.dial(A, B)).unwrap();
        // A small PUT is taken at once.
        let ended = world.done(B).result;
        assert!(matches!(ended, Ok(10) | Err(Failure::Down(Reason::Restarted))), "{ended:?}");
        assert_eq!(world.down(B), Reason::Restarted);
        world.audit();
    });
}

/// Says that the script has restarted, and leaves its connection as it is.
fn forge(script: &mut Script) {
    let ends = [[LUSTRE[0], LUSTRE[1] + 1], [KEYWAY[0], 0]];
    script.dial(&Little.message(ends, CONNREQ, &[&Little.terms(8, 257)])).unwrap_err();
}

#[test]
fn a_forged_restart_ends_no_connection_whose_writes_are_slow() {
    let (mut script, _) = Script::connected(Little, 8);
    let sink = script.grant(MIB).remote();
    let sink = Little.descriptor(sink.rkey, &[(sink.address, MIB as u64)]);
    // Each WRITE takes longer than an idle connection is given.
    for (latency, at_least) in [(120, 2), (200, 3), (300, 4)] {
        script.world.net.link.latency = Duration::from_millis(latency);
        script.send(GET_REQ, 0, &[&get(IN, HANDLE, MIB as u64), COOKIE, &sink]);
        let (request, started) = (script.world.get_request(A), script.world.net.now());
        script.world[A].reply(request, pattern(MIB, 0)).unwrap();
        forge(&mut script);
        assert_eq!(script.world.done(A).result, Ok(MIB));
        assert!(script.world.net.now().since(started).as_secs() >= at_least);
        script.all_sent();
    }
}

#[test]
fn a_forged_restart_ends_no_connection_because_this_side_pauses() {
    let (mut script, _) = Script::connected(Little, 8);
    // The probe is lost, and then nothing runs here for longer than the peer is given.
    script.world.net.tap(|_, frame| match frame.cm() {
        Some(_) => Verdict::Pass,
        None => Verdict::Drop,
    });
    forge(&mut script);
    script.world.net.untap();
    script.world.net.jump_to(script.world.net.now() + Duration::from_secs(5));
    script.world.run_for(Duration::from_secs(60));
    assert!(script.world.nodes[A].events.is_empty(), "{:?}", script.world.nodes[A].events);
}
