//! The zone of link-local IPv6 addresses, as in `fe80::1%eth0`.
//!
//! A command runs on one interface, so a zone on any of its addresses holds for them all.

use std::net::IpAddr;

use anyhow::{Result, ensure};
use clap::ArgMatches;
use nix::net::if_::if_nametoindex;

use super::usage::Usage;

/// The index of the interface that the addresses in `matches` name, if any does.
pub(super) fn find(matches: &ArgMatches) -> Result<Option<u32>> {
    let mut found = None;
    for level in std::iter::successors(Some(matches), |level| Some(level.subcommand()?.1)) {
        let ids = level.ids().map(clap::Id::as_str);
        let addresses = ids.filter(|id| level.try_get_one::<IpAddr>(id).is_ok());
        for text in addresses.filter_map(|id| level.get_raw(id)).flatten() {
            let Some((_, name)) = text.to_str().and_then(|it| it.split_once('%')) else { continue };
            let zone = if_nametoindex(name).ok().or(name.parse().ok().filter(|&index| index != 0));
            ensure!(zone.is_some(), Usage(format!("there is no interface {name}; see `ip link`")));
            ensure!(
                found.is_none() || found == zone,
                Usage("the addresses have different zones; give them the same one".into())
            );
            found = zone;
        }
    }
    Ok(found)
}
