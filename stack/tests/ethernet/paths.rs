//! Paths with a smaller hop, and the ICMP errors that tell of it or of a peer that is gone.

use std::net::SocketAddr;
use std::time::Duration;

use etherparse::{PacketBuilder, SlicedPacket, TransportSlice};
use keyway::ethernet::{Received, Subnet};
use keyway::state::{Pending, Up};
use keyway::{Access, Conn, Dial, Event, Failure, Listener, Mtu, Offer, QpConfig, Step, Work};

use crate::support::{FAMILIES, Family, Frame, Station, Switch, mac, v4, v6};

const IP: usize = 14;
/// The type and code of an error in ICMP and in ICMPv6.
type Kind = [(u8, u8); 2];
const TOO_BIG: Kind = [(3, 4), (2, 0)];
const NO_PORT: Kind = [(3, 3), (1, 4)];
const NO_HOST: Kind = [(3, 1), (1, 3)];
const NO_NETWORK: Kind = [(3, 0), (1, 0)];

/// What station 9, a router, says about `frame`, of which it quotes the first `len` bytes.
fn error_about(frame: &[u8], [ipv4, ipv6]: Kind, mtu: u32, len: usize) -> Frame {
    let (sender, mut error) = (frame[11], Vec::new());
    let (link, quoted) = (PacketBuilder::ethernet2(mac(9).0, mac(sender).0), &frame[IP..len]);
    if frame[IP] >> 4 == 4 {
        let ip = link.ipv4(v4(9).octets(), v4(sender).octets(), 64);
        ip.icmpv4_raw(ipv4.0, ipv4.1, mtu.to_be_bytes()).write(&mut error, quoted)
    } else {
        let ip = link.ipv6(v6(9).octets(), v6(sender).octets(), 64);
        ip.icmpv6_raw(ipv6.0, ipv6.1, mtu.to_be_bytes()).write(&mut error, quoted)
    }
    .unwrap();
    error
}

fn udp_payload(frame: &[u8]) -> Option<&[u8]> {
    let TransportSlice::Udp(udp) = SlicedPacket::from_ethernet(frame).unwrap().transport? else {
        return None;
    };
    Some(udp.payload())
}

fn is_for_qp_0(frame: &[u8]) -> bool {
    udp_payload(frame).is_some_and(|packet| packet[5..8] == [0; 3])
}

fn is_dreq(frame: &[u8]) -> bool {
    udp_payload(frame).is_some_and(|packet| packet[0] == 0x64 && packet[36..38] == [0, 0x15])
}

/// Two stations with a hop between them. Station 2 listens.
struct Route {
    switch: Switch,
    listener: Listener,
    /// The bytes of IP that the hop carries.
    mtu: usize,
    /// Whether it says when a packet is too big.
    objects: bool,
}

impl Route {
    fn new(family: Family, is_routed: bool) -> Self {
        let station = |own, other| {
            Station::with(own, |config| {
                if is_routed {
                    config.ipv4 = Subnet::new(32, Some(v4(other)));
                    config.ipv6 = Subnet::new(128, Some(v6(other)));
                }
            })
        };
        let mut switch = Switch::new([station(1, 2), station(2, 1)]);
        let listener = switch.stations[1].nic.listen(SocketAddr::new(family(2), 1)).unwrap();
        Self { switch, listener, mtu: 1500, objects: true }
    }

    /// Carries frames until there are none, without moving the clock.
    fn settle(&mut self) {
        let (switch, mut quiet_turns) = (&mut self.switch, 0);
        for index in [0, 1].into_iter().cycle() {
            let frames = switch.stations[index].transmit(switch.now);
            quiet_turns = if frames.is_empty() { quiet_turns + 1 } else { 0 };
            for frame in frames {
                if frame.len() - IP <= self.mtu {
                    switch.deliver(frame);
                } else if self.objects {
                    switch.deliver(error_about(&frame, TOO_BIG, self.mtu as u32, 128));
                }
            }
            if quiet_turns == 2 {
                return;
            }
        }
    }

