//! The checks that a packet passes before any transport sees it, and the envelope of those sent.

use keyway::roce::DropReason::{self, *};
use keyway::wire::roce::Position::Only;
use keyway::wire::roce::{Operation, Service};
use keyway::{Access, Path, Qpn, Rc, Requester, Responder, Work};
use keyway_harness::sim::Frame;

use crate::support::rig::{PEER, PEER_QPN, Rig, US, WIRING};
use crate::support::script::*;
use crate::support::{address, zeros};

type Change = fn(&mut Frame);

#[test]
fn each_fault_is_a_silent_drop_with_its_own_reason() {
    let faults: [(DropReason, Change); 13] = [
        (WrongDestination, |frame| frame.envelope.destination = address(3, false)),
        (WrongDestination, |frame| {
            (frame.envelope.source, frame.envelope.destination) =
                (address(2, true), address(1, true))
        }),
        (WrongSource, |frame| frame.envelope.source = address(3, false)),
        (Malformed, |frame| frame.bytes.truncate(15)),
        (Malformed, |frame| frame.bytes.push(0)),
        (Malformed, |frame| frame.bytes[0] = 0x0A),
        (UnknownOpcode, |frame| frame.bytes[0] = 0xFF),
        (UnknownOpcode, |frame| frame.bytes[1] |= 1),
        (WrongPartition, |frame| frame.bytes[3] = 0xFE),
        (UnknownQp, |frame| frame.bytes[5] ^= 0x10),
        (UnknownQp, |frame| frame.bytes[5..8].fill(0)),
        (WrongTransport, |frame| frame.bytes[0] |= 0x20),
        (WrongTransport, |frame| frame.bytes[5..8].copy_from_slice(&[0, 0, 1])),
    ];
    let (mut rig, _qp) = Rig::receiving(8, 1);
    for (reason, spoil) in faults {
        let mut frame = rig.frame(0, send(Only), b"data");
        spoil(&mut frame);
        frame.seal();
        assert_eq!(rig.ingest(&frame), Err(reason));
    }
    rig.stays_silent();
    rig.takes(0, send(Only), b"data");
}

#[test]
fn the_icrc_covers_what_nat_changes() {
    let changes: [Change; 4] = [
        |frame| frame.bytes[13] ^= 1,
        |frame| frame.envelope.source_port = 1,
        |frame| frame.envelope.ip_id = 1,
        |frame| frame.envelope.dont_fragment = false,
    ];
    let (mut rig, _qp) = Rig::rc();
    for change in changes {
        let mut frame = rig.frame(0, send(Only), b"data");
        change(&mut frame);
        assert_eq!(rig.ingest(&frame), Err(BadIcrc));
    }
    rig.stays_silent();
}

#[test]
fn what_stock_peers_and_routers_vary_is_accepted() {
    let (mut rig, _qp) = Rig::receiving(8, 1);
    let mut frame = rig.frame(0, send(Only), b"data");
    // No MigReq, and limited membership of the partition.
    (frame.bytes[1], frame.bytes[2]) = (0, 0x7F);
    frame.seal();
    (frame.envelope.hop_limit, frame.envelope.traffic_class, frame.bytes[4]) = (1, 3, 0xC0);
    assert_eq!(rig.ingest(&frame), Ok(()));
}

#[test]
fn a_congestion_notification_takes_no_part_in_the_sequence() {
    let (mut rig, _qp) = Rig::rc();
    rig.service = Service::Congestion;
    rig.drops(5, Operation::CongestionNotification, &[0; 16], CongestionIgnored);
    rig.stays_silent();
}

#[test]
fn an_ack_with_a_reserved_syndrome_acknowledges_nothing() {
    let (mut rig, qp) = Rig::rc();
    rig.post(&qp, Work::send(zeros(1)));
    rig.sent();
    let mut frame = rig.frame(0, ack(), b"");
    frame.bytes[12] = 0x40;
    frame.seal();
    assert_eq!(rig.ingest(&frame), Err(Malformed));
    rig.completes([]);
}

#[test]
fn requests_are_taken_from_rtr_and_responses_from_rts() {
    let mut rig = Rig::new();
    let qp = rig.open::<Rc>(Access::NONE);
    rig.receives(&qp, 8, [1]);
    rig.drops(0, send(Only), b"", QpNotReady);

    let mut path = Path::new(PEER, PEER_QPN, PEER_START, WIRING.mtu);
    (path.marking.traffic_class, path.marking.hop_limit) = (0x6A, 9);
    let qp = rig.nic().rtr(qp, Responder::new(path, 0)).unwrap();
    rig.drops(0, ack(), b"", QpNotReady);
    rig.takes(0, send(Only), b"");
    let [answer] = rig.sends(["ack 0"]);
    let envelope = answer.envelope;
    assert_eq!(
        (envelope.source, envelope.destination, envelope.traffic_class, envelope.hop_limit),
        (US, PEER, 0x68, 9)
    );
    assert!(envelope.source_port >= 0xC000);
    assert_eq!((field(&answer, 2, 2), Qpn::new(field(&answer, 5, 3) as u32)), (0xFFFF, PEER_QPN));

    let qp = rig.nic().rts(qp, Requester::new(OUR_START, 0)).unwrap();
    let _qp = rig.nic().fail(qp).unwrap();
    rig.drops(1, send(Only), b"", QpFailed);
    rig.stays_silent();
}
