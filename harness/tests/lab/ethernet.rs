//! The TAP and packet links, against rxe and Linux's own ARP, neighbour discovery and ping.
//!
//! Each test has addresses of its own, so that none meets what the guest remembers of another.

use std::net::{IpAddr, UdpSocket};
use std::time::{Duration, Instant};

use keyway::roce::DropReason;
use keyway::wire::roce::{Envelope, UDP_PORT};
use keyway_platform::{EngineHost, EthernetLink, EthernetOptions, Host, crc32};
use rustix::net::sockopt::{Ipv4PathMtuDiscovery, set_ip_mtu_discover};

use crate::rping::{keyway_calls, serve, stock_calls};
use crate::support::{Change, Direction, KEYWAY, Lab, Port, Process};

const TAP: &str = "--link tap:tap-engine";
const PACKET: &str = "--link packet:veth-engine";

fn bridged_tap(lab: &Lab) -> Change<'_> {
    let add = "ip tuntap add tap-engine mode tap && ip link set tap-engine master br0 up";
    lab.host().change(add, "ip link delete tap-engine")
}

fn bridged_veth(lab: &Lab) -> Change<'_> {
    let add = "ip link add veth-engine up type veth peer veth-bridge &&
        ip link set veth-bridge master br0 up &&
        until [[ $(</sys/class/net/veth-bridge/brport/state) == 3 ]]; do sleep 0.05; done";
    lab.host().change(add, "ip link delete veth-engine")
}

fn rping_both_ways(lab: &Lab, link: &str, own: &str, guest_address: &str) {
    assert!(call_then_serve(lab, link, own, guest_address).succeeds().starts_with("10 pings"));
}

/// Both sides start out not knowing the other's MAC. Returns the server, once its client has ended.
fn call_then_serve<'lab>(
    lab: &'lab Lab,
    link: &str,
    own: &str,
    guest_address: &str,
) -> Process<'lab> {
    let forget = || lab.guest().run("ip neighbour flush all");
    forget();
    keyway_calls(lab, &format!("{link} -I {own}"), guest_address, 9001, 10);
    let server = serve(lab, link, own);
    forget();
    stock_calls(lab, own, 9001, 10);
    server
}

fn rping_in_both_families(lab: &Lab, link: &str, host_number: u8) {
    rping_both_ways(lab, link, &format!("192.0.2.{host_number}"), "192.0.2.2");
    rping_both_ways(lab, link, &format!("2001:db8::{host_number}"), "2001:db8::2");
}

#[test]
fn rping_over_a_tap_device() {
    let lab = Lab::take();
    let _tap = bridged_tap(&lab);
    rping_in_both_families(&lab, TAP, 101);
}

#[test]
fn tid_rdma_between_a_tap_device_and_a_udp_socket() {
    let lab = Lab::take();
    let (_tap, host) = (bridged_tap(&lab), lab.host());
    let keyway = format!("'{KEYWAY}' --tid --pcap $LAB_SHARE/tid-tap.pcap");
    for own in ["192.0.2.121", "2001:db8::121"] {
        let server = serve(&lab, &format!("{TAP} --tid"), own);
        host.run(&format!("{keyway} rping -c -a {own} -S 65535 -C 3 -V"));
        assert!(server.succeeds().starts_with("3 pings"));
        let packets = host.run(&format!("'{KEYWAY}' decode $LAB_SHARE/tid-tap.pcap"));
        assert!(packets.contains("TID WRITE DATA") && packets.contains("TID READ RESP"));
    }
}

#[test]
fn rping_over_a_packet_socket() {
    let lab = Lab::take();
    let _veth = bridged_veth(&lab);
    rping_in_both_families(&lab, PACKET, 102);
}

#[test]
fn rping_over_a_packet_socket_with_a_mac_of_its_own() {
    let lab = Lab::take();
    let link = "--link packet:br0 --mac 02:00:00:00:01:03";
    rping_both_ways(&lab, link, "192.0.2.103", "192.0.2.2");
    assert!(lab.guest().run("ip neighbour show 192.0.2.103").contains("02:00:00:00:01:03"));
}

