//! No dead, stopped or slow peer holds up the others, and no slow port its peer's other ports.

use std::net::SocketAddr;
use std::time::Duration;

use keyway::rds::{Message, Reason, Socket, Uses, queue_len};
use keyway::{Access, Error};
use keyway_harness::sim::world::bounded;

use crate::raw::{self, fragment, header};
use crate::world::{A, B, PORT, Setup, World, ipv4, pattern, zeros};

const SECOND: Duration = Duration::from_secs(1);
/// Far less than any timer that could free something.
const AT_ONCE: Duration = Duration::from_millis(100);
const SLOW_PORT: u16 = 9;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    Dead,
    /// Its program no longer runs, but its NIC answers.
    Stopped,
}

/// [`A`], and so many peers that are connected to it.
fn server_and(peers: usize, change: impl FnOnce(&mut Setup)) -> World {
    let (mut world, mut setup) = (World::new(1), Setup::at(ipv4(A)));
    change(&mut setup);
    world.add(setup);
    (0..peers).for_each(|_| assert!(joins_within(&mut world, AT_ONCE)));
    world
}

/// Whether a new peer gets a datagram to [`A`] in `time`.
fn joins_within(world: &mut World, time: Duration) -> bool {
    let peer = world.add(Setup::at(ipv4(world.nodes.len())));
    world.send_to(peer, world[A].address(), zeros(1)).unwrap();
    world.within(time, |world| world[peer].sent.pop()).is_some() && world[A].take().is_some()
}

fn meet(world: &mut World, peer: usize, fate: Fate) {
    world[peer].is_stopped = true;
    if fate == Fate::Dead {
        world.net.partition(world[A].host, world[peer].host);
    }
}

/// Sends until it is refused, but at most `most`, and returns how many were taken.
fn flood(world: &mut World, to: SocketAddr, (len, most): (usize, usize)) -> usize {
    (0..most).take_while(|&number| world.send_to(A, to, pattern(len, number)).is_ok()).count()
}

/// Checks that more datagrams than any table or socket holds arrive in `time`.
#[track_caller]
fn stream(world: &mut World, (from, to): (usize, usize), time: Duration) {
    const COUNT: usize = 600;
    let (address, mut sent, mut received) = (world[to].address(), 0, 0);
    let mut rounds = bounded("time stands still");
    world.within(time, |world| {
        rounds.next();
        while let Some(bytes) = world[to].take() {
            assert!(bytes == pattern(100, received));
            received += 1;
        }
        while sent < COUNT && world.send_to(from, address, pattern(100, sent)).is_ok() {
            sent += 1;
        }
        (received == COUNT).then_some(())
    });
    assert_eq!(received, COUNT);
}

#[test]
fn peers_that_acknowledge_nothing_leave_rows_for_the_messages_of_others() {
    let mut world = server_and(12, |setup| setup.capacity.connections = 12);
    for peer in 1..12 {
        meet(&mut world, peer, [Fate::Dead, Fate::Stopped][peer % 2]);
        let taken = (1..40).map(|port| flood(&mut world, (ipv4(peer), port).into(), (1, 1000)));
        let taken = Vec::from_iter(taken);
        assert!(taken[0] > 0 && (peer > 1 || taken[0] == 256), "{taken:?}");
    }
    stream(&mut world, (A, 12), AT_ONCE);
}

#[test]
fn a_peer_that_stops_in_mid_message_does_not_block_the_socket() {
    // Its datagram leaves room in the socket; then only in the overflow; then nowhere.
    for (len, pages, time) in [(5000, 0, AT_ONCE), (8000, 8, AT_ONCE), (8000, 0, 3 * SECOND)] {
        let (mut world, host) = raw::world(|setup| {
            setup.queue = queue_len(1, 8000);
            setup.capacity.overflow_pages = pages;
        });
        let conn = raw::connect(&mut world, host, &[fragment(header(1, len), &pattern(4096, 0))]);
        let other = world.add(Setup::at(ipv4(2)));
        world.run_for(AT_ONCE);
        stream(&mut world, (other, A), time);
        if time == AT_ONCE {
            let whole = pattern(len as usize, 0);
            raw::post(&mut world, host, &conn, &[fragment(header(1, len), &whole[4096..])]);
            assert!(world.receive(A) == whole);
        }
    }
}

