//! RoCEv2 in whole Ethernet frames, through a TAP device or a packet socket.

mod open;
mod packet;
mod tap;

use std::net::{IpAddr, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::{fmt, io};

use etherparse::{NetSlice, SlicedPacket};
use keyway::ethernet::{self, Received};
use keyway::roce::Config;
use keyway::{Instant, Mtu};
use rustix::io::Errno;

pub use open::EthernetOptions;

use crate::{EngineNic, Error, Link, LinkCounters, Recorder};

/// How many frames may go one way before the other way gets its turn.
const BATCH: usize = 64;
/// Room for a jumbo frame, which a ping may be.
const MAX_FRAME: usize = 16 << 10;
const NEIGHBOURS: usize = 256;

#[derive(Debug)]
enum Kind {
    Tap,
    /// At one of the host's own addresses, it holds the UDP port, or the host would answer each
    /// packet with "port unreachable".
    Packet {
        port: Option<UdpSocket>,
    },
}

/// A link on which the engine builds whole frames, and checks the whole ICRC.
pub struct EthernetLink {
    fd: OwnedFd,
    kind: Kind,
    name: String,
    address: IpAddr,
    mtu: Mtu,
    interface: Box<ethernet::Interface<NEIGHBOURS>>,
    arriving: Box<[u8]>,
    leaving: Box<[u8]>,
    /// The length of a frame in `leaving` that the system has had no room for.
    held: Option<usize>,
    counters: LinkCounters,
}

impl EthernetLink {
    /// Sends the first `len` bytes of `leaving`, or holds them if there is no room.
    fn write(&mut self, len: usize, recorder: Option<&mut Recorder>) {
        let frame = &self.leaving[..len];
        self.held = None;
        match rustix::io::write(&self.fd, frame) {
            Ok(_) => recorder.into_iter().for_each(|recorder| recorder.frame(frame)),
            Err(Errno::AGAIN | Errno::INTR) => self.held = Some(len),
            Err(errno) => {
                self.counters.refused += 1;
                let to = destination(frame).unwrap_or(self.address);
                self.counters.last_refusal = Some((to, errno.into()));
            }
        }
    }

    fn update_counters(&mut self) {
        self.counters.ethernet = Some(self.interface.counters().clone());
    }
}

impl Link for EthernetLink {
    fn config(&self) -> Config {
        let mut config = Config::new(self.address, self.mtu);
        // Linux's default socket buffer holds no more, however small they are.
        config.window_packets = 128;
        config
    }

    fn receive(
        &mut self,
        now: Instant,
        nic: &mut EngineNic,
        mut recorder: Option<&mut Recorder>,
    ) -> Result<bool, Error> {
        let mut count = 0;
        while count < BATCH {
            let read = match self.kind {
                Kind::Tap => rustix::io::read(&self.fd, &mut self.arriving[..]).map(|len| 0..len),
                Kind::Packet { .. } => packet::receive(self.fd.as_fd(), &mut self.arriving),
            };
            let frame = match read {
                Ok(place) => &self.arriving[place.start..place.end.min(MAX_FRAME)],
                // An interface that is down may come up again.
                Err(Errno::AGAIN | Errno::INTR | Errno::NETDOWN) => break,
                Err(errno) => return Err(failed(&self.name, "receiving failed", errno.into())),
            };
            count += 1;
            let received = self.interface.receive(now, nic, frame);
            if let Some(recorder) = recorder.as_mut().filter(|_| concerns_us(&received)) {
                recorder.frame(frame);
            }
            if let (Received::Question(answer), None) = (received, self.held) {
                let len = answer.write(&mut self.leaving)?.len();
                self.write(len, recorder.as_deref_mut());
            }
        }
        // A buffer that overflowed had more than a batch in it.
        if count == BATCH && matches!(self.kind, Kind::Packet { .. }) {
            self.counters.overflowed += packet::overflows(self.fd.as_fd());
        }
        self.update_counters();
        Ok(count > 0)
    }

    fn send(
        &mut self,
        now: Instant,
        nic: &mut EngineNic,
        mut recorder: Option<&mut Recorder>,
    ) -> Result<bool, Error> {
        if let Some(len) = self.held {
            self.write(len, recorder.as_deref_mut());
        }
        let taken_before = nic.backend().counters().sent;
        for _ in 0..BATCH {
            if self.is_blocked() {
                break;
            }
            let Some(frame) = self.interface.transmit(now, nic, &mut self.leaving)? else { break };
            let len = frame.len();
            self.write(len, recorder.as_deref_mut());
        }
        self.update_counters();
        Ok(nic.backend().counters().sent != taken_before)
    }

    fn is_blocked(&self) -> bool {
        self.held.is_some()
    }

    fn deadline(&self, nic: &EngineNic) -> Option<Instant> {
        self.interface.link_deadline(nic)
    }

    fn counters(&self) -> &LinkCounters {
        &self.counters
    }
}

impl AsFd for EthernetLink {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl fmt::Debug for EthernetLink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut link = f.debug_struct("EthernetLink");
        link.field("name", &self.name).field("address", &self.address);
        if let Kind::Packet { port: Some(port) } = &self.kind {
            link.field("port", port);
        }
        link.finish_non_exhaustive()
    }
}

/// Whether a frame belongs in a capture, which must not collect the traffic of others.
fn concerns_us(received: &Received<'_>) -> bool {
    use ethernet::DropReason::{OtherAddress, OtherMac, OtherProtocol, OtherVlan};
    !matches!(
        received,
        Received::NotOurs | Received::Dropped(OtherMac | OtherVlan | OtherAddress | OtherProtocol)
    )
}

fn destination(frame: &[u8]) -> Option<IpAddr> {
    Some(match SlicedPacket::from_ethernet(frame).ok()?.net? {
        NetSlice::Ipv4(ip) => ip.header().destination_addr().into(),
        NetSlice::Ipv6(ip) => ip.header().destination_addr().into(),
        NetSlice::Arp(arp) => <[u8; 4]>::try_from(arp.target_protocol_addr()).ok()?.into(),
    })
}

fn failed(name: &str, what: &str, source: io::Error) -> Error {
    Error::Io { what: format!("cannot use {name}: {what}"), source }
}
