//! A peer that says whatever a test wants, on a bare queue pair.

use std::time::Duration;

use keyway::state::{Init, Up};
use keyway::wire::rds::{Header, listening_port};
use keyway::{Access, CloseReason, Conn, Dial, Offer, Qp, QpConfig, Rc, Step, Work};
use keyway_harness::sim::{HostId, Verdict};
use zerocopy::IntoBytes;

use crate::world::{A, B, Bytes, PORT, Setup, World, ipv4, zeros};

/// An endpoint as [`A`], and a bare host at the address of [`B`].
pub(crate) fn world(change: impl FnOnce(&mut Setup)) -> (World, HostId) {
    let (mut world, mut setup) = (World::new(1), Setup::at(ipv4(A)));
    change(&mut setup);
    world.add(setup);
    let host = world.net.add(ipv4(B));
    (world, host)
}

/// The private data of a request from [`B`] to [`A`].
pub(crate) fn hello(major: u8, minor: u8, minors: u8) -> [u8; 32] {
    let mut bytes = [0; 32];
    bytes[..12].copy_from_slice(&[10, 0, 0, 2, 10, 0, 0, 1, major, minor, 0, minors]);
    bytes
}

pub(crate) fn queue_pair(world: &mut World, host: HostId) -> Qp<Rc, Init> {
    let nic = &mut world.net[host];
    let (pd, cq) = (nic.create_pd().unwrap(), nic.create_cq().unwrap());
    let qp = nic.open(&QpConfig::new(&pd, &cq), Access::NONE).unwrap();
    (0..32).for_each(|_| nic.post(&qp, Work::recv(zeros(4144))).unwrap());
    qp
}

/// Dials [`A`], and returns its private data too.
pub(crate) fn dial(
    world: &mut World,
    host: HostId,
    hello: &[u8],
) -> (Result<Conn<Up>, CloseReason>, Vec<u8>) {
    let (qp, to) = (queue_pair(world, host), (ipv4(A), listening_port(ipv4(A))).into());
    let dial = Dial::new(Offer::DEFAULT.private_data(hello));
    let (mut pending, mut answer) = (world.net[host].connect(qp, to, &dial).ok(), Vec::new());
    let result = world.until(|world| {
        match world.net[host].advance_with(pending.take()?, |bytes| answer = bytes.to_vec()) {
            Step::Wait(conn) => pending.replace(conn).and(None),
            Step::Up(conn) => Some(Ok(conn)),
            Step::Down(conn) => Some(Err(conn.reason())),
        }
    });
    (result, answer)
}

/// Connects as a peer that has restarted, if there is a connection already: its old queue pair is
/// silent, and it dials again when it is rejected. Then posts `sends`.
pub(crate) fn connect(world: &mut World, host: HostId, sends: &[Bytes]) -> Conn<Up> {
    let conn = dial(world, host, &hello(3, 1, 3)).0.unwrap_or_else(|_| {
        world.net.tap(|_, frame| if frame.cm().is_some() { Verdict::Pass } else { Verdict::Drop });
        let conn = (0..50).find_map(|_| {
            world.run_for(Duration::from_millis(100));
            dial(world, host, &hello(3, 1, 3)).0.ok()
        });
        world.net.tap(|_, _| Verdict::Pass);
        conn.expect("a restarted peer is let in")
    });
    post(world, host, &conn, sends);
    conn
}

/// The header of a datagram for [`PORT`].
pub(crate) fn header(sequence: u64, len: u32) -> Header {
    let mut header = Header::default();
    (header.sequence, header.len) = (sequence.into(), len.into());
    (header.source, header.destination) = (PORT.into(), PORT.into());
    header
}

pub(crate) fn fragment(mut header: Header, payload: &[u8]) -> Bytes {
    header.seal();
    [header.as_bytes(), payload].concat().into()
}

/// A datagram whose one byte is its number.
pub(crate) fn numbered(number: u8, is_resent: bool) -> Bytes {
    let mut header = header(number.into(), 1);
    header.flags.set_retransmitted(is_resent);
    fragment(header, &[number])
}

pub(crate) fn ping(sequence: u64) -> Bytes {
    let mut header = header(sequence, 0);
    header.destination.set(0);
    fragment(header, &[])
}

pub(crate) fn post(world: &mut World, host: HostId, conn: &Conn<Up>, sends: &[Bytes]) {
    for bytes in sends {
        world.net[host].post(conn.qp(), Work::send(bytes.clone())).unwrap();
    }
}
