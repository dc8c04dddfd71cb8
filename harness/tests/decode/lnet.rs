use keyway::wire::lnet::{
    Address, Body, Cookie, Descriptor, Errno, Fragment, Header, Message, Nid, Node, Operation,
    Order,
};
use keyway::wire::roce::Position;
use serde_json::{Value, json};

use crate::support::{RAW_IP, between, objects, pcap, send};

fn bytes(order: Order, body: Body) -> Vec<u8> {
    let node = Node { nid: Nid::o2ib([10, 0, 0, 1].into(), 0), incarnation: 1 };
    let mut bytes = vec![0; 4096];
    let len = Message { order, credits: 3, from: node, to: node, body }.emit(&mut bytes).unwrap();
    bytes[..len].to_vec()
}

fn header(operation: Operation) -> Header {
    Header { to: Nid::LOOPBACK, from: Nid::LOOPBACK, to_pid: 0, from_pid: 0, operation }
}

/// The notes and LNet's keys for a packet of a SEND.
fn decoded(position: Position, payload: &[u8]) -> Value {
    let frame = between(1, 2, send(0, position), payload);
    let mut object = objects(&pcap(RAW_IP, &[frame])).remove(0);
    object.as_object_mut().unwrap().retain(|key, _| key.starts_with("lnet") || key == "notes");
    object
}

#[test]
fn a_message_is_explained_in_either_byte_order() {
    let mut room = [0; 24];
    let fragments = [0, 4096].map(|at| Fragment::new(at, 100).unwrap());
    let sink = Descriptor::new(keyway::Rkey(7), fragments, &mut room).unwrap();
    for order in [Order::Little, Order::Big] {
        let ack = Body::PutAck { cookie: Cookie(1), sink_cookie: Cookie(2), sink };
        let expected = json!({
            "lnet": "PUT_ACK", "lnet_length": 200, "lnet_cookie": "0x1", "lnet_sink_cookie": "0x2",
            "lnet_rkey": 7, "lnet_fragments": 2, "lnet_credits": 3,
        });
        assert_eq!(decoded(Position::Only, &bytes(order, ack)), expected);

        let done = Body::GetDone { cookie: Cookie(1), status: Err(Errno::NO_MATCH) };
        assert_eq!(decoded(Position::Only, &bytes(order, done))["lnet_errno"], 61);
    }
}

#[test]
fn a_long_message_is_explained_at_its_first_packet_and_a_short_one_is_malformed() {
    let put = Operation::Put { ack: None, address: Address::new(60, 258), user_data: 0, len: 3000 };
    let long = bytes(Order::Little, Body::Immediate { header: header(put), payload: &[] });
    let expected = json!({
        "lnet": "IMMEDIATE", "lnet_operation": "PUT", "lnet_portal": 60, "lnet_match": "0x102",
        "lnet_offset": 0, "lnet_length": 3000, "lnet_credits": 3,
    });
    assert_eq!(decoded(Position::First, &long[..1024]), expected);
    assert_eq!(decoded(Position::Middle, &long[..1024]), json!({}));
    let malformed = json!({ "notes": ["malformed LNet: a message is shorter than its contents"] });
    assert_eq!(decoded(Position::Only, &long[..1024]), malformed);
    assert_eq!(decoded(Position::Only, &long[..3]), json!({}));
}
