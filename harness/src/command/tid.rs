//! What `--tid` does to an engine.

use anyhow::Result;
use keyway::roce::tid::{Capacity, Settings, Tables};
use keyway_platform::{EngineHost, Host, Link};

use super::Options;

pub(super) fn apply<L: Link>(options: &Options, mut host: EngineHost<L>) -> Result<EngineHost<L>> {
    if options.tid {
        let (config, mut settings) = (host.engine().config(), Settings::DEFAULT);
        // The link's window is what its receive buffer holds.
        settings.budget = config.window.min(config.mtu.span(config.window_packets.into()));
        settings.segment = settings.budget / 4;
        let mut capacity = Capacity::default();
        capacity.peers = host.nic().limits().queue_pairs as usize;
        capacity.flows = capacity.peers;
        host.nic().enable_tid(settings, Tables::allocate(&capacity)?)?;
    }
    Ok(host)
}