    fn dial(&mut self, dial: &Dial<'_>) -> Conn<Pending> {
        let Station { nic, pd, cq, .. } = &mut self.switch.stations[0];
        let qp = nic.open(&QpConfig::new(pd, cq), Access::ALL).unwrap();
        nic.connect(qp, self.listener.address(), dial).unwrap()
    }

    /// Accepts the first request, as a server that takes only one does.
    fn accept(&mut self, client: Conn<Pending>) -> ([Conn<Up>; 2], Mtu) {
        self.settle();
        let Station { nic, pd, cq, .. } = &mut self.switch.stations[1];
        let request = nic.incoming(&self.listener).expect("a REQ has come");
        let mtu = request.terms().mtu.unwrap();
        let qp = nic.open(&QpConfig::new(pd, cq), Access::ALL).unwrap();
        let server = nic.accept(request, qp, &Offer::DEFAULT).unwrap();
        self.settle();
        let ends = [(0, client), (1, server)].map(|(index, end)| {
            let Station { nic, cq, .. } = &mut self.switch.stations[index];
            assert!(matches!(nic.poll_event(cq), Some(Event::Established(_))));
            let Step::Up(end) = nic.advance(end) else { panic!("it is not up") };
            end
        });
        (ends, mtu)
    }

    fn connect(&mut self) -> ([Conn<Up>; 2], Mtu) {
        let client = self.dial(&Dial::DEFAULT);
        self.accept(client)
    }

    fn failure(&mut self, index: usize) -> Option<Failure> {
        let Station { nic, cq, .. } = &mut self.switch.stations[index];
        let Event::Failed(_, failure) = nic.poll_event(cq)? else { panic!("another event") };
        Some(failure)
    }
}

#[test]
fn the_first_dial_fits_a_smaller_hop() {
    for family in FAMILIES {
        for (hop, objects, is_stock, expected) in [
            (700, true, false, Mtu::B512),
            (700, false, false, Mtu::B512),
            (500, false, false, Mtu::B256),
            (700, true, true, Mtu::B512),
            (1500, true, false, Mtu::B1024),
            (1500, true, true, Mtu::B1024),
        ] {
            let mut route = Route { mtu: hop, objects, ..Route::new(family, true) };
            if is_stock {
                route.switch.loses = is_for_qp_0;
            }
            let ([client, server], mtu) = route.connect();
            assert_eq!(mtu, expected, "{hop} bytes, objects: {objects}, stock: {is_stock}");
            let [near, far] = &mut route.switch.stations[..] else { unreachable!() };
            far.nic.post(server.qp(), Work::recv(vec![0; 4000])).unwrap();
            near.nic.post(client.qp(), Work::send(vec![7; 4000])).unwrap();
            route.settle();
            assert_eq!(route.switch.stations[1].messages(), [[7; 4000]]);
            for station in &route.switch.stations {
                assert_eq!(station.nic.backend().counters().drops().count(), 0);
            }
        }
    }
}

#[test]
fn dials_to_one_peer_share_their_probes() {
    let mut route = Route { mtu: 700, objects: false, ..Route::new(FAMILIES[0], true) };
    for client in [(); 6].map(|()| route.dial(&Dial::DEFAULT)) {
        route.settle();
        let request = route.switch.stations[1].nic.incoming(&route.listener).unwrap();
        assert_eq!(request.terms().mtu, Some(Mtu::B512), "{client:?}");
    }
    assert_eq!(route.switch.log.iter().filter(|frame| is_dreq(frame)).count(), 3);
}

#[test]
fn a_peer_that_answers_no_probe_costs_a_wait_but_no_try() {
    let (mut route, mut dial) = (Route::new(FAMILIES[0], true), Dial::DEFAULT);
    route.switch.loses = is_dreq;
    dial.cm_retries = 0;
    let client = route.dial(&dial);
    let is_req = |frame: &Frame| udp_payload(frame).is_some() && !is_dreq(frame);
    while !route.switch.log.iter().any(is_req) {
        assert!(route.switch.now.as_nanos() < 5_000_000_000, "no REQ is sent");
        route.switch.run_for(10);
    }
    assert_eq!(route.accept(client).1, Mtu::B1024);
}

