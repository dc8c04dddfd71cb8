//! ECN, congestion notifications, pacing, and sharing the link.

use std::time::Duration;

use keyway::roce::DropReason;
use keyway::roce::congestion::{Dcqcn, Rate, Settings};
use keyway::state::Rts;
use keyway::wire::roce::Position::Only;
use keyway::wire::roce::{Envelope, Header, Operation, Service};
use keyway::{Access, Dial, Mtu, Psn, Qp, Rc, Remote, Rkey, Work};
use keyway_harness::sim::Frame;

use crate::support::cm::{Mad, get};
use crate::support::rig::{PEER, PEER_QPN, Rig, US, WIRING};
use crate::support::script::*;
use crate::support::{Wiring, pattern, zeros};

const THERE: Remote = Remote { address: 0, rkey: Rkey(1) };
const ECN: u8 = 0b11;

static DCQCN: Dcqcn = Dcqcn::new(Rate::from_mbit_per_s(1000));

/// A rig whose paced packets leave exactly on time.
fn rig_with(mut settings: Settings) -> (Rig, Qp<Rc, Rts>) {
    let (mut rig, qp) = Rig::rc();
    settings.burst = Duration::ZERO;
    rig.nic().set_congestion(settings);
    (rig, qp)
}

fn notification(rig: &Rig) -> Frame {
    let header =
        Header::new(Service::Congestion, rig.qpn, Psn::new(0), Operation::CongestionNotification);
    Frame::new(Envelope::new(PEER, US, 0), &header, &[0; 16])
}

/// The peer sends a message that a switch has marked. Returns the notifications that it draws.
fn marked_message(rig: &mut Rig, psn: u32) -> Vec<Frame> {
    let mut frame = rig.frame(psn, send(Only), b"x");
    frame.envelope.traffic_class = ECN;
    rig.ingest(&frame).unwrap();
    rig.sent().into_iter().filter(|frame| frame.bytes[0] == 0x81).collect()
}

#[test]
fn a_marked_packet_draws_a_notification_at_most_every_interval() {
    let (mut rig, qp) = Rig::rc();
    rig.receives(&qp, 1, 0..4);
    rig.takes(0, send(Only), b"x");
    rig.sends(["ack 0"]);

    let [notification] = &marked_message(&mut rig, 1)[..] else { panic!() };
    assert_eq!(notification.bytes[..2], [0x81, 0x00], "as a ConnectX starts one");
    // The BECN bit, the peer's queue pair, PSN zero, and sixteen zeros.
    assert_eq!((notification.bytes[4], field(notification, 5, 3)), (0x40, PEER_QPN.get().into()));
    assert_eq!(notification.bytes[8..28], [0; 20]);
    assert_eq!((notification.bytes.len(), notification.envelope.traffic_class), (32, 48 << 2));

    rig.net.run_for(Duration::from_micros(49));
    assert_eq!(marked_message(&mut rig, 2).len(), 0);
    rig.net.run_for(Duration::from_micros(1));
    assert_eq!(marked_message(&mut rig, 3).len(), 1);
    assert_eq!((rig.counters().notifications_sent, rig.done().len()), (2, 4));
}

#[test]
fn only_an_engine_that_would_slow_down_says_that_it_can() {
    for (settings, ecn, verdict) in [
        (Settings::DEFAULT, 0b00, Err(DropReason::CongestionIgnored)),
        (Settings::with_control(&DCQCN), 0b10, Ok(())),
    ] {
        let (mut rig, qp) = rig_with(settings);
        rig.post(&qp, Work::send(zeros(1)));
        let [request] = rig.sends(["send-only 0"]);
        assert_eq!(request.envelope.traffic_class & ECN, ecn);
        assert_eq!(rig.ingest(&notification(&rig)), verdict);
        assert_eq!(rig.nic().rate(&qp).unwrap().is_some(), verdict.is_ok());
    }
}

