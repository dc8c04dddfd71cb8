//! Where a NIC writes, and what its keys let a peer reach.

use std::hint::black_box;

use keyway::state::Up;
use keyway::{Access, Conn, Error, Grant, Inline, Offer, Piece, Rc, Remote, Rkey, Work};
use keyway_platform::Host;

use super::{BNXT_RE, IRDMA_ROCE, IWARP, MLX5};
use crate::support::ends::{End, Ends, on_each};

/// ConnectX's library copies a short message itself, to the address in the receive's SGE.
#[test]
fn a_short_send_lands_in_a_region_with_a_chosen_address() {
    on_each(&[MLX5], || {
        for is_shared in [false, true] {
            let mut ends = Ends::new();
            // The chosen address is also that of other memory, in which a stray write shows.
            let mut bystander = vec![0u8; 16];
            let base = bystander.as_mut_ptr().expose_provenance() as u64;
            let server = &mut ends.server;
            let memory = server.buffer(&[0; 16]);
            let region = server.host.nic().grant_at(&server.pd, memory, Access::ALL, base).unwrap();

            let receive = Work::recv(Piece::region(&region, 4..));
            let qp = if is_shared {
                let srq = server.host.nic().create_srq(&server.pd, 1).unwrap();
                server.nic().post_shared(&srq, receive).unwrap();
                let config = server.config().shared_receives(&srq);
                server.nic().open(&config, Access::ALL).unwrap()
            } else {
                let qp = server.open();
                server.nic().post(&qp, receive).unwrap();
                qp
            };
            let qps = [ends.client.open(), qp];
            let [conn, _] = ends.join(qps, [Offer::DEFAULT; 2]);
            ends.client.nic().post(conn.qp(), Work::send(Inline::new(b"short"))).unwrap();

            assert_eq!(ends.server.done().result.unwrap().len, 5);
            assert_eq!(black_box(bystander), [0; 16], "the message went to other memory");
            assert_eq!(&ends.server.contents(&region)[4..9], b"short");
        }
    });
}

/// An iWARP NIC needs the right to remote writes on a READ's sink, and takes only one.
#[test]
fn a_read_on_iwarp_fills_any_sink() {
    on_each(&IWARP, || {
        let mut ends = Ends::new();
        let [conn, _] = ends.connect();
        let source = ends.server.grant(b"abcdefgh", Access::READ).remote();
        let client = &mut ends.client;

        let sink = client.buffer(b"..........");
        client.nic().post(conn.qp(), Work::read(Piece::part(sink, 1..9), source)).unwrap();
        let done = client.done();
        done.result.expect("the READ failed");
        assert_eq!(&*done.into_buffer().unwrap(), b".abcdefgh.");

        let region = client.grant(b"..........", Access::NONE);
        client.nic().post(conn.qp(), Work::read(Piece::region(&region, 2..), source)).unwrap();
        client.done().result.expect("the READ into a region failed");
        assert_eq!(client.contents(&region), b"..abcdefgh");

        // Two pieces are either both filled, or refused by keyway with its reason.
        let halves = [b"....", b"...."].map(|half| Piece::whole(client.buffer(half)));
        match client.nic().post(conn.qp(), Work::read(halves, source)).map_err(|it| it.why) {
            Ok(()) => {
                let bytes: Vec<u8> = client.done().buffers.flat_map(|half| half.to_vec()).collect();
                assert_eq!(bytes, b"abcdefgh");
            }
            Err(why) => {
                assert!(matches!(why, Error::Unsupported(_) | Error::AboveLimit { .. }), "{why:?}");
            }
        }
    });
}

/// The sink of the latest READ, as its request showed it to the peer.
fn sink_on_the_wire() -> Remote {
    let sinks = std::fs::read_to_string(std::env::var_os("LAB_READ_SINKS").unwrap()).unwrap();
    let (address, key) = sinks.lines().last().unwrap().split_once(' ').unwrap();
    Remote { address: address.parse().unwrap(), rkey: Rkey(key.parse().unwrap()) }
}

