//! RDS on iWARP, where a SEND that finds no receive ends the connection.

use std::net::IpAddr;
use std::time::Duration;

use keyway::rds::{Event, queue_len};
use keyway_platform::{Clock, Host, IwarpHost};

use crate::world::{PORT, Setup, pattern, zeros};

#[test]
fn a_sender_keeps_within_the_receive_ring_without_being_told_to() {
    const LEN: usize = 1 << 20;
    let [_, _, high, low] = std::process::id().to_be_bytes();
    let addresses = [1, 2].map(|last| IpAddr::from([127, 128 | high & 63, low, last]));
    let mut ends = addresses.map(|address| {
        let (mut host, mut setup) = (IwarpHost::new(address).unwrap(), Setup::at(address));
        setup.config.recv_ring = 8;
        let mut rds = setup.open(host.nic(), 1).unwrap();
        let socket = rds.bind(PORT, zeros(queue_len(1, LEN))).unwrap();
        (host, rds, socket)
    });
    let (_, sender, socket) = &mut ends[0];
    sender.send_to(socket, (addresses[1], PORT).into(), pattern(LEN, 0)).unwrap();

    let clock = Clock::start();
    while !ends[0].1.is_settled() {
        assert!(clock.now().as_nanos() < 60_000_000_000, "it never arrived");
        for (host, rds, _) in &mut ends {
            host.wait(Some(Duration::ZERO)).unwrap();
            while let Some(event) = rds.poll(host.nic(), clock.now()) {
                assert!(!matches!(event, Event::Down(..)), "{event:?}");
            }
        }
    }
    let (_, receiver, socket) = &mut ends[1];
    assert!(*receiver.recv_from(socket).unwrap().bytes == *pattern(LEN, 0));
}
