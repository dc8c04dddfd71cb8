//! Two nodes that meet, race, restart and die.

use std::time::Duration;

use keyway::lnet::{Errno, Event, Failure, Reason};
use keyway::{CloseReason, Error};

use crate::world::{A, B, Setup, THERE, World, address, pattern, zeros};

#[test]
fn nodes_that_dial_each_other_at_once_both_come_up() {
    for (setup, connections) in [(Setup::KEYWAY, 2), (Setup::KEYWAY, 1), (Setup::PLAIN, 2)] {
        for lead in [0, 2, 6, 11, 20] {
            for [first, second] in [[A, B], [B, A]] {
                println!("{setup:?}, {connections} connections, {first} leads by {lead} µs");
                let mut world = World::new(0, &[Setup { connections, ..setup }; 2]);
                let early = world[first].connect(address(second)).unwrap();
                world.run_for(Duration::from_micros(lead));
                let late = match world[second].connect(address(first)) {
                    Ok(late) => world.outcome(second, late).unwrap(),
                    Err(error) => {
                        assert_eq!(error, Error::InUse);
                        world.accepted(second)
                    }
                };
                let early = world.outcome(first, early).unwrap();
                world.run_for(Duration::from_secs(60));
                for (node, peer) in [(first, early), (second, late)] {
                    world.ping(node, &peer);
                }
                world.audit();
            }
        }
    }
}

#[test]
fn a_node_that_restarts_is_let_in_once_its_old_self_has_gone() {
    let (mut world, [_, old]) = World::pair(0, Setup { connections: 1, ..Setup::KEYWAY });
    world[B].get(&old, THERE, zeros(9000)).unwrap();
    let _unanswered = world.get_request(A);
    world.restart(A, Setup { incarnation: 2, ..Setup::KEYWAY });

    world.dial(A, B).unwrap();
    assert_eq!(world.done(B).result, Err(Failure::Down(Reason::Restarted)));
    assert_eq!(world.down(B), Reason::Restarted);
    let new = world.accepted(B);
    assert_eq!(world[B].put(&old, THERE, zeros(1)).unwrap_err().why, Error::Expired);
    world.ping(B, &new);
    world.audit();
}

#[test]
fn a_node_that_restarts_while_idle_is_let_in_long_before_the_keep_alive() {
    let (mut world, _) = World::pair(0, Setup { connections: 1, ..Setup::KEYWAY });
    for incarnation in 2..5 {
        world.restart(A, Setup { incarnation, ..Setup::KEYWAY });
        world.within(2.5, |world| world.dial(A, B)).unwrap();
        assert_eq!(world.down(B), Reason::Restarted);
        let _new = world.accepted(B);
    }
    world.audit();
}

#[test]
fn keep_alive_finds_a_peer_that_died_while_idle() {
    let (mut world, _) = World::pair(0, Setup::KEYWAY);
    world.restart(B, Setup::KEYWAY);
    let silence = CloseReason::Failed(keyway::Failure::RetryExceeded);
    assert_eq!(world.down(A), Reason::Closed(silence));
    world.audit();
}

#[test]
fn a_peer_that_takes_no_more_messages_is_given_up() {
    let (mut world, _) = World::pair(0, Setup { depth: 1, ..Setup::KEYWAY });
    // Its NIC lives on, and runs out of receives.
    world.nodes[B].is_stopped = true;
    world.run_for(Duration::from_secs(499));
    assert!(world.nodes[A].events.is_empty());
    assert_eq!(world.down(A), Reason::TimedOut);
}

#[test]
fn nobody_at_the_address_or_the_port_is_an_error() {
    let mut world = World::new(0, &[Setup::KEYWAY]);
    assert_eq!(world.dial(A, B).unwrap_err(), Reason::Closed(CloseReason::Unreachable));
    world.add_host(B);
    assert!(matches!(world.dial(A, B), Err(Reason::Closed(CloseReason::Rejected { .. }))));
    world.audit();
}

#[test]
fn a_request_that_is_dropped_is_refused_in_time() {
    for len in [10, 9000] {
        let (mut world, [peer, _]) = World::pair(0, Setup::KEYWAY);
        world[A].put(&peer, THERE, zeros(len)).unwrap();
        let request = world.put_request(B);
        assert_eq!(world.done(A).result, Err(Failure::Refused(Errno::TIMED_OUT)));
        world[A].put(&peer, THERE, zeros(len)).unwrap();
        let next = world.put_request(B);
        let late = world[B].accept(request, zeros(7)).unwrap_err();
        assert_eq!((late.why, late.back.len()), (Error::Expired, 7));
        world[B].refuse(next, Errno::DENIED);
        assert_eq!(world.done(A).result, Err(Failure::Refused(Errno::DENIED)));
        world.audit();
    }
}

/// The cut comes at every stage of every kind of transfer, some of which are still queued.
#[test]
fn a_cut_or_a_close_at_any_moment_returns_every_buffer_before_the_peer_goes() {
    for (setup, is_cut) in
        [Setup::KEYWAY, Setup::PLAIN].into_iter().flat_map(|s| [(s, true), (s, false)])
    {
        for moment in (0..).step_by(3) {
            let (mut world, [peer, _]) = World::pair(0, Setup { depth: 3, ..setup });
            for len in [20_000, 10, 20_000] {
                world[A].put(&peer, THERE, pattern(len, 0)).unwrap();
                world[A].get(&peer, THERE, zeros(len)).unwrap();
            }
            let (mut lent, mut failed, mut gone, mut peer) = ([6, 0], 0, [false; 2], Some(peer));
            let end = world.net.now() + Duration::from_micros(moment);
            world.run_until(|world| {
                if let Some(peer) = peer.take_if(|_| world.net.now() >= end) {
                    let [a, b] = [A, B].map(|node| world.nodes[node].host);
                    if is_cut { world.net.partition(a, b) } else { world[A].close(peer) }
                }
                for node in [A, B] {
                    while let Some(event) = world.nodes[node].events.pop_front() {
                        let (lnet, whole) = (&mut world[node], pattern(20_000, 0));
                        match event {
                            Event::Put(put) => {
                                lent[node] += i32::from(lnet.accept(put, zeros(20_000)).is_ok())
                            }
                            Event::Get(get) => {
                                lent[node] += i32::from(lnet.reply(get, whole).is_ok())
                            }
                            Event::Done(done) => {
                                lent[node] -= 1;
                                failed += u32::from(done.result.is_err());
                                let len = done.result.unwrap_or(0);
                                assert!(done.buffer[..len] == whole[..len], "a false success");
                            }
                            Event::Down(..) => gone[node] = lent[node] == 0,
                            other => panic!("{other:?}"),
                        }
                    }
                }
                (gone == [true; 2]).then_some(())
            });
            world.audit();
            if failed == 0 {
                // The link alone needs this long for one direction's bytes.
                assert!(moment > 12, "nothing was under way after {moment} µs");
                break;
            }
        }
    }
}
