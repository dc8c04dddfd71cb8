//! What travels in a SEND, and in the private data that asks for or accepts a connection.

use super::cursor::{Order, Reader, Writer};
use super::{Descriptor, Errno, Header, MAGIC, Nid, Operation, ProtocolError, VERSION};

/// A node, and which boot of it this is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Node {
    /// Its name.
    pub nid: Nid,
    /// A number that changes when it restarts; zero if that is not known.
    pub incarnation: u64,
}

/// A sender's name for a transfer: eight opaque bytes, read here as little-endian.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cookie(pub u64);

/// What a connection is asked to be, or is agreed to be.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Terms {
    /// The credits that each side starts with.
    pub queue_depth: u16,
    /// The most fragments in a descriptor.
    pub fragments: u16,
    /// The bytes in the longest message.
    pub message_size: u32,
}

impl Terms {
    pub(super) fn parse(r: &mut Reader<'_>) -> Result<Self, ProtocolError> {
        Ok(Self { queue_depth: r.u16()?, fragments: r.u16()?, message_size: r.u32()? })
    }

    pub(super) fn emit(&self, w: &mut Writer<'_>) -> Option<()> {
        w.u16(self.queue_depth)?;
        w.u16(self.fragments)?;
        w.u32(self.message_size)
    }
}

/// A message of any type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message<'a> {
    /// The sender's byte order.
    pub order: Order,
    /// The credits that it returns. While connecting, flags such as [`EXTENSIONS`](Self::EXTENSIONS).
    pub credits: u8,
    /// The sender.
    pub from: Node,
    /// The receiver.
    pub to: Node,
    /// What it says.
    pub body: Body<'a>,
}

