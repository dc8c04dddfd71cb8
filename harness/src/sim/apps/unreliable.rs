//! UC connections, and datagrams to UD services that are found by lookup.
//!
//! These promise less: a message may be lost, and is repeated or overtaken if its packets are. What
//! arrives must still be whole and meant for its host, and on a healed network all of it must.

use std::collections::BTreeMap;
use std::mem::take;

use keyway::op::Recv;
use keyway::state::{Pending, Rts, Takes, Up};
use keyway::transport::Carries;
use keyway::{
    Access, Conn, Destination, Done, Event, Failure, Grant, Listener, Lookup, LookupStep, QKey, Qp,
    QpId, Refused, Step, Uc, Ud, Work, WorkKind, op,
};

use super::domain::Domain;
use crate::sim::audit::Audited;
use crate::sim::bytes::{Buf, NUMBER_LEN, number_of, numbered, pattern};
use crate::sim::model::{Loans, contents, disclose_arrival};
use crate::sim::network::Faults;
use crate::sim::world::{Count, Fabric, Packets, Recovers, Workload, World};

const PORT: u16 = 7174;
const DEPTH: usize = 4;

/// The requests that a NIC holds, by their tags.
#[derive(Default)]
struct Lent {
    requests: BTreeMap<u64, (QpId, bool, Loans)>,
    tags: u64,
}

struct Station {
    host: usize,
    domain: Domain,
    lent: Lent,
    ports: (Listener<Uc>, Listener<Ud>),
    datagrams: Qp<Ud, Rts>,
    lookups: Vec<Lookup>,
    found: Vec<Destination>,
    pending: Vec<Conn<Pending, Uc>>,
    up: Vec<Conn<Up, Uc>>,
    /// Starts as secrets. Every WRITE puts the same [`pattern`] at the same place.
    target: Grant,
    /// What it would hold if every WRITE arrived.
    written: Buf,
}

struct Sent {
    from: (usize, QpId),
    to: usize,
    /// A SEND's bytes, or where a WRITE starts.
    bytes: Result<Buf, usize>,
    len: usize,
    arrivals: u32,
}

/// UC connections, and datagrams to UD services that are found by lookup.
pub struct UnreliableApps {
    stations: Vec<Station>,
    sent: Vec<Sent>,
    /// The messages from this one on must arrive.
    first_of_proof: Option<usize>,
}

fn longest(world: &World<Packets>) -> usize {
    3 * world.plan.mtu.bytes() as usize
}

impl Lent {
    fn count(&self, qp: QpId, receives: bool) -> usize {
        self.requests.values().filter(|it| it.1 == receives && it.0 == qp).count()
    }

    fn post<T: Carries<K>, S: Takes<K>, K: op::Kind>(
        &mut self,
        (world, host): (&mut World<Packets>, usize),
        (qp, is_receive): (&Qp<T, S>, bool),
        (work, loans): (Work<K, Audited>, Loans),
    ) -> bool {
        self.tags += 1;
        let nic = world.fabric.nic(host);
        if let Err(refused) = nic.post(qp, work.tag(self.tags)) {
            let why = loans.take_back(nic, refused);
            world.refused(why);
            return false;
        }
        self.requests.insert(self.tags, (qp.id(), is_receive, loans));
        true
    }

    fn fill<T: Carries<Recv>, S: Takes<Recv>>(
        &mut self,
        (world, host): (&mut World<Packets>, usize),
        domain: &Domain,
        qp: &Qp<T, S>,
    ) {
        while self.count(qp.id(), true) < 2 {
            let is_short = world.plan.is_hostile && world.choices.one_in(16);
            let len = if is_short { world.choices.below(256) } else { longest(world) };
            let mut loans = Loans::default();
            let work = Work::recv(loans.sink(&mut domain.caller(world), len));
            if !self.post((world, host), (qp, true), (work, loans)) {
                return;
            }
        }
    }
}

