//! The private data with which a node refuses a connection.

use core::fmt;

use super::cursor::{Order, Reader, Writer};
use super::{MAGIC, ProtocolError, Terms};

/// Why a node refused a connection, as o2iblnd numbers it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct RejectReason(pub u8);

crate::wire::reasons! {
    RejectReason, "Rejected because", Self;
    RACE = 1: "the peer is connecting to this node itself",
    NO_RESOURCES = 2: "the peer has no room for another connection",
    FATAL = 3: "the peer cannot use the request's NIDs or terms, or requires a privileged port",
    VERSION = 4: "the peer speaks another version",
    STALE = 5: "one side has restarted",
    FRAGMENTS = 6: "the peer needs another limit on fragments",
    QUEUE_DEPTH = 7: "the peer needs a lower queue depth",
    BAD_SERVICE = 8: "the peer does not serve that port",
    NOT_READY = 9: "the peer is still starting",
}

impl fmt::Display for RejectReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (LNet reason {})", self.words().unwrap_or("of a reason unknown here"), self.0)
    }
}

/// A refusal to connect, with what the sender would accept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rejection {
    /// The version that the sender speaks.
    pub version: u16,
    /// Why it refuses.
    pub reason: RejectReason,
    /// Its incarnation, or zero.
    pub incarnation: u64,
    /// Its limits, or zeros.
    pub terms: Terms,
}

impl Rejection {
    /// The bytes in one.
    pub const LEN: usize = 24;

    /// Parses the front of `bytes`, in either byte order.
    pub fn parse(bytes: &[u8]) -> Result<Self, ProtocolError> {
        let mut r = Reader::after(MAGIC, bytes)?;
        let (version, [reason, _], incarnation) = (r.u16()?, r.bytes()?, r.u64()?);
        let terms = Terms::parse(&mut r)?;
        Ok(Self { version, reason: RejectReason(reason), incarnation, terms })
    }

    /// Its bytes, little-endian.
    pub fn to_bytes(&self) -> [u8; Self::LEN] {
        let mut bytes = [0; Self::LEN];
        self.emit(&mut Writer { rest: &mut bytes, order: Order::Little });
        bytes
    }

    fn emit(&self, w: &mut Writer<'_>) -> Option<()> {
        w.u32(MAGIC)?;
        w.u16(self.version)?;
        w.bytes([self.reason.0, 0])?;
        w.u64(self.incarnation)?;
        self.terms.emit(w)
    }
}
