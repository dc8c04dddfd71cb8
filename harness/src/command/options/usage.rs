//! What counts as wrong usage, and the parsers of values that several commands take.

use std::net::IpAddr;

/// Wrong usage that the parser cannot see.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Usage(pub(crate) String);

/// Parses the address of one host.
pub(crate) fn host_address(text: &str) -> Result<IpAddr, &'static str> {
    match text.parse::<IpAddr>().map(|address| address.to_canonical()) {
        Ok(address) if address.is_unspecified() || address.is_multicast() => {
            Err("it must name one host, such as 127.0.0.2")
        }
        Ok(address) => Ok(address),
        Err(_) => Err("it must be an IPv4 or IPv6 address, such as 127.0.0.2"),
    }
}
