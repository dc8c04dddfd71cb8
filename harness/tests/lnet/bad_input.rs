//! What a peer gets wrong costs its connection, and nothing else.

use keyway::Rkey;
use keyway::lnet::{Errno, Event, Failure, Peer, ProtocolError as Wrong, Reason};
use keyway::state::Up;
use keyway_harness::sim::SimRng;
use rand::{RngExt, SeedableRng};

use crate::script::*;
use crate::world::{A, B, THERE, zeros};

/// The cookies of the large GET and the large PUT that are open when the bad messages come.
struct Open {
    get: Vec<u8>,
    put: Vec<u8>,
    peer: Peer<Up>,
}

/// A script with two transfers open, to a node that has another peer too.
fn busy(order: Order) -> (Script, Open) {
    let (mut script, peer) = Script::connected(order, 4);
    script.world[A].get_exact(&peer, THERE, zeros(5000)).unwrap();
    let get = script.receive(GET_REQ)[72..80].to_vec();
    script.world[A].put(&peer, THERE, zeros(5000)).unwrap();
    let put = script.receive(PUT_REQ)[72..].to_vec();
    (script, Open { get, put, peer })
}

#[track_caller]
fn costs_the_connection(error: Wrong, messages: impl Fn(Order, &Open) -> Vec<Vec<u8>>) {
    for order in [Little, Big] {
        let (mut script, open) = busy(order);
        let [bystander, _] = script.world.connect(A, B);
        messages(order, &open).into_iter().for_each(|message| script.send_bytes(message));

        let (world, reason, mut buffers) = (&mut script.world, Reason::Protocol(error), 0);
        loop {
            match world.event(A) {
                Event::Done(done) => {
                    assert_eq!(done.result, Err(Failure::Down(reason)));
                    buffers += 1;
                }
                Event::Down(_, found) => break assert_eq!((found, buffers), (reason, 2)),
                _ => {}
            }
        }
        world.ping(A, &bystander);
        script.world.audit();
    }
}

#[track_caller]
fn refused(error: Wrong, message: impl Fn(Order, &Open) -> Vec<u8>) {
    costs_the_connection(error, |order, open| vec![message(order, open)]);
}

fn with(mut message: Vec<u8>, at: usize, bytes: &[u8]) -> Vec<u8> {
    message[at..at + bytes.len()].copy_from_slice(bytes);
    message
}

fn get_into(order: Order, fragments: &[(u64, u64)]) -> Vec<u8> {
    let sink = order.descriptor(Rkey(1), fragments);
    order.message(IN, GET_REQ, &[&get(IN, HANDLE, 9000), COOKIE, &sink])
}

fn noop(order: Order) -> Vec<u8> {
    order.message(IN, NOOP, &[])
}

#[test]
fn a_short_header_is_rejected_not_asserted() {
    for len in [0, 3, 47] {
        refused(Wrong::Short, |order, _| noop(order)[..len].to_vec());
    }
    for claimed in [47, 49, u32::MAX.into()] {
        refused(Wrong::Short, |order, _| with(noop(order), 8, &order.lay(&[(claimed, 4)])));
    }
    refused(Wrong::Short, |order, open| order.message(IN, GET_DONE, &[&open.get, &[0; 3]]));
    refused(Wrong::Short, |order, _| order.message(IN, IMMEDIATE, &[&put(IN, HANDLE, 3), b"ab"]));
}

#[test]
fn a_fragment_count_of_zero_is_rejected_not_asserted() {
    refused(Wrong::FragmentCount, |order, _| get_into(order, &[]));
}

#[test]
fn a_fragment_count_has_a_limit_and_cannot_wrap_past_the_message() {
    refused(Wrong::FragmentCount, |order, _| get_into(order, &[(0, 1); 258]));
    // The third times 12 is 8, in 32 bits.
    for count in [2, 257, 0x1555_5556, u32::MAX.into()] {
        let lie = |order: Order| with(get_into(order, &[(0, 1)]), 132, &order.lay(&[(count, 4)]));
        refused(Wrong::FragmentCount, |order, _| lie(order));
    }
}

