//! The last message of a stream that has gone wrong (RFC 5040 §4.8).

use core::fmt;

use zerocopy::network_endian::U16;

use crate::wire::header;

/// Why a stream was terminated: the layer and the error type in the high byte, the code in the low.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[cfg_attr(feature = "inspect", derive(Hash))]
pub struct Cause(pub u16);

crate::wire::reasons! {
    Cause, "Terminated for", Self;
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
    DDP_FAILURE = 0x1000: "a failure in the sender's own DDP",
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
    CONNECTION_LOST = 0x2001: "a connection that was lost, or timed out",
    CRC = 0x2002: "a bad CRC",
    MARKER = 0x2003: "a marker that disagrees with the lengths",
    STARTUP = 0x2004: "a start-up frame that is not valid MPA",
    MPA_FAILURE = 0x2005: "a failure in the sender's own MPA",
    INSUFFICIENT_IRD = 0x2006: "a need for more READs at once than can be served",
    NO_MATCHING_RTR = 0x2007: "the lack of an agreed ready-to-receive message",
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (words, [kind, code]) = (self.words(), self.0.to_be_bytes());
        let words = words.unwrap_or("a cause unknown here");
        write!(f, "{words} (Terminate {}/{}/{code})", kind >> 4, kind & 0xF)
    }
}

header! {
    /// The start of a Terminate: its cause, and which headers it goes on to quote.
    pub struct Terminate: 4 bytes {
        pub(super) cause: U16,
        pub(super) quotes: u8,
        pub(super) reserved: u8,
    }
}

impl Terminate {
    /// Why its sender terminated the stream.
    ///
    /// On a little-endian host Linux's siw swaps the layer with the type, and mirrors the flags.
    /// That is undone where it shows: by such flags, or by a cause that is known only the other way.
    pub fn cause(&self) -> Cause {
        let [kind, code] = self.cause.to_bytes();
        let [sent, swapped] =
            [kind, kind.rotate_left(4)].map(|kind| Cause(u16::from_be_bytes([kind, code])));
        let is_swapped = matches!(self.quotes, 1..=7) || sent.words().is_none();
        if is_swapped && swapped.words().is_some() { swapped } else { sent }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn siws_swapped_causes_are_put_right_and_others_kept() {
        let table = [
            (0x2102, 3, Cause::NO_RECEIVE),
            (0x2007, 3, Cause::STREAM_FAILURE),
            (0x0202, 0, Cause::CRC),
            (0x2007, 0, Cause::NO_MATCHING_RTR),
            (0x0207, 0xC1, Cause::STREAM_FAILURE),
            (0x1000, 0, Cause::DDP_FAILURE),
            (0x3456, 0, Cause(0x3456)),
        ];
        for (sent, quotes, meant) in table {
            assert_eq!(Terminate { cause: U16::new(sent), quotes, reserved: 0 }.cause(), meant);
        }
    }
}