#[test]
fn the_row_of_a_peer_that_has_gone_goes_to_the_next_that_needs_one() {
    for (fate, queued) in [Fate::Dead, Fate::Stopped].into_iter().flat_map(|it| [(it, 0), (it, 3)])
    {
        let mut world = server_and(2, |_| ());
        meet(&mut world, B, fate);
        flood(&mut world, (ipv4(B), PORT).into(), (1, queued));
        let limit = if queued == 0 { 4 * SECOND } else { 6 * SECOND };
        assert!(joins_within(&mut world, limit), "{fate:?} with {queued}");
        assert_eq!(world[A].sent.iter().filter(|(_, result)| result.is_err()).count(), queued);
        assert_eq!(world[2].downs, [], "the live peer lost its connection");
    }
}

#[test]
fn a_patience_that_was_chosen_is_not_cut_short_for_another_peer() {
    let mut world = server_and(2, |setup| setup.config.patience = Some(25 * SECOND));
    meet(&mut world, B, Fate::Dead);
    world.send(A, zeros(1));
    assert!(!joins_within(&mut world, 20 * SECOND));
    world.net.heal();
    world[B].is_stopped = false;
    assert_eq!(world.receive(B), zeros(1));
}

#[test]
fn a_peer_that_has_gone_is_reported_and_its_messages_come_back() {
    for fate in [Fate::Dead, Fate::Stopped] {
        let mut world = server_and(1, |_| ());
        meet(&mut world, B, fate);
        world.send(A, zeros(1));
        assert!(world.within(30 * SECOND, |world| world[A].downs.pop()).is_some(), "{fate:?}");
        let sent = world.within(31 * SECOND, |world| world[A].sent.pop());
        assert!(matches!(sent, Some((_, Err(_)))), "{fate:?}");
    }
}

#[test]
fn a_restarted_peer_gets_in_within_seconds() {
    for queued in [0, 300] {
        let mut world = server_and(1, |_| ());
        world.restart(B);
        flood(&mut world, (ipv4(B), PORT).into(), (5000, queued));
        world.send(B, zeros(1));
        assert!(world.within(4 * SECOND, |world| world[A].take()).is_some());
    }
}

#[test]
fn a_connection_rides_out_a_cut_of_ten_seconds() {
    for (is_busy, credits) in [(false, false), (true, false), (true, true)] {
        let mut world = World::pair(1, |_, setup| setup.config.credits = credits);
        world.deliver(A, b"before");
        let (rds, nic) = world.parts(B);
        let region = rds.lend(nic, zeros(9000), Access::WRITE, Uses::Many).unwrap();
        // A message with a WRITE would fail if its connection ended.
        let send = |world: &mut World| {
            world.send(A, pattern(500_000, 1));
            world.send(A, Message::new(pattern(9, 2)).write(zeros(9000), region.cookie()));
            world.send(B, pattern(500_000, 3));
        };
        if is_busy {
            send(&mut world);
            let start = world.net.tally().sent;
            world.until(|world| (world.net.tally().sent > start + 100).then_some(()));
        }
        world.net.partition(world[A].host, world[B].host);
        world.run_for(10 * SECOND);
        world.net.heal();
        if !is_busy {
            send(&mut world);
        }
        world.settle();
        assert!(world[B].take() == Some(pattern(500_000, 1)));
        assert!(world[A].take() == Some(pattern(500_000, 3)));
        assert_eq!([world[B].take(), world[B].take()], [Some(pattern(9, 2)), None]);
        for node in &mut world.nodes {
            assert_eq!((node.take(), &node.downs[..]), (None, &[][..]));
        }
    }
}

