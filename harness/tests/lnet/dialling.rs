//! Handshakes with a scripted peer: rejections, and when to dial again.

use std::time::Duration;

use keyway::lnet::{ProtocolError, Reason, RejectReason};

use crate::script::*;
use crate::world::{A, Setup, THERE, zeros};

#[test]
fn a_request_is_lustres_but_for_the_byte_that_it_ignores() {
    for (setup, mark) in [(Setup::PLAIN, 0), (Setup::KEYWAY, 1)] {
        let (mut script, _pending) = Script::dialled(setup);
        let ends = [KEYWAY, [LUSTRE[0], 0]];
        let mut expected = Little.message(ends, CONNREQ, &[&Little.terms(8, 257)]);
        expected[7] = mark;
        assert_eq!(script.called().1, expected);
    }
}

#[test]
fn it_dials_again_with_the_limits_that_it_is_offered() {
    for order in [Little, Big] {
        let (mut script, pending) = Script::dialled(Setup::KEYWAY);
        let asks = [(5, 8, 257), (1, 8, 257), (9, 8, 257), (7, 8, 257), (6, 4, 257)];
        for (reason, depth, fragments) in asks {
            let hello = script.reject(&order.rejection(reason, LUSTRE[1], &order.terms(4, 256)));
            assert_eq!(hello[48..], Little.terms(depth, fragments));
        }
        let (request, hello) = script.called();
        assert_eq!(hello[48..], Little.terms(4, 256));
        script.accept(request, &order.message(IN, CONNACK, &[&order.terms(3, 256)]));

        let peer = script.world.outcome(A, pending).unwrap();
        for _ in 0..4 {
            script.world[A].put(&peer, THERE, zeros(1)).unwrap();
        }
        assert_eq!(script.all_sent().len(), 3, "the depth is the answer's");
    }
}

#[test]
fn a_rejection_that_gives_no_hope_is_reported_at_once() {
    for reason in [2, 3, 4, 6, 7, 8, 200] {
        let (mut script, pending) = Script::dialled(Setup::KEYWAY);
        script.reject(&Little.rejection(reason.into(), LUSTRE[1], &Little.terms(8, 0)));
        let outcome = script.world.outcome(A, pending);
        assert_eq!(outcome.unwrap_err(), Reason::Rejected(RejectReason(reason)));
        assert!(script.world.net.now().as_nanos() < 1_000_000);
        script.world.audit();
    }
}

#[test]
fn a_bad_acceptance_is_a_protocol_error() {
    let stranger = [LUSTRE[0] + 1, LUSTRE[1]];
    for (ends, kind, [depth, fragments], error) in [
        (IN, CONNACK, [9, 257], ProtocolError::Terms),
        (IN, CONNACK, [8, 258], ProtocolError::Terms),
        (IN, CONNACK, [0, 257], ProtocolError::Terms),
        (IN, CONNREQ, [8, 257], ProtocolError::Type),
        ([stranger, KEYWAY], CONNACK, [8, 257], ProtocolError::Source),
        ([LUSTRE, [KEYWAY[0], 1]], CONNACK, [8, 257], ProtocolError::Incarnation),
    ] {
        let (mut script, pending) = Script::dialled(Setup::KEYWAY);
        let (request, _) = script.called();
        script.accept(request, &Little.message(ends, kind, &[&Little.terms(depth, fragments)]));
        assert_eq!(script.world.outcome(A, pending).unwrap_err(), Reason::Protocol(error));
        script.world.audit();
    }
}

#[test]
fn a_bad_request_is_rejected_with_its_reason_and_our_terms() {
    let mut script = Script::new(Little, &[Setup { connections: 1, ..Setup::KEYWAY }]);
    let request = |ends, depth| Little.message(ends, CONNREQ, &[&Little.terms(depth, 257)]);
    let (mut old, mut huge) = (request(IN, 8), request(IN, 8));
    (old[4], huge[52]) = (0x11, 1);
    let rejected = |script: &mut Script, request: &[u8], reason| {
        let expected = Little.rejection(reason, KEYWAY[1], &Little.terms(8, 257));
        assert_eq!(script.dial(request).unwrap_err()[..24], expected, "{request:x?}");
    };
    for (request, reason) in [
        (b"not LNet".to_vec(), 3),
        (old, 4),
        (huge, 3),
        (request(IN, 0), 3),
        (request([[u64::MAX, 1], KEYWAY], 8), 3),
        (request([[LUSTRE[0] + 1, 1], KEYWAY], 8), 3),
        (request([LUSTRE, [KEYWAY[0] + 1, 0]], 8), 3),
        (request([LUSTRE, [KEYWAY[0], 1]], 8), 5),
    ] {
        rejected(&mut script, &request, reason);
    }
    assert!(script.world.nodes[A].events.is_empty());
    script.dial(&request(IN, 8)).unwrap();
    rejected(&mut script, &request(IN, 8), 2);
    script.world.audit();
}

#[test]
fn lustre_is_let_in_while_we_dial_it() {
    let (mut script, pending) = Script::dialled(Setup::KEYWAY);
    let (request, _) = script.called();
    script.dial(&script.request(8)).unwrap();
    script.nic().reject(request, &Little.rejection(1, LUSTRE[1], &[0; 8])).unwrap();
    script.world.outcome(A, pending).unwrap();
    script.all_sent();
    assert!(script.world.nodes[A].events.is_empty());
    script.world.audit();
}

#[test]
fn a_request_from_another_incarnation_leaves_a_live_peer_alone() {
    let (mut script, peer) = Script::connected(Little, 8);
    let ends = [[LUSTRE[0], LUSTRE[1] + 1], [KEYWAY[0], 0]];
    let forged = Little.message(ends, CONNREQ, &[&Little.terms(8, 257)]);
    let mut kinds = Vec::new();
    for _ in 0..40 {
        assert_eq!(script.dial(&forged).unwrap_err()[6], RejectReason::STALE.0);
        script.world.run_for(Duration::from_millis(10));
        kinds.extend(std::iter::from_fn(|| script.arrived()).map(|message| message[6]));
    }
    script.world.run_for(Duration::from_secs(60));
    assert!(script.world.nodes[A].events.is_empty(), "{:?}", script.world.nodes[A].events);
    assert_eq!(kinds, [NOOP], "a NOOP for each request would use up the peer's receives");
    assert_eq!(script.arrived(), None);

    script.world[A].put(&peer, THERE, zeros(1)).unwrap();
    script.receive(IMMEDIATE);
}
