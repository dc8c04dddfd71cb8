//! A peer's bytes, laid out from the RFCs with none of the engine's code but its CRC.

use keyway::iwarp::Config;
use keyway::state::Up;
use keyway::wire::iwarp::portable_crc32c;
use keyway::{Conn, Depths, Remote};

use keyway_harness::sim::tcp::Buffering;

use crate::support::{KEEPS_NOTHING, Side};

pub(crate) const REQUEST: &[u8; 16] = b"MPA ID Req Frame";
pub(crate) const REPLY: &[u8; 16] = b"MPA ID Rep Frame";
pub(crate) const CRC: u8 = 0x40;
pub(crate) const REJECT: u8 = 0x20;
/// The flags in the word of the IRD, and in that of the ORD.
pub(crate) const PEER_TO_PEER: u16 = 0x8000;
pub(crate) const RTR_SEND: u16 = 0x4000;
pub(crate) const RTR_WRITE: u16 = 0x8000;
pub(crate) const RTR_READ: u16 = 0x4000;

pub(crate) fn frame(key: &[u8; 16], flags: u8, revision: u8, data: &[u8]) -> Vec<u8> {
    [key, &[flags, revision][..], &(data.len() as u16).to_be_bytes(), data].concat()
}

pub(crate) fn enhanced(key: &[u8; 16], flags: u8, ird: u16, ord: u16) -> Vec<u8> {
    frame(key, flags | 0x10, 2, &[ird.to_be_bytes(), ord.to_be_bytes()].concat())
}

pub(crate) fn fpdu(segment: &[u8]) -> Vec<u8> {
    let mut bytes = [&(segment.len() as u16).to_be_bytes(), segment].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes.extend(portable_crc32c(0, &bytes).to_le_bytes());
    bytes
}

/// The segments in a stream that has no markers.
pub(crate) fn segments(mut stream: &[u8]) -> Vec<Vec<u8>> {
    let mut found = Vec::new();
    while let [high, low, rest @ ..] = stream {
        let segment = &rest[..u16::from_be_bytes([*high, *low]).into()];
        stream = stream.strip_prefix(&fpdu(segment)[..]).expect("bad padding or CRC");
        found.push(segment.into());
    }
    found
}

pub(crate) fn place(at: Remote) -> Vec<u8> {
    [&at.rkey.0.to_be_bytes()[..], &at.address.to_be_bytes()].concat()
}

/// The last segment of a tagged message.
pub(crate) fn tagged(opcode: u8, at: Remote, payload: &[u8]) -> Vec<u8> {
    [&[0xC1, 0x40 | opcode][..], &place(at), payload].concat()
}

/// The last segment of an untagged message: a key to invalidate, the queue, the MSN and the offset.
pub(crate) fn untagged(opcode: u8, words: [u32; 4], payload: &[u8]) -> Vec<u8> {
    [&[0x41, 0x40 | opcode][..], words.map(u32::to_be_bytes).as_flattened(), payload].concat()
}

/// The same segment, with more of its message to come.
pub(crate) fn unfinished(mut segment: Vec<u8>) -> Vec<u8> {
    segment[0] &= !0x40;
    segment
}

pub(crate) fn send(msn: u32, payload: &[u8]) -> Vec<u8> {
    untagged(3, [0, 0, msn, 0], payload)
}

/// Where the engine asks for answers to go, and this peer does too.
pub(crate) const SINK: Remote = Remote { address: 0, rkey: keyway::Rkey(1) };

pub(crate) fn read(msn: u32, from: Remote, len: u32) -> Vec<u8> {
    untagged(1, [0, 1, msn, 0], &[place(SINK), len.to_be_bytes().into(), place(from)].concat())
}

pub(crate) fn fetch_add(msn: u32, at: Remote, add: u64) -> Vec<u8> {
    let operands = [add, 0, 0, u64::MAX].map(u64::to_be_bytes).concat();
    untagged(10, [0, 1, msn, 0], &[&[0; 4][..], &msn.to_be_bytes(), &place(at), &operands].concat())
}

/// `cause` is the layer, the type and the code. `rest` is the flags and what they announce.
pub(crate) fn terminate(cause: u16, rest: &[u8]) -> Vec<u8> {
    untagged(7, [0, 2, 1, 0], &[&cause.to_be_bytes(), rest].concat())
}

/// An engine that has called this peer, and agreed on `depths` with it.
pub(crate) fn connected(config: Config, depths: Depths) -> (Side, Conn<Up>) {
    connected_on(KEEPS_NOTHING, config, depths)
}

/// The same, on another TCP.
pub(crate) fn connected_on(
    buffering: Buffering,
    config: Config,
    depths: Depths,
) -> (Side, Conn<Up>) {
    let mut side = Side::on_tcp(buffering, config);
    let (ird, ord) = (depths.local_initiator_depth, depths.local_responder_resources);
    let conn = side.replied(&enhanced(REPLY, 0, ird, ord));
    let conn = side.up(conn);
    (side, conn)
}
