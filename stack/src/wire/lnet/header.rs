//! LNet's own header, which is little-endian whoever sends it (`struct lnet_hdr_nid4`).

use super::cursor::{Order, Reader, Writer};
use super::{Errno, Nid, ProtocolError};

/// What a PUT or a GET is aimed at. Its meaning is the target application's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Address {
    /// The service. Portal 0 is LNet's own.
    pub portal: u32,
    /// The object within the service.
    pub match_bits: u64,
    /// The place within the object.
    pub offset: u32,
}

impl Address {
    /// Where every node serves a [`Ping`](super::Ping) that lists its interfaces.
    pub const PING: Self = Self::new(0, 1 << 63);

    /// The start of an object.
    pub const fn new(portal: u32, match_bits: u64) -> Self {
        Self { portal, match_bits, offset: 0 }
    }

    /// Another place in the same object.
    #[must_use]
    pub const fn at(self, offset: u32) -> Self {
        Self { offset, ..self }
    }
}

/// An initiator's name for its PUT or GET, which the answer echoes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handle(pub [u64; 2]);

impl Handle {
    const NONE: Self = Self([u64::MAX; 2]);
}

/// An LNet message's source, destination and operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// The node that it is for.
    pub to: Nid,
    /// The node that it is from.
    pub from: Nid,
    /// The process that it is for.
    pub to_pid: u32,
    /// The process that it is from.
    pub from_pid: u32,
    /// What it asks or answers.
    pub operation: Operation,
}

/// A request, or an answer.
///
/// Only keyway's peers are sent an `errno`, in four bytes that Lustre does not use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Offers `len` bytes, and asks for an ACK if it has a handle.
    Put { ack: Option<Handle>, address: Address, user_data: u64, len: u32 },
    /// Asks for up to `len` bytes.
    Get { reply: Handle, address: Address, len: u32 },
    /// Says that `len` bytes of a PUT were taken.
    Ack { handle: Handle, match_bits: u64, len: u32, errno: Option<Errno> },
    /// Brings `len` bytes for a GET.
    Reply { handle: Handle, len: u32, errno: Option<Errno> },
}

const ACK: u32 = 0;
const PUT: u32 = 1;
const GET: u32 = 2;
const REPLY: u32 = 3;

impl Operation {
    /// The bytes that go with it.
    pub const fn payload_len(&self) -> u32 {
        match *self {
            Self::Put { len, .. } | Self::Reply { len, .. } => len,
            Self::Get { .. } | Self::Ack { .. } => 0,
        }
    }
}

impl Header {
    const LEN: usize = 72;

    pub(super) fn parse(reader: &mut Reader<'_>) -> Result<Self, ProtocolError> {
        let bytes @ [.., a, b, c, d] = reader.bytes::<{ Self::LEN }>()?;
        let errno = Errno::from_status(i32::from_le_bytes([a, b, c, d])).err();
        let mut r = Reader { rest: &bytes, order: Order::Little };
        let (to, from, to_pid, from_pid) = (Nid(r.u64()?), Nid(r.u64()?), r.u32()?, r.u32()?);
        let (kind, len, handle, match_bits) =
            (r.u32()?, r.u32()?, Handle([r.u64()?, r.u64()?]), r.u64()?);
        let operation = match kind {
            PUT => Operation::Put {
                ack: Some(handle).filter(|&handle| handle != Handle::NONE),
                user_data: r.u64()?,
                address: Address::new(r.u32()?, match_bits).at(r.u32()?),
                len,
            },
            GET => Operation::Get {
                reply: handle,
                address: Address::new(r.u32()?, match_bits).at(r.u32()?),
                len: r.u32()?,
            },
            ACK => Operation::Ack { handle, match_bits, len: r.u32()?, errno },
            REPLY => Operation::Reply { handle, len, errno },
            _ => return Err(ProtocolError::Type),
        };
        let header = Self { to, from, to_pid, from_pid, operation };
        (operation.payload_len() == len).then_some(header).ok_or(ProtocolError::Length)
    }

    pub(super) fn emit(&self, writer: &mut Writer<'_>) -> Option<()> {
        // As little-endian words, two fields of 32 bits lie in one of 64.
        let both = |first: u32, second: u32| u64::from(second) << 32 | u64::from(first);
        let place = |address: Address| both(address.portal, address.offset);
        let status = |errno: Option<Errno>| {
            both(0, errno.map_or(0, |errno| u32::from(errno.0.get()).wrapping_neg()))
        };
        let (kind, Handle([high, low]), match_bits, [a, b]) = match self.operation {
            Operation::Put { ack, address, user_data, .. } => {
                (PUT, ack.unwrap_or(Handle::NONE), address.match_bits, [user_data, place(address)])
            }
            Operation::Get { reply, address, len } => {
                (GET, reply, address.match_bits, [place(address), len.into()])
            }
            Operation::Ack { handle, match_bits, len, errno } => {
                (ACK, handle, match_bits, [len.into(), status(errno)])
            }
            Operation::Reply { handle, errno, .. } => (REPLY, handle, 0, [0, status(errno)]),
        };
        let pids = both(self.to_pid, self.from_pid);
        let kind = both(kind, self.operation.payload_len());
        let words = [self.to.0, self.from.0, pids, kind, high, low, match_bits, a, b];
        words.iter().try_for_each(|word| writer.bytes(word.to_le_bytes()))
    }
}
