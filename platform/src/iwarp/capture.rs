//! A stream's bytes as TCP segments in a capture. A socket does not show the real ones.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use etherparse::PacketBuilder;
use keyway::iwarp::Ends;

use crate::Recorder;
use crate::pcap::{mac, sixteen_bytes};

/// What one IP packet has room for.
const MAX_PAYLOAD: usize = 65_480;

/// A host's recorder, if it has one, which its conversations share.
#[derive(Clone, Default)]
pub(super) struct Capture(Arc<Mutex<Option<Recorder>>>);

impl Capture {
    pub(super) fn recorder(&self) -> MutexGuard<'_, Option<Recorder>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Clone, Copy)]
pub(super) enum Way {
    Out,
    In,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Flag {
    Syn,
    SynAck,
    None,
    Fin,
}

pub(super) struct Conversation {
    capture: Capture,
    ends: Ends,
    /// For each way: the next sequence number, and whether it has ended.
    next: [u32; 2],
    has_ended: [bool; 2],
}

impl Conversation {
    /// Records the handshake of a connection that this side `calls`, or else answers.
    pub(super) fn start(ends: Ends, calls: bool, capture: Capture) -> Self {
        let mut conversation = Self { capture, ends, next: [0; 2], has_ended: [false; 2] };
        let (caller, answerer) = if calls { (Way::Out, Way::In) } else { (Way::In, Way::Out) };
        for (way, flag) in [(caller, Flag::Syn), (answerer, Flag::SynAck), (caller, Flag::None)] {
            conversation.segment(way, flag, &[]);
        }
        conversation
    }

    pub(super) fn carry(&mut self, way: Way, bytes: &[u8]) {
        for payload in bytes.chunks(MAX_PAYLOAD) {
            self.segment(way, Flag::None, payload);
        }
    }

    pub(super) fn end(&mut self, way: Way) {
        if !std::mem::replace(&mut self.has_ended[way as usize], true) {
            self.segment(way, Flag::Fin, &[]);
        }
    }

    fn segment(&mut self, way: Way, flag: Flag, payload: &[u8]) {
        use std::net::IpAddr::V4;

        let (from, to) = match way {
            Way::Out => (self.ends.local, self.ends.peer),
            Way::In => (self.ends.peer, self.ends.local),
        };
        let link = PacketBuilder::ethernet2(mac(from.ip()), mac(to.ip()));
        let ip = match (from.ip(), to.ip()) {
            (V4(from), V4(to)) => link.ipv4(from.octets(), to.octets(), 64),
            (from, to) => link.ipv6(sixteen_bytes(from), sixteen_bytes(to), 64),
        };
        let (sequence, acknowledged) = (self.next[way as usize], self.next[1 - way as usize]);
        let tcp = ip.tcp(from.port(), to.port(), sequence, u16::MAX);
        let tcp = match flag {
            Flag::Syn => tcp.syn(),
            Flag::SynAck => tcp.syn().ack(acknowledged),
            Flag::None => tcp.ack(acknowledged),
            Flag::Fin => tcp.fin().ack(acknowledged),
        };
        let used = payload.len() as u32 + u32::from(flag != Flag::None);
        self.next[way as usize] = sequence.wrapping_add(used);
        let mut frame = Vec::new();
        if let (Ok(()), Some(recorder)) =
            (tcp.write(&mut frame, payload), &mut *self.capture.recorder())
        {
            recorder.frame(&frame);
        }
    }
}