impl Station {
    fn start(world: &mut World<Packets>, host: usize) -> Self {
        let (address, domain) =
            ((world.plan.addresses[host], PORT).into(), Domain::new(world, host));
        let buffer = world.audit.sink(longest(world), false);
        let written = Buf::from(&*buffer);
        let target =
            domain.caller(world).grant(buffer, Access::WRITE, 0).expect("a new NIC has room");
        let nic = world.fabric.nic(host);
        let psn = nic.random_psn();
        let started = (|| {
            let qp = nic.open::<Ud>(&domain.qp_config(DEPTH), QKey::RDMA_CM)?;
            let qp = nic.rtr(qp, ()).map_err(Refused::give_up)?;
            let qp = nic.rts(qp, psn).map_err(Refused::give_up)?;
            Ok::<_, keyway::Error>((qp, (nic.listen(address)?, nic.listen(address)?)))
        })();
        let (datagrams, ports) = started.expect("a new NIC has room");
        let (lent, lookups, found, pending, up) = Default::default();
        Self { host, domain, lent, ports, datagrams, lookups, found, pending, up, target, written }
    }

    fn dial(&mut self, world: &mut World<Packets>, peer: usize) {
        let qp = world.fabric.nic(self.host).open(&self.domain.qp_config(DEPTH), Access::WRITE);
        let Some(qp) = world.unless_full(qp) else { return };
        let (to, nic) = ((world.address_to_call(peer), PORT).into(), world.fabric.nic(self.host));
        match nic.connect(qp, to, &world.plan.dial) {
            Ok(conn) => self.pending.push(conn),
            Err(Refused { why, back }) => {
                nic.discard(back).expect("it is this NIC's");
                world.refused(why);
            }
        }
    }

    fn look_up(&mut self, world: &mut World<Packets>, peer: usize) {
        let port = if world.plan.is_hostile && world.choices.one_in(4) { PORT + 1 } else { PORT };
        let service = (world.address_to_call(peer), port).into();
        let lookup = world.fabric.nic(self.host).lookup(service, &world.plan.dial);
        self.lookups.extend(world.unless_full(lookup));
    }

    fn answer(&mut self, world: &mut World<Packets>) {
        let nic = world.fabric.nic(self.host);
        while let Some(request) = nic.incoming(&self.ports.1) {
            nic.answer(request, &self.datagrams, b"here").expect("a request has its rows already");
        }
        while let Some(request) = nic.incoming(&self.ports.0) {
            world.audit.disclose(nic.private_data(&request));
            match nic.open(&self.domain.qp_config(DEPTH), Access::WRITE) {
                Ok(qp) => match nic.accept(request, qp, &world.plan.dial.offer) {
                    Ok(conn) => self.pending.push(conn),
                    Err(Refused { why, back: (request, qp) }) => {
                        assert!(world.plan.is_hostile, "a request cannot be accepted: {why}");
                        nic.reject(request, &[]).expect("it is this NIC's");
                        nic.discard(qp).expect("it is this NIC's");
                    }
                },
                Err(_) => nic.reject(request, &[]).expect("it is this NIC's"),
            }
        }
    }

