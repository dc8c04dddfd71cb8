//! `keyway rping` against rdma-core's, on rxe.

use std::fmt::Display;

use crate::support::{Direction, FAMILIES, KEYWAY, Lab, Port, Process};

/// The smallest, the default, each amount of padding, and the largest, which is 64 packets.
const SIZES: [u16; 6] = [23, 64, 1025, 4098, 30003, 65535];

/// Starts keyway's server, with `flags` for its link.
pub(crate) fn serve<'lab>(lab: &'lab Lab, flags: &str, own: impl Display) -> Process<'lab> {
    lab.host().serve(&format!("'{KEYWAY}' {flags} rping -s -a {own}"))
}

/// Runs a stock client to its end.
pub(crate) fn stock_calls(lab: &Lab, server: impl Display, size: u16, count: u32) {
    let client = lab.guest().spawn(&format!("rping -c -a {server} -S {size} -C {count} -V")).wait();
    assert!(client.status == 0 && !client.stderr.contains("mismatch"), "{client:?}");
}

pub(crate) fn keyway_serves(lab: &Lab, flags: &str, own: impl Display, size: u16, count: u32) {
    let server = serve(lab, flags, &own);
    stock_calls(lab, own, size, count);
    assert!(server.succeeds().starts_with(&format!("{count} pings")));
}

pub(crate) fn keyway_calls(lab: &Lab, flags: &str, address: impl Display, size: u16, count: u32) {
    let options = format!("-a {address} -S {size} -V");
    let server = lab.guest().serve_on(Port::RdmaCm(7174), &format!("rping -s {options}"));
    let client = format!("'{KEYWAY}' rping -c {options} -C {count} {flags}");
    assert!(lab.host().run(&client).starts_with(&format!("{count} pings")));
    server.succeeds();
}

#[test]
fn both_roles_over_ipv4_and_ipv6() {
    let lab = Lab::take();
    for family in FAMILIES {
        for size in SIZES {
            keyway_serves(&lab, "", family(lab.host()), size, 5);
            keyway_calls(&lab, "", family(lab.guest()), size, 5);
        }
    }
}

#[test]
fn both_roles_on_a_jumbo_link() {
    let lab = Lab::take();
    let _mtu = lab.mtu(4200);
    keyway_serves(&lab, "", lab.host().ipv4(), 65535, 5);
    keyway_calls(&lab, "", lab.guest().ipv6(), 65535, 5);
}

#[test]
fn both_roles_survive_loss() {
    let lab = Lab::take();
    let guest = lab.guest();
    let losses = [Direction::ToGuest, Direction::FromGuest].map(|way| guest.lose(way, 2));
    for family in FAMILIES {
        let server = serve(&lab, "", family(lab.host()));
        stock_calls(&lab, family(lab.host()), 9001, 20);
        // A stock client says goodbye only once, and that may be lost too.
        server.interrupt();
        assert!(server.succeeds().starts_with("20 pings"));
        keyway_calls(&lab, "", family(guest), 9001, 20);
    }
    assert!(losses.iter().all(|loss| loss.dropped() > 0));
}

#[test]
fn both_sides_print_the_same_text() {
    let lab = Lab::take();
    let (host, guest) = (lab.host(), lab.guest());
    let _server = host.serve(&format!("'{KEYWAY}' rping -s -a {} -P", host.ipv4()));
    let arguments = format!("rping -c -a {} -C 60 -S 100 -v", host.ipv4());
    let stock = guest.run(&arguments);
    let ours = host.run(&format!("'{KEYWAY}' {arguments} -I 127.0.0.2"));
    assert_eq!(ours.lines().take(60).collect::<Vec<_>>(), stock.lines().collect::<Vec<_>>());
}

#[test]
fn a_rejection_by_linux_is_named() {
    let lab = Lab::take();
    lab.host().fails(&format!("'{KEYWAY}' rping -c -a {}", lab.guest().ipv4()), 1, &["listen"]);
}

#[test]
fn linux_understands_our_rejection() {
    let lab = Lab::take();
    let (host, guest) = (lab.host(), lab.guest());
    let _server = host.serve(&format!("'{KEYWAY}' rping -s -a {} -p 7175", host.ipv4()));
    let exit = guest.spawn(&format!("rping -c -a {} -C 1", host.ipv4())).wait();
    assert!(exit.stderr.contains("RDMA_CM_EVENT_REJECTED, error 8"), "{exit:?}");
}

#[test]
fn a_network_with_no_route_is_named() {
    let lab = Lab::take();
    let client = format!("'{KEYWAY}' rping -c -a 198.51.100.1 -I {}", lab.host().ipv4());
    lab.host().fails(&client, 1, &["Network is unreachable"]);
}
