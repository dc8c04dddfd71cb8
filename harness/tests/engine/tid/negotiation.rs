//! Who is asked, and what the rest get.

use keyway::roce::DropReason;
use keyway::wire::roce::{Atomic, Operation};
use keyway::wire::tid::{Generation, MARKER, Message};
use keyway::{Dial, Error, Event, Failure, Offer, Recovery, Remote, Rkey, Table, Work};

use super::enable;
use super::script::offer;
use super::star::Star;
use crate::support::cm::{Mad, body};
use crate::support::rig::{Rig, WIRING, timeout};
use crate::support::script::{atomic_ack, describe, field};
use crate::support::{Wiring, pattern, zeros};

const AT: Remote = Remote { address: 0, rkey: Rkey(7) };

#[test]
fn the_marker_ends_a_rep_whose_private_data_leaves_room() {
    for (is_enabled, len, is_marked) in [(true, 180, true), (true, 181, false), (false, 0, false)] {
        let (mut rig, listener) = Rig::listening();
        if is_enabled {
            enable(rig.nic(), |_, _| ());
        }
        let (mut offer, mut expected) = (Offer::DEFAULT, pattern(len).into_vec());
        let private_data = pattern(len);
        offer.private_data = &private_data;
        let (_conn, rep, id) = rig.accepts(&listener, Mad::req(), &offer);
        expected.extend(MARKER.iter().filter(|_| is_marked));
        expected.resize(196, 0);
        assert_eq!(body(&rep)[36..], expected);

        rig.hears(Mad::rtu(id)).unwrap();
        rig.stays_silent();
        assert_eq!(rig.nic().tid_usage().peers, 0, "the side that accepts starts nothing");
    }
}

#[test]
fn a_peer_with_no_marker_is_never_asked() {
    let mut rig = Rig::with_tid(|_, _| ());
    let (conn, _, id) = rig.dials(&Dial::DEFAULT);
    rig.hears(Mad::rep(id)).unwrap();
    let conn = rig.up(conn);
    rig.post(conn.qp(), Work::write(pattern(1), AT));
    rig.says(["RTU", "write-only 0"]);
}

#[test]
fn work_waits_for_the_answer_and_is_plain_if_that_declines() {
    let mut rig = Rig::with_tid(|_, _| ());
    let (conn, _, id) = rig.dials(&Dial::DEFAULT);
    rig.hears(Mad::rep(id).bytes(36 + 180, &MARKER)).unwrap();
    let conn = rig.up(conn);
    rig.post(conn.qp(), Work::write(pattern(1), AT));
    let [_, offer] = rig.says(["RTU", "compare-swap 0"]);
    // Timeout 16, selective resend, 8 segments each way, and feature 1.
    assert_eq!([12, 32].map(|at| field(&offer, at, 8)), [u64::MAX, 16 << 32 | 1 << 26 | 0x2081]);

    rig.takes(0, atomic_ack(1), &[]);
    rig.says(["write-only 1"]);
    assert!(!rig.nic().uses_tid(conn.qp()) && rig.nic().tid_usage().peers == 0);
}

/// A receiver of release 0.1.0 reaps after 56 of the timeouts that were offered: 15 s, and not 3.8 s.
#[test]
fn a_timeout_that_adapts_is_offered_as_its_first_wait() {
    for (recovery, code) in [(Recovery::DEFAULT, 16), (WIRING.recovery, 14)] {
        let (mut rig, qp) = Rig::with_tid(|_, _| ()).wired(Wiring { recovery, ..WIRING });
        rig.nic().negotiate_tid(&qp).unwrap();
        let [offer] = rig.says(["compare-swap 0"]);
        assert_eq!(field(&offer, 32, 8) >> 32, code);
    }
}

#[test]
fn a_refusal_for_want_of_room_stands_when_room_is_made() {
    let mut rig = Rig::with_tid(|_, capacity| capacity.peers = 1);
    let mut lucky = Some(rig.negotiated());
    let qp = rig.wire(rig.config(), WIRING);
    assert_eq!(rig.nic().negotiate_tid(&qp), Err(Error::TableFull(Table::Tid)));
    for _ in 0..2 {
        rig.takes(0, offer(), &[]);
        rig.sends(["atomic-ack 0 was 1"]);
        lucky.take().into_iter().for_each(|lucky| rig.nic().discard(lucky).unwrap());
    }
    let resync = Message::Resync { generation: Generation::new(0) };
    assert_eq!(rig.told(resync, &[]), Err(DropReason::UnknownOpcode));
    assert_eq!(rig.nic().tid_usage().peers, 0);
}

#[test]
fn an_offer_that_is_not_understood_is_declined() {
    // Another feature, another version, and no window.
    for compare in [0x2082, 1 << 22 | 0x2081, 0x2001] {
        let (mut rig, qp) = Rig::with_tid(|_, _| ()).wired(WIRING);
        let atomic = Atomic::CompareSwap { compare, swap: 0 };
        rig.takes(0, Operation::Atomic { address: u64::MAX, rkey: Rkey(0), atomic }, &[]);
        rig.sends(["atomic-ack 0 was 1"]);
        assert!(!rig.nic().uses_tid(&qp) && rig.nic().tid_usage().peers == 0);
    }
}

#[test]
fn an_engine_that_has_not_enabled_it_is_a_standard_peer() {
    let (mut rig, qp) = Rig::rc();
    assert!(matches!(rig.nic().negotiate_tid(&qp), Err(Error::Unsupported(_))));
    rig.drops(0, offer(), &[], DropReason::InvalidRequest);
    assert_eq!(rig.events(), [Event::Failed(qp.id(), Failure::InvalidRequest)]);
}

#[test]
fn a_lost_offer_or_answer_is_made_again() {
    let (mut rig, qp) = Rig::with_tid(|_, _| ()).wired(WIRING);
    rig.nic().negotiate_tid(&qp).unwrap();
    let offers = rig.says(["compare-swap 0"]);
    assert_eq!(rig.sends_after(timeout(14), [&describe(&offers[0])]), offers);

    let answers = [(); 2].map(|()| {
        rig.takes(0, offer(), &[]);
        rig.says(["atomic-ack 0"])
    });
    assert!(answers[0] == answers[1] && rig.nic().uses_tid(&qp));
}

#[test]
fn a_request_that_began_plain_stays_plain() {
    let (mut rig, qp) = Rig::with_tid(|_, _| ()).wired(WIRING);
    rig.post(&qp, Work::write(pattern(1), AT));
    rig.says(["write-only 0"]);
    assert_eq!(rig.nic().negotiate_tid(&qp), Err(Error::InUse));
    rig.takes(0, offer(), &[]);
    rig.says(["atomic-ack 0"]);
    assert!(rig.nic().uses_tid(&qp));
    assert_eq!(rig.next(), "write-only 0");
}

#[test]
fn connections_beyond_the_table_work_as_plain_rc() {
    let Star { mut net, hub, spokes } = Star::new(0, 2, |_, capacity| capacity.peers = 1);
    let target = hub.grant(&mut net, zeros(5000));
    for (spoke, uses_tid) in spokes.iter().zip([true, false]) {
        assert_eq!(net[hub.host].uses_tid(spoke.at_hub.qp()), uses_tid);
        let nic = &mut net[spoke.node.host];
        assert_eq!(nic.uses_tid(spoke.conn.qp()), uses_tid);
        nic.post(spoke.conn.qp(), Work::write(pattern(5000), target.remote())).unwrap();
        assert!(spoke.node.done(&mut net).result.is_ok());
        assert_eq!(hub.counters(&net).tid_segments, 2);
    }
}
