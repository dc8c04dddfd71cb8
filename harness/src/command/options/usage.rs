//! What counts as wrong usage, and the parsers of values that several commands take.

use std::net::IpAddr;

/// Wrong usage that the parser cannot see.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Usage(pub(crate) String);

/// Parses the address of one host. If it has a zone, `zone.rs` picks that up.
pub(crate) fn host_address(text: &str) -> Result<IpAddr, &'static str> {
    let (text, has_zone) = text.split_once('%').map_or((text, false), |(ip, _)| (ip, true));
    match text.parse::<IpAddr>().map(|address| address.to_canonical()) {
        Ok(address) if address.is_unspecified() || address.is_multicast() => {
            Err("it must name one host, such as 127.0.0.2")
        }
        Ok(address) if has_zone && !is_link_local(address) => {
            Err("only a link-local IPv6 address has a zone, such as fe80::1%eth0")
        }
        Ok(address) => Ok(address),
        Err(_) => Err("it must be an IPv4 or IPv6 address, such as 127.0.0.2"),
    }
}

pub(crate) fn is_link_local(address: IpAddr) -> bool {
    matches!(address, IpAddr::V6(address) if address.is_unicast_link_local())
}
