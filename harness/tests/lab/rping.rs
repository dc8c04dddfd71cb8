//! `keyway rping` against rdma-core's, on rxe.

use std::net::IpAddr;

use crate::support::{Direction, KEYWAY, Lab, Node, Port, Process};

/// The smallest, the default, each amount of padding, and the largest, which is 64 packets.
const SIZES: [u16; 6] = [23, 64, 1025, 4098, 30003, 65535];

type Address = fn(Node<'_>) -> IpAddr;
const IPV4: Address = |node| node.ipv4().into();
const IPV6: Address = |node| node.ipv6().into();

fn keyway_serves(lab: &Lab, address: Address, size: u16, count: u32) {
    assert!(
        stock_client(lab, address, size, count).succeeds().starts_with(&format!("{count} pings"))
    );
}

/// Runs a stock client to its end, and returns the server that it called.
fn stock_client(lab: &Lab, address: Address, size: u16, count: u32) -> Process<'_> {
    let (address, guest) = (address(lab.host()), lab.guest());
    let mut server = lab.host().spawn(&format!("'{KEYWAY}' rping -s -a {address}"));
    server.wait_for_line("listening");
    let client = guest.spawn(&format!("rping -c -a {address} -S {size} -C {count} -V")).wait();
    assert!(client.status == 0 && !client.stderr.contains("mismatch"), "{client:?}");
    server
}

fn keyway_calls(lab: &Lab, address: Address, size: u16, count: u32) {
    let address = address(lab.guest());
    let mut server = lab.guest().spawn(&format!("rping -s -a {address} -S {size} -V"));
    server.wait_for_port(Port::RdmaCm(7174));
    let client = format!("'{KEYWAY}' rping -c -a {address} -S {size} -C {count} -V");
    assert!(lab.host().run(&client).starts_with(&format!("{count} pings")));
    server.succeeds();
}

#[test]
fn both_roles_over_ipv4_and_ipv6() {
    let lab = Lab::take();
    for (address, size) in
        [IPV4, IPV6].into_iter().flat_map(|family| SIZES.map(|size| (family, size)))
    {
        keyway_serves(&lab, address, size, 5);
        keyway_calls(&lab, address, size, 5);
    }
}

#[test]
fn both_roles_on_a_jumbo_link() {
    let lab = Lab::take();
    let _mtu = lab.mtu(4200);
    keyway_serves(&lab, IPV4, 65535, 5);
    keyway_calls(&lab, IPV6, 65535, 5);
}

#[test]
fn both_roles_survive_loss() {
    let lab = Lab::take();
    let guest = lab.guest();
    let losses = [Direction::ToGuest, Direction::FromGuest].map(|way| guest.lose(way, 2));
    for address in [IPV4, IPV6] {
        // A stock client says goodbye only once, and that may be lost too.
        let server = stock_client(&lab, address, 9001, 20);
        server.interrupt();
        assert!(server.succeeds().starts_with("20 pings"));
        keyway_calls(&lab, address, 9001, 20);
    }
    assert!(losses.iter().all(|loss| loss.dropped() > 0));
}

#[test]
fn both_sides_print_the_same_text() {
    let lab = Lab::take();
    let (host, guest) = (lab.host(), lab.guest());
    let mut server = host.spawn(&format!("'{KEYWAY}' rping -s -a {} -P", host.ipv4()));
    server.wait_for_line("listening");
    let arguments = format!("rping -c -a {} -C 60 -S 100 -v", host.ipv4());
    let stock = guest.run(&arguments);
    let ours = host.run(&format!("'{KEYWAY}' {arguments} -I 127.0.0.2"));
    assert_eq!(ours.lines().take(60).collect::<Vec<_>>(), stock.lines().collect::<Vec<_>>());
}

#[test]
fn a_rejection_by_linux_is_named() {
    let lab = Lab::take();
    let exit = lab.host().spawn(&format!("'{KEYWAY}' rping -c -a {}", lab.guest().ipv4())).wait();
    assert!(exit.status == 1 && exit.stderr.contains("listen"), "{exit:?}");
}

#[test]
fn linux_understands_our_rejection() {
    let lab = Lab::take();
    let (host, guest) = (lab.host(), lab.guest());
    let mut server = host.spawn(&format!("'{KEYWAY}' rping -s -a {} -p 7175", host.ipv4()));
    server.wait_for_line("listening");
    let exit = guest.spawn(&format!("rping -c -a {} -C 1", host.ipv4())).wait();
    assert!(exit.stderr.contains("RDMA_CM_EVENT_REJECTED, error 8"), "{exit:?}");
}

#[test]
fn a_network_with_no_route_is_named() {
    let lab = Lab::take();
    let host = lab.host();
    let exit =
        host.spawn(&format!("'{KEYWAY}' rping -c -a 198.51.100.1 -I {}", host.ipv4())).wait();
    assert!(exit.status == 1 && exit.stderr.contains("Network is unreachable"), "{exit:?}");
}