#[test]
fn rping_over_a_packet_socket_that_shares_the_hosts_address() {
    let lab = Lab::take();
    let host = lab.host();
    let closed_ports = || host.run("nstat -asz UdpNoPorts Udp6NoPorts");
    let before = closed_ports();
    rping_in_both_families(&lab, "--link packet:br0", 1);

    // The guest may say a last goodbye after the port has closed, but no more than that.
    let total = |table: &str| -> u32 {
        table.lines().filter_map(|line| line.split_whitespace().nth(1)?.parse::<u32>().ok()).sum()
    };
    assert!(total(&closed_ports()) - total(&before) < 40, "the kernel refused the packets");
    let _server = serve(&lab, "--link packet:br0", "192.0.2.1");
    let replies = lab.guest().run("ping -c 3 -i 0.2 -w 60 192.0.2.1");
    assert!(!replies.contains("DUP"), "both the kernel and the link answered: {replies}");
}

#[test]
fn rping_on_a_vlan() {
    let lab = Lab::take();
    let _devices = (bridged_tap(&lab), bridged_veth(&lab));
    let _vlan = lab.guest().change(
        "ip link add link eth0 name eth0.5 up type vlan id 5 &&
        ip address add 198.51.100.2/24 dev eth0.5 &&
        ip address add 2001:db8:5::2/64 dev eth0.5 nodad",
        "ip link delete eth0.5",
    );
    for (link, number) in [(TAP, 104), (PACKET, 105)] {
        let link = format!("{link} --vlan 5");
        rping_both_ways(&lab, &link, &format!("198.51.100.{number}"), "198.51.100.2");
        rping_both_ways(&lab, &link, &format!("2001:db8:5::{number}"), "2001:db8:5::2");
    }
}

#[test]
fn rping_through_a_gateway() {
    let lab = Lab::take();
    let forward = |on| {
        format!(
            "echo {on} | tee /proc/sys/net/ipv4/ip_forward /proc/sys/net/ipv6/conf/all/forwarding"
        )
    };
    let _forwarding = lab.host().change(&forward(1), &forward(0));
    let _tap = lab.host().change(
        "ip tuntap add tap-engine mode tap && ip link set tap-engine up &&
        ip address add 203.0.113.1/24 dev tap-engine &&
        ip address add 2001:db8:6::1/64 dev tap-engine nodad &&
        ip address add fe80::6/64 dev tap-engine nodad",
        "ip link delete tap-engine",
    );
    let routes = |verb| {
        format!(
            "ip route {verb} 203.0.113.0/24 via 192.0.2.1 &&
            ip route {verb} 2001:db8:6::/64 via 2001:db8::1"
        )
    };
    let _routes = lab.guest().change(&routes("add"), &routes("delete"));
    let link = format!("{TAP} --prefix 24 --gateway 203.0.113.1");
    rping_both_ways(&lab, &link, "203.0.113.106", "192.0.2.2");
    let link = format!("{TAP} --prefix 64 --gateway fe80::6");
    rping_both_ways(&lab, &link, "2001:db8:6::106", "2001:db8::2");
}

#[test]
fn rping_survives_loss_on_a_jumbo_link() {
    let lab = Lab::take();
    let (guest, _tap, _mtu) = (lab.guest(), bridged_tap(&lab), lab.mtu(4200));
    let _losses = [Direction::ToGuest, Direction::FromGuest].map(|way| guest.lose(way, 2));
    let server = call_then_serve(&lab, TAP, "192.0.2.107", "192.0.2.2");
    // A stock client says goodbye only once, and that may be lost too.
    server.interrupt();
    assert!(server.succeeds().starts_with("10 pings"));
}

#[test]
fn the_first_uc_message_and_the_first_datagram_reach_an_unknown_neighbour() {
    let lab = Lab::take();
    let (host, guest) = (lab.host(), lab.guest());
    for transport in ["uc", "ud"] {
        // Neither transport sends anything twice, so one lost packet would stop the game.
        let server = guest
            .serve_on(Port::Tcp(18515), &format!("ibv_{transport}_pingpong -g 1 -s 1024 -n 5"));
        let game = format!("pingpong {transport} -I {} {} -s 1024 -n 5", host.ipv4(), guest.ipv4());
        host.run(&format!("'{KEYWAY}' --link packet:br0 {game}"));
        server.succeeds();
    }
}

