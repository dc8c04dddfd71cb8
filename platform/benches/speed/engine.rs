//! Two engines in one thread, each handing its sealed packets straight to the other.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use keyway::roce::{Capacity, Config, Engine, Integrity, Tables};
use keyway::state::{Init, Pending, Up};
use keyway::{
    Access, Conn, Cq, Dial, Grant, Instant, Mtu, Nic, Offer, Pd, Piece, Qp, QpConfig, Rc, Step,
    Work,
};
use keyway_platform::{Heap, crc32};
use rand::SeedableRng;
use rand::rngs::StdRng;

/// Seeded, so that the instruction counts repeat.
type EngineNic = Nic<Engine<Heap, StdRng>>;

/// The WRITEs of one round.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub(crate) size: usize,
    pub(crate) connected: usize,
    /// How many of the connections take part.
    pub(crate) active: usize,
    /// How many WRITEs each of those posts.
    pub(crate) depth: usize,
}

struct Side {
    nic: EngineNic,
    pd: Pd,
    cq: Cq,
    memory: Grant,
}

impl Side {
    fn new(address: IpAddr, memory: Vec<u8>, shape: Shape) -> Self {
        let (mut config, mut capacity) = (Config::new(address, Mtu::B4096), Capacity::default());
        config.crc32 = crc32;
        (capacity.queue_pairs, capacity.requests) = (shape.connected, shape.active * shape.depth);
        let tables = Tables::allocate(&capacity).unwrap();
        let mut nic =
            Nic::new(Engine::new(config, tables, StdRng::seed_from_u64(memory[0].into())));
        let (pd, cq) = (nic.create_pd().unwrap(), nic.create_cq().unwrap());
        let memory = nic.grant(&pd, memory.into(), Access::WRITE).unwrap();
        Self { nic, pd, cq, memory }
    }

    fn open(&mut self) -> Qp<Rc, Init> {
        self.nic.open(&QpConfig::new(&self.pd, &self.cq), Access::WRITE).unwrap()
    }

    fn established(&mut self, conn: Conn<Pending>) -> Conn<Up> {
        let Step::Up(conn) = self.nic.advance(conn) else { panic!("it did not connect") };
        conn
    }

    fn bytes(&mut self) -> Vec<u8> {
        let mut bytes = vec![0; self.memory.size()];
        self.nic.copy_out(&self.memory, 0, &mut bytes).unwrap();
        bytes
    }
}

pub(crate) struct Pair {
    shape: Shape,
    client: Side,
    server: Side,
    conns: Vec<Conn<Up>>,
    frame: Vec<u8>,
    now: Instant,
}

impl Pair {
    /// Makes each connection through the connection manager.
    pub(crate) fn connect(shape: Shape) -> Self {
        let place = SocketAddr::from(([10, 0, 0, 2], 7174));
        let pattern = (1..=251).cycle().take(shape.size).collect();
        let client = Side::new([10, 0, 0, 1].into(), pattern, shape);
        let server = Side::new(place.ip(), vec![0; shape.size], shape);
        let frame = vec![0; client.nic.backend().config().max_packet_len()];
        let mut pair = Self { shape, client, server, conns: Vec::new(), frame, now: Instant::ZERO };
        let listener = pair.server.nic.listen(place).unwrap();
        for _ in 0..shape.connected {
            let (near, far) = (pair.client.open(), pair.server.open());
            let near = pair.client.nic.connect(near, place, &Dial::DEFAULT).unwrap();
            pair.exchange();
            let request = pair.server.nic.incoming(&listener).unwrap();
            let far = pair.server.nic.accept(request, far, &Offer::DEFAULT).unwrap();
            pair.exchange();
            pair.conns.push(pair.client.established(near));
            pair.exchange();
            let _stays_up = pair.server.established(far);
        }
        pair
    }

    /// Lets the client say all that it has to say, and then the server.
    fn exchange(&mut self) {
        self.now = self.now + Duration::from_micros(1);
        carry(self.now, &mut self.client.nic, &mut self.server.nic, &mut self.frame);
        carry(self.now, &mut self.server.nic, &mut self.client.nic, &mut self.frame);
    }

    /// Takes a round's WRITEs from post to completion, and returns how many there were.
    pub(crate) fn round(&mut self) -> usize {
        let Shape { active, depth, .. } = self.shape;
        for conn in &self.conns[..active] {
            for _ in 0..depth {
                let from = Piece::region(&self.client.memory, ..);
                let write = Work::write(from, self.server.memory.remote());
                assert!(self.client.nic.post(conn.qp(), write).is_ok());
            }
        }
        // The window and the budget may let only some go in each exchange.
        let mut left = active * depth;
        while left != 0 {
            self.exchange();
            while left != 0
                && let Some(done) = self.client.nic.poll(&self.client.cq)
            {
                assert!(done.result.is_ok());
                left -= 1;
            }
        }
        active * depth
    }

    pub(crate) fn verify(&mut self) {
        assert_eq!(self.server.bytes(), self.client.bytes());
    }
}

#[inline(never)]
fn carry(now: Instant, from: &mut EngineNic, to: &mut EngineNic, frame: &mut [u8]) {
    while let Some(packet) = from.transmit(now, frame).unwrap() {
        let envelope = packet.envelope;
        to.ingest(now, &envelope, Integrity::Check, packet.seal()).unwrap();
    }
}
