//! The order of a scripted peer's requests: among themselves, and beside those of plain RC.

use keyway::roce::DropReason::*;
use keyway::wire::roce::Position::First;
use keyway::{Access, Event, Failure};

use super::script::{offer, packet, page};
use crate::support::rig::{FULL, Rig};
use crate::support::script::{WRITE_LAST, read, send};
use crate::support::zeros;

#[test]
fn a_write_does_not_wait_for_a_segment_that_has_wholly_landed() {
    let (mut rig, _qp, region) = Rig::tid_exposing(zeros(8193), Access::WRITE);
    rig.asked_to_write(0, region.remote(), 8193).unwrap();
    rig.asked_to_write(3, region.remote().plus(4096), 256).unwrap();
    let [_, middle, _, later] = rig.says(["grant 0", "grant 1", "grant 2", "grant 3"]);
    rig.filled(&middle, 0..16);
    assert_eq!(rig.written(packet(&later, 0), FULL), Ok(()));
}

#[test]
fn what_has_finished_is_a_duplicate_while_the_rest_of_its_write_goes_on() {
    let (mut rig, _qp, region) = Rig::tid_exposing(zeros(8192), Access::WRITE);
    rig.asked_to_write(0, region.remote(), 8192).unwrap();
    let [first, _] = rig.says(["grant 0", "grant 1"]);
    rig.filled(&first, 0..16);
    assert_eq!(rig.written(packet(&first, 0), FULL), Err(Duplicate));
    assert_eq!(rig.asked_to_write(0, region.remote(), 8192), Err(Duplicate));
    rig.says(["done 0"]);
}

#[test]
fn closing_still_acknowledges_the_last_write() {
    let (mut rig, qp, region) = Rig::tid_exposing(zeros(256), Access::WRITE);
    rig.asked_to_write(0, region.remote(), 256).unwrap();
    let [grant] = rig.says(["grant 0"]);
    rig.filled(&grant, [0]);
    let _qp = rig.nic().fail(qp).unwrap();
    rig.says(["ack 1"]);
}

#[test]
fn a_request_or_an_offer_within_a_plain_message_is_invalid() {
    for kind in ["WRITE", "READ", "offer"] {
        let mut rig = Rig::with_tid(|_, _| ());
        let (qp, at) = (rig.negotiated(), rig.grant(zeros(4096), Access::ALL).remote());
        rig.receives(&qp, 600, [1]);
        rig.takes(1, send(First), FULL);
        let result = match kind {
            "WRITE" => rig.asked_to_write(1, at, 1),
            "READ" => rig.asked_to_read(1, at, 1, &page()),
            _ => rig.ingest(&rig.frame(2, offer(), b"")),
        };
        assert_eq!(result, Err(InvalidRequest), "{kind}");
        rig.says(["nak 2 0x61"]);
        assert_eq!(rig.events(), [Event::Failed(qp.id(), Failure::InvalidRequest)]);
    }
}

#[test]
fn no_request_is_taken_after_a_refusal_that_waits_for_a_response() {
    let (mut rig, _qp, region) = Rig::tid_exposing(zeros(1), Access::ALL);
    rig.takes(1, read(region.remote(), 1), b"");
    rig.drops(2, WRITE_LAST, b"x", InvalidRequest);
    assert_eq!(rig.asked_to_write(1, region.remote(), 1), Err(QpFailed));
    rig.says(["response-only 1", "nak 2 0x61"]);
}

#[test]
fn a_write_cannot_join_unfinished_ones_across_a_plain_request() {
    let (mut rig, _qp, region) = Rig::tid_exposing(zeros(1), Access::ALL);
    rig.asked_to_write(0, region.remote(), 1).unwrap();
    rig.takes(2, read(region.remote(), 1), b"");
    assert_eq!(rig.asked_to_write(2, region.remote(), 1), Err(InvalidRequest));
}

#[test]
fn a_sender_whose_last_grant_has_finished_is_told_that_it_waits() {
    let mut rig =
        Rig::with_tid(|settings, _| (settings.budget, settings.link_mbit_per_s) = (4096, 1000));
    let at = rig.grant(zeros(4096), Access::WRITE).remote();
    let [(_a, a), (_b, b)] = [(); 2].map(|()| (rig.negotiated(), rig.qpn));
    rig.qpn = a;
    rig.asked_to_write(0, at, 256).unwrap();
    let [grant] = rig.says(["grant 0"]);
    rig.qpn = b;
    rig.asked_to_write(0, at, 4096).unwrap();
    rig.sent();
    rig.qpn = a;
    rig.asked_to_write(1, at, 4096).unwrap();
    rig.says([]);
    rig.filled(&grant, [0]);
    rig.says(["done 0", "rnr 2 code 6", "grant 0"]);
}
