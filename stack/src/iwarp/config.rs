//! What an engine asks of its peers, and offers them.

use core::time::Duration;

use crate::wire::iwarp::{Crc32c, MAX_SEGMENT, RtrKinds, portable_crc32c};

/// Which revisions of MPA an engine speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Revision {
    /// Revision 1 alone. It has no depths and no peer-to-peer mode.
    One,
    /// Connects with revision 2, and accepts either.
    Two,
    /// The same, and connects again with revision 1 if the peer hangs up without a Reply.
    TwoThenOne,
}

/// How an engine starts and frames its streams.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Config {
    /// Asks for CRCs. They are used if either side asks.
    pub crc: bool,
    /// Asks the peer to send markers. The engine has no use for them, and Linux's siw refuses.
    /// It always sends them if asked.
    pub markers: bool,
    /// The revisions of MPA.
    pub revision: Revision,
    /// The ready-to-receive messages to offer and to take. With `None` the engine does not ask for
    /// peer-to-peer mode, so its peers cannot speak first.
    pub peer_to_peer: Option<RtrKinds>,
    /// Sends and takes RFC 7306's atomics and immediate data. Nothing on the wire says whether the
    /// peer has them, and one that does not ends the connection.
    pub extensions: bool,
    /// The longest DDP segment to send, from 128 bytes to 64,768. Segments are also cut to the
    /// [`room`](super::Tcp::room) that TCP has.
    pub max_segment: u16,
    /// How long a peer may take over each of its steps in the start-up, or in the close.
    pub timeout: Duration,
    /// How long an established peer may make no progress with what it owes: an acknowledgement, room
    /// in its TCP window, the answer to a READ or an atomic, or the rest of a message. It is given up
    /// after up to an eighth more. TCP's backoff can make an outage look twice as long as it was.
    pub user_timeout: Duration,
    /// An idle connection is probed after one to two such periods, and a peer that does not answer is
    /// given up within about the [`user_timeout`](Self::user_timeout). `None` turns probes off.
    pub keepalive: Option<Duration>,
    /// Computes the CRC. A SIMD routine or a CRC unit goes here.
    pub crc32c: Crc32c,
}

impl Config {
    /// Revision 2 with fallback, peer-to-peer mode, the portable CRC, the longest segments, and no
    /// markers or extensions. `timeout` is 10 s, `user_timeout` 25 s, and `keepalive` 15 s.
    pub const DEFAULT: Self = Self {
        crc: true,
        markers: false,
        revision: Revision::TwoThenOne,
        peer_to_peer: Some(RtrKinds::ALL),
        extensions: false,
        max_segment: MAX_SEGMENT,
        timeout: Duration::from_secs(10),
        user_timeout: Duration::from_secs(25),
        keepalive: Some(Duration::from_secs(15)),
        crc32c: portable_crc32c,
    };
}

impl Default for Config {
    fn default() -> Self {
        Self::DEFAULT
    }
}
