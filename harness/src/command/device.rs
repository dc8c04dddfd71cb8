//! What the commands ask of a host beyond the typed API: its routes, figures to report, and how they part from peers.

use std::net::IpAddr;

use keyway::Mtu;
use keyway_platform::{EngineHost, Host, IwarpHost, Link};

/// A host, with the counters that it has.
pub(crate) trait Device: Host {
    /// Whether an idle connection ends by itself when its peer has gone. On verbs it does not.
    const FINDS_DEAD_PEERS: bool = false;

    /// Whether a peer has yet to answer a disconnect, even of a connection that was discarded.
    fn is_disconnecting(&mut self) -> bool {
        false
    }

    /// Has it tell no peer when it is dropped, if it can.
    fn leave_silently(&mut self) {}

    /// The largest path MTU that the way to `peer` is known to carry, where the protocol has one.
    fn mtu_to(&mut self, _peer: IpAddr) -> Option<Mtu> {
        self.nic().limits().mtu
    }

    /// The packets sent again.
    fn retransmits(&self) -> Option<u64> {
        None
    }

    /// A line for each cause for which packets were dropped.
    fn drops(&self) -> Vec<String> {
        Vec::new()
    }
}

impl<L: Link> Device for EngineHost<L> {
    const FINDS_DEAD_PEERS: bool = true;

    fn is_disconnecting(&mut self) -> bool {
        self.nic().is_disconnecting()
    }

    fn leave_silently(&mut self) {
        self.set_disconnect_on_drop(false);
    }

    fn mtu_to(&mut self, peer: IpAddr) -> Option<Mtu> {
        Some(self.engine().config().mtu_to(peer))
    }

    fn retransmits(&self) -> Option<u64> {
        Some(self.engine().counters().retransmits)
    }

    fn drops(&self) -> Vec<String> {
        let link = self.link().counters();
        let refusal = link.last_refusal.as_ref().map(|(to, error)| {
            (format!("the system would not send to {to}: {error}"), link.refused)
        });
        let outside = [
            ("the receive buffer was full; raise net.core.rmem_max".into(), link.overflowed),
            ("dropped on purpose".into(), link.dropped_on_purpose),
        ];
        let inside = self.engine().counters().drops().map(|(why, count)| (why.to_string(), count));
        let frames = link.ethernet.iter().flat_map(|counters| counters.drops());
        let inside = inside.chain(frames.map(|(why, count)| (why.to_string(), count)));
        let all = inside.chain(outside).chain(refusal).filter(|&(_, count)| count > 0);
        all.map(|(why, count)| format!("{count}: {why}")).collect()
    }
}

impl Device for IwarpHost {
    const FINDS_DEAD_PEERS: bool = true;

    fn drops(&self) -> Vec<String> {
        let counters = self.engine().counters();
        let all = [
            (counters.bad_startups, "its stream did not start as MPA, or not in a known revision"),
            (counters.stalls, "its peer took too long to start up or to close"),
        ];
        all.iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, why)| format!("{count}: {why}"))
            .collect()
    }
}
