//! Finds the IP packet in a frame.

use std::net::IpAddr;

use etherparse::{
    EtherType, Ipv6ExtensionSlice, LaxIpPayloadSlice, LaxLinkExtSlice, LaxNetSlice, LaxSlicedPacket,
};

use super::capture::Frame;

const BSD_LOOPBACK: [u16; 2] = [0, 108];
const ETHERNET: u16 = 1;
/// The portable number, two that systems wrote before it, and those for one IP version alone.
const RAW_IP: [u16; 5] = [101, 12, 14, 228, 229];
const LINUX_COOKED_V1: u16 = 113;
const LINUX_COOKED_V2: u16 = 276;

/// An IP packet, or the first fragment of one.
pub(super) struct Ip<'a> {
    pub(super) frame: Frame<'a>,
    pub(super) source: IpAddr,
    pub(super) destination: IpAddr,
    /// Zero for IPv6.
    pub(super) id: u16,
    pub(super) dont_fragment: bool,
    pub(super) congestion_experienced: bool,
    /// Whether there are IPv4 options or extension headers.
    pub(super) extended: bool,
    /// Without the link's padding and FCS.
    pub(super) payload: LaxIpPayloadSlice<'a>,
    /// The ID and the priority in the innermost VLAN tag.
    pub(super) vlan: Option<(u16, u8)>,
    pub(super) vantage: Vantage,
}

/// Where a frame was captured, as far as the file tells one place from another.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Vantage {
    interface: u32,
    cooked_interface: [u8; 4],
    cooked_direction: u8,
}

pub(super) struct UnknownLink;

pub(super) fn parse<'a>(frame: Frame<'a>) -> Result<Option<Ip<'a>>, UnknownLink> {
    let mut vantage = Vantage { interface: frame.interface, ..Vantage::default() };
    let cooked = |ether_type, payload| {
        LaxSlicedPacket::from_ether_type(EtherType(u16::from_be_bytes(ether_type)), payload)
    };
    let packet = match frame.link_type {
        ETHERNET => LaxSlicedPacket::from_ethernet(frame.bytes).ok(),
        LINUX_COOKED_V1 => frame.bytes.split_first_chunk::<16>().map(|(header, payload)| {
            vantage.cooked_direction = header[1];
            cooked([header[14], header[15]], payload)
        }),
        LINUX_COOKED_V2 => frame.bytes.split_first_chunk::<20>().map(|(header, payload)| {
            vantage.cooked_interface.copy_from_slice(&header[4..8]);
            vantage.cooked_direction = header[10];
            cooked([header[0], header[1]], payload)
        }),
        link if RAW_IP.contains(&link) => LaxSlicedPacket::from_ip(frame.bytes).ok(),
        // The address family in front differs from system to system; IP's version field does not.
        link if BSD_LOOPBACK.contains(&link) => {
            frame.bytes.get(4..).and_then(|ip| LaxSlicedPacket::from_ip(ip).ok())
        }
        _ => return Err(UnknownLink),
    };
    let Some(packet) = packet else { return Ok(None) };
    let vlan = packet.link_exts.iter().rev().find_map(|extension| match extension {
        LaxLinkExtSlice::Vlan(tag) => {
            Some((tag.vlan_identifier().value(), tag.priority_code_point().value()))
        }
        LaxLinkExtSlice::Macsec(_) => None,
    });
    Ok(match &packet.net {
        Some(LaxNetSlice::Ipv4(ip)) if ip.header().fragments_offset().value() == 0 => Some(Ip {
            frame,
            source: ip.header().source_addr().into(),
            destination: ip.header().destination_addr().into(),
            id: ip.header().identification(),
            dont_fragment: ip.header().dont_fragment(),
            congestion_experienced: ip.header().ecn().value() == 3,
            extended: !ip.header().options().is_empty() || !ip.extensions().is_empty(),
            payload: ip.payload().clone(),
            vlan,
            vantage,
        }),
        Some(LaxNetSlice::Ipv6(ip)) if !ip.extensions().clone().into_iter().any(is_later) => {
            Some(Ip {
                frame,
                source: ip.header().source_addr().into(),
                destination: ip.header().destination_addr().into(),
                id: 0,
                dont_fragment: true,
                congestion_experienced: ip.header().traffic_class() & 3 == 3,
                extended: !ip.extensions().is_empty(),
                payload: ip.payload().clone(),
                vlan,
                vantage,
            })
        }
        _ => None,
    })
}

/// Whether it marks a fragment that is not the first.
fn is_later(header: Ipv6ExtensionSlice) -> bool {
    matches!(header, Ipv6ExtensionSlice::Fragment(part) if part.fragment_offset().value() != 0)
}
