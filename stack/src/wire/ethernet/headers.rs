//! The headers, one struct each.

use zerocopy::network_endian::{U16, U32};

use super::{Checksum, Mac};
use crate::wire::header;

pub(crate) mod ether_type {
    pub(crate) const IPV4: u16 = 0x0800;
    pub(crate) const ARP: u16 = 0x0806;
    pub(crate) const VLAN: u16 = 0x8100;
    pub(crate) const IPV6: u16 = 0x86DD;
}

pub(crate) mod protocol {
    pub(crate) const ICMP: u8 = 1;
    pub(crate) const UDP: u8 = 17;
    pub(crate) const IPV6_FRAGMENT: u8 = 44;
    pub(crate) const ICMPV6: u8 = 58;
    /// Hop-by-hop options, routing, authentication and destination options.
    pub(crate) const IPV6_EXTENSIONS: [u8; 4] = [0, 43, 51, 60];
}

header! {
    /// The start of every frame.
    pub(crate) struct MacHeader: 14 bytes {
        pub(crate) destination: Mac,
        pub(crate) source: Mac,
        pub(crate) ether_type: U16,
    }
}

header! {
    /// What follows the EtherType of IEEE 802.1Q.
    pub(crate) struct VlanTag: 4 bytes {
        /// Three bits of priority, one of drop eligibility and twelve of ID.
        pub(crate) control: U16,
        pub(crate) ether_type: U16,
    }
}

impl VlanTag {
    pub(crate) const ID: u16 = 0x0FFF;
    pub(crate) const PRIORITY_SHIFT: u32 = 13;
}

header! {
    /// An ARP message (RFC 826).
    pub(crate) struct Arp: 28 bytes {
        /// The kinds of address, and their lengths.
        pub(crate) format: [u8; 6],
        pub(crate) operation: U16,
        pub(crate) sender_mac: Mac,
        pub(crate) sender: [u8; 4],
        pub(crate) target_mac: Mac,
        pub(crate) target: [u8; 4],
    }
}

impl Arp {
    pub(crate) const ETHERNET_AND_IPV4: [u8; 6] = [0, 1, 0x08, 0x00, 6, 4];
    pub(crate) const REQUEST: u16 = 1;
    pub(crate) const REPLY: u16 = 2;
}

header! {
    /// An IPv4 header without its options (RFC 791).
    pub(crate) struct Ipv4: 20 bytes {
        /// The version, and the header's length in words.
        pub(crate) shape: u8,
        pub(crate) traffic_class: u8,
        pub(crate) total_len: U16,
        pub(crate) id: U16,
        pub(crate) fragment: U16,
        pub(crate) hop_limit: u8,
        pub(crate) protocol: u8,
        pub(crate) checksum: U16,
        pub(crate) source: [u8; 4],
        pub(crate) destination: [u8; 4],
    }
}

impl Ipv4 {
    pub(crate) const WITHOUT_OPTIONS: u8 = 0x45;
    pub(crate) const DONT_FRAGMENT: u16 = 0x4000;
    /// "More fragments", and the offset.
    pub(crate) const FRAGMENTED: u16 = 0x3FFF;

    /// What goes in the checksum field while that is zero; or zero, if it is right.
    #[inline]
    pub(crate) fn sum(&self) -> u16 {
        let ([a, b, c, d], [e, f, g, h]) = (self.source, self.destination);
        Checksum::default()
            .word([self.shape, self.traffic_class])
            .word(self.total_len.to_bytes())
            .word(self.id.to_bytes())
            .word(self.fragment.to_bytes())
            .word([self.hop_limit, self.protocol])
            .word(self.checksum.to_bytes())
            .word([a, b])
            .word([c, d])
            .word([e, f])
            .word([g, h])
            .finish()
    }
}

header! {
    /// An IPv6 header (RFC 8200).
    pub(crate) struct Ipv6: 40 bytes {
        /// Four bits of version, eight of traffic class and twenty of flow label.
        pub(crate) flow: U32,
        pub(crate) payload_len: U16,
        pub(crate) protocol: u8,
        pub(crate) hop_limit: u8,
        pub(crate) source: [u8; 16],
        pub(crate) destination: [u8; 16],
    }
}

header! {
    /// A UDP header (RFC 768).
    pub(crate) struct Udp: 8 bytes {
        pub(crate) source_port: U16,
        pub(crate) destination_port: U16,
        pub(crate) len: U16,
        pub(crate) checksum: U16,
    }
}

header! {
    /// The start of an ICMP or ICMPv6 message (RFC 792, RFC 4443).
    pub(crate) struct Icmp: 4 bytes {
        pub(crate) kind: u8,
        pub(crate) code: u8,
        pub(crate) checksum: U16,
    }
}

impl Icmp {
    pub(crate) const ECHO_REPLY: u8 = 0;
    pub(crate) const UNREACHABLE: u8 = 3;
    pub(crate) const ECHO: u8 = 8;
    pub(crate) const UNREACHABLE_V6: u8 = 1;
    pub(crate) const TOO_BIG_V6: u8 = 2;
    pub(crate) const ECHO_V6: u8 = 128;
    pub(crate) const ECHO_REPLY_V6: u8 = 129;
    pub(crate) const SOLICITATION: u8 = 135;
    pub(crate) const ADVERTISEMENT: u8 = 136;

    // The codes of "unreachable".
    pub(crate) const NO_PORT: u8 = 3;
    pub(crate) const FRAGMENTATION_NEEDED: u8 = 4;
    pub(crate) const NO_PORT_V6: u8 = 4;
}

header! {
    /// The body of a neighbour solicitation or advertisement, before its options (RFC 4861).
    pub(crate) struct Discovery: 20 bytes {
        pub(crate) flags: u8,
        pub(crate) reserved: [u8; 3],
        pub(crate) target: [u8; 16],
    }
}

impl Discovery {
    pub(crate) const SOLICITED: u8 = 0x40;
    pub(crate) const OVERRIDE: u8 = 0x20;
    /// Required of every such message, since one that has crossed a router has less.
    pub(crate) const HOP_LIMIT: u8 = 255;
}

header! {
    /// The first eight bytes of a neighbour discovery option: all of one that carries a MAC.
    pub(crate) struct LinkOption: 8 bytes {
        pub(crate) kind: u8,
        /// In units of eight bytes.
        pub(crate) len: u8,
        pub(crate) mac: Mac,
    }
}

impl LinkOption {
    pub(crate) const SOURCE: u8 = 1;
    pub(crate) const TARGET: u8 = 2;
}