    fn catch_up(&mut self, world: &mut World<Packets>) {
        for lookup in take(&mut self.lookups) {
            match world.fabric.nic(self.host).advance_lookup(lookup, |it| world.audit.disclose(it))
            {
                LookupStep::Wait(lookup) => self.lookups.push(lookup),
                LookupStep::Failed(reason) => world.reported(reason),
                LookupStep::Found(destination) => {
                    world.audit.note(format_args!("a lookup ends: Found({destination:?})"));
                    world.counts[Count::Lookups] += 1;
                    self.found.push(destination);
                }
            }
        }
        while let Some(event) = world.fabric.nic(self.host).poll_event(&self.domain.cq) {
            let qp = match event {
                Event::Solicited => continue,
                Event::Established(qp) | Event::Closed(qp, _) => qp,
                Event::Failed(qp, _) if world.plan.is_hostile => qp,
                _ => panic!("{event:?} has no cause"),
            };
            let nic = world.fabric.nic(self.host);
            match self
                .pending
                .extract_if(.., |conn| conn.id() == qp)
                .next()
                .map(|conn| nic.advance(conn))
            {
                Some(Step::Wait(conn)) => {
                    assert!(
                        matches!(event, Event::Failed(..)),
                        "a connection still waits after its event"
                    );
                    nic.discard(conn).expect("it is this NIC's");
                }
                Some(Step::Up(conn)) => {
                    world.counts[Count::Connections] += 1;
                    self.up.push(conn);
                    continue;
                }
                Some(Step::Down(conn)) => nic.discard(conn).expect("it is this NIC's"),
                None => self
                    .up
                    .extract_if(.., |conn| conn.id() == qp)
                    .for_each(|conn| nic.discard(conn).expect("it is this NIC's")),
            }
            world.reported(event);
        }
    }

    fn post_receives(&mut self, world: &mut World<Packets>) {
        let Self { host, domain, lent, .. } = self;
        lent.fill((world, *host), domain, &self.datagrams);
        self.pending.iter().for_each(|conn| lent.fill((world, *host), domain, conn.qp()));
        self.up.iter().for_each(|conn| lent.fill((world, *host), domain, conn.qp()));
    }

    fn hang_up(&mut self, world: &mut World<Packets>) {
        let nic = world.fabric.nic(self.host);
        self.pending.drain(..).for_each(|conn| nic.discard(conn).expect("it is this NIC's"));
        self.up.drain(..).for_each(|conn| nic.discard(conn).expect("it is this NIC's"));
        self.lookups.drain(..).for_each(|it| nic.cancel_lookup(it).expect("it is this NIC's"));
        self.found.clear();
    }
}

impl UnreliableApps {
    fn send_datagram(&mut self, world: &mut World<Packets>, host: usize, mut to: Destination) {
        let Some(peer) = world.host_at(to.address) else { return };
        if world.plan.is_hostile {
            to.qkey = world.choices.pick(&[to.qkey, to.qkey, QKey(1 << 31), QKey(1)]);
        }
        let len = world.choices.within(NUMBER_LEN..=world.plan.mtu.bytes() as usize);
        let (bytes, mut loans, station) =
            (numbered(self.sent.len(), len), Loans::default(), &mut self.stations[host]);
        let qp = &station.datagrams;
        if station.lent.count(qp.id(), false) < DEPTH {
            let mut work =
                Work::send_to(loans.source(&mut station.domain.caller(world), &bytes), to);
            if world.choices.flip() {
                work = work.immediate(self.sent.len() as u32);
            }
            if station.lent.post((world, host), (qp, false), (work, loans)) {
                let (from, to) = ((host, qp.id()), peer);
                self.sent.push(Sent { from, to, bytes: Ok(bytes), len, arrivals: 0 });
            }
        }
    }

