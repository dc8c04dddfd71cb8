//! The engine on the UDP link, over loopback.

mod errors;
mod icrc;
mod presence;

use std::net::{IpAddr, UdpSocket};
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::{Duration, Instant};

use keyway::roce::{Capacity, Envelope, UDP_PORT, portable_crc32};
use keyway::state::{Rts, Up};
use keyway::{
    Access, CloseReason, Conn, Cq, Destination, Dial, Done, Event, Mtu, Offer, Pd, Piece, Psn,
    QKey, Qp, QpConfig, Qpn, Step, Ud, Work,
};
use keyway_platform::{EngineHost, Host, Link, UdpLink, UdpOptions, crc32};

const PATIENCE: Duration = Duration::from_secs(60);

/// A loopback address that no other test has, in this process or another.
fn address() -> IpAddr {
    static NEXT: AtomicU8 = AtomicU8::new(1);
    let [_, _, high, low] = std::process::id().to_be_bytes();
    [127, 64 | high & 63, low, NEXT.fetch_add(1, Ordering::Relaxed)].into()
}

struct Side {
    host: EngineHost<UdpLink>,
    address: IpAddr,
    pd: Pd,
    cq: Cq,
}

impl Side {
    fn new(offload: bool) -> Self {
        Self::with_capacity(offload, &Capacity::default())
    }

    fn with_capacity(offload: bool, capacity: &Capacity) -> Self {
        let mut options = UdpOptions::default();
        // As much as a default `net.core.rmem_max` allows.
        (options.offload, options.socket_buffer) = (offload, 212_992);
        let address = address();
        let link = UdpLink::bind_with(address, &options).unwrap();
        let mut host = EngineHost::with_capacity(link, capacity).unwrap();
        let (pd, cq) = (host.nic().create_pd().unwrap(), host.nic().create_cq().unwrap());
        Self { host, address, pd, cq }
    }

    fn config(&self) -> QpConfig {
        QpConfig::new(&self.pd, &self.cq)
    }

    fn datagram_qp(&mut self) -> Qp<Ud, Rts> {
        let (config, nic) = (self.config(), self.host.nic());
        let qp = nic.open::<Ud>(&config, QKey(1)).unwrap();
        let qp = nic.rtr(qp, ()).unwrap();
        nic.rts(qp, Psn::new(0)).unwrap()
    }

    fn poll(&mut self) -> Option<Done<Box<[u8]>>> {
        self.host.nic().poll(&self.cq)
    }
}

/// Runs the sides in turn until `check` finds something.
fn until<const N: usize, T>(
    mut sides: [&mut Side; N],
    mut check: impl FnMut(&mut [&mut Side; N]) -> Option<T>,
) -> T {
    let started = Instant::now();
    loop {
        for index in 0..N {
            if let Some(found) = check(&mut sides) {
                return found;
            }
            sides[index].host.wait(Some(Duration::ZERO)).unwrap();
        }
        assert!(started.elapsed() < PATIENCE, "it never happened");
    }
}

fn connect(client: &mut Side, server: &mut Side, mtu: Mtu) -> [Conn<Up>; 2] {
    let listener = server.host.nic().listen((server.address, 0).into()).unwrap();
    let [client_qp, server_qp] = [&mut *client, &mut *server].map(|side| {
        let config = side.config();
        side.host.nic().open(&config, Access::ALL).unwrap()
    });
    let mut dial = Dial::DEFAULT;
    (dial.mtu, dial.packet_lifetime) = (Some(mtu), Duration::from_millis(500));
    let dialled = client.host.nic().connect(client_qp, listener.address(), &dial).unwrap();
    let request = until([client, server], |[_, server]| server.host.nic().incoming(&listener));
    let accepted = server.host.nic().accept(request, server_qp, &Offer::DEFAULT).unwrap();

    [(0, dialled), (1, accepted)].map(|(side, conn)| {
        let mut pending = Some(conn);
        until([client, server], |sides| {
            match sides[side].host.nic().advance(pending.take()?) {
                Step::Up(conn) => return Some(conn),
                Step::Wait(conn) => pending = Some(conn),
                Step::Down(conn) => panic!("{}", conn.reason()),
            }
            None
        })
    })
}

#[test]
fn bulk_data_fits_a_default_buffer_with_or_without_offloads() {
    let data: Box<[u8]> = (0..=250).cycle().take(2_000_003).collect();
    for (client_offload, server_offload) in [(true, true), (true, false), (false, false)] {
        for mtu in Mtu::ALL {
            let (client, server) = (&mut Side::new(client_offload), &mut Side::new(server_offload));
            let [conn, _] = connect(client, server, mtu);
            let empty = || vec![0; data.len()].into_boxed_slice();
            let region =
                server.host.nic().grant(&server.pd, empty(), Access::ALL).unwrap().remote();

            client.host.nic().post(conn.qp(), Work::write(data.clone(), region)).unwrap();
            client.host.nic().post(conn.qp(), Work::read(empty(), region)).unwrap();
            for _ in 0..2 {
                let done = until([client, server], |[client, _]| client.poll());
                assert!(done.result.is_ok() && done.into_buffer().unwrap() == data);
            }
            let overflows = [client, server].map(|side| side.host.link().counters().overflowed);
            assert_eq!(overflows, [0, 0], "at {mtu}, with {client_offload} and {server_offload}");
        }
    }
}

