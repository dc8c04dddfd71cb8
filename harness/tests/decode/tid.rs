//! TID RDMA's troubles. The command's tests decode a whole transfer.

use keyway::wire::roce::portable_crc32;
use keyway::wire::tid::{Data, FlowPsn, Generation, Message, Tid};
use keyway::{Psn, Qpn};
use serde_json::json;

use crate::support::*;

const FLOW: FlowPsn = FlowPsn { generation: Generation::new(0xF_0001), sequence: 18 };

fn packet(message: Message, payload_len: usize) -> Vec<u8> {
    let (envelope, mut bytes) = (envelope(1, 2, 0), vec![0; payload_len + 64]);
    let len = message.emit(Qpn::new(17), payload_len, &mut bytes).unwrap().len;
    envelope.seal(&mut bytes[..len], portable_crc32);
    datagram(&envelope, &bytes[..len])
}

fn data() -> Vec<u8> {
    let (psn, tid) = (Psn::new(9), Tid::of_slot(3));
    let data = Data { psn, flow: FLOW, tid, offset: 2048, ends_segment: false };
    packet(Message::WriteData { data, is_last: false }, 1024)
}

#[test]
fn naks_and_resyncs_are_explained_and_counted() {
    let nak = Message::Nak { psn: Psn::new(9), from: FLOW, missing: 0b1100 };
    let resync = Message::Resync { generation: FLOW.generation };
    let capture = pcap(RAW_IP, &[data(), packet(nak, 0), packet(resync, 0)]);
    let objects = objects(&capture);
    assert_eq!(column(&objects, "name"), ["TID WRITE DATA", "TID NAK", "TID RESYNC"]);
    assert_eq!(column(&objects, "generation"), [0xF_0001; 3]);
    assert_eq!(column(&objects, "psn"), [json!(9), json!(9), json!(null)]);
    assert_eq!(objects[1]["missing"], "0xc");
    let summary = summary(&capture);
    assert!(summary.contains("1 TID NAK") && summary.contains("1 TID RESYNC"), "{summary}");
}

#[test]
fn data_that_is_cut_short_shows_what_the_capture_holds() {
    let whole = data();
    for snap in 40..100 {
        let object = &objects(&snapped(RAW_IP, snap, std::slice::from_ref(&whole)))[0];
        let expected = match snap {
            ..76 => json!(["TID packet", null, null]),
            _ => json!(["TID WRITE DATA", 2048, 1024]),
        };
        assert_eq!(json!([object["name"], object["offset"], object["bytes"]]), expected, "{snap}");
        assert!(!object.to_string().contains("malformed"), "{object}");
    }
}