#[test]
fn empty_fragments_and_overflow_are_checked() {
    refused(Wrong::EmptyFragment, |order, _| get_into(order, &[(0, 9000), (9000, 0)]));
    refused(Wrong::Overflow, |order, _| get_into(order, &[(u64::MAX - 8998, 9000)]));
    refused(Wrong::Overflow, |order, _| get_into(order, &[(0, 1 << 31), (0, 1 << 31), (0, 9)]));
}

#[test]
fn a_length_beyond_the_offer_or_the_mtu_is_an_error() {
    refused(Wrong::Length, |order, open| {
        order.message(IN, GET_DONE, &[&open.get, &order.status(5001)])
    });
    refused(Wrong::Length, |order, open| {
        order.message(IN, PUT_ACK, &[&open.put, COOKIE, &order.descriptor(Rkey(1), &[(0, 5001)])])
    });
    refused(Wrong::Length, |order, _| {
        order.message(IN, PUT_REQ, &[&put(IN, HANDLE, (1 << 20) + 1), COOKIE])
    });
    refused(Wrong::Length, |order, _| {
        order.message(IN, IMMEDIATE, &[&header(IN, [2, 1], HANDLE, &[]), b"x"])
    });
}

#[test]
fn an_unexpected_nid_or_incarnation_is_rejected_not_asserted() {
    let ends = [Wrong::Source, Wrong::Incarnation, Wrong::Destination, Wrong::Incarnation];
    for (at, error) in (16..).step_by(8).zip(ends) {
        refused(error, |order, _| with(noop(order), at, &[0xFF; 8]));
    }
    for (at, error) in [(48, Wrong::Destination), (56, Wrong::Source)] {
        let small = |order: Order| order.message(IN, IMMEDIATE, &[&put(IN, HANDLE, 0)]);
        refused(error, |order, _| with(small(order), at, &[2]));
    }
}

#[test]
fn a_cookie_that_is_unknown_or_of_another_kind_is_an_error() {
    for kind in [PUT_NAK, PUT_DONE, GET_DONE] {
        refused(Wrong::Cookie, |order, _| order.message(IN, kind, &[COOKIE, &[0; 4]]));
        refused(Wrong::Cookie, |order, open| {
            let cookie = if kind == GET_DONE { &open.put } else { &open.get };
            order.message(IN, kind, &[cookie, &[0; 4]])
        });
    }
    refused(Wrong::Cookie, |order, open| {
        order.message(IN, PUT_ACK, &[&open.get, COOKIE, &order.descriptor(Rkey(1), &[(0, 1)])])
    });
}

#[test]
fn a_cookie_completes_once_and_only_on_its_own_connection() {
    let (mut script, open) = busy(Little);
    script.send(GET_DONE, 0, &[&open.get, &[0; 4]]);
    assert_eq!(script.world.done(A).result, Err(Failure::Short));
    let first = script.conn.take();
    script.dial(&script.request(4)).unwrap();
    script.send(PUT_NAK, 0, &[&open.put, &Little.status(-5)]);
    script.all_sent();
    assert!(script.world.nodes[A].events.is_empty(), "the first connection is untouched");

    script.conn = first;
    script.send(GET_DONE, 0, &[&open.get, &[0; 4]]);
    let reason = Reason::Protocol(Wrong::Cookie);
    assert_eq!(script.world.done(A).result, Err(Failure::Down(reason)));
    assert_eq!(script.world.down(A), reason);
    script.world.audit();
}

#[test]
fn credits_are_counted_both_ways() {
    for credits in [3, 255] {
        refused(Wrong::ExcessCredits, |order, _| with(noop(order), 7, &[credits]));
    }
    costs_the_connection(Wrong::NoCredit, |order, _| vec![get_into(order, &[(0, 9000)]); 5]);
}