#[test]
fn nothing_is_probed_on_the_link_or_for_a_chosen_mtu() {
    for (is_routed, mtu) in [(false, None), (true, Some(Mtu::B1024))] {
        let (mut route, mut dial) = (Route::new(FAMILIES[0], is_routed), Dial::DEFAULT);
        dial.mtu = mtu;
        let client = route.dial(&dial);
        let _ends = route.accept(client);
        assert!(!route.switch.log.iter().any(|frame| is_dreq(frame)));
    }
}

#[test]
fn a_path_that_shrinks_fails_its_connection_at_once_and_is_remembered_for_ten_minutes() {
    for (family, sender, is_read) in
        [(FAMILIES[0], 0, false), (FAMILIES[1], 1, false), (FAMILIES[0], 1, true)]
    {
        // On the link nothing is probed, so only the sender's memory can help the next dial.
        let mut route = Route::new(family, false);
        let (ends, _) = route.connect();
        route.mtu = 700;
        let Station { nic, pd, .. } = &mut route.switch.stations[sender];
        let region = nic.grant(pd, vec![0; 4000], Access::READ).unwrap();
        if is_read {
            let read = Work::read(vec![0; 4000], region.remote());
            route.switch.stations[1 - sender].nic.post(ends[1 - sender].qp(), read).unwrap();
        } else {
            nic.post(ends[sender].qp(), Work::send(vec![0; 4000])).unwrap();
        }
        route.settle();
        assert_eq!(route.failure(sender), Some(Failure::PathMtu(Mtu::B512)));

        let (next, mtu) = route.connect();
        assert_eq!(mtu, Mtu::B512);
        for (index, end) in [0, 1, 0, 1].into_iter().zip(ends.into_iter().chain(next)) {
            route.switch.stations[index].nic.discard(end).unwrap();
        }
        route.mtu = 1500;
        route.switch.run_for(600_000);
        assert_eq!(route.connect().1, Mtu::B1024);
    }
}

#[test]
fn an_error_counts_only_if_it_quotes_an_outstanding_packet() {
    let errors = [(NO_PORT, Failure::RetryExceeded), (TOO_BIG, Failure::PathMtu(Mtu::B512))];
    for (family, (kind, failure)) in FAMILIES.into_iter().flat_map(|it| errors.map(|e| (it, e))) {
        let mut route = Route::new(family, false);
        let ([client, _server], _) = route.connect();
        let (now, station) = (route.switch.now, &mut route.switch.stations[0]);
        station.nic.post(client.qp(), Work::send(vec![0; 1024])).unwrap();
        let frame = station.transmit(now).pop().unwrap();
        let bth = frame.len() - udp_payload(&frame).unwrap().len();

        // The peer's address, the UDP port, the QPN twice, and the PSN twice.
        let wrong = [bth - 9, bth - 5, bth + 5, bth + 7, bth + 9, bth + 11].map(|at| {
            let mut other = frame.clone();
            other[at] ^= 0x10;
            error_about(&other, kind, 700, 128)
        });
        let idle = [(NO_HOST, 0), (NO_NETWORK, 0), (TOO_BIG, 1400)]
            .map(|(kind, mtu)| error_about(&frame, kind, mtu, 128));
        let short = (IP..bth + 12).map(|len| error_about(&frame, kind, 700, len));
        for error in wrong.into_iter().chain(idle).chain(short) {
            assert!(matches!(station.receive(now, &error), Received::Dropped(_)));
        }
        assert_eq!(route.failure(0), None);

        route.switch.deliver(error_about(&frame, kind, 700, bth + 12));
        assert_eq!(route.failure(0), Some(failure));
        let Station { nic, cq, .. } = &mut route.switch.stations[0];
        assert_eq!(nic.poll(cq).unwrap().result, Err(failure));
    }
}

