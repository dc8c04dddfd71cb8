//! One RoCE engine, driven as a link driver must drive it.

use std::collections::VecDeque;
use std::net::IpAddr;

use keyway::ethernet::{self, Interface, Received};
use keyway::roce::{Config, Engine, Integrity};
use keyway::wire::roce::Envelope;
use keyway::{Buffer, Instant, Nic};
use keyway_platform::Heap;

use super::engine_rng::EngineRng;
use super::frame::Frame;
use crate::sim::bytes::Buf;

/// The backend of a simulated host.
pub type SimEngine<B = Buf> = Engine<Heap<B>, EngineRng>;

/// The NIC of a simulated host.
pub type SimNic<B = Buf> = Nic<SimEngine<B>>;

/// A NIC, on UDP or on Ethernet.
pub struct Host<B: Buffer> {
    /// Its NIC.
    pub nic: SimNic<B>,
    /// With one, its [`Frame`]s hold whole Ethernet frames, and it meets only hosts that have one
    /// too. The neighbour cache is small, so that a few hosts fill it.
    pub interface: Option<Interface<2>>,
    /// How the ICRC of a UDP datagram is checked.
    pub integrity: Integrity,
    /// What each transmit buffer is full of beforehand.
    pub filler: u8,
    /// The answers to ARP, neighbour discovery and ping that are still to be sent.
    answers: VecDeque<Vec<u8>>,
}

impl<B: Buffer> Host<B> {
    pub(super) const fn new(nic: SimNic<B>) -> Self {
        let answers = VecDeque::new();
        Self { nic, interface: None, integrity: Integrity::Check, filler: 0xEE, answers }
    }

    /// Its IPv4 address, or else its IPv6 address.
    pub fn address(&self) -> IpAddr {
        let Config { ipv4, ipv6, .. } = *self.nic.backend().config();
        ipv4.map(IpAddr::V4).or(ipv6.map(IpAddr::V6)).expect("a host has an address")
    }

    /// When it next has something to do. News does not count, as applications run after every step.
    pub fn deadline(&self) -> Option<Instant> {
        match &self.interface {
            Some(_) if !self.answers.is_empty() => Some(Instant::ZERO),
            Some(interface) => interface.link_deadline(&self.nic),
            None => self.nic.link_deadline(),
        }
    }

    /// The next frame that it sends. An Ethernet frame's envelope names only this host.
    ///
    /// # Panics
    /// If its deadline was wrong, so that a real driver would have slept on, or would spin.
    pub fn transmit(&mut self, now: Instant) -> Option<Frame> {
        let is_due = |host: &Self| host.deadline().is_some_and(|due| due <= now);
        let was_due = is_due(self);
        let frame = self.next_frame(now).expect("the buffer is as long as the engine asks");
        match frame {
            Some(_) => {
                assert!(was_due, "an engine has a packet that its deadline did not announce")
            }
            None => assert!(!is_due(self), "an engine is due at {now:?}, and sends nothing"),
        }
        frame
    }

    fn next_frame(&mut self, now: Instant) -> Result<Option<Frame>, keyway::Error> {
        let (config, address) = (self.nic.backend().config(), self.address());
        let Some(interface) = &mut self.interface else {
            let mut buffer = vec![self.filler; config.max_packet_len()];
            let outgoing = self.nic.transmit(now, &mut buffer)?;
            return Ok(outgoing.map(|it| Frame { envelope: it.envelope, bytes: it.seal().into() }));
        };
        let mut buffer = vec![self.filler; ethernet::Config::max_frame_len(config)];
        let bytes = match self.answers.pop_front() {
            None => interface.transmit(now, &mut self.nic, &mut buffer)?.map(|it| it.to_vec()),
            answer => answer,
        };
        Ok(bytes.map(|bytes| Frame { envelope: Envelope::new(address, address, 0), bytes }))
    }

    /// Takes in a frame, and tells `observe` what became of it.
    pub fn receive(&mut self, now: Instant, frame: &Frame, observe: impl FnOnce(&Received<'_>)) {
        let Frame { envelope, bytes } = frame;
        let Some(interface) = &mut self.interface else {
            return observe(&Received::Roce(self.nic.ingest(now, envelope, self.integrity, bytes)));
        };
        let received = interface.receive(now, &mut self.nic, bytes);
        observe(&received);
        if let Received::Question(answer) = received {
            // The most that an answer may need: an echo with a VLAN tag, or an advertisement.
            let mut buffer = vec![self.filler; (bytes.len() + 4).max(90)];
            let answer = answer.write(&mut buffer).expect("an answer is longer than it may be");
            self.answers.push_back(answer.to_vec());
        }
    }
}
