//! Ethernet, and as much of ARP, IP, UDP and ICMP as RoCEv2 needs beneath it.

mod checksum;
mod headers;
mod numbers;

pub(crate) use checksum::Checksum;
pub(crate) use headers::{
    Arp, Discovery, Icmp, Ipv4, Ipv6, LinkOption, MacHeader, Udp, VlanTag, ether_type, protocol,
};
pub use numbers::{BadMac, Mac, Vlan};