    /// Posts a SEND or a WRITE on a host's `nth` connection.
    fn send(&mut self, world: &mut World<Packets>, host: usize, nth: usize) {
        let (size, conn) = (longest(world), &self.stations[host].up[nth]);
        let terms = world.fabric.nic(host).terms(conn).expect("it is this NIC's");
        let Some(to) = world.host_at(terms.peer.ip()).filter(|&to| to != host) else { return };
        let from = (host, conn.id());
        if self.stations[host].lent.count(conn.id(), false) >= DEPTH {
            return;
        }
        let len =
            world.choices.within(NUMBER_LEN..=size) >> world.choices.pick(&[0, 3]) | NUMBER_LEN;
        let len = len.min(size);
        let (start, bytes) = (world.choices.within(0..=size - len), numbered(self.sent.len(), len));
        let [station, peer] = self.stations.get_disjoint_mut([host, to]).expect("two hosts");
        let (qp, mut loans) = ((station.up[nth].qp(), false), Loans::default());
        let choice = world.choices.within(world.is_healed.into()..=6);
        let caller = &mut station.domain.caller(world);
        let bytes = match choice {
            0 => {
                let (read_only, foreign) = peer.domain.forbidden(caller.choices);
                let at = if start % 2 == 0 { read_only } else { foreign };
                let work = Work::write(loans.source(caller, &[0; 8]), at);
                let is_posted = station.lent.post((world, host), qp, (work, loans));
                return world.counts[Count::Trespasses] += u64::from(is_posted);
            }
            1..3 => {
                let data = &pattern(size)[start..][..len];
                let work = Work::write(
                    loans.source(caller, data),
                    peer.target.remote().plus(start as u64),
                );
                let work = work.immediate(self.sent.len() as u32);
                peer.written[start..][..len].copy_from_slice(data);
                station.lent.post((world, host), qp, (work, loans)).then_some(Err(start))
            }
            _ => {
                let work = Work::send(loans.source(caller, &bytes));
                station.lent.post((world, host), qp, (work, loans)).then_some(Ok(bytes))
            }
        };
        self.sent.extend(bytes.map(|bytes| Sent { from, to, bytes, len, arrivals: 0 }));
    }

    fn complete(&mut self, world: &mut World<Packets>, host: usize, done: Done<Audited>) {
        let (station, nic) = (&mut self.stations[host], world.fabric.nic(host));
        let (qp, _, loans) =
            station.lent.requests.remove(&done.tag).expect("a request came back twice");
        assert_eq!(qp, done.qp);
        world.audit.note(format_args!("{host} completes {:?}: {:?}", done.kind, done.result));
        let content = loans.reclaim(nic, done.buffers);
        let outcome = match (done.kind, done.result) {
            (WorkKind::Recv, Ok(outcome)) => outcome,
            (_, Ok(_) | Err(Failure::Flushed)) => return,
            (_, Err(failure)) => {
                return world
                    .check(false, format_args!("a request failed for no cause: {failure:?}"));
            }
        };
        disclose_arrival(&mut world.audit, &content, &outcome);
        if world.plan.is_hostile {
            return;
        }

        let number = outcome.immediate.map_or(number_of(&content), |number| number as usize);
        let Some([sent, later @ ..]) = self.sent.get_mut(number..) else {
            panic!("a message came that was not sent")
        };
        assert_eq!(
            (sent.to, sent.len),
            (host, outcome.len),
            "a message went astray, or is not whole"
        );
        let is_right = match sent.bytes {
            Ok(ref bytes) => content[..sent.len] == **bytes,
            Err(start) => {
                contents(nic, &station.target)[start..][..sent.len]
                    == station.written[start..][..sent.len]
            }
        };
        assert!(is_right, "a message has wrong bytes");
        assert!(outcome.sender.is_none_or(|it| it.address == world.plan.addresses[sent.from.0]));

        let faults = if self.first_of_proof.is_some() { Faults::NONE } else { world.plan.faults };
        sent.arrivals += 1;
        assert!(sent.arrivals <= 1 + u32::from(faults.duplication > 0.0), "a message came twice");
        let is_late =
            later.iter().any(|it| it.arrivals > 0 && (it.from, it.to) == (sent.from, host));
        assert!(
            !is_late || faults.duplication + faults.reordering > 0.0,
            "a message was overtaken"
        );
        world.counts[Count::Messages] += 1;
    }

    fn take_completions(&mut self, world: &mut World<Packets>, host: usize) {
        while let Some(done) = world.fabric.nic(host).poll(&self.stations[host].domain.cq) {
            self.complete(world, host, done);
        }
    }
}

impl Workload<Packets> for UnreliableApps {
    fn start(world: &mut World<Packets>) -> Self {
        let stations = world.hosts().map(|host| Station::start(world, host)).collect();
        Self { stations, sent: Vec::new(), first_of_proof: None }
    }

