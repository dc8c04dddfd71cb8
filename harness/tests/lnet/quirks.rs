//! Where real Lustre does what its format does not lead one to expect.

use std::time::Duration;

use keyway::lnet::{Bulk, Call, Errno, Failure, ProtocolError, Reason, RejectReason};

use crate::script::*;
use crate::stand_in::model::{Act, Model};
use crate::world::{A, B, Setup, THERE, World, address, pattern, zeros};

/// The portal and the offset of `THERE`.
const SOURCE: (u64, u64) = (9, 5);

#[test]
fn a_get_brings_all_of_a_source_that_is_shorter_than_its_sink() {
    for order in [Little, Big] {
        let (mut script, peer) = Script::connected(order, 8);
        let mut model = Model::new(order, IN, 8);
        for (had, room) in [0, 8, 3976, 3977, 5000, 8000, 1 << 20]
            .into_iter()
            .flat_map(|had| [10, 3977, 8000, 1 << 20].map(|room| (had, room)))
        {
            model.sources.insert(SOURCE, pattern(had, 1).into());
            let sink = Bulk::from(Box::from(vec![0xFE; room])).tag(7);
            script.world[A].get(&peer, THERE, sink).unwrap();
            script.serve(&mut model);
            let (done, len) = (script.world.done(A), had.min(room));
            assert_eq!((done.call, done.address, done.tag), (Call::Get, THERE, 7));
            assert_eq!(done.result, Ok(len));
            let expected = [&pattern(len, 1)[..], &vec![0xFE; room - len]].concat();
            assert!(*done.buffer == expected, "{had} into {room}");
        }
        script.world.audit();
    }
}

#[test]
fn an_exact_get_never_succeeds_with_bytes_missing() {
    let (mut script, peer) = Script::connected(Little, 8);
    let mut model = Model::new(Little, IN, 8);
    let absent = Err(Failure::Refused(Errno::NO_MATCH));
    for (had, result) in [(5000, Err(Failure::Short)), (8000, Ok(8000)), (0, absent)] {
        model.sources.extend((had > 0).then(|| (SOURCE, pattern(had, 0).into())));
        let sink = Bulk::scattered(zeros(9000), [5000..9000, 0..4000]).unwrap();
        script.world[A].get_exact(&peer, THERE, sink).unwrap();
        script.serve(&mut model);
        let done = script.world.done(A);
        assert_eq!(done.result, result);
        let data = [&done.buffer[5000..], &done.buffer[..4000]].concat();
        assert!(result.is_err() || data == *pattern(8000, 0));
    }
    script.world.audit();
}

#[test]
fn replies_may_come_in_another_order_on_another_connection() {
    let (mut script, peer) = Script::connected(Little, 8);
    let mut model = Model::new(Little, IN, 8);
    for block in 0..3 {
        model.sources.insert((9, block as u64), pattern(5000, block).into());
        script.world[A].get(&peer, THERE.at(block as u32), zeros(8000)).unwrap();
    }
    let offers: Vec<_> = script.all_sent().iter().flat_map(|get| model.take(get)).collect();
    script.dial(&script.request(8)).unwrap();
    for offer in offers.into_iter().rev() {
        let Act::Send(mut offer) = offer else { panic!("{offer:?}") };
        // Those credits are the first connection's.
        offer[7] = 0;
        script.send_bytes(offer);
    }
    script.serve(&mut model);
    for block in (0..3).rev() {
        let done = script.world.done(A);
        assert_eq!((done.address.offset, done.result), (block as u32, Ok(5000)));
        assert!(done.buffer[..5000] == *pattern(5000, block));
    }
    script.world.audit();
}

#[test]
fn a_large_reply_is_declined_if_it_is_late_and_an_error_if_it_is_too_long() {
    let (mut script, peer) = Script::connected(Little, 8);
    let ask = |script: &mut Script| {
        script.world[A].get(&peer, THERE, zeros(8000)).unwrap();
        script.receive(IMMEDIATE)[32..48].to_vec()
    };
    let handle = ask(&mut script);
    assert_eq!(script.world.done(A).result, Err(Failure::Unanswered));
    script.send(PUT_REQ, 1, &[&header(IN, [3, 5000], &handle, &[]), COOKIE]);
    script.expect(PUT_NAK, &[COOKIE, &Little.status(0)]);

    let handle = ask(&mut script);
    script.send(PUT_REQ, 1, &[&header(IN, [3, 8001], &handle, &[]), COOKIE]);
    let reason = Reason::Protocol(ProtocolError::Length);
    assert_eq!(script.world.done(A).result, Err(Failure::Down(reason)));
    script.world.audit();
}