#[test]
fn a_full_window_gives_a_forged_error_no_more_psns_to_hit() {
    for (kind, failure) in
        [(NO_PORT, Failure::RetryExceeded), (TOO_BIG, Failure::PathMtu(Mtu::B512))]
    {
        let mut route = Route::new(FAMILIES[0], false);
        let ([client, _server], _) = route.connect();
        let (now, station) = (route.switch.now, &mut route.switch.stations[0]);
        station.nic.post(client.qp(), Work::send(vec![0; 8192])).unwrap();
        let frames = station.transmit(now);
        assert_eq!(frames.len(), 8);
        for frame in &frames[1..] {
            route.switch.deliver(error_about(frame, kind, 700, 128));
        }
        assert_eq!(route.failure(0), None);
        route.switch.deliver(error_about(&frames[0], kind, 700, 128));
        assert_eq!(route.failure(0), Some(failure));
    }
}

#[test]
fn an_error_that_overtakes_an_acknowledgement_counts_when_its_packet_is_resent() {
    let mut route = Route::new(FAMILIES[0], false);
    let ([client, server], _) = route.connect();
    route.mtu = 700;
    let [near, far] = &mut route.switch.stations[..] else { unreachable!() };
    for len in [8, 1024] {
        far.nic.post(server.qp(), Work::recv(vec![0; len])).unwrap();
        near.nic.post(client.qp(), Work::send(vec![0; len])).unwrap();
    }
    for _ in 0..3 {
        route.settle();
        route.switch.now = route.switch.now + Duration::from_millis(500);
    }
    assert_eq!(route.failure(0), Some(Failure::PathMtu(Mtu::B512)));
    let Station { nic, cq, .. } = &mut route.switch.stations[0];
    assert!(nic.poll(cq).unwrap().result.is_ok());
}

#[test]
fn an_idle_peer_is_known_to_be_gone_by_the_error_about_its_probe_and_by_no_earlier_one() {
    let mut route = Route::new(FAMILIES[0], false);
    let ([client, server], _) = route.connect();
    let [near, far] = &mut route.switch.stations[..] else { unreachable!() };
    far.nic.post(server.qp(), Work::recv(vec![])).unwrap();
    near.nic.post(client.qp(), Work::send(vec![])).unwrap();
    route.switch.log.clear();
    route.settle();
    let is_request = |it: &&Frame| it[11] == 1 && udp_payload(it).is_some_and(|bth| bth[0] <= 0x0A);
    let acknowledged = route.switch.log.iter().find(is_request).unwrap().clone();
    route.switch.deliver(error_about(&acknowledged, NO_PORT, 0, 58));
    assert_eq!(route.failure(0), None);

    route.switch.log.clear();
    route.switch.loses = |frame| udp_payload(frame).is_some();
    route.switch.run_for(35_000);
    assert_eq!(route.failure(0), None);
    let probe = route.switch.log.iter().find(is_request).unwrap().clone();
    route.switch.deliver(error_about(&probe, NO_PORT, 0, 58));
    assert_eq!(route.failure(0), Some(Failure::RetryExceeded));
}

#[test]
fn port_unreachable_does_not_cut_short_the_retries_that_an_application_chose() {
    let (mut route, mut dial) = (Route::new(FAMILIES[0], false), Dial::DEFAULT);
    dial.retries = 7;
    let client = route.dial(&dial);
    let ([client, _server], _) = route.accept(client);
    let (now, station) = (route.switch.now, &mut route.switch.stations[0]);
    station.nic.post(client.qp(), Work::send(vec![])).unwrap();
    let frame = station.transmit(now).pop().unwrap();
    route.switch.deliver(error_about(&frame, NO_PORT, 0, 58));
    assert_eq!(route.failure(0), None);
}

#[test]
fn an_error_about_a_probe_must_quote_its_psn_and_no_error_ends_a_dial() {
    let mut route = Route::new(FAMILIES[0], true);
    let _so_that_the_mac_is_known = route.connect();
    let client = route.dial(&Dial::DEFAULT);
    let probes = route.switch.stations[0].transmit(route.switch.now);
    let mut other = probes[0].clone();
    other[IP + 28 + 11] ^= 1;
    route.switch.deliver(error_about(&other, TOO_BIG, 700, 128));
    for probe in probes {
        route.switch.deliver(error_about(&probe, NO_PORT, 0, 128));
        route.switch.deliver(probe);
    }
    assert_eq!(route.accept(client).1, Mtu::B1024);
}
