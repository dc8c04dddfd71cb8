//! What is said about a start-up frame, and about an FPDU.

use std::fmt::Display;

use keyway::wire::iwarp::{AtomicRequest, ImmediateReader, Message, Place, Reader, Role, Startup};

use crate::decode::line::{Line, Value};
use crate::decode::lnet;

/// A line that only says what went wrong.
pub(super) fn fault(name: &str, words: impl Display) -> Line {
    let mut line = Line::new("iwarp", None, name);
    line.note(words);
    line
}

pub(super) fn startup(sender: Role, frame: &Startup, private_data: &[u8]) -> Line {
    let name = if sender == Role::Initiator { "MPA Request" } else { "MPA Reply" };
    let mut line = Line::new("iwarp", None, name);
    line.put("revision", frame.revision);
    line.flag("reject", frame.reject);
    line.flag("wants_crc", frame.crc);
    line.flag("wants_markers", frame.markers);
    if let Some(enhanced) = frame.enhanced {
        line.put("ird", enhanced.sender_ird);
        line.put("ord", enhanced.sender_ord);
        if let Some(kinds) = enhanced.peer_to_peer {
            let kinds = [(kinds.write, "write"), (kinds.send, "send"), (kinds.read, "read")];
            let offered: Vec<_> = kinds.iter().filter(|kind| kind.0).map(|kind| kind.1).collect();
            line.put("rtr", offered.join(","));
        }
    }
    line.put_some("private_bytes", Some(private_data.len()).filter(|&len| len != 0));
    if frame.reject {
        lnet::describe_rejection(private_data, &mut line);
    } else {
        lnet::describe(private_data, true, &mut line);
    }
    line
}

fn put_place(line: &mut Line, [stag, offset]: [&'static str; 2], place: Place) {
    line.put(stag, Value::Id(place.stag.get(), 8));
    line.put(offset, Value::Wide(place.offset.get()));
}

/// The segment that `reader` has just finished.
pub(super) fn segment(reader: &Reader, immediates: &mut ImmediateReader) -> Line {
    const PLACE: [&str; 2] = ["stag", "address"];
    let segment = match reader.segment() {
        Ok(segment) => segment,
        Err(cause) => return fault("FPDU", format_args!("malformed: {cause}")),
    };
    let mut line = Line::new("iwarp", Some(segment.opcode()), "");
    if !matches!(segment.message, Message::Write(_) | Message::ReadResponse(_)) {
        line.put("msn", segment.msn);
    }
    let name = match segment.message {
        Message::Write(place) => {
            put_place(&mut line, PLACE, place);
            "WRITE"
        }
        Message::ReadResponse(place) => {
            put_place(&mut line, PLACE, place);
            "READ Response"
        }
        Message::ReadRequest(request) => {
            put_place(&mut line, PLACE, request.source);
            line.put("length", request.len.get());
            put_place(&mut line, ["sink_stag", "sink_address"], request.sink);
            "READ Request"
        }
        Message::Send { offset, invalidate, solicited } => {
            line.put("offset", offset);
            line.flag("solicited", solicited);
            line.put_some("invalidate", invalidate);
            "SEND"
        }
        Message::Immediate { data, solicited } => {
            line.put("immediate", Value::Wide(immediates.value(data).into()));
            line.put("data", Value::Wide(data));
            line.flag("solicited", solicited);
            "Immediate"
        }
        Message::AtomicRequest(request) => {
            line.put("id", request.id.get());
            put_place(&mut line, PLACE, request.target);
            line.put("data", Value::Wide(request.data.get()));
            match request.operation() {
                AtomicRequest::FETCH_ADD => "Fetch-Add",
                AtomicRequest::COMPARE_SWAP => {
                    line.put("compare", Value::Wide(request.compare.get()));
                    "Compare-Swap"
                }
                _ => "Atomic Request",
            }
        }
        Message::AtomicResponse(response) => {
            line.put("id", response.id.get());
            line.put("original", Value::Wide(response.original.get()));
            "Atomic Response"
        }
        Message::Terminate(terminate) => {
            let cause = terminate.cause();
            line.put("cause", Value::Id(cause.0.into(), 4));
            line.note(cause);
            "Terminate"
        }
        _ => "FPDU",
    };
    line.name = name.into();
    line.put_some("bytes", Some(reader.payload_len()).filter(|&len| len != 0));
    line.flag("last", segment.last);
    line
}
