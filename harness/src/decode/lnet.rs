//! Puts an LNet message into words, wherever its magic number starts a SEND or private data.

use keyway::wire::lnet::{
    Address, Body, Cookie, Descriptor, Errno, Header, MESSAGE_SIZE, Message, Operation,
    ProtocolError, Rejection, Terms,
};

use super::line::{Line, Value};

const MAGIC_LEN: usize = 4;
const CHECKSUM: std::ops::Range<usize> = 12..16;
/// What must be at hand to describe a message that goes on in another packet: both its headers.
const FRONT: usize = Message::PAYLOAD_AT;

/// `bytes` are the start of a message, and all of it if `is_whole`.
pub(super) fn describe(bytes: &[u8], is_whole: bool, line: &mut Line) {
    let mut padded = Vec::new();
    let parsed = match Message::parse(bytes) {
        Err(ProtocolError::Short) if !is_whole && bytes.len() >= FRONT => {
            padded.extend(bytes);
            padded[CHECKSUM].fill(0);
            padded.resize(MESSAGE_SIZE, 0);
            // A descriptor that is not all here cannot be shown.
            Message::parse(&padded).map_err(|_| ProtocolError::Short)
        }
        parsed => parsed,
    };
    match parsed {
        Ok(message) => put_message(&message, line),
        Err(ProtocolError::Magic) => {}
        Err(_) if bytes.len() < MAGIC_LEN => {}
        Err(ProtocolError::Short) if !is_whole => line.note("the start of an LNet message"),
        Err(why) => line.note(format_args!("malformed LNet: {why}")),
    }
}

pub(super) fn describe_rejection(private_data: &[u8], line: &mut Line) {
    let Ok(rejection) = Rejection::parse(private_data) else { return };
    line.put("lnet", "REJECT");
    line.put("lnet_reason", rejection.reason.0);
    put_terms(rejection.terms, line);
    line.note(rejection.reason);
}

fn put_message(message: &Message, line: &mut Line) {
    let name = match message.body {
        Body::ConnReq(_) => "CONNREQ",
        Body::ConnAck(_) => "CONNACK",
        Body::Noop => "NOOP",
        Body::Immediate { .. } => "IMMEDIATE",
        Body::PutReq { .. } => "PUT_REQ",
        Body::PutAck { .. } => "PUT_ACK",
        Body::PutNak { .. } => "PUT_NAK",
        Body::PutDone { .. } => "PUT_DONE",
        Body::GetReq { .. } => "GET_REQ",
        Body::GetDone { .. } => "GET_DONE",
    };
    line.put("lnet", name);
    match message.body {
        Body::ConnReq(terms) | Body::ConnAck(terms) => {
            line.put("lnet_from", message.from.nid.to_string());
            line.put("lnet_to", message.to.nid.to_string());
            line.put("lnet_incarnation", Value::Wide(message.from.incarnation));
            put_terms(terms, line);
            return line.flag("lnet_extensions", message.credits & Message::EXTENSIONS != 0);
        }
        Body::Noop => {}
        Body::Immediate { header, .. } => put_header(header, line),
        Body::PutReq { header, cookie, source } => {
            put_header(header, line);
            put_rendezvous(cookie, source, line);
        }
        Body::GetReq { header, cookie, sink } => {
            put_header(header, line);
            put_rendezvous(cookie, Some(sink), line);
        }
        Body::PutAck { cookie, sink_cookie, sink } => {
            line.put("lnet_length", sink.size());
            put_rendezvous(cookie, Some(sink), line);
            line.put("lnet_sink_cookie", Value::Wide(sink_cookie.0));
        }
        Body::PutNak { cookie, status }
        | Body::PutDone { cookie, status }
        | Body::GetDone { cookie, status } => {
            put_status(status, line);
            put_rendezvous(cookie, None, line);
        }
    }
    line.put("lnet_credits", message.credits);
}

fn put_terms(terms: Terms, line: &mut Line) {
    line.put("lnet_queue_depth", terms.queue_depth);
    line.put("lnet_fragments", terms.fragments);
}

fn put_header(header: Header, line: &mut Line) {
    let (name, address, status) = match header.operation {
        Operation::Put { address, len, .. } => ("PUT", Some(address), Ok(len)),
        Operation::Get { address, len, .. } => ("GET", Some(address), Ok(len)),
        Operation::Ack { len, errno, .. } => ("ACK", None, errno.map_or(Ok(len), Err)),
        Operation::Reply { len, errno, .. } => ("REPLY", None, errno.map_or(Ok(len), Err)),
    };
    line.put("lnet_operation", name);
    if let Some(Address { portal, match_bits, offset }) = address {
        line.put("lnet_portal", portal);
        line.put("lnet_match", Value::Wide(match_bits));
        line.put("lnet_offset", offset);
    }
    put_status(status, line);
}

fn put_status(status: Result<u32, Errno>, line: &mut Line) {
    match status {
        Ok(len) => line.put("lnet_length", len),
        Err(errno) => {
            line.put("lnet_errno", errno.0.get());
            line.note(format_args!("refused because {errno}"));
        }
    }
}

fn put_rendezvous(cookie: Cookie, memory: Option<Descriptor>, line: &mut Line) {
    line.put("lnet_cookie", Value::Wide(cookie.0));
    if let Some(memory) = memory {
        line.put("lnet_rkey", memory.rkey());
        line.put("lnet_fragments", memory.fragments().count());
    }
}