/// Posts a WRITE, and returns once the peer has placed it or has ended the connection over it.
///
/// On iWARP a WRITE completes as soon as it is sent, so a READ of `readable` follows it.
fn try_to_write(writer: &mut End, conn: &Conn<Up>, to: Remote, readable: Remote) {
    let sink = writer.buffer(&[0]);
    writer.nic().post(conn.qp(), Work::write(Inline::new(b"!"), to)).unwrap();
    writer.nic().post(conn.qp(), Work::read(sink, readable)).unwrap();
    drop(writer.done());
    drop(writer.done());
}

#[test]
fn the_key_of_a_reads_sink_reaches_only_that_sink_during_that_read() {
    on_each(&IWARP, || {
        for is_over in [true, false] {
            let mut ends = Ends::new();
            let [reading, serving] = ends.connect();
            let Ends { client, server } = &mut ends;
            let source = server.grant(b"data", Access::READ).remote();
            let readable = client.grant(&[0], Access::READ).remote();
            let buffer = client.buffer(b"....mine");
            client.nic().post(reading.qp(), Work::read(Piece::part(buffer, ..4), source)).unwrap();
            let sink = sink_on_the_wire();

            if is_over {
                let done = client.done();
                done.result.expect("the READ failed");
                let buffer = done.into_buffer().unwrap();
                try_to_write(server, &serving, sink, readable);
                assert_eq!(&*buffer, b"datamine", "the key outlived the READ");
            } else {
                try_to_write(server, &serving, sink.plus(4), readable);
                let buffer = client.done().into_buffer().unwrap();
                assert_eq!(&buffer[4..], b"mine", "the key reached past the sink");
            }
        }
    });
}

/// Broadcom advertises windows, which its library cannot make.
#[test]
fn a_window_that_cannot_be_made_is_unsupported() {
    on_each(&[BNXT_RE], || {
        let mut ends = Ends::new();
        let [conn, _] = ends.connect();
        let memory = ends.client.buffer(b"kept");
        let refused = ends.client.nic().grant_window(conn.qp(), memory, Access::WRITE).unwrap_err();
        assert!(matches!(refused.why, Error::Unsupported(_)), "{:?}", refused.why);
        assert_eq!(&*refused.back, b"kept");
    });
}

/// The ways to a connected queue pair that denies WRITEs, in a domain with a region that allows them.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Order {
    RegionFirst,
    QueuePairFirst,
    NarrowedWhileConnected,
}

/// Returns the client's connection and the server's region. Either half is harmless alone, so only
/// the step that combines them may be refused.
fn guard_with_queue_pair(ends: &mut Ends, order: Order) -> Result<(Conn<Up>, Grant), Error> {
    let server = &mut ends.server;
    let config = server.config();
    let (qp, region) = match order {
        Order::RegionFirst => {
            let region = server.grant(b"?", Access::ALL);
            (server.nic().open::<Rc>(&config, Access::READ)?, region)
        }
        Order::QueuePairFirst => {
            let qp = server.nic().open::<Rc>(&config, Access::READ).unwrap();
            let memory = server.buffer(b"?");
            (qp, server.host.nic().grant(&server.pd, memory, Access::ALL).map_err(|it| it.why)?)
        }
        Order::NarrowedWhileConnected => (server.open(), server.grant(b"?", Access::ALL)),
    };
    let qps = [ends.client.open(), qp];
    let [client, server] = ends.join(qps, [Offer::DEFAULT; 2]);
    if order == Order::NarrowedWhileConnected {
        ends.server.nic().modify(server.qp(), Access::READ)?;
    }
    Ok((client, region))
}

/// Of these devices only ConnectX enforces a queue pair's own rights.
#[test]
fn a_queue_pairs_rights_are_enforced_or_refused() {
    on_each(&[&[IRDMA_ROCE, BNXT_RE], &IWARP[..]].concat(), || {
        for order in [Order::RegionFirst, Order::QueuePairFirst, Order::NarrowedWhileConnected] {
            let mut ends = Ends::new();
            match guard_with_queue_pair(&mut ends, order) {
                Ok((conn, region)) => {
                    try_to_write(&mut ends.client, &conn, region.remote(), region.remote());
                    assert_eq!(ends.server.contents(&region), b"?", "written after {order:?}");
                }
                Err(why) => assert!(matches!(why, Error::Unsupported(_)), "{order:?}: {why:?}"),
            }
        }
    });
}
