//! Packets that are built and not yet sent, in runs that the kernel cuts apart (GSO).

use std::collections::VecDeque;
use std::io;
use std::os::fd::AsFd;

use keyway::wire::roce::{Envelope, MAX_OVERHEAD, UDP_PORT};
use keyway::{Marking, Mtu};

use super::errors::{Errors, is_path_probe};
use super::mmsg::{self, Label, MAX_MESSAGES};
use super::socket::{SEGMENT, Socket};
use crate::zone::in_zone;
use crate::{LinkCounters, Recorder, crc32};

/// Enough for two long runs, and little enough to stay in the cache until the kernel copies it.
const CAPACITY: usize = 136 << 10;
pub(super) const MAX_PACKET: usize = Mtu::B4096.bytes() as usize + MAX_OVERHEAD;
const MAX_RUN_PACKETS: usize = 64;
/// What is left of an IP packet's 16-bit length after the IPv6 and UDP headers.
const MAX_RUN_BYTES: usize = 0xFFFF - 48;

/// Packets of one size with one envelope, side by side. The last may be shorter.
#[derive(Clone, Copy, Debug)]
struct Run {
    envelope: Envelope,
    start: usize,
    end: usize,
    packet_len: usize,
    packets: usize,
}

impl Run {
    fn takes(&self, envelope: &Envelope, len: usize) -> bool {
        let bytes = self.end - self.start;
        len <= self.packet_len
            && bytes == self.packets * self.packet_len
            && bytes + len <= MAX_RUN_BYTES
            && self.packets < MAX_RUN_PACKETS
            && self.envelope == *envelope
    }

    fn label(&self, socket: &Socket) -> Label {
        let Envelope { destination, traffic_class, hop_limit, .. } = self.envelope;
        let mut label = Label::to(in_zone((destination, UDP_PORT).into(), Some(socket.zone)));
        if self.packets > 1 {
            label.add(SEGMENT, &(self.packet_len as u16).to_ne_bytes());
        }
        if traffic_class != 0 {
            label.add(socket.family.traffic_class, &i32::from(traffic_class).to_ne_bytes());
        }
        if hop_limit != Marking::DEFAULT.hop_limit {
            label.add(socket.family.hop_limit, &i32::from(hop_limit).to_ne_bytes());
        }
        label
    }
}

pub(super) struct Outbox {
    bytes: Box<[u8]>,
    runs: VecDeque<Run>,
}

impl Outbox {
    pub(super) fn new() -> Self {
        let runs = VecDeque::with_capacity(MAX_MESSAGES + MAX_RUN_PACKETS);
        Self { bytes: vec![0; CAPACITY].into(), runs }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    /// Where to build the next packet, unless it is time to [`flush`](Self::flush).
    pub(super) fn room(&mut self) -> Option<&mut [u8]> {
        let end = self.end();
        self.bytes.get_mut(end..end + MAX_PACKET).filter(|_| self.runs.len() < MAX_MESSAGES)
    }

    /// Seals and queues the packet of `len` bytes that was built in [`room`](Self::room).
    pub(super) fn push(&mut self, mut envelope: Envelope, len: usize, socket: &Socket) {
        (envelope.source_port, envelope.ip_id) = (UDP_PORT, 0);
        let (start, end) = (self.end(), self.end() + len);
        // A virtual router drops a run whole, but each probe of the path's MTU must have its own fate.
        let is_probe = is_path_probe(&self.bytes[start..end]);
        match self.runs.back_mut() {
            Some(run) if socket.gso && !is_probe && run.takes(&envelope, len) => {
                // The kernel numbers the packets of a run from zero.
                envelope.ip_id = run.packets as u16;
                (run.end, run.packets) = (end, run.packets + 1);
            }
            _ => self.runs.push_back(Run { envelope, start, end, packet_len: len, packets: 1 }),
        }
        envelope.seal(&mut self.bytes[start..end], crc32);
    }

    /// Sends everything, but for what the socket has no room for yet.
    ///
    /// A packet that the kernel refuses is counted as lost, so that it holds up no other peer's.
    pub(super) fn flush(
        &mut self,
        socket: &mut Socket,
        errors: &mut Errors,
        counters: &mut LinkCounters,
        mut recorder: Option<&mut Recorder>,
    ) {
        while let Some(&first) = self.runs.front() {
            let messages =
                self.runs.iter().map(|run| (run.label(socket), &self.bytes[run.start..run.end]));
            match errors.despite(|| mmsg::send(socket.fd.as_fd(), messages.clone())) {
                Ok(sent) => {
                    // A call that stops short does not say why.
                    errors.may_be_queued |= sent < self.runs.len();
                    for run in self.runs.drain(..sent) {
                        if let Some(recorder) = &mut recorder {
                            record(&run, &self.bytes, recorder);
                        }
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                // `ENOBUFS` is a queue's drop, perhaps of only a part. A resend could duplicate the rest.
                Err(error) if first.packets > 1 && error.raw_os_error() != Some(libc::ENOBUFS) => {
                    // `EIO` is a route that cannot segment. Else, some packets may go by themselves.
                    socket.gso &= error.raw_os_error() != Some(libc::EIO);
                    self.split_first();
                }
                Err(error) => {
                    let peer = first.envelope.destination;
                    if error.raw_os_error() == Some(libc::EMSGSIZE) {
                        let refused = Some((peer, &self.bytes[first.start..]));
                        errors.collect(socket.fd.as_fd(), refused, counters);
                    }
                    self.runs.pop_front();
                    counters.refused += first.packets as u64;
                    counters.last_refusal = Some((peer, error));
                }
            }
        }
    }

    fn split_first(&mut self) {
        let Some(run) = self.runs.pop_front() else { return };
        for start in (run.start..run.end).step_by(run.packet_len).rev() {
            let end = run.end.min(start + run.packet_len);
            run.envelope.seal(&mut self.bytes[start..end], crc32);
            self.runs.push_front(Run { start, end, packet_len: end - start, packets: 1, ..run });
        }
    }

    fn end(&self) -> usize {
        self.runs.back().map_or(0, |run| run.end)
    }
}

fn record(run: &Run, bytes: &[u8], recorder: &mut Recorder) {
    let mut envelope = run.envelope;
    for packet in bytes[run.start..run.end].chunks(run.packet_len) {
        recorder.packet(&envelope, packet);
        envelope.ip_id += 1;
    }
}