#[test]
fn a_large_immediate_get_is_answered_whole_or_refused_and_its_reply_may_be_declined() {
    let (mut script, _) = Script::connected(Little, 8);
    let sink = script.grant(5000);
    let descriptor = Little.descriptor(sink.remote().rkey, &[(sink.remote().address, 5000)]);
    script.send(IMMEDIATE, 0, &[&get(IN, HANDLE, 8000)]);
    let request = script.world.get_request(A);
    assert_eq!(request.size(), 8000);
    script.world[A].reply(request, pattern(5000, 0)).unwrap();
    let offer = script.receive(PUT_REQ);
    assert_eq!((&offer[..72], offer.len()), (&header(OUT, [3, 5000], HANDLE, &[])[..], 80));
    script.send(PUT_ACK, 0, &[&offer[72..], COOKIE, &descriptor]);
    script.expect(PUT_DONE, &[COOKIE, &Little.status(5000)]);
    assert_eq!(script.world.done(A).result, Ok(5000));
    assert!(script.nic().revoke(sink).unwrap() == pattern(5000, 0));

    script.send(IMMEDIATE, 1, &[&get(IN, HANDLE, 8000)]);
    let request = script.world.get_request(A);
    script.world[A].refuse(request, Errno::DENIED);
    let offer = script.receive(PUT_REQ);
    script.send(PUT_ACK, 0, &[&offer[72..], COOKIE, &descriptor]);
    script.expect(PUT_DONE, &[COOKIE, &Little.status(-13)]);

    script.send(IMMEDIATE, 1, &[&get(IN, HANDLE, 8000)]);
    let request = script.world.get_request(A);
    script.world[A].reply(request, pattern(5000, 0)).unwrap();
    let offer = script.receive(PUT_REQ);
    script.send(PUT_NAK, 1, &[&offer[72..], &Little.status(0)]);
    assert_eq!(script.world.done(A).result, Err(Failure::Refused(Errno::NO_MATCH)));
    script.world.audit();
}

#[test]
fn no_queue_depth_of_ours_starts_a_storm_of_noops() {
    for (depth, we_dial) in [1, 2, 3].into_iter().flat_map(|depth| [(depth, true), (depth, false)])
    {
        let mut script = Script::new(Little, &[Setup { depth, ..Setup::KEYWAY }]);
        let (peer, hello) = if we_dial {
            let pending = script.world[A].connect(address(SCRIPT)).unwrap();
            let (request, hello) = script.called();
            script.accept(request, &Little.message(IN, CONNACK, &[&hello[48..56]]));
            (script.world.outcome(A, pending).unwrap(), hello)
        } else {
            let answer = script.dial(&script.request(9)).unwrap();
            (script.world.accepted(A), answer)
        };
        let agreed = number(&hello, 48, 2);
        let mut model = Model::new(Little, IN, agreed);
        for peer_credits in [8, 9, 253] {
            model.peer_credits = peer_credits;
            assert_eq!(script.serve(&mut model), 0, "depth {depth}, {peer_credits} credits");
        }

        // The credits are real: all can be spent while a GET of ours is served.
        model.sources.insert(SOURCE, pattern(5000, 0).into());
        script.world[A].get(&peer, THERE, zeros(5000)).unwrap();
        script.serve(&mut model);
        assert_eq!(script.world.done(A).result, Ok(5000));
        script.world.run_for(Duration::from_secs(101));
        script.all_sent();
        (0..agreed).for_each(|_| script.send(IMMEDIATE, 0, &[&put(IN, &[0xFF; 16], 0)]));
        let requests: Vec<_> = (0..agreed).map(|_| script.world.put_request(A)).collect();
        requests.into_iter().for_each(|request| script.world[A].refuse(request, Errno::NO_MATCH));
        script.world.audit();
    }
}

#[test]
fn a_node_of_depth_2_keeps_both_its_transfers_in_flight_with_keyway() {
    let shallow = Setup { depth: 2, ..Setup::KEYWAY };
    for (from, to) in [(A, B), (B, A)] {
        let mut world = World::new(0, &[shallow, Setup::KEYWAY]);
        let peers = world.connect(from, to);
        (0..3).for_each(|_| world[A].put(&peers[from], THERE, zeros(5000)).unwrap());
        world.run_for(Duration::from_secs(1));
        assert_eq!(world.nodes[B].events.len(), 2);
    }
}

/// What `require_privileged_port` answers, before Lustre has looked for the interface.
fn unprivileged() -> Vec<u8> {
    Little.rejection(3, 0, &Little.terms(0, 0))
}

#[test]
fn a_peer_that_requires_a_privileged_port_is_called_from_one() {
    let (mut script, pending) = Script::dialled(Setup::KEYWAY);
    loop {
        let (request, hello) = script.called();
        if request.terms().peer.port() < 1024 {
            break script.accept(request, &Little.message(IN, CONNACK, &[&hello[48..56]]));
        }
        script.nic().reject(request, &unprivileged()).unwrap();
    }
    script.world.outcome(A, pending).unwrap();
    script.world.audit();
}

#[test]
fn a_fatal_rejection_of_a_privileged_port_is_final() {
    let (mut script, pending) = Script::dialled(Setup::KEYWAY);
    (0..2).for_each(|_| drop(script.reject(&unprivileged())));
    let outcome = script.world.outcome(A, pending);
    assert_eq!(outcome.unwrap_err(), Reason::Rejected(RejectReason::FATAL));
    script.world.audit();
}
