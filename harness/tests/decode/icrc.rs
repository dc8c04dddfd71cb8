//! The ICRC's verdict on packets that are damaged, cut, or joined by offload.

use keyway::wire::roce::Position;

use crate::support::*;

#[test]
fn any_flipped_payload_bit_is_bad() {
    let frames = frames(RPING);
    for (frame, headers) in [(&frames[3], 54), (&frames[7], 54), (&frames[56], 74)] {
        let flip = |bit: usize| {
            let mut frame = frame.clone();
            frame[bit / 8] ^= 1 << (bit % 8);
            frame
        };
        let flipped: Vec<_> = (headers * 8..frame.len() * 8).map(flip).collect();
        assert_eq!(column(&objects(&pcap(ETHERNET, &flipped)), "icrc"), vec!["bad"; flipped.len()]);
    }
}

#[test]
fn a_rewritten_ip_id_is_bad_and_explained() {
    let packet = sealed(&envelope(1, 2, 77), send(0, Position::Only), b"data");
    let object = &objects(&pcap(RAW_IP, &[datagram(&envelope(1, 2, 78), &packet)]))[0];
    assert_eq!(object["icrc"], "bad");
    assert_eq!(object["notes"][0], "the ICRC would be right if the IPv4 ID were 77");
}

#[test]
fn a_snap_length_makes_packets_unknown_and_invents_no_trouble() {
    // The frames after these are resends.
    let (frames, whole) = (&frames(RPING)[..83], &objects(RPING)[..83]);
    for snap in (62..130).chain([256, 321, 1024, 1085]) {
        let file = snapped(ETHERNET, snap, frames);
        let objects = objects(&file);
        let verdicts: Vec<_> =
            frames.iter().map(|f| if f.len() > snap { "unknown" } else { "ok" }).collect();
        assert_eq!(column(&objects, "icrc"), verdicts, "at {snap}");
        assert!(
            objects.iter().all(|object| object["gap"] != true && object["resend"] != true),
            "at {snap}"
        );
        if snap >= 74 {
            for key in ["opcode", "qpn", "psn"] {
                assert_eq!(column(&objects, key), column(whole, key));
            }
        }
    }
    let cut_write = &objects(&snapped(ETHERNET, 96, frames))[13];
    assert_eq!([&cut_write["length"], &cut_write["bytes"]], [3000, 1024]);
}

/// A SEND of four packets from PSN 0, as one datagram with ID 500.
fn joined(id: impl Fn(u16) -> u16) -> Vec<u8> {
    let packets = (0..4).flat_map(|index| {
        let header = send(index.into(), Position::new(index == 0, index == 3));
        // Bytes that pass for a partition key wherever a packet might start.
        sealed(
            &envelope(1, 2, id(index)),
            header,
            &[0xFF; 1024][..if index < 3 { 1024 } else { 99 }],
        )
    });
    datagram(&envelope(1, 2, 500), &packets.collect::<Vec<_>>())
}

fn verdicts(datagram: Vec<u8>) -> Vec<serde_json::Value> {
    column(&objects(&pcap(RAW_IP, &[datagram])), "icrc")
}

#[test]
fn a_joined_datagram_is_split() {
    let objects = objects(&pcap(RAW_IP, &[joined(|index| 500 + index)]));
    assert_eq!(column(&objects, "icrc"), ["ok"; 4]);
    assert_eq!(column(&objects, "frame"), [1; 4]);
    assert_eq!(column(&objects, "segment"), [1, 2, 3, 4]);
    assert_eq!(column(&objects, "psn"), [0, 1, 2, 3]);
    assert_eq!(column(&objects, "bytes"), [1024, 1024, 1024, 99]);
    assert_eq!(verdicts(joined(|_| 500)), ["ok"; 4]);
    assert_eq!(verdicts(joined(|index| 500 + 7 * index)), ["ok", "unknown", "unknown", "unknown"]);
}

#[test]
fn damage_in_a_joined_datagram_is_pinned_on_its_packet() {
    for index in 0..4 {
        let (mut datagram, mut expected) = (joined(|index| 500 + index), ["ok"; 4]);
        datagram[28 + 1040 * index + 50] ^= 1;
        expected[index] = "bad";
        assert_eq!(verdicts(datagram), expected);
    }
    let mut datagram = joined(|_| 500);
    for index in 0..3 {
        datagram[28 + 1040 * index + 50] ^= 1;
    }
    assert_eq!(verdicts(datagram), ["bad", "bad", "bad", "ok"]);
}

#[test]
fn a_joined_datagram_that_no_icrc_confirms_is_unknown() {
    assert_eq!(verdicts(joined(|index| 9 * index)), ["unknown"]);
}

#[test]
fn packets_cut_from_a_joined_datagram_are_no_gap() {
    let next = between(1, 2, send(4, Position::Only), b"");
    for (snap, verdicts) in [(128, &["unknown", "ok"][..]), (1500, &["ok", "unknown", "ok"])] {
        let file = snapped(RAW_IP, snap, &[joined(|index| 500 + index), next.clone()]);
        let objects = objects(&file);
        assert_eq!(column(&objects, "icrc"), verdicts);
        assert!(objects.iter().all(|object| object["gap"] != true));
        assert!(summary(&file).contains("1 datagram not read in full"));
    }
}
