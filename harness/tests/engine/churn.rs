//! Hosts with small tables that connect, accept, reject and close at random.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::time::Duration;

use keyway::roce::{Capacity, Config};
use keyway::state::{Down, Init, Pending, Up};
use keyway::{Access, Conn, Cq, Dial, Listener, Mtu, Offer, Qp, QpConfig, Rc, Request, Step, Work};
use keyway_harness::sim::{Faults, HostId, Network, SimNic, SimRng, Verdict};
use rand::{RngExt, SeedableRng};

use crate::support::mutate::mutate;
use crate::support::{address, seeds, zeros};

const PLACES: usize = 6;
const REQUESTS: usize = 48;

enum Held {
    Idle(Qp<Rc, Init>),
    Asked(Request),
    Pending(Conn<Pending>),
    Up(Conn<Up>),
    Down(Conn<Down>),
}

struct App {
    host: HostId,
    cq: Cq,
    config: QpConfig,
    listener: Listener,
    held: Vec<Held>,
    /// The tags of the buffers that the NIC has.
    lent: HashSet<u64>,
    established: usize,
}

impl App {
    fn start(net: &mut Network, host: HostId, address: SocketAddr) -> Self {
        let nic = &mut net[host];
        let (pd, cq, listener) =
            (nic.create_pd().unwrap(), nic.create_cq().unwrap(), nic.listen(address).unwrap());
        Self {
            host,
            config: QpConfig::new(&pd, &cq),
            cq,
            listener,
            held: Vec::new(),
            lent: HashSet::new(),
            established: 0,
        }
    }

    fn open(&mut self, nic: &mut SimNic, rng: &mut SimRng) -> Option<Qp<Rc, Init>> {
        let idle = self.held.iter().position(|held| matches!(held, Held::Idle(_)));
        let qp = match idle.map(|index| self.held.swap_remove(index)) {
            Some(Held::Idle(qp)) => qp,
            _ => nic.open(&self.config, Access::NONE).ok()?,
        };
        let tag = rng.random();
        self.lent.extend(nic.post(&qp, Work::recv(zeros(600)).tag(tag)).ok().map(|()| tag));
        Some(qp)
    }

    fn poll(&mut self, nic: &mut SimNic) {
        while let Some(done) = nic.poll(&self.cq) {
            assert!(self.lent.remove(&done.tag) && done.buffers.count() == 1);
        }
        while nic.poll_event(&self.cq).is_some() {}
    }

    fn act(&mut self, nic: &mut SimNic, rng: &mut SimRng, peer: SocketAddr) {
        self.poll(nic);
        self.held.extend(nic.incoming(&self.listener).map(Held::Asked));
        if rng.random_ratio(1, 10)
            && let Some(qp) = self.open(nic, rng)
        {
            self.held.push(
                nic.connect(qp, peer, &Dial::DEFAULT)
                    .map_or_else(|refused| Held::Idle(refused.back), Held::Pending),
            );
        } else if !self.held.is_empty() {
            let held = self.held.swap_remove(rng.random_range(0..self.held.len()));
            let next = self.next(held, nic, rng);
            self.held.extend(next);
        }
    }

    fn next(&mut self, held: Held, nic: &mut SimNic, rng: &mut SimRng) -> Option<Held> {
        Some(match (held, rng.random_range(0..10)) {
            (held, 0) | (held @ Held::Idle(_), 1..4) => {
                give_up(held, nic);
                return None;
            }
            (Held::Asked(request), _) => match self.open(nic, rng) {
                Some(qp) => Held::Pending(nic.accept(request, qp, &Offer::DEFAULT).unwrap()),
                None => Held::Asked(request),
            },
            (Held::Pending(conn), 1) => Held::Down(nic.close(conn).unwrap()),
            (Held::Pending(conn), _) => match nic.advance(conn) {
                Step::Wait(conn) => Held::Pending(conn),
                Step::Down(conn) => Held::Down(conn),
                Step::Up(conn) => {
                    self.established += 1;
                    Held::Up(conn)
                }
            },
            (Held::Up(conn), 1..6) => Held::Down(nic.close(conn).unwrap()),
            (Held::Up(conn), _) => {
                let tag = rng.random();
                self.lent.extend(
                    nic.post(conn.qp(), Work::send(zeros(600)).tag(tag)).ok().map(|()| tag),
                );
                Held::Up(conn)
            }
            (Held::Down(conn), _) => match nic.release(conn) {
                Ok(qp) => {
                    let qp = nic.reset(qp).unwrap();
                    Held::Idle(nic.init(qp, Access::NONE).unwrap())
                }
                Err(refused) => Held::Down(refused.back),
            },
            (idle, _) => idle,
        })
    }
}

fn give_up(held: Held, nic: &mut SimNic) {
    match held {
        Held::Idle(qp) => nic.discard(qp).unwrap(),
        Held::Asked(request) => nic.reject(request, b"").unwrap(),
        Held::Pending(conn) => nic.discard(conn).unwrap(),
        Held::Up(conn) => nic.discard(conn).unwrap(),
        Held::Down(conn) => nic.discard(conn).unwrap(),
    }
}

