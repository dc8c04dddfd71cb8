//! What the UDP link puts on a real interface, and what it takes from one.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use keyway::{Destination, Piece, Psn, QKey, QpConfig, Qpn, Ud, Work};
use keyway_platform::{EngineHost, Host, Link, UdpLink, UdpOptions};

use crate::rping::keyway_serves;
use crate::support::{Direction, Lab};

const DATAGRAMS: u32 = 200;

/// Packets wait in the kernel until their neighbour is known, and meanwhile fill the socket.
#[test]
fn marked_packets_all_leave_a_socket_that_was_full() {
    let lab = Lab::take();
    let (node, _gives_the_bridge_a_port) = (lab.host(), lab.guest());
    let ask = |times| format!("tee /proc/sys/net/ipv[46]/neigh/br0/mcast_solicit <<<{times}");
    let _patience = node.change(&ask(1000), &ask(3));

    let families: [(IpAddr, _, _); 2] = [
        (node.ipv4().into(), "192.0.2.77", "ip[1] == 0x68 and ip[8] == 9"),
        (node.ipv6().into(), "2001:db8::77", "ip6[0:2] & 0xff0 == 0x680 and ip6[7] == 9"),
    ];
    for (own, peer, marked) in families {
        let tcpdump = node.serve(&format!(
            "tcpdump -nq -i br0 -Z root --immediate-mode -s 100 -c {DATAGRAMS} 'udp port 4791 and {marked}'"
        ));

        let mut host = host_with_datagrams_queued(own, peer.parse().unwrap());
        run_until(&mut host, |host| host.link().is_blocked());
        let neighbour = format!("{peer} dev br0 lladdr 02:00:00:00:00:77");
        let _known = node
            .change(&format!("ip neigh replace {neighbour}"), &format!("ip neigh del {neighbour}"));
        run_until(&mut host, |host| host.timeout().is_none());
        assert_eq!(tcpdump.succeeds().trim().lines().count(), DATAGRAMS as usize);
    }
}

/// rxe sends no UDP checksum, so only the ICRC stands between this damage and the echo.
#[test]
fn damage_that_another_ipv4_header_explains_is_refused_from_rxe() {
    let lab = Lab::take();
    let (host, guest) = (lab.host(), lab.guest());
    // This gives the link its hooks.
    drop(guest.lose(Direction::FromGuest, 0));
    let filter = "dev eth0 egress pref 1";
    let full_packets = "protocol ip u32 match ip dport 4791 0xffff match u16 0x400 0xfc00 at 2";
    // Another ID explains the first error, and a clear "don't fragment" the second.
    for (offset, bits) in [(93, 0x11), (173, 0x08)] {
        let damage = format!("pedit munge offset {} u8 invert retain {bits:#x}", 28 + offset);
        let _damage = guest.change(
            &format!(
                "tc filter add {filter} {full_packets} action pass random determ pipe 7 action {damage}"
            ),
            &format!("tc filter del {filter}"),
        );
        keyway_serves(&lab, "", host.ipv4(), 4096, 20);

        let actions = guest.run(&format!("tc -s filter show {filter}"));
        let (_, damaged) = actions.split_once("pedit").unwrap();
        assert!(damaged.contains("Sent") && !damaged.contains("Sent 0 bytes"), "{actions}");
    }
}

fn host_with_datagrams_queued(own: IpAddr, peer: IpAddr) -> EngineHost<UdpLink> {
    let mut options = UdpOptions::default();
    // tcpdump would see a run as one packet.
    (options.offload, options.socket_buffer) = (false, 8192);
    let mut host = EngineHost::new(UdpLink::bind_with(own, &options).unwrap()).unwrap();
    let nic = host.nic();
    let (pd, cq) = (nic.create_pd().unwrap(), nic.create_cq().unwrap());
    let qp = nic.open::<Ud>(&QpConfig::new(&pd, &cq).depths(DATAGRAMS, 1), QKey(1)).unwrap();
    let qp = nic.rtr(qp, ()).unwrap();
    let qp = nic.rts(qp, Psn::new(0)).unwrap();
    let mut to = Destination::new(peer, Qpn::new(9), QKey(1));
    (to.marking.traffic_class, to.marking.hop_limit) = (0x68, 9);
    for _ in 0..DATAGRAMS {
        nic.post(&qp, Work::send_to(Piece::constant(&[7; 1000]), to)).unwrap();
    }
    host
}

fn run_until(host: &mut EngineHost<UdpLink>, done: impl Fn(&mut EngineHost<UdpLink>) -> bool) {
    let started = Instant::now();
    while !done(host) {
        assert!(started.elapsed() < Duration::from_secs(120), "it never happened");
        host.wait(Some(Duration::from_millis(100))).unwrap();
    }
}