    fn act(&mut self, world: &mut World<Packets>, host: usize, peer: usize) {
        let station = &mut self.stations[host];
        let connections = station.up.len();
        match world.choices.below(24) {
            0 => station.hang_up(world),
            1 => station.dial(world, peer),
            2 => station.look_up(world, peer),
            3..10 if station.found.is_empty() => station.look_up(world, peer),
            3..10 => {
                let to = world.choices.pick(&station.found);
                (0..2).for_each(|_| self.send_datagram(world, host, to));
            }
            _ if connections > 0 => {
                let nth = world.choices.below(connections);
                (0..2).for_each(|_| self.send(world, host, nth));
            }
            _ if station.pending.is_empty() => station.dial(world, peer),
            _ => {}
        }
    }

    fn poll(&mut self, world: &mut World<Packets>) {
        for host in world.awake() {
            let station = &mut self.stations[host];
            station.domain.check(world.fabric.nic(host));
            station.answer(world);
            station.catch_up(world);
            self.take_completions(world, host);
            self.stations[host].post_receives(world);
        }
    }

    fn stop(mut self, world: &mut World<Packets>) {
        self.stations.iter_mut().for_each(|station| station.hang_up(world));
        for Station { host, domain, mut lent, ports, datagrams, target, written, .. } in
            self.stations
        {
            let nic = world.fabric.nic(host);
            nic.unlisten(ports.0).expect("it is this NIC's");
            nic.unlisten(ports.1).expect("it is this NIC's");
            nic.discard(datagrams).expect("it is this NIC's");
            while let Some(done) = nic.poll(&domain.cq) {
                let (.., loans) =
                    lent.requests.remove(&done.tag).expect("a request came back twice");
                loans.reclaim(nic, done.buffers);
            }
            assert!(lent.requests.is_empty(), "a request never came back");
            let target = nic.revoke(target).expect("no request uses it");
            let secret = world.audit.secret();
            let is_stray = |(&byte, &written): (&u8, &u8)| byte != secret && byte != written;
            world.check(
                !target.iter().zip(&written).any(is_stray),
                "a WRITE strayed from its place",
            );
            domain.free(world);
        }
    }
}

impl Recovers<Packets> for UnreliableApps {
    fn restart(&mut self, world: &mut World<Packets>, host: usize) {
        self.stations[host] = Station::start(world, host);
    }

    fn is_quiet(&self) -> bool {
        let awaited = &self.sent[self.first_of_proof.unwrap_or(self.sent.len())..];
        awaited.iter().all(|sent| sent.arrivals == 1)
            && self.stations.iter().all(|Station { lookups, pending, lent, .. }| {
                lookups.is_empty() && pending.is_empty() && lent.requests.values().all(|it| it.1)
            })
    }

    fn connections(&self, world: &mut World<Packets>, host: usize, peer: usize) -> usize {
        let (address, nic) = (world.plan.addresses[peer], world.fabric.nic(host));
        let terms = self.stations[host].up.iter().map(|conn| nic.terms(conn));
        terms.filter(|terms| terms.expect("it is this NIC's").peer.ip() == address).count()
    }

    fn prove(&mut self, world: &mut World<Packets>) {
        self.stations.iter_mut().for_each(|station| station.hang_up(world));
        world.rest(self);
        self.first_of_proof = Some(self.sent.len());
        for (host, peer) in world.ring() {
            self.stations[host].dial(world, peer);
            world.until(self, "a new connection", Self::is_quiet);
            self.stations[host].look_up(world, peer);
            world.until(self, "a new lookup", Self::is_quiet);

            let station = &self.stations[host];
            let (&[to], Some(nth)) = (&station.found[..], station.up.len().checked_sub(1)) else {
                panic!("a new connection or lookup was refused")
            };
            self.send(world, host, nth);
            self.send_datagram(world, host, to);
            world.until(self, "new messages", Self::is_quiet);
        }
    }
}