#[test]
fn another_magic_version_type_or_checksum_is_an_error() {
    refused(Wrong::Magic, |order, _| with(noop(order), 0, &[0]));
    refused(Wrong::Version(0x1111), |order, _| with(noop(order), 4, &[0x11; 2]));
    refused(Wrong::Type, |order, _| with(noop(order), 6, &[0xD8]));
    refused(Wrong::Type, |order, _| order.message(IN, CONNREQ, &[&order.terms(4, 257)]));
    refused(Wrong::Type, |order, _| order.message(IN, PUT_REQ, &[&get(IN, HANDLE, 1), COOKIE]));
    refused(Wrong::Checksum, |order, _| with(noop(order), 12, &[1]));
}

#[test]
fn whatever_a_peer_sends_each_buffer_comes_back_once() {
    for seed in 0..300 {
        println!("seed {seed}");
        let (rng, order) = (&mut SimRng::seed_from_u64(seed), [Little, Big][seed as usize % 2]);
        let (mut script, open) = busy(order);
        let remote = script.grant(9000).remote();
        let sink = order.descriptor(remote.rkey, &[(remote.address, 99), (remote.address, 4000)]);
        let mut cookies = vec![open.get, open.put];
        script.world[A].get(&open.peer, THERE, zeros(4000)).unwrap();
        cookies.push(script.receive(IMMEDIATE)[40..48].to_vec());
        let mut lent = 3;
        for _ in 0..8 {
            let cookie = &cookies[rng.random_range(0..cookies.len())];
            let handle = [&KEYWAY[1].to_le_bytes(), &cookie[..]].concat();
            let status = order.status(rng.random_range(-2..3));
            let reply = header(IN, [3, rng.random_range(0..3) * 2500], &handle, &[]);
            let mut message = match rng.random_range(0..10) {
                9 => order.message(IN, PUT_REQ, &[&reply, COOKIE]),
                0 => order.message(IN, PUT_ACK, &[cookie, COOKIE, &sink]),
                1 => order.message(IN, PUT_REQ, &[&put(IN, HANDLE, 5000), COOKIE]),
                2 => order.message(IN, PUT_REQ, &[&put(IN, HANDLE, 5000), COOKIE, &sink]),
                3 => order.message(IN, GET_REQ, &[&get(IN, HANDLE, 5000), COOKIE, &sink]),
                4 => order.message(IN, IMMEDIATE, &[&put(IN, HANDLE, 2), b"hi"]),
                5 => order.message(IN, IMMEDIATE, &[&ack(IN, &handle, 7)]),
                kind => {
                    order.message(IN, [PUT_NAK, PUT_DONE, GET_DONE][kind - 6], &[cookie, &status])
                }
            };
            if rng.random_ratio(1, 3) {
                let at = rng.random_range(48..message.len());
                message[at] ^= 1 << rng.random_range(0..8);
            }
            script.send_bytes(message);
            let granted = script.all_sent().into_iter().filter(|message| message[6] == PUT_ACK);
            cookies.extend(granted.map(|message| message[56..64].to_vec()));
            while let Some(event) = script.world.nodes[A].events.pop_front() {
                let (lnet, buffer) = (&mut script.world[A], zeros(rng.random_range(0..3) * 3000));
                match event {
                    Event::Put(request) if rng.random() => lnet.refuse(request, Errno::IO),
                    Event::Put(request) => lent += i32::from(lnet.accept(request, buffer).is_ok()),
                    Event::Get(request) => lent += i32::from(lnet.reply(request, buffer).is_ok()),
                    Event::Done(_) => lent -= 1,
                    _ => {}
                }
            }
        }
        for _ in 0..lent {
            while !matches!(script.world.event(A), Event::Done(_)) {}
        }
        script.world.audit();
    }
}
