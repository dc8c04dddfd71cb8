//! What an application can send, and what it gets.

use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use keyway::rds::{Message, Reason, Uses, queue_len};
use keyway::{Access, CloseReason, Error, Failure};

use crate::world::{A, B, PORT, World, ipv4, pattern, zeros};

#[test]
fn every_size_crosses_both_ways_on_every_path() {
    for (ipv6, tos, credits) in
        [(false, 0, false), (false, 40, true), (true, 0, true), (true, 5, false)]
    {
        let mut world = World::pair(1, |node, setup| {
            setup.config.credits = credits;
            if ipv6 {
                setup.config.address =
                    IpAddr::V6(Ipv6Addr::from_bits(0xfd << 120 | (node as u128 + 1)));
            }
        });
        for (from, size) in [0, 1, 4096, 4097, 1 << 20].into_iter().flat_map(|n| [(A, n), (B, n)]) {
            world.send(from, Message::new(pattern(size, from)).tos(tos).tag(size as u64));
            let sender = world[from].address();
            world.until(|world| {
                let datagram = world[1 - from].recv()?;
                assert_eq!((datagram.from, datagram.tos, datagram.truncated), (sender, tos, 0));
                assert!(*datagram.bytes == *pattern(size, from));
                Some(())
            });
            let (message, result) = world.until(|world| world[from].sent.pop());
            assert_eq!((message.tag, message.buffer.len(), result), (size as u64, size, Ok(())));
        }
        assert!(world.nodes.iter().all(|node| node.ups.len() == 1 && node.downs.is_empty()));
    }
}

#[test]
fn a_ping_is_answered_from_port_zero_and_an_unbound_port_swallows() {
    let mut world = World::pair(1, |_, _| ());
    world.send_to(A, (ipv4(B), PORT + 1).into(), zeros(5000)).unwrap();
    world.send_to(A, (ipv4(B), 0).into(), zeros(0)).unwrap();
    let from = world.until(|world| world[A].recv().map(|pong| (pong.from, pong.bytes.len())));
    assert_eq!(from, ((ipv4(B), 0).into(), 0));
    world.settle();
    assert_eq!((world[A].sent.len(), world[B].sent.len()), (2, 0));
    assert_eq!((world[B].rds.counters().unbound, world[B].take()), (1, None));
}

#[test]
fn a_congested_port_refuses_until_it_has_caught_up_and_others_go_on() {
    let mut world = World::pair(1, |_, setup| setup.queue = queue_len(8, 1000));
    let other = world[B].rds.bind(PORT + 1, zeros(100)).unwrap();
    for number in 0..5 {
        world.send(A, pattern(1000, number));
        world.settle();
    }
    let refused = world.send_to(A, world[B].address(), pattern(1000, 5)).unwrap_err();
    assert_eq!((refused.why, &refused.back.buffer), (Error::Congested, &pattern(1000, 5)));
    world.run_for(Duration::ZERO);
    assert!(world.send_to(A, world[B].address(), zeros(1)).is_err());
    assert!(world[A].rds.deadline() > Some(world.net.now()), "a sender that tries again spins");
    world.send_to(A, (ipv4(B), other.port()).into(), zeros(1)).unwrap();
    world.until(|world| world[B].rds.recv_from(&other).map(drop));

    for (number, news) in [(0, 0), (1, 0), (2, 1)] {
        assert_eq!(world[B].take(), Some(pattern(1000, number)));
        world.run_for(Duration::from_millis(10));
        assert_eq!(world[A].uncongested, news);
    }
    world.send(A, refused.back);
    (3..6).for_each(|number| assert_eq!(world.receive(B), pattern(1000, number)));
}

#[test]
fn a_datagram_longer_than_the_whole_queue_says_how_much_is_missing() {
    let mut world = World::pair(1, |_, setup| setup.queue = queue_len(1, 5000));
    world.send(A, pattern(20_000, 0));
    world.settle();
    let datagram = world[B].recv().unwrap();
    assert_eq!((datagram.bytes, datagram.truncated), (&*pattern(5000, 0), 15_000));
}

#[test]
fn a_cookie_is_written_and_read_as_often_as_it_was_lent_for() {
    for uses in [Uses::Once, Uses::Many] {
        let mut world = World::pair(1, |_, _| ());
        let (rds, nic) = world.parts(A);
        let region = rds.lend(nic, zeros(9000), Access::READ | Access::WRITE, uses).unwrap();
        world.send(A, Message::new(zeros(0)).cookie(region.cookie()));
        let cookie = world.until(|world| world[B].recv()?.cookie);

        world.send(B, Message::new(zeros(1)).write(pattern(8000, 7), cookie.plus(1000)));
        assert_eq!(world.until(|world| world[A].recv()?.rdma_done), region.cookie().rkey);
        world.send(B, Message::new(zeros(2)).read(zeros(9000), cookie));
        world.send(B, zeros(3));
        world.settle();

        let expected = [zeros(1000), pattern(8000, 7)].concat();
        let (read, result) = &world[B].sent[1];
        if uses == Uses::Many {
            assert_eq!((read.rdma_buffer.as_deref(), *result), (Some(&*expected), Ok(())));
            assert_eq!(world.receive(A).len(), 2);
        } else {
            assert_eq!(*result, Err(Reason::Closed(CloseReason::Failed(Failure::RemoteAccess))));
            assert!(read.rdma_buffer.is_some());
        }
        assert_eq!(world.receive(A).len(), 3);
        let (rds, nic) = world.parts(A);
        assert!(*rds.reclaim(nic, region).unwrap() == *expected);
    }
}