/// Shows that the tables are empty by filling them.
fn fill_tables(nic: &mut SimNic, peer: SocketAddr) {
    let (pd, cq) = (nic.create_pd().unwrap(), nic.create_cq().unwrap());
    for _ in 0..PLACES {
        let qp = nic.open::<Rc>(&QpConfig::new(&pd, &cq), Access::NONE).unwrap();
        (0..REQUESTS / PLACES).for_each(|_| nic.post(&qp, Work::recv(zeros(0))).unwrap());
        let _pending = nic.connect(qp, peer, &Dial::DEFAULT).unwrap();
    }
}

/// Returns how many connections came up.
fn churn(seed: u64, prepare: impl FnOnce(&mut Network)) -> usize {
    let (mut net, mut rng) = (Network::new(seed), SimRng::seed_from_u64(!seed));
    net.faults = Faults {
        max_delay: Duration::from_millis([1, 100, 2000][(seed % 3) as usize]),
        ..Faults::HOSTILE
    };
    prepare(&mut net);
    let addresses = [1, 2, 3].map(|number| SocketAddr::new(address(number, seed % 2 == 1), 7174));
    let mut apps = addresses.map(|address| {
        let mut capacity = Capacity::default();
        (capacity.queue_pairs, capacity.handshakes, capacity.requests) = (PLACES, PLACES, REQUESTS);
        let host = net
            .add_with(Config::new(address.ip(), Mtu::ALL[rng.random_range(0..5)]), capacity)
            .unwrap();
        App::start(&mut net, host, address)
    });

    for _ in 0..1500 {
        let [one, other] = [(); 2].map(|()| rng.random_range(0..apps.len()));
        let host = apps[one].host;
        match rng.random_range(0..500) {
            0 => {
                net.restart(host);
                apps[one] = App::start(&mut net, host, addresses[one]);
            }
            1..3 => net.partition(host, apps[other].host),
            3..13 => net.heal(),
            _ => apps[one].act(&mut net[host], &mut rng, addresses[other]),
        }
        net.run_for(Duration::from_micros([0, 1, 10, 100, 30_000][rng.random_range(0..5)]));
    }

    let mut established = 0;
    let stopped = apps.map(|mut app| {
        let nic = &mut net[app.host];
        app.held.drain(..).for_each(|held| give_up(held, nic));
        app.poll(nic);
        assert!(app.lent.is_empty(), "a buffer never came back");
        nic.unlisten(app.listener).unwrap();
        established += app.established;
        (app.host, app.cq)
    });
    net.settle().unwrap();
    for (host, cq) in stopped {
        assert!(
            addresses.iter().all(|&address| net[host]
                .find_connection(SocketAddr::new(address.ip(), 0))
                .is_none())
        );
        net[host].destroy_cq(cq).unwrap();
        fill_tables(&mut net[host], addresses[0]);
    }
    established
}

#[test]
fn faults_partitions_and_restarts_leave_every_table_empty() {
    let established: Vec<_> = seeds(60).map(|seed| churn(seed, |_| ())).collect();
    assert!(established.iter().sum::<usize>() > 5 * established.len(), "{established:?}");
}

#[test]
fn mutated_messages_leave_every_table_empty() {
    for seed in seeds(60) {
        let mut rng = SimRng::seed_from_u64(seed);
        churn(seed, |net| {
            net.tap(move |_, frame| {
                if rng.random_ratio(1, 3) {
                    let reach = if rng.random() { 72 } else { 220 };
                    mutate(frame, reach, &[0, 1, 0x0100, u32::MAX], &mut rng);
                }
                Verdict::Pass
            });
        });
    }
}

#[test]
fn patient_applications_connect_and_disconnect_through_faults() {
    for seed in seeds(200) {
        let mut net = Network::new(seed);
        net.faults = Faults::HOSTILE;
        let addresses = [1, 2].map(|number| SocketAddr::new(address(number, seed % 2 == 1), 7174));
        let [client, server] = addresses.map(|address| {
            let host = net.add(address.ip());
            App::start(&mut net, host, address)
        });
        let [ours, theirs] = [&client, &server]
            .map(|app| net[app.host].open::<Rc>(&app.config, Access::NONE).unwrap());
        let ours = net[client.host].connect(ours, addresses[1], &Dial::DEFAULT).unwrap();
        let request = net.run_until(|net| net[server.host].incoming(&server.listener)).unwrap();
        let theirs = net[server.host].accept(request, theirs, &Offer::DEFAULT).unwrap();
        let steps = (net.establish(client.host, ours), net.establish(server.host, theirs));
        let (Ok(Step::Up(ours)), Ok(Step::Up(theirs))) = steps else { panic!("{steps:?}") };

        let ours = net[client.host].close(ours).unwrap();
        net.settle().unwrap();
        let theirs = net[server.host].close(theirs).unwrap();
        assert_eq!(theirs.reason(), keyway::CloseReason::Peer);
        assert!(net[client.host].release(ours).is_ok() && net[server.host].release(theirs).is_ok());
        assert!(net[server.host].incoming(&server.listener).is_none(), "one request made two");
    }
}
