//! A loop that sleeps until its deadline misses nothing, in whichever order it does its work.

use std::net::SocketAddr;
use std::time::Duration;

use etherparse::ArpOperation;
use keyway::ethernet::Interface;
use keyway::{Access, Dial, Event, Instant, QpConfig, Rc};

use crate::support::{FAMILIES, Frame, Station, Switch, arp, asks_for, is_roce, mac, v4};

/// The lines of a loop before its sleep: receive, poll and transmit.
const ORDERS: [&str; 7] = ["rpt", "rtp", "prt", "ptr", "trp", "tpr", "ptrt"];

/// Runs a loop until it would sleep for a minute or more. Returns when each `poll` found something.
fn run_loop(
    station: &mut Station,
    order: &str,
    mut arriving: Vec<Frame>,
    mut poll: impl FnMut(&mut Station) -> bool,
) -> Vec<Instant> {
    let (mut now, mut found) = (Instant::ZERO, Vec::new());
    for _ in 0..200 {
        for line in order.chars() {
            match line {
                'r' => arriving.drain(..).for_each(|frame| drop(station.answer(now, &frame))),
                'p' => found.extend(poll(station).then_some(now)),
                _ => drop(station.transmit(now)),
            }
        }
        match station.deadline() {
            Some(deadline) if deadline.since(now) < Duration::from_secs(60) => {
                now = now.max(deadline);
            }
            _ => return found,
        }
    }
    panic!("the loop {order} never goes to sleep");
}

/// Two stations that know each other's MACs, and have polled everything.
fn acquainted() -> Switch {
    let mut switch = Switch::new([1, 2].map(Station::new));
    switch.post(0, 1, FAMILIES[0], b"hello");
    switch.settle();
    switch.stations.iter_mut().for_each(|station| drop(station.messages()));
    switch
}

fn dial(station: &mut Station, to: SocketAddr) {
    let qp = station.nic.open::<Rc>(&QpConfig::new(&station.pd, &station.cq), Access::NONE);
    drop(station.nic.connect(qp.unwrap(), to, &Dial::DEFAULT).unwrap());
}

fn poll_one(station: &mut Station) -> bool {
    station.nic.poll(&station.cq).is_some()
}

#[test]
fn completions_of_transmit_and_of_receive_are_polled_at_once_even_one_in_each_turn() {
    for order in ORDERS {
        let mut switch = acquainted();
        (0..10).for_each(|_| switch.post(1, 0, FAMILIES[0], b"in"));
        let arriving = switch.stations[1].transmit(Instant::ZERO);
        let polled = run_loop(&mut switch.stations[0], order, arriving, poll_one);
        assert_eq!(polled, [Instant::ZERO; 10], "{order}");

        switch.post(0, 1, FAMILIES[0], b"out");
        let polled = run_loop(&mut switch.stations[0], order, vec![], poll_one);
        assert_eq!(polled, [Instant::ZERO], "{order}");
    }
}

#[test]
fn an_event_that_a_timer_raises_is_polled() {
    for order in ORDERS {
        let mut station = Station::new(1);
        dial(&mut station, (v4(99), 1).into());
        let is_closed = |station: &mut Station| {
            matches!(station.nic.poll_event(&station.cq), Some(Event::Closed(..)))
        };
        assert_eq!(run_loop(&mut station, order, vec![], is_closed).len(), 1, "{order}");
    }
}

#[test]
fn requests_are_seen_at_once_even_one_in_each_turn() {
    for order in ORDERS {
        let (mut switch, address) = (acquainted(), (v4(2), 1).into());
        let listener = switch.stations[1].nic.listen::<Rc>(address).unwrap();
        (0..7).for_each(|_| dial(&mut switch.stations[0], address));
        let arriving = switch.stations[0].transmit(Instant::ZERO);
        let take = |station: &mut Station| station.nic.incoming(&listener).is_some();
        let seen = run_loop(&mut switch.stations[1], order, arriving, take);
        assert_eq!(seen, [Instant::ZERO; 7], "{order}");
    }
}

#[test]
fn a_loop_sleeps_though_its_application_polls_nothing() {
    for order in ORDERS {
        let mut switch = acquainted();
        switch.post(0, 1, FAMILIES[0], b"out");
        let station = &mut switch.stations[0];
        dial(station, (v4(99), 1).into());
        run_loop(station, order, vec![], |_| false);
        assert!(poll_one(station) && station.nic.poll_event(&station.cq).is_some());
    }
}

#[test]
fn a_loop_that_has_polled_its_completions_takes_no_spare_turn() {
    let mut switch = acquainted();
    switch.post(0, 1, FAMILIES[0], b"out");
    let station = &mut switch.stations[0];
    station.transmit(Instant::ZERO);
    assert!(poll_one(station));
    assert_eq!(station.deadline(), None);
}

#[test]
fn a_sender_that_waits_for_a_neighbour_outlives_its_interface() {
    for is_shared in [false, true] {
        let mut switch = Switch::new([Station::with(1, |config| config.shared = is_shared)]);
        let station = &mut switch.stations[0];
        // A standby has long made its announcements.
        let config = *station.interface.config();
        let standby = std::mem::replace(&mut station.interface, Interface::new(config));
        station.send(station.at(v4(2).into()), b"waits");
        switch.settle();
        switch.log.clear();

        switch.stations[0].interface = standby;
        switch.settle();
        assert_eq!(switch.log.pop().and_then(|frame| asks_for(&frame)), Some(v4(2).into()));
        switch.deliver(arp(ArpOperation::REPLY, (mac(2), v4(2)), v4(1)));
        switch.settle();
        assert!(switch.log.iter().any(|frame| is_roce(frame)));
    }
}
