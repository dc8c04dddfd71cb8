//! Tells a packet that was captured at two places, as `tcpdump -i any` does, from a resend.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};

use keyway::wire::roce::Bth;

use super::datagram::Piece;
use crate::decode::network::{Ip, Vantage};

/// How many packets may come between a packet and its copy.
const REMEMBERED: usize = 256;

#[derive(Default)]
pub(super) struct Copies {
    recent: VecDeque<(u64, Vantage)>,
}

impl Copies {
    pub(super) fn is_copy(&mut self, ip: &Ip, piece: &Piece) -> bool {
        let mut hasher = DefaultHasher::new();
        let (bth, icrc) = (piece.bytes.get(..size_of::<Bth>()), piece.bytes.last_chunk::<4>());
        (ip.source, ip.destination, bth, icrc.filter(|_| !piece.is_cut())).hash(&mut hasher);
        let digest = hasher.finish();
        if self.recent.iter().any(|&(seen, vantage)| seen == digest && vantage != ip.vantage) {
            return true;
        }
        self.recent.truncate(REMEMBERED - 1);
        self.recent.push_front((digest, ip.vantage));
        false
    }
}