/// What a message says. A `status` is the bytes moved, or why none were.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Body<'a> {
    /// Asks for a connection.
    ConnReq(Terms),
    /// Accepts one, perhaps on lower terms.
    ConnAck(Terms),
    /// Only returns credits, or serves as a keepalive.
    Noop,
    /// A request or an answer, with all its bytes.
    Immediate { header: Header, payload: &'a [u8] },
    /// Asks where to WRITE a PUT. Between keyway's peers it may offer a `source` to READ instead.
    PutReq { header: Header, cookie: Cookie, source: Option<Descriptor<'a>> },
    /// Says where, and names the `sink_cookie` for the `PutDone`.
    PutAck { cookie: Cookie, sink_cookie: Cookie, sink: Descriptor<'a> },
    /// Wants none of a PUT's bytes.
    PutNak { cookie: Cookie, status: Result<u32, Errno> },
    /// Says that a PUT has been written.
    PutDone { cookie: Cookie, status: Result<u32, Errno> },
    /// Asks for a GET to be written to `sink`.
    GetReq { header: Header, cookie: Cookie, sink: Descriptor<'a> },
    /// Says that the sender has finished with the descriptor in a request.
    GetDone { cookie: Cookie, status: Result<u32, Errno> },
}

const CONNREQ: u8 = 0xC0;
const CONNACK: u8 = 0xC1;
const NOOP: u8 = 0xD0;
const IMMEDIATE: u8 = 0xD1;
const PUT_REQ: u8 = 0xD2;
const PUT_NAK: u8 = 0xD3;
const PUT_ACK: u8 = 0xD4;
const PUT_DONE: u8 = 0xD5;
const GET_REQ: u8 = 0xD6;
const GET_DONE: u8 = 0xD7;

const HEAD_LEN: usize = 48;
const CHECKSUM_AT: core::ops::Range<usize> = 12..16;

impl<'a> Message<'a> {
    /// In the `credits` of a `ConnReq` or a `ConnAck`, which Lustre ignores: the sender is keyway.
    pub const EXTENSIONS: u8 = 1;
    /// Beside `EXTENSIONS`: the sender's queue depth is 2, and it offers 3 only for Lustre's sake.
    pub const SHALLOW: u8 = 2;
    /// Where the payload of an `Immediate` starts.
    pub const PAYLOAD_AT: usize = 120;

    /// Parses and checks the message at the front of `bytes`.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, ProtocolError> {
        let mut r = Reader::after(MAGIC, bytes)?;
        match r.u16()? {
            VERSION => {}
            other => return Err(ProtocolError::Version(other)),
        }
        let (kind, credits, len, sum) = (r.u8()?, r.u8()?, r.u32()?, r.u32()?);
        let mut node = || Ok(Node { nid: Nid(r.u64()?), incarnation: r.u64()? });
        let (from, to) = (node()?, node()?);
        let whole = bytes.get(..len as usize).ok_or(ProtocolError::Short)?;
        r.rest = whole.get(HEAD_LEN..).ok_or(ProtocolError::Short)?;
        if sum != 0 && sum != checksum(whole, false) && sum != checksum(whole, true) {
            return Err(ProtocolError::Checksum);
        }
        Ok(Self { order: r.order, credits, from, to, body: Body::parse(kind, r)? })
    }

    /// Writes the message with no checksum, if it fits, and returns its length.
    ///
    /// An `Immediate` is as long as its header says. The bytes that its `payload` does not reach
    /// are left as they were, so a scattered payload can be gathered in place.
    pub fn emit(&self, bytes: &mut [u8]) -> Option<usize> {
        let room = bytes.len();
        let (head, rest) = bytes.split_at_mut_checked(HEAD_LEN)?;
        let mut w = Writer { rest, order: self.order };
        let kind = self.body.emit(&mut w)?;
        let len = room.checked_sub(w.rest.len())?;

        w.rest = head;
        w.u32(MAGIC)?;
        w.u16(VERSION)?;
        w.u8(kind)?;
        w.u8(self.credits)?;
        w.u32(u32::try_from(len).ok()?)?;
        w.u32(0)?;
        for node in [self.from, self.to] {
            w.u64(node.nid.0)?;
            w.u64(node.incarnation)?;
        }
        Some(len)
    }
}

/// Lustre adds the bytes as C's `char`, which is `signed` on some processors and not on others
/// (`kiblnd_cksum`).
fn checksum(message: &[u8], signed: bool) -> u32 {
    let sum = message.iter().enumerate().fold(0u32, |sum, (place, &byte)| {
        let byte = if CHECKSUM_AT.contains(&place) { 0 } else { byte };
        let value = if signed { byte.cast_signed().into() } else { i32::from(byte) };
        sum.rotate_left(1).wrapping_add_signed(value)
    });
    sum.max(1)
}

impl<'a> Body<'a> {
    /// Whether sending it takes one of the sender's credits.
    pub const fn costs_credit(&self) -> bool {
        matches!(self, Self::Immediate { .. } | Self::PutReq { .. } | Self::GetReq { .. })
    }

    fn parse(kind: u8, mut reader: Reader<'a>) -> Result<Self, ProtocolError> {
        let r = &mut reader;
        let cookie = |r: &mut Reader<'_>| r.bytes().map(u64::from_le_bytes).map(Cookie);
        let status = |r: &mut Reader<'_>| r.i32().map(Errno::from_status);
        Ok(match kind {
            CONNREQ => Self::ConnReq(Terms::parse(r)?),
            CONNACK => Self::ConnAck(Terms::parse(r)?),
            NOOP => Self::Noop,
            IMMEDIATE => {
                let header = Header::parse(r)?;
                let payload = r.rest.get(..header.operation.payload_len() as usize);
                Self::Immediate { header, payload: payload.ok_or(ProtocolError::Short)? }
            }
            PUT_REQ | GET_REQ => {
                let (header, cookie) = (Header::parse(r)?, cookie(r)?);
                match (kind, header.operation) {
                    (PUT_REQ, Operation::Put { .. } | Operation::Reply { .. }) => {
                        let source = (!r.rest.is_empty()).then(|| Descriptor::parse(r));
                        Self::PutReq { header, cookie, source: source.transpose()? }
                    }
                    (GET_REQ, Operation::Get { .. }) => {
                        Self::GetReq { header, cookie, sink: Descriptor::parse(r)? }
                    }
                    _ => return Err(ProtocolError::Type),
                }
            }
            PUT_ACK => {
                let (cookie, sink_cookie) = (cookie(r)?, cookie(r)?);
                Self::PutAck { cookie, sink_cookie, sink: Descriptor::parse(r)? }
            }
            PUT_NAK => Self::PutNak { cookie: cookie(r)?, status: status(r)? },
            PUT_DONE => Self::PutDone { cookie: cookie(r)?, status: status(r)? },
            GET_DONE => Self::GetDone { cookie: cookie(r)?, status: status(r)? },
            _ => return Err(ProtocolError::Type),
        })
    }

    /// Returns the message's type.
    fn emit(&self, w: &mut Writer<'_>) -> Option<u8> {
        let request = |w: &mut Writer<'_>, header: Header, Cookie(cookie), memory| {
            header.emit(w)?;
            w.bytes(cookie.to_le_bytes())?;
            Option::map_or(memory, Some(()), |memory: Descriptor<'_>| memory.emit(w))
        };
        let completion = |w: &mut Writer<'_>, Cookie(cookie), status| {
            w.bytes(cookie.to_le_bytes())?;
            w.i32(Errno::to_status(status)?)
        };
        let (kind, written) = match *self {
            Self::ConnReq(terms) => (CONNREQ, terms.emit(w)),
            Self::ConnAck(terms) => (CONNACK, terms.emit(w)),
            Self::Noop => (NOOP, Some(())),
            Self::Immediate { header, payload } => {
                header.emit(w)?;
                let len = header.operation.payload_len() as usize;
                let (place, rest) = core::mem::take(&mut w.rest).split_at_mut_checked(len)?;
                w.rest = rest;
                (IMMEDIATE, place.get_mut(..payload.len()).map(|to| to.copy_from_slice(payload)))
            }
            Self::PutReq { header, cookie, source } => {
                (PUT_REQ, request(w, header, cookie, source))
            }
            Self::GetReq { header, cookie, sink } => {
                (GET_REQ, request(w, header, cookie, Some(sink)))
            }
            Self::PutAck { cookie, sink_cookie, sink } => {
                w.bytes(cookie.0.to_le_bytes())?;
                w.bytes(sink_cookie.0.to_le_bytes())?;
                (PUT_ACK, sink.emit(w))
            }
            Self::PutNak { cookie, status } => (PUT_NAK, completion(w, cookie, status)),
            Self::PutDone { cookie, status } => (PUT_DONE, completion(w, cookie, status)),
            Self::GetDone { cookie, status } => (GET_DONE, completion(w, cookie, status)),
        };
        written.map(|()| kind)
    }
}