/// Sends three equal datagrams to a plain socket, and returns the IPv4 IDs that their ICRCs are for.
fn sealed_ids(offload: bool) -> [Option<u16>; 3] {
    let (mut side, peer) = (Side::new(offload), address());
    let socket = UdpSocket::bind((peer, UDP_PORT)).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let (qp, to) = (side.datagram_qp(), Destination::new(peer, Qpn::new(9), QKey(1)));
    for _ in 0..3 {
        side.host.nic().post(&qp, Work::send_to(Piece::constant(b"hello"), to)).unwrap();
    }
    side.host.wait(None).unwrap();
    [(); 3].map(|()| {
        let mut packet = [0; 100];
        let (len, from) = socket.recv_from(&mut packet).unwrap();
        Envelope::new(from.ip(), peer, from.port()).solve_ip_id(&packet[..len], portable_crc32)
    })
}

#[test]
fn packets_are_sealed_for_their_place_in_a_run() {
    assert_eq!(sealed_ids(true), [Some(0), Some(1), Some(2)]);
    assert_eq!(sealed_ids(false), [Some(0); 3]);
}

#[test]
fn a_destination_that_the_system_refuses_holds_up_no_other() {
    let (sender, receiver) = (&mut Side::new(true), &mut Side::new(true));
    let (from, at) = (sender.datagram_qp(), receiver.datagram_qp());
    receiver.host.nic().post(&at, Work::recv(Box::<[u8]>::from([0; 5]))).unwrap();
    let (qpn, broadcast) = (receiver.host.nic().qpn(&at).unwrap(), [127, 255, 255, 255].into());
    for address in [broadcast, broadcast, broadcast, receiver.address] {
        let work =
            Work::send_to(Piece::constant(b"hello"), Destination::new(address, qpn, QKey(1)));
        sender.host.nic().post(&from, work).unwrap();
    }

    let done = until([sender, receiver], |[_, receiver]| receiver.poll());
    assert_eq!(*done.into_buffer().unwrap(), *b"hello");
    let counters = sender.host.link().counters();
    let (to, error) = counters.last_refusal.as_ref().unwrap();
    assert_eq!((counters.refused, *to), (3, broadcast));
    assert_eq!(error.kind(), std::io::ErrorKind::PermissionDenied);
}

#[test]
fn an_idle_connection_sleeps() {
    let (client, server) = (&mut Side::new(true), &mut Side::new(true));
    let _conns = connect(client, server, Mtu::B4096);
    // Only the keepalive is left.
    let is_idle = |side: &mut &mut Side| side.host.timeout() > Some(Duration::from_secs(10));
    until([client, server], |sides| sides.iter_mut().all(is_idle).then_some(()));
    let (started, limit) = (Instant::now(), Duration::from_millis(50));
    client.host.wait(Some(limit)).unwrap();
    assert!(started.elapsed() >= limit);
}

#[test]
fn a_caller_that_polls_before_it_waits_does_not_sleep_on_a_completion() {
    let (sender, receiver) = (&mut Side::new(true), &mut Side::new(true));
    let to = Destination::new(receiver.address, Qpn::new(99), QKey(1));
    let (from, nothing) = (sender.datagram_qp(), Box::<[u8]>::from([]));
    sender.host.nic().post(&from, Work::send_to(nothing, to)).unwrap();
    sender.host.wait(Some(Duration::ZERO)).unwrap();
    assert_eq!(sender.host.timeout(), Some(Duration::ZERO));
    assert!(sender.poll().is_some());
    assert_eq!(sender.host.timeout(), None);
}

#[test]
fn a_host_that_is_dropped_still_acknowledges() {
    let (client, mut server) = (&mut Side::new(true), Side::new(true));
    let [from, at] = connect(client, &mut server, Mtu::B4096);
    server.host.nic().post(at.qp(), Work::recv(Piece::empty())).unwrap();
    client.host.nic().post(from.qp(), Work::send(Piece::empty())).unwrap();
    assert!(until([client, &mut server], |[_, server]| server.poll()).result.is_ok());
    drop(server);
    assert!(until([client], |[client]| client.poll()).result.is_ok());
}

#[test]
fn a_host_that_is_dropped_still_says_goodbye() {
    let (mut client, server) = (Side::new(true), &mut Side::new(true));
    let [leaving, staying] = connect(&mut client, server, Mtu::B4096);
    client.host.nic().discard(leaving).unwrap();
    drop(client);
    let closed = Event::Closed(staying.id(), CloseReason::Peer);
    until([server], |[server]| server.host.nic().poll_event(&server.cq).filter(|&it| it == closed));
}

#[test]
fn an_address_that_no_interface_has_is_named() {
    let error = UdpLink::bind([0, 0, 0, 0].into()).unwrap_err().to_string();
    assert!(error.contains("of 0.0.0.0; use one address of this host"), "{error}");
}

#[test]
fn the_fast_crc_continues_as_the_portable_one_does() {
    let bytes: Vec<u8> = (0..=250).cycle().take(4200).collect();
    for len in (0..300).chain(4090..4200) {
        assert_eq!(crc32(0x1234_5678, &bytes[..len]), portable_crc32(0x1234_5678, &bytes[..len]));
    }
}
