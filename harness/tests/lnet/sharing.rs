//! A node that has fewer connections than there are peers that want one.

use std::time::Duration;

use keyway::lnet::{Errno, Event, Reason, RejectReason};

use crate::script::*;
use crate::world::{A, B, Setup, THERE, World, address, nid, zeros};

const C: usize = 2;
const D: usize = 3;
const FULL: Reason = Reason::Rejected(RejectReason::NO_RESOURCES);

#[test]
fn a_stopped_peer_makes_way_for_a_newcomer_and_an_idle_one_does_not() {
    for setup in [Setup::KEYWAY, Setup::PLAIN] {
        let mut world = World::new(0, &[setup; 4]);
        let ([idle, _], _) = (world.connect(B, A), world.connect(C, A));
        // More often than there are credits, which the pings must not use up.
        for _ in 0..20 {
            assert_eq!(world.within(0.1, |world| world.dial(D, A)).unwrap_err(), FULL);
            world.run_for(Duration::from_secs(3));
        }
        world.nodes[C].is_stopped = true;
        world.run_for(Duration::from_secs(200));
        assert!(world.nodes.iter().all(|node| node.events.is_empty()));

        world.within(2.5, |world| world.dial(D, A)).unwrap();
        assert!(matches!(world.event(A), Event::Down(gone, Reason::Displaced) if gone == nid(C)));
        assert_eq!(world.accepted(A).nid(), nid(D));
        world.ping(B, &idle);
        world.audit();
    }
}

#[test]
fn a_caller_that_never_finishes_its_handshake_makes_way() {
    let mut world = World::new(0, &[Setup { connections: 1, ..Setup::KEYWAY }; 3]);
    world.net.cut(world.nodes[A].host, world.nodes[B].host);
    let pending = world[B].connect(address(A)).unwrap();
    world.run_for(Duration::from_millis(1));
    world.nodes[B].is_stopped = true;
    world.within(2.5, |world| world.dial(C, A)).unwrap();
    assert_eq!(world.accepted(A).nid(), nid(C));
    world[B].close(pending);
    world.audit();
}

#[test]
fn lustre_is_pinged_as_lctl_would_and_keeps_its_place_by_answering() {
    let mut script = Script::new(Little, &[Setup { connections: 1, ..Setup::KEYWAY }; 2]);
    script.dial(&script.request(8)).unwrap();
    let _lustre = script.world.accepted(A);
    let pending = script.world[B].connect(address(A)).unwrap();
    script.expect(IMMEDIATE, &[&header(OUT, [2, 0], &[0; 16], &[(1 << 63, 8)])]);
    script.send(IMMEDIATE, 1, &[&header(IN, [3, 0], &[0; 16], &[])]);
    assert_eq!(script.world.outcome(B, pending).unwrap_err(), FULL);
    script.world.run_for(Duration::from_secs(60));
    assert!(script.world.nodes[A].events.is_empty());
    script.world.audit();
}

#[test]
fn a_lustre_with_many_connections_gets_half_and_others_get_in_at_once() {
    let mut script = Script::new(Little, &[Setup { connections: 8, ..Setup::KEYWAY }; 5]);
    let answers: Vec<_> = (0..8).map(|_| script.dial(&script.request(8))).collect();
    let reasons: Vec<_> = answers.into_iter().map(|answer| answer.err().map(|it| it[6])).collect();
    assert_eq!(reasons, [[None; 4], [Some(RejectReason::NO_RESOURCES.0); 4]].concat());
    for node in 1..5 {
        script.world.within(0.001, |world| world.dial(node, A)).unwrap();
    }
    script.world.audit();
}

/// A node whose two connections are both the script's. Each of the first `busy` has a request open.
fn taken_by_lustre(busy: usize) -> Script {
    let mut script = Script::new(Little, &[Setup::KEYWAY; 2]);
    for number in 0..2 {
        script.dial(&script.request(8)).unwrap();
        (number == 0).then(|| script.world.accepted(A));
        if number < busy {
            script.send(IMMEDIATE, 0, &[&get(IN, HANDLE, 10)]);
        }
    }
    script.world.run_for(Duration::from_millis(1));
    script
}

#[test]
fn an_idle_second_connection_makes_way_whichever_side_dials() {
    for (from, to) in [(A, B), (B, A)] {
        let Script { mut world, .. } = taken_by_lustre(1);
        let request = world.get_request(A);
        world.within(0.1, |world| world.connect(from, to));
        world[A].reply(request, zeros(10)).unwrap();
        assert_eq!(world.done(A).result, Ok(10), "the busy connection is untouched");
        world.audit();
    }
}

#[test]
fn a_busy_second_connection_has_two_seconds_and_its_peer_cannot_take_it_back() {
    let mut script = taken_by_lustre(2);
    let requests = [(); 2].map(|()| script.world.get_request(A));
    let (pending, started) = (script.world[B].connect(address(A)).unwrap(), script.world.net.now());
    while script.world.nodes[B].events.is_empty() {
        script.dial(&script.request(8)).unwrap_err();
        script.all_sent();
    }
    assert_eq!(script.world.net.now().since(started).as_secs(), 2);
    let peer = script.world.outcome(B, pending).unwrap();
    assert_eq!(script.world.accepted(A).nid(), nid(B), "Lustre is still up");
    requests.into_iter().for_each(|request| script.world[A].refuse(request, Errno::IO));
    script.world[B].put(&peer, THERE, zeros(1)).unwrap();
    assert_eq!(script.world.put_request(A).peer(), nid(B));
}