/// Reads so many of [`flood`]'s datagrams from a socket of [`B`]'s, and finds no more.
fn read_flood(world: &mut World, socket: &Socket, (len, count): (usize, usize)) {
    for number in 0..count {
        let is_next = |bytes: &[u8]| *bytes == *pattern(len, number);
        assert!(world.until(|world| Some(is_next(world[B].rds.recv_from(socket)?.bytes))));
    }
    world.settle();
    assert!(world[B].rds.recv_from(socket).is_none());
}

#[test]
fn a_port_that_is_not_read_holds_up_no_other() {
    for (len, most, credits) in [(64, 256, false), (20_000, 256, true), (1 << 20, 5, false)] {
        let mut world = World::pair(1, |_, setup| setup.config.credits = credits);
        let slow = world[B].rds.bind(SLOW_PORT, zeros(queue_len(1, len))).unwrap();
        assert_eq!(flood(&mut world, (ipv4(B), SLOW_PORT).into(), (len, most)), most);
        stream(&mut world, (A, B), AT_ONCE);
        stream(&mut world, (B, A), AT_ONCE);
        world.run_for(100 * SECOND);
        read_flood(&mut world, &slow, (len, most));
        assert!(world.nodes.iter().all(|node| node.downs.is_empty()));
    }
}

#[test]
fn a_sender_that_holds_nothing_back_is_taken_as_far_as_the_overflow_goes() {
    let (mut world, host) = raw::world(|setup| setup.capacity.overflow_pages = 8);
    // Unbinding gives the overflow back.
    for round in [0, 1] {
        let slow = world[A].rds.bind(SLOW_PORT, zeros(queue_len(1, 4000))).unwrap();
        let ports = [&[SLOW_PORT; 9][..], &[PORT, SLOW_PORT, PORT]].concat();
        let sends = (100 * round + 1..).zip(ports).map(|(sequence, port)| {
            let mut header = header(sequence, 4000);
            header.destination.set(port);
            fragment(header, &zeros(4000))
        });
        let _conn = raw::connect(&mut world, host, &Vec::from_iter(sends));
        world.run_for(AT_ONCE);
        assert_eq!([(); 2].map(|()| world[A].take().is_some()), [true, false]);
        world[A].rds.unbind(slow).unwrap();
        world.receive(A);
    }
}

#[test]
fn a_connection_that_sheds_is_not_taken_for_silent() {
    let mut world = World::pair(1, |_, setup| setup.capacity.overflow_pages = 0);
    let slow = world[B].rds.bind(SLOW_PORT, zeros(queue_len(1, 100))).unwrap();
    flood(&mut world, (ipv4(B), SLOW_PORT).into(), (100, 2));
    world.run_for(100 * SECOND);
    assert_eq!(world[A].downs, []);
    read_flood(&mut world, &slow, (100, 2));
    assert_eq!(world[B].downs, [Reason::Overrun]);
}

#[test]
fn what_fits_a_congested_socket_is_acknowledged_before_it_is_read() {
    let mut world = World::pair(1, |_, setup| setup.queue = queue_len(16, 100_000));
    flood(&mut world, (ipv4(B), PORT).into(), (100_000, 16));
    world.settle();
    assert_eq!(world[A].sent.len(), 16);
}

#[test]
fn a_host_that_is_paused_is_the_only_one_refused() {
    let mut world = server_and(2, |_| ());
    for (is_paused, expected) in [(true, Err(Error::Congested)), (false, Ok(()))] {
        world[A].rds.set_paused(ipv4(B), is_paused);
        stream(&mut world, (2, A), AT_ONCE);
        assert_eq!(world.send_to(B, world[A].address(), zeros(1)).map_err(|it| it.why), expected);
    }
    assert_eq!((world.receive(A), world[B].uncongested), (zeros(1), 1));
}
