//! RDS, as two Linux hosts spoke it: echoes of 5, 0, 4096 and 10,000 bytes, and then a ping.

use keyway::Rkey;
use keyway::wire::rds::{Cookie, Extensions, Header};
use keyway::wire::roce::{Envelope, portable_crc32};
use serde_json::{Value, json};
use zerocopy::FromBytes;

use crate::support::*;

/// Where the UDP payload starts in a frame, and where the RDS header does.
const BTH: usize = ETHERNET_LEN + 20 + 8;
const HEADER: usize = BTH + 12;
/// The index of the first datagram's frame.
const FIRST: usize = 25;

/// What is said of the first datagram after `change`.
fn changed(change: impl FnOnce(&mut Header)) -> Value {
    let mut frames = frames(RDS);
    let frame = &mut frames[FIRST];
    change(Header::mut_from_prefix(&mut frame[HEADER..]).unwrap().0);
    let word = |at: usize| u16::from_be_bytes([frame[at], frame[at + 1]]);
    let mut envelope = Envelope::new([192, 0, 2, 3].into(), [192, 0, 2, 2].into(), word(BTH - 8));
    envelope.ip_id = word(ETHERNET_LEN + 4);
    envelope.seal(&mut frame[BTH..], portable_crc32);
    objects(&pcap(ETHERNET, &frames)).swap_remove(FIRST)
}

#[test]
fn a_conversation_is_told_fragment_by_fragment() {
    let objects = objects(RDS);
    assert_eq!(column(&objects[..2], "rds_version"), ["3.1"; 2]);
    let told: Vec<_> = (objects.iter())
        .filter(|object| object["source"] == "192.0.2.3" && object["rds"].is_string())
        .map(|object| json!([object["rds"], object["rds_sequence"], object["rds_length"]]))
        .collect();
    let expected = json!([
        ["hello", null, null],
        ["map", null, null],
        ["map", null, null],
        ["data", 1, 5],
        ["ack", null, null],
        ["data", 2, 0],
        ["data", 3, 4096],
        ["data", 4, 10_000],
        ["data", 4, 10_000],
        ["data", 4, 10_000],
        ["ping", 5, 0],
    ]);
    assert_eq!(Value::from(told), expected);
    let pong = ["rds", "rds_from", "rds_to", "rds_ack"].map(|key| objects[83][key].clone());
    assert_eq!(json!(pong), json!(["pong", 0, 4000, 5]));
    assert!(objects.iter().all(|object| object["notes"].is_null()));
}

#[test]
fn flags_and_extensions_are_shown() {
    let object = changed(|header| {
        let cookie = Some(Cookie { rkey: Rkey(0x102), offset: 3 });
        header.extensions = Extensions { rdma_done: Some(Rkey(7)), cookie }.to_bytes();
        header.flags.set_retransmitted(true);
        header.credits = 9;
        header.seal();
    });
    let keys = ["rds_rdma_done", "rds_cookie", "rds_retransmitted", "rds_credits", "notes"];
    assert_eq!(json!(keys.map(|key| &object[key])), json!([7, "0x300000102", true, 9, null]));
}

#[test]
fn a_wrong_checksum_is_remarked_on() {
    assert_eq!(changed(|header| header.len += 1)["notes"], json!(["the RDS checksum is wrong"]));
}

#[test]
fn only_a_connection_to_its_port_is_taken_for_rds() {
    for capture in [RPING.into(), pcap(ETHERNET, &frames(RDS)[3..])] {
        assert!(objects(&capture).iter().all(|object| object["rds"].is_null()));
    }
}