#[test]
fn linux_gets_its_pings_back() {
    let lab = Lab::take();
    let _tap = bridged_tap(&lab);
    for own in ["192.0.2.108", "2001:db8::108"] {
        let _server = serve(&lab, TAP, own);
        // Short enough to be padded, of odd length, and as long as both families can be.
        for size in [0, 57, 1452] {
            let replies = lab.host().run(&format!("ping -c 1 -w 60 -s {size} -p a5 {own}"));
            let is_whole = replies.contains(&format!("{} bytes from {own}", size + 8));
            assert!(
                is_whole && !replies.contains("wrong") && !replies.contains("BAD"),
                "{replies}"
            );
        }
    }
}

#[test]
fn a_packet_with_the_wrong_ip_id_fails_the_icrc() {
    let lab = Lab::take();
    let _devices = (bridged_tap(&lab), bridged_veth(&lab));
    let options = EthernetOptions::default();
    let [on_tap, on_veth]: [IpAddr; 2] = [109, 110].map(|number| [192, 0, 2, number].into());
    for (link, own) in [
        (EthernetLink::tap("tap-engine", on_tap, &options), on_tap),
        (EthernetLink::packet("veth-engine", on_veth, &options), on_veth),
    ] {
        let mut host = EngineHost::new(link.unwrap()).unwrap();
        // Linux gives ID 0 to what an unconnected socket may not fragment.
        let socket = UdpSocket::bind((lab.host().ipv4(), 0)).unwrap();
        set_ip_mtu_discover(&socket, Ipv4PathMtuDiscovery::DO).unwrap();
        let from = socket.local_addr().unwrap();
        for ip_id in [0, 1] {
            let mut envelope = Envelope::new(from.ip(), own, from.port());
            envelope.ip_id = ip_id;
            let mut packet = [0; 16];
            envelope.seal(&mut packet, crc32);
            socket.send_to(&packet, (own, UDP_PORT)).unwrap();
        }
        let started = Instant::now();
        while host.engine().counters().received < 2 {
            assert!(started.elapsed() < Duration::from_secs(120), "the packets never came");
            host.wait(Some(Duration::from_millis(100))).unwrap();
        }
        assert_eq!(host.engine().counters().dropped(DropReason::BadIcrc), 1);
    }
}

#[test]
fn a_link_that_cannot_work_says_why() {
    let lab = Lab::take();
    let _tap = bridged_tap(&lab);
    let _down = lab.host().change("ip tuntap add tap-down mode tap", "ip link delete tap-down");
    let _first = serve(&lab, TAP, "192.0.2.111");
    let without_raw = "setpriv --bounding-set -net_raw";
    for (wrapper, arguments, status, words) in [
        ("", "--link tap:missing -a 192.0.2.112", 1, "ip tuntap add missing"),
        ("", "--link packet:missing -a 192.0.2.112", 1, "no such interface"),
        ("", "--link tap:tap-down -a 192.0.2.112", 1, "ip link set tap-down up"),
        ("", "--link tap:br0 -a 192.0.2.112", 1, "not a TAP device"),
        ("", "--link packet:lo -a 192.0.2.112", 1, "not an Ethernet interface"),
        ("", "--link tap:tap-engine -a 192.0.2.112", 1, "another program is attached"),
        ("", "--link tap:tap-engine -a 192.0.2.1", 1, "br0 has 192.0.2.1 already"),
        ("", "--link packet:br0 -a 192.0.2.1 --mac 02:00:00:00:01:12", 1, "its MAC must be"),
        (without_raw, "--link packet:br0 -a 192.0.2.112", 1, "CAP_NET_RAW"),
        ("", "--link tap: -a 192.0.2.112", 2, "tap:NAME"),
        ("", "--vlan 5 -a 192.0.2.1", 2, "need --link"),
        ("", "--link packet:br0 -a 192.0.2.112 --vlan 4095", 2, "0 to 4094"),
        ("", "--link packet:br0 -a 192.0.2.112 --mac 01:00:5e:00:00:01", 2, "one station"),
        ("", "--link packet:br0 -a 192.0.2.112 --prefix 33", 2, "at most 32"),
        ("", "--link packet:br0 -a 192.0.2.112 --gateway 2001:db8::1", 2, "same family"),
    ] {
        lab.host().fails(&format!("{wrapper} '{KEYWAY}' rping -s {arguments}"), status, &[words]);
    }
}
