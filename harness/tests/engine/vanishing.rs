//! UC connections whose peers go away without a word.

use std::iter;
use std::net::SocketAddr;
use std::time::Duration;

use keyway::ethernet::{self, Interface, Mac};
use keyway::roce::{Capacity, Config};
use keyway::state::Up;
use keyway::{Access, CloseReason, Conn, Cq, Dial, Event, Mtu, Offer, QpConfig, Step, Uc};
use keyway_harness::sim::{HostId, Network};

use crate::support::address;

const MINUTE: Duration = Duration::from_secs(60);

struct Pair {
    net: Network,
    hosts: [HostId; 2],
    cqs: [Cq; 2],
    conns: Vec<[Conn<Up, Uc>; 2]>,
}

impl Pair {
    fn new(connections: usize, keeps_alive: bool) -> Self {
        let (mut net, mut capacity) = (Network::new(0), Capacity::default());
        net.keeps_alive = keeps_alive;
        capacity.queue_pairs = connections;
        let [own, service] = [1, 2].map(|number| SocketAddr::new(address(number, false), 7174));
        let hosts @ [client, server] = [own, service]
            .map(|at| net.add_with(Config::new(at.ip(), Mtu::B1024), capacity).unwrap());
        let listener = net[server].listen::<Uc>(service).unwrap();
        let cqs = hosts.map(|host| net[host].create_cq().unwrap());
        let configs =
            [0, 1].map(|at| QpConfig::new(&net[hosts[at]].create_pd().unwrap(), &cqs[at]));
        let connect = |_| {
            let [ours, theirs] = [0, 1].map(|at| net[hosts[at]].open(&configs[at], Access::NONE));
            let ours = net[client].connect(ours.unwrap(), service, &Dial::DEFAULT).unwrap();
            let request = net.run_until(|net| net[server].incoming(&listener)).unwrap();
            let theirs = net[server].accept(request, theirs.unwrap(), &Offer::DEFAULT).unwrap();
            [(client, ours), (server, theirs)].map(|(host, conn)| {
                let Ok(Step::Up(conn)) = net.establish(host, conn) else { panic!("not up") };
                conn
            })
        };
        Self { conns: (0..connections).map(connect).collect(), net, hosts, cqs }
    }

    /// Why the connections of `side` have ended, once `time` has passed.
    fn endings_after(&mut self, time: Duration, side: usize) -> Vec<CloseReason> {
        self.net.run_for(time);
        let events = iter::from_fn(|| self.net[self.hosts[side]].poll_event(&self.cqs[side]));
        events
            .filter_map(|it| if let Event::Closed(_, why) = it { Some(why) } else { None })
            .collect()
    }
}

#[test]
fn a_crowd_of_idle_connections_outlasts_outages_and_each_finds_a_dead_peer_within_a_minute() {
    for side in [0, 1] {
        let mut pair = Pair::new(300, true);
        for _ in 0..4 {
            pair.net.outage(pair.hosts[1], Duration::from_secs(15));
            assert_eq!(pair.endings_after(MINUTE, side), []);
        }
        pair.net.partition(pair.hosts[0], pair.hosts[1]);
        assert_eq!(pair.endings_after(MINUTE, side), [CloseReason::Unreachable; 300]);
    }
}

#[test]
fn asking_for_the_dead_peer_s_mac_does_not_put_that_off() {
    for side in [0, 1] {
        let mut pair = Pair::new(20, true);
        for host in pair.hosts {
            let config = ethernet::Config::new(Mac([2, 0, 0, 0, 0, host.0 as u8]));
            pair.net.host(host).interface = Some(Interface::new(config));
        }
        assert_eq!(pair.endings_after(MINUTE, side), []);
        pair.net.outage(pair.hosts[1], 2 * MINUTE);
        assert_eq!(pair.endings_after(MINUTE, side), [CloseReason::Unreachable; 20]);
    }
}

#[test]
fn a_peer_that_has_restarted_is_found_unless_keepalive_is_off() {
    for (keeps_alive, expected) in [(true, vec![CloseReason::Stale]), (false, vec![])] {
        let mut pair = Pair::new(1, keeps_alive);
        pair.net.restart(pair.hosts[1]);
        assert_eq!(pair.endings_after(MINUTE, 0), expected);
    }
}

#[test]
fn so_is_one_whose_dreqs_were_all_lost_and_that_still_holds_its_token() {
    let mut pair = Pair::new(1, true);
    let [_ours, theirs] = pair.conns.remove(0);
    pair.net.outage(pair.hosts[1], Duration::from_secs(10));
    let _theirs = pair.net[pair.hosts[1]].close(theirs).unwrap();
    assert_eq!(pair.endings_after(MINUTE, 0), [CloseReason::Stale]);
}
