//! The last message of a stream that has gone wrong (RFC 5040 §4.8).

use core::fmt;

use super::segment::{Head, ddp_header_len, is_read_request};

/// Why a stream was terminated: the layer and the error type in the high byte, the code in the low.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Cause(pub u16);

macro_rules! causes {
    ($($name:ident = $code:literal: $words:literal,)*) => {
        impl Cause {
            $(#[doc = concat!("Terminated for ", $words, ".")] pub const $name: Self = Self($code);)*
        }

        impl fmt::Display for Cause {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let words = match self.0 {
                    $($code => $words,)*
                    _ => "a cause unknown here",
                };
                let [kind, code] = self.0.to_be_bytes();
                write!(f, "{words} (Terminate {}/{}/{code})", kind >> 4, kind & 0xF)
            }
        }
    };
}

causes! {
    LOCAL_FAILURE = 0x0000: "a failure of the sender's own",
    SOURCE_STAG = 0x0100: "a READ or atomic with a key that matches no grant",
    SOURCE_BOUNDS = 0x0101: "a READ or atomic outside its region",
    ACCESS_RIGHTS = 0x0102: "an access that the region or the queue pair does not allow",
    SOURCE_STREAM = 0x0103: "a READ or atomic on memory granted to another peer",
    SOURCE_WRAP = 0x0104: "a READ or atomic past the end of the address space",
    CANNOT_INVALIDATE = 0x0109: "a key to invalidate that is no open window",
    RDMAP_VERSION = 0x0205: "an unknown version of RDMAP",
    OPCODE = 0x0206: "an opcode that is unknown, turned off or out of place",
    STREAM_FAILURE = 0x0207: "a malformed message, a misaligned atomic, or too many READs at once",
    SINK_STAG = 0x1100: "data for a key that matches no grant",
    SINK_BOUNDS = 0x1101: "data outside its region",
    SINK_STREAM = 0x1102: "data for memory granted to another peer",
    SINK_WRAP = 0x1103: "data past the end of the address space",
    TAGGED_VERSION = 0x1104: "an unknown version of DDP on a tagged segment",
    QUEUE = 0x1201: "a queue number that does not suit the opcode",
    NO_RECEIVE = 0x1202: "a message that found no receive posted",
    MSN = 0x1203: "a message out of sequence",
    OFFSET = 0x1204: "a segment out of place in its message",
    TOO_LONG = 0x1205: "a message larger than its receive",
    UNTAGGED_VERSION = 0x1206: "an unknown version of DDP on an untagged segment",
    CONNECTION_LOST = 0x2001: "the loss of the TCP connection",
    CRC = 0x2002: "a bad CRC",
    MARKER = 0x2003: "a marker that disagrees with the lengths",
    STARTUP = 0x2004: "a start-up frame that is not valid MPA",
    MPA_FAILURE = 0x2005: "a failure in the sender's own MPA",
    INSUFFICIENT_IRD = 0x2006: "a need for more READs at once than can be served",
    NO_MATCHING_RTR = 0x2007: "the lack of an agreed ready-to-receive message",
}

/// The headers of the segment that a Terminate is about.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Evidence {
    segment_len: u16,
    head: Head,
}

const HAS_LENGTH_AND_DDP_HEADER: u8 = 0xC0;
const HAS_RDMAP_HEADER: u8 = 0x20;

impl Evidence {
    /// Keeps as much of `head` as a Terminate quotes: whole headers only.
    pub(super) fn new(segment_len: u16, head: &[u8]) -> Self {
        let quoted =
            if is_read_request(head) { Some(head) } else { head.get(..ddp_header_len(head)) };
        Self { segment_len, head: Head::from_slice(quoted.unwrap_or_default()).unwrap_or_default() }
    }

    /// What follows the cause in a Terminate.
    pub fn to_payload(&self) -> impl core::ops::Deref<Target = [u8]> + use<> {
        let mut payload = Head::new();
        let flags = HAS_LENGTH_AND_DDP_HEADER
            | if is_read_request(&self.head) { HAS_RDMAP_HEADER } else { 0 };
        let [high, low] = self.segment_len.to_be_bytes();
        let start: &[u8] = if self.head.is_empty() { &[0, 0] } else { &[flags, 0, high, low] };
        // The longest quotation, a READ request's, leaves room to spare.
        let _ = payload.extend_from_slice(start).and(payload.extend_from_slice(&self.head));
        payload
    }
}
