//! What a forger knows.

use std::net::IpAddr;

use keyway::{Remote, Rkey};
use keyway_harness::sim::choices::Choices;

/// A host's number. Hosts 0 and 1 are the two sides, and no other exists.
pub(crate) type Side = usize;

pub(crate) fn address(host: Side, is_ipv6: bool) -> IpAddr {
    keyway_harness::sim::address(host as u8 + 1, is_ipv6)
}

pub(crate) struct Context<'a> {
    pub(crate) input: &'a mut Choices,
    /// Every region that a side has ever granted, and its size. No key is a secret here.
    pub(crate) regions: &'a [(Side, Remote, usize)],
    pub(crate) is_ipv6: bool,
    /// What lengths are chosen around.
    pub(crate) unit: usize,
    /// One in how many choices is likely to end a connection.
    pub(crate) odds: usize,
}

impl Context<'_> {
    pub(crate) fn address(&self, host: Side) -> IpAddr {
        address(host, self.is_ipv6)
    }

    fn strays(&mut self) -> bool {
        self.input.one_in(self.odds)
    }

    /// Whom `side` talks to: the other side, or now and then a host that is not there.
    pub(crate) fn peer_of(&mut self, side: Side) -> IpAddr {
        let host = if self.strays() { 2 + self.input.below(4) } else { 1 - side };
        self.address(host)
    }

    /// A length of up to 16 units: most often short, or next to a multiple.
    pub(crate) fn size(&mut self) -> usize {
        match self.input.below(8) {
            0..=2 => self.input.below(64),
            3..=5 => (self.unit * self.input.below(5) + self.input.below(3)).saturating_sub(1),
            6 => self.input.below(4 * self.unit),
            _ => self.input.below(16 * self.unit),
        }
    }

    /// A place in the memory of `side` and a length, which most often are within a region.
    pub(crate) fn place(&mut self, side: Side) -> (Remote, usize) {
        let [is_elsewhere, is_astray] = [(); 2].map(|()| self.strays());
        let regions = Vec::from_iter(self.regions.iter().filter(|region| region.0 == side));
        // The largest are those that connections expose.
        let largest = regions.iter().max_by_key(|region| region.2);
        let chosen = if is_elsewhere { self.input.recent(&regions) } else { largest };
        let nowhere = (side, Remote { address: 0, rkey: Rkey(0) }, 0);
        let (_, start, size) = chosen.map_or(nowhere, |&&region| region);
        let len = self.size().min(size);
        let offset = match (is_astray, self.input.flip()) {
            (false, false) => 0,
            (false, true) => self.input.below(size - len + 1) as u64 & !7,
            (true, false) => self.input.near((size - len) as u32).into(),
            (true, true) => i64::from(self.input.edge().cast_signed()).cast_unsigned(),
        };
        (start.plus(offset), len)
    }
}
