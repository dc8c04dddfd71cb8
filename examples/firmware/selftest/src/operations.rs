//! Every operation of a reliable connection, on any backend, with every byte checked.

use keyway::storage::FixedBuffers;
use keyway::{Access, Backend, CloseReason, Event, Piece, Rc, Work};

use crate::{Buffer, Link, Pair};

/// Several packets long, and not a multiple of four.
const LEN: usize = 4999;

/// The memory that [`run`] needs.
pub type Buffers = FixedBuffers<3, LEN>;

/// Fills `buffer` with bytes that depend on their place and on `seed`.
pub fn fill(buffer: &mut [u8], seed: usize) {
    buffer.iter_mut().enumerate().for_each(|(at, byte)| *byte = ((at + seed) % 251) as u8);
}

/// Connects, runs each operation, and disconnects.
pub fn run<B: Backend<Buf = Buffer>>(
    pair: &mut Pair<B, impl Link<B>>,
    buffers: &'static mut Buffers,
) {
    let [source, sink, shared] = buffers.split();
    let [client, server] = pair.connect::<Rc>();

    fill(source, 1);
    pair.server.nic.post(server.qp(), Work::recv(sink)).unwrap();
    pair.client.nic.post(client.qp(), Work::send(source)).unwrap();
    let (sent, received) = (pair.client_done(), pair.server_done());
    assert_eq!([sent.result.unwrap().len, received.result.unwrap().len], [LEN; 2]);
    let (source, sink) = (sent.into_buffer().unwrap(), received.into_buffer().unwrap());
    assert!(source == sink, "a SEND arrives whole");

    fill(source, 2);
    let grant = pair.server.nic.grant(&pair.server.pd, shared, Access::ALL).unwrap();
    pair.client.nic.post(client.qp(), Work::write(source, grant.remote())).unwrap();
    pair.client.nic.post(client.qp(), Work::read(sink, grant.remote())).unwrap();
    let [source, sink] = [(); 2].map(|()| pair.client_done().into_buffer().unwrap());
    assert!(source == sink, "a READ finds what a WRITE left");

    if pair.client.nic.limits().atomics {
        let word = u64::from_ne_bytes(*source.first_chunk().unwrap());
        pair.client.nic.post(client.qp(), Work::fetch_add(grant.remote(), 5)).unwrap();
        pair.client.nic.post(client.qp(), Work::compare_swap(grant.remote(), word + 5, 7)).unwrap();
        let found = [(); 2].map(|()| pair.client_done().result.unwrap().original);
        assert_eq!(found, [Some(word), Some(word + 5)]);
        source[..8].copy_from_slice(&7u64.to_ne_bytes());
    }
    assert!(pair.server.nic.revoke(grant).unwrap() == source, "the owner sees what was written");

    pair.server.nic.post(server.qp(), Work::recv(Piece::empty())).unwrap();
    pair.client.nic.discard(client).unwrap();
    let reason = pair.until(|Pair { server, .. }| match server.nic.poll_event(&server.cq)? {
        Event::Closed(_, reason) => Some(reason),
        _ => None,
    });
    assert_eq!(reason, CloseReason::Peer);
    assert_eq!(pair.server_done().result, Err(keyway::Failure::Flushed));
    pair.server.nic.discard(server).unwrap();
}
