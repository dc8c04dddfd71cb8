//! Two queue pairs and what passed between them, with its summary.

use std::fmt;
use std::net::IpAddr;

use keyway::Mtu;
use keyway::wire::roce::Service;

use super::flow::Flow;
use super::handshake::Handshake;
use super::{Seen, transport};
use crate::decode::line::Line;
use crate::decode::words::counted;

/// Arrays are indexed by side, 0 or 1.
pub(super) struct Connection {
    pub(super) hosts: [IpAddr; 2],
    /// What each side sent.
    pub(super) flows: [Flow; 2],
    pub(super) handshake: Handshake,
    pub(super) service: Option<Service>,
    pub(super) mtu: Option<Mtu>,
    pub(super) carries_rds: bool,
    pub(super) first_frame: u64,
    pub(super) last_frame: u64,
}

impl Connection {
    pub(super) fn new(frame: u64, hosts: [IpAddr; 2]) -> Self {
        Self {
            hosts,
            flows: Default::default(),
            handshake: Handshake::default(),
            service: None,
            mtu: None,
            carries_rds: false,
            first_frame: frame,
            last_frame: frame,
        }
    }

    pub(super) fn packet(&mut self, side: usize, seen: &Seen, line: &mut Line) {
        self.last_frame = seen.frame;
        if !seen.damaged && seen.header.is_some_and(|header| transport::fills_the_mtu(&header)) {
            self.mtu = seen.bytes.and_then(|bytes| Mtu::from_bytes(bytes as u32)).or(self.mtu);
        }
        let [first, second] = &mut self.flows;
        let (flow, opposite) = if side == 0 { (first, second) } else { (second, first) };
        flow.packet(&Seen { mtu: self.mtu, ..*seen }, opposite, line);
    }

    fn end(&self, side: usize) -> String {
        match self.flows[1 - side].destination {
            Some(qpn) => format!("{} QP {qpn}", self.hosts[side]),
            None => self.hosts[side].to_string(),
        }
    }
}

impl fmt::Display for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let service = self.service.map_or("RoCE", transport::service);
        write!(f, "{service} between {} and {}", self.end(0), self.end(1))?;
        if let Some(mtu) = self.mtu {
            write!(f, ", path MTU {mtu}")?;
        }
        match (self.first_frame, self.last_frame) {
            (first, last) if first == last => writeln!(f, ", frame {first}")?,
            (first, last) => writeln!(f, ", frames {first} to {last}")?,
        }
        let connected = self.service != Some(Service::Ud);
        if connected && !self.handshake.has_set_up() {
            writeln!(f, "  The capture does not show how it was set up.")?;
        }
        self.handshake.sentences().try_for_each(|sentence| writeln!(f, "  {sentence}"))?;

        for (host, flow) in self.hosts.iter().zip(&self.flows).filter(|(_, flow)| flow.packets > 0)
        {
            let (packets, bytes) = (counted(flow.packets, "packet"), counted(flow.bytes, "byte"));
            write!(f, "  {host} sent {packets} with {bytes} of payload")?;
            let troubles: Vec<_> = flow.troubles().collect();
            match (troubles.is_empty(), self.service) {
                (true, Some(Service::Rc)) => writeln!(f, ": no gaps, resends, NAKs or RNR waits.")?,
                (true, Some(Service::Uc)) => writeln!(f, ": no gaps.")?,
                (true, _) => writeln!(f, ".")?,
                (false, _) => writeln!(f, ":\n    {}", troubles.join("\n    "))?,
            }
        }
        Ok(())
    }
}
