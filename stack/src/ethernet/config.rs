//! What an interface is told about its link.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::{Mac, Vlan};
use crate::roce;
use crate::wire::ethernet::{Ipv6, MacHeader, Udp, VlanTag};

/// An interface's place on its link. Its IP addresses are those of the engine's [`roce::Config`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Config {
    /// Its own address, which must be [unicast](Mac::is_unicast).
    pub mac: Mac,
    /// The VLAN that it tags its frames with, and alone receives from.
    pub vlan: Option<Vlan>,
    /// How IPv4 peers are reached.
    pub ipv4: Subnet<Ipv4Addr>,
    /// How IPv6 peers are reached.
    pub ipv6: Subnet<Ipv6Addr>,
    /// An IP stack has the same MAC and addresses. It gets every frame that is not RoCE, as
    /// [`NotOurs`](super::Received::NotOurs), and it alone answers ARP, neighbour discovery and ping.
    pub shared: bool,
    /// The device passes on no RoCE packet whose ICRC is wrong, so the engine need not check it.
    pub device_checks_icrc: bool,
    /// The device writes the ICRC, in the last four bytes of the UDP payload.
    pub device_writes_icrc: bool,
}

/// Which addresses are on the link, and who forwards to the rest.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Subnet<A> {
    /// How many leading bits an address on the link shares with the engine's.
    /// With zero, every address is on the link.
    pub prefix_len: u8,
    /// The router for every other address.
    pub gateway: Option<A>,
}

impl<A> Subnet<A> {
    /// A subnet of `prefix_len` bits, with the router that leads out of it.
    pub const fn new(prefix_len: u8, gateway: Option<A>) -> Self {
        Self { prefix_len, gateway }
    }

    /// Whether two addresses, in words from the top, agree on the prefix.
    #[inline]
    fn joins(&self, one: &[[u8; 4]], other: &[[u8; 4]]) -> bool {
        let mut bits = u32::from(self.prefix_len);
        one.iter().zip(other).all(|(&one, &other)| {
            let host_bits = u32::MAX.checked_shr(bits).unwrap_or(0);
            bits = bits.saturating_sub(32);
            u32::from_be_bytes(one) ^ u32::from_be_bytes(other) <= host_bits
        })
    }
}

impl Config {
    /// An interface that runs alone, without tags, and looks for every peer on the link itself.
    pub const fn new(mac: Mac) -> Self {
        Self {
            mac,
            vlan: None,
            ipv4: Subnet::new(0, None),
            ipv6: Subnet::new(0, None),
            shared: false,
            device_checks_icrc: false,
            device_writes_icrc: false,
        }
    }

    /// The bytes that a buffer for [`transmit`](super::Interface::transmit) must have.
    ///
    /// At a path MTU of 1024, the usual 1514 are enough.
    #[inline]
    pub const fn max_frame_len(engine: &roce::Config) -> usize {
        const HEADERS: usize = size_of::<(MacHeader, VlanTag, Ipv6, Udp)>();
        engine.max_packet_len().saturating_add(HEADERS)
    }

    /// The neighbour that takes packets for `peer`.
    #[inline]
    pub(super) fn next_hop(&self, engine: &roce::Config, peer: IpAddr) -> Option<IpAddr> {
        match peer {
            IpAddr::V4(address)
                if self.ipv4.joins(&[address.octets()], &[engine.ipv4?.octets()]) =>
            {
                Some(peer)
            }
            IpAddr::V4(_) => self.ipv4.gateway.map(IpAddr::V4),
            IpAddr::V6(address) => {
                let (own, theirs) = (engine.ipv6?.octets(), address.octets());
                let is_on_link = address.is_unicast_link_local()
                    || self.ipv6.joins(own.as_chunks().0, theirs.as_chunks().0);
                if is_on_link { Some(peer) } else { self.ipv6.gateway.map(IpAddr::V6) }
            }
        }
    }
}