#[test]
fn the_ecn_bits_of_a_traffic_class_are_never_sent() {
    for (settings, ecn) in [(Settings::DEFAULT, 0b00), (Settings::with_control(&DCQCN), 0b10)] {
        for class in [1, 2, 3, 107] {
            let mut rig = Rig::new();
            rig.nic().set_congestion(settings);
            let mut dial = Dial::DEFAULT;
            dial.marking.traffic_class = class;
            let (conn, req, id) = rig.dials(&dial);
            let dscp = class & !ECN;
            assert_eq!((req.envelope.traffic_class, get(&req, 92, 1)), (dscp, dscp.into()));

            rig.hears(Mad::rep(id)).unwrap();
            let conn = rig.up(conn);
            rig.post(conn.qp(), Work::send(zeros(1)));
            let sent = rig.sends(["RTU", "send-only 0"]);
            assert_eq!(sent.map(|frame| frame.envelope.traffic_class), [dscp, dscp | ecn]);
        }
    }
}

#[test]
fn a_notification_slows_its_own_queue_pair_and_only_its_peer_can_send_one() {
    let (mut rig, other) = rig_with(Settings::with_control(&DCQCN));
    let qp = rig.wire(rig.config(), WIRING);
    let mut forged = notification(&rig);
    forged.envelope.source = [192, 0, 2, 99].into();
    forged.seal();
    assert_eq!(rig.ingest(&forged), Err(DropReason::WrongSource));

    rig.ingest(&notification(&rig)).unwrap();
    assert_eq!(rig.nic().rate(&qp), Ok(Some(Rate::from_mbit_per_s(500))));
    assert_eq!(rig.nic().rate(&other), Ok(None));

    // 316 bytes of IP packet take 5.056 µs at that rate.
    rig.post(&qp, Work::write(pattern(512), THERE));
    rig.sends(["write-first 0"]);
    rig.sends_after(Duration::from_nanos(5056), ["write-last 1"]);
}

#[test]
fn a_limit_spaces_packets_out_until_it_is_lifted() {
    let (mut rig, qp) = rig_with(Settings::DEFAULT);
    rig.nic().set_rate_limit(&qp, Some(Rate::from_mbit_per_s(8))).unwrap();
    rig.post(&qp, Work::send(pattern(5 * 256)));
    // A byte a microsecond, and 300 of them in each packet.
    rig.sends(["send-first 0"]);
    rig.sends_after(Duration::from_micros(300), ["send-middle 1"]);
    rig.sends_after(Duration::from_micros(300), ["send-middle 2"]);
    rig.nic().set_rate_limit(&qp, None).unwrap();
    rig.sends(["send-middle 3", "send-last 4"]);
}

#[test]
fn a_limit_holds_back_responses_but_no_acknowledgement() {
    let (mut rig, qp) = rig_with(Settings::DEFAULT);
    let memory = rig.grant(pattern(512), Access::READ);
    rig.receives(&qp, 1, 0..2);
    rig.nic().set_rate_limit(&qp, Some(Rate::from_mbit_per_s(8))).unwrap();

    rig.takes(0, read(memory.remote(), 512), &[]);
    rig.sends(["response-first 0"]);
    // Sent now, its acknowledgement would tell the peer that the rest of the READ was lost.
    rig.takes(2, send(Only), b"x");
    rig.sends_after(Duration::from_micros(304), ["response-last 1", "ack 2"]);
    rig.takes(3, send(Only), b"x");
    rig.sends(["ack 3"]);
}

#[test]
fn queue_pairs_share_the_link_by_bytes_whatever_their_packet_sizes() {
    let mut rig = Rig::with(|config, _| (config.mtu, config.window) = (Mtu::B4096, 1 << 20));
    let mut qps = Vec::new();
    for mtu in [Mtu::B256, Mtu::B4096] {
        let qp = rig.wire(rig.config(), Wiring { mtu, ..WIRING });
        // This opens its window, as each round trip doubles it.
        rig.post(&qp, Work::write(zeros(4 << 20), THERE));
        let mut psn = 0;
        while let count @ 1.. = rig.sent().len() as u32 {
            psn += count;
            rig.takes(psn - 1, ack(), b"");
        }
        qps.push(qp);
    }
    qps.iter().for_each(|qp| rig.post(qp, Work::write(zeros(1 << 20), THERE)));
    let mut shares = [0, 0];
    for frame in &rig.sent()[..1000] {
        shares[usize::from(frame.bytes.len() > 4096)] += frame.bytes.len() + 28;
    }
    assert!(shares[0].abs_diff(shares[1]) < 2 * 4096, "{shares:?}");
}
