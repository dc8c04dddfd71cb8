//! The tap between two iWARP engines, whose packets are start-up frames and DDP segments.
//!
//! A segment is framed as it arrives, so whatever was done to it, its markers and its CRC are right.

use std::collections::{BTreeMap, VecDeque};

use keyway::Instant;
use keyway::iwarp::{Ended, Ends};
use keyway_harness::sim::tcp::{Buffering, Intercepted, SocketId};
use keyway_harness::sim::world::{Fabric, Streams, World, bounded};

use super::frames;
use super::mpa::Mpa;
use super::wiretap::{Packet, Wiretap};
use crate::context::Side;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Label {
    /// The socket that it is for, and the ends as its sender sees them.
    socket: SocketId,
    ends: Ends,
    pub(crate) kind: Kind,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Kind {
    Startup,
    /// One more connection to the same port, whose caller says this and no more.
    Open,
    Segment,
    /// A segment whose FPDU has this byte changed.
    Damaged(usize),
    End(Ended),
}

/// What the tap knows of a socket.
#[derive(Default)]
struct Framing {
    /// All that it has been given.
    received: Vec<u8>,
    inbound: Mpa,
    /// `None` until its start-up frame has left.
    outbound: Option<Mpa>,
}

#[derive(Default)]
pub(crate) struct StreamTap {
    sockets: BTreeMap<SocketId, Framing>,
    /// By the side that sent them.
    leaving: [VecDeque<Packet<Label>>; 2],
}

impl StreamTap {
    pub(crate) fn new(world: &mut World<Streams>) -> Self {
        let mut internet = world.fabric.internet.borrow_mut();
        internet.intercepted = Some(Vec::new());
        let (ring, piece) =
            (world.choices.pick(&[1 << 17, 1000]), world.choices.pick(&[usize::MAX, 100, 13, 1]));
        internet.buffering = world.choices.pick(&[Buffering::Ring(ring), Buffering::Pieces(piece)]);
        Self::default()
    }

    fn unframe(&mut self, side: Side, Intercepted { from, to, ends, bytes }: Intercepted) {
        let (framing, mut rest) = (self.sockets.entry(from).or_default(), &bytes[..]);
        while !rest.is_empty() {
            let (kind, bytes) = if let Some(outbound) = &mut framing.outbound {
                outbound.markers = framing.received[16] & 0x80 != 0;
                (Kind::Segment, outbound.unframe(&mut rest))
            } else {
                framing.outbound = Some(Mpa::default());
                let len = 20 + usize::from(u16::from_be_bytes([rest[18], rest[19]]));
                (Kind::Startup, rest.split_off(..len).unwrap().to_vec())
            };
            let label = Label { socket: to, ends, kind };
            self.leaving[side].push_back(Packet { to: 1 - side, label, bytes });
        }
    }
}

impl Wiretap for StreamTap {
    type Fabric = Streams;
    type Label = Label;

    /// TCP itself carries SYNs, FINs and resets, once the bytes before them have been taken.
    fn take(
        &mut self,
        World { fabric, .. }: &mut World<Streams>,
        side: Side,
    ) -> Option<Packet<Label>> {
        for _ in bounded("the engine is always due") {
            fabric.pass_on_wakes();
            let now = fabric.now();
            if fabric.nic(side).deadline().is_some_and(|due| due <= now) {
                fabric.nic(side).run(now);
                continue;
            }
            let mut internet = fabric.internet.borrow_mut();
            if !self.leaving[side].is_empty() || !internet.serve_any(side) {
                break;
            }
            let intercepted = internet.intercepted.iter_mut().flat_map(|all| all.drain(..));
            intercepted.for_each(|bytes| self.unframe(side, bytes));
        }
        self.leaving[side].pop_front()
    }

    fn deliver(&mut self, world: &mut World<Streams>, Packet { to, label, bytes }: &Packet<Label>) {
        let head = &bytes[..bytes.len().min(48)];
        world.audit.note(format_args!("{to} receives {label:?} {head:02x?}"));
        let framing = self.sockets.entry(label.socket).or_default();
        framing.inbound.markers = world.fabric.nic(*to).backend().config().markers;
        let (mut arriving, ended) = match label.kind {
            Kind::Open => {
                if world.fabric.internet.borrow_mut().call(label.ends.peer, bytes).is_some() {
                    world.audit.note(format_args!("{to} is called with {} bytes", bytes.len()));
                }
                return world.fabric.pass_on_wakes();
            }
            Kind::End(ended) => (Vec::new(), Some(ended)),
            Kind::Startup => (bytes.clone(), None),
            Kind::Segment | Kind::Damaged(_) => (framing.inbound.frame(bytes), None),
        };
        if let (Kind::Damaged(at), fpdu @ [_, ..]) = (label.kind, &mut arriving[..]) {
            fpdu[at % fpdu.len()] ^= 4;
        }
        world.fabric.internet.borrow_mut().inject(label.socket, &arriving, ended);
        world.fabric.pass_on_wakes();
        world.audit.record(|| {
            let Ends { local, peer } = label.ends;
            let ip = frames::between(local.ip(), peer.ip(), 64);
            let tcp = ip.tcp(local.port(), peer.port(), framing.received.len() as u32, u16::MAX);
            let tcp = if ended.is_some() { tcp.fin() } else { tcp };
            frames::build(|frame| tcp.write(frame, &arriving))
        });
        framing.received.extend(arriving);
    }

    fn deadline(fabric: &mut Streams, side: Side) -> Option<Instant> {
        fabric.nic(side).deadline()
    }

    fn jump_to(fabric: &mut Streams, time: Instant) {
        fabric.internet.borrow_mut().now = time;
    }

    /// Connections go on opening and closing, but no more bytes arrive.
    fn stand_aside(self, world: &mut World<Streams>, run: impl FnOnce(&mut World<Streams>)) {
        run(world);
        let internet = world.fabric.internet.borrow();
        internet.intercepted.iter().flatten().for_each(|it| world.audit.disclose(&it.bytes));
    }
}
