//! Duplicates and losses when one side has forgotten the other: prevented, or else reported.

use std::time::Duration;

use keyway::Conn;
use keyway::state::Up;
use keyway_harness::sim::HostId;

use crate::raw;
use crate::world::{A, B, Bytes, PORT, Setup, World, ipv4, zeros};

const MS: Duration = Duration::from_millis(1);

/// One connection of a peer that behaves as Linux does. Each datagram holds its own number.
fn connect_and_send(world: &mut World, host: HostId, resent: &[u8], new: &[u8]) -> Conn<Up> {
    let conn = raw::connect(world, host, &[numbered(resent, true), numbered(new, false)].concat());
    world.run_for(10 * MS);
    conn
}

fn numbered(numbers: &[u8], is_resent: bool) -> Vec<Bytes> {
    numbers.iter().map(|&number| raw::numbered(number, is_resent)).collect()
}

/// The first byte of each datagram that is waiting, and whether it may be a repeat.
fn arrivals(world: &mut World, node: usize) -> Vec<(u8, bool)> {
    std::iter::from_fn(|| world[node].recv().map(|it| (it.bytes[0], it.maybe_repeated))).collect()
}

/// Has `A`, with one row, take a datagram from `B` without being able to acknowledge it. Then so
/// many other peers use the row, before `B` is heard again.
fn reuse_the_row(remembered_peers: usize, others: usize) -> World {
    let mut world = World::pair(1, |_, setup| {
        setup.capacity.connections = 1;
        setup.capacity.remembered_peers = remembered_peers;
    });
    world.deliver(B, &[1]);
    world.settle();
    let (a, b) = (world[A].host, world[B].host);
    world.net.cut(a, b);
    world.deliver(B, &[2]);
    world.net.partition(a, b);
    for number in 2..2 + others {
        let other = world.add(Setup::at(ipv4(number)));
        world.send_to(other, (ipv4(A), PORT).into(), zeros(1)).unwrap();
        world.receive(A);
        world.until(|world| world[other].sent.pop().map(drop));
        world.restart(other);
    }
    world.until(|world| world[B].downs.pop());
    world.net.heal();
    world.send(B, Bytes::from([3]));
    world.settle();
    world
}

#[test]
fn a_peer_whose_row_was_reused_has_nothing_repeated() {
    for others in 1..=3 {
        let mut world = reuse_the_row(3, others);
        assert_eq!(arrivals(&mut world, A), [(3, false)]);
        assert_eq!((world[A].maybe_repeated, world[A].maybe_lost), (0, 0));
    }
}

#[test]
fn a_peer_that_has_been_forgotten_has_its_repeats_marked() {
    let mut world = reuse_the_row(3, 4);
    assert_eq!(arrivals(&mut world, A), [(2, true), (3, false)]);
    assert_eq!(world[A].maybe_repeated, 1);
}

#[test]
fn what_is_resent_to_a_restarted_endpoint_is_marked() {
    let mut world = World::pair(1, |_, _| ());
    world.deliver(B, &[1]);
    world.settle();
    world.net.cut(world[A].host, world[B].host);
    world.deliver(B, &[2]);
    world.restart(A);
    world.net.heal();
    world.until(|world| (world[A].maybe_repeated > 0).then_some(()));
    world.send(B, Bytes::from([3]));
    world.settle();
    assert_eq!(arrivals(&mut world, A), [(2, true), (3, false)]);
}

#[test]
fn a_restarted_linux_loses_nothing_when_its_first_copies_are_lost() {
    // The last has had its first message cancelled, or has lost it with its READ or WRITE.
    for resent in [&[1][..], &[1, 2, 3, 4], &[2, 3]] {
        let (mut world, host) = raw::world(|_| ());
        let _first_life = connect_and_send(&mut world, host, &[], &[1, 2, 3]);
        assert_eq!(arrivals(&mut world, A).len(), 3);

        let _all_lost = connect_and_send(&mut world, host, &[], &[]);
        let _again = connect_and_send(&mut world, host, resent, &[5]);
        let expected = resent.iter().map(|&number| (number, true)).chain([(5, false)]);
        assert_eq!(arrivals(&mut world, A), Vec::from_iter(expected));
        assert_eq!((world[A].rds.counters().duplicates, world[A].maybe_lost), (0, 0));
    }
}

#[test]
fn what_linux_resends_on_the_very_next_connection_is_a_duplicate() {
    let (mut world, host) = raw::world(|_| ());
    let _first = connect_and_send(&mut world, host, &[], &[1, 2]);
    let _second = connect_and_send(&mut world, host, &[1], &[]);
    let _third = connect_and_send(&mut world, host, &[1, 2, 3], &[4]);
    assert_eq!(arrivals(&mut world, A), [1, 2, 3, 4].map(|number| (number, false)));
    assert_eq!((world[A].maybe_repeated, world[A].maybe_lost), (0, 0));
}

#[test]
fn a_resend_that_either_life_of_linux_could_have_made_is_reported() {
    for (acknowledged, unacknowledged, expected, events) in [
        (&[][..], &[1, 2][..], &[(1, true), (2, true), (4, false)][..], (true, false)),
        (&[1], &[2, 3], &[(4, false)], (false, true)),
    ] {
        let (mut world, host) = raw::world(|_| ());
        let first = connect_and_send(&mut world, host, &[], acknowledged);
        world.net.cut(world[A].host, host);
        raw::post(&mut world, host, &first, &numbered(unacknowledged, false));
        world.run_for(10 * MS);
        assert_eq!(arrivals(&mut world, A).len(), acknowledged.len() + unacknowledged.len());
        world.until(|world| world[A].downs.pop());
        world.net.heal();

        let _silent = connect_and_send(&mut world, host, &[], &[]);
        let _again = connect_and_send(&mut world, host, unacknowledged, &[4]);
        assert_eq!(arrivals(&mut world, A), expected);
        assert_eq!((world[A].maybe_repeated > 0, world[A].maybe_lost > 0), events);
    }
}

#[test]
fn requests_that_linux_never_answered_raise_no_doubt() {
    let (mut world, host) = raw::world(|_| ());
    let _first = connect_and_send(&mut world, host, &[], &[1]);
    world.net.partition(world[A].host, host);
    world.send_to(A, (ipv4(B), PORT).into(), zeros(1)).unwrap();
    world.until(|world| (world[A].downs.len() == 3).then_some(()));
    world.net.heal();
    // Nothing listens there, so its requests are now rejected.
    world.until(|world| (world[A].downs.len() == 12).then_some(()));

    let _again = connect_and_send(&mut world, host, &[1], &[2]);
    assert_eq!(arrivals(&mut world, A), [(1, false), (2, false)]);
}
