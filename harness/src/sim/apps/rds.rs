//! RDS endpoints that send numbered datagrams, some with a READ or a WRITE, and read slowly.

use std::time::Duration;

use keyway::rds::{
    Capacity, Config, Datagram, Drain, Event, Message, Peer, Rds, Reason, Region, Socket, Tables,
    Uses, Version, queue_len,
};
use keyway::{Access, Error, Instant, Refused};
use keyway_platform::Heap;
use rand::SeedableRng;

use crate::sim::audit::Audited;
use crate::sim::bytes::{NUMBER_LEN, number_of, numbered, salted};
use crate::sim::choices::SimRng;
use crate::sim::world::{Count, Fabric, Recovers, Workload, World, bounded};

const PORT: u16 = 4000;
const OTHER_PORT: u16 = 9;
const LONGEST: usize = 9000;

/// A host, and how often it has restarted.
type Incarnation = (usize, u32);

struct Endpoint {
    rds: Rds<Heap<Audited>>,
    socket: Socket,
    /// A socket that comes and goes. Only a hostile plan sends from it or to it.
    other: Option<Socket>,
    incarnation: u32,
    is_reading: bool,
    /// Its connections that are up.
    up: Vec<Peer>,
    /// How many of its connections have ended.
    downs: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Rdma {
    Read,
    Write,
    /// A WRITE to a region that allows only READs.
    Trespass,
}

struct Sent {
    from: Incarnation,
    /// The receiver as it was when this was sent.
    to: Incarnation,
    /// The receiver's `downs` then.
    downs: usize,
    tos: u8,
    len: usize,
    /// Where its buffer is.
    address: *const u8,
    /// What it does first, and to how many bytes.
    rdma: Option<(Rdma, usize)>,
    region: Option<Region>,
    result: Option<Result<(), Reason>>,
    /// Who last received it.
    arrived: Option<Incarnation>,
}

/// RDS endpoints that send numbered datagrams, some with a READ or a WRITE, and read slowly.
pub struct RdsApps {
    endpoints: Vec<Endpoint>,
    sent: Vec<Sent>,
    /// The types of service in use.
    services: &'static [u8],
    /// Whether connections must share rows.
    is_cramped: bool,
    /// Whether a peer that loses its row is forgotten too.
    is_forgetful: bool,
    patience: Option<Duration>,
}

/// Adds what an endpoint has counted, before it is lost.
fn count<F>(world: &mut World<F>, rds: &Rds<Heap<Audited>>) {
    world.counts[Count::Resent] += rds.counters().resent;
    world.counts[Count::Duplicates] += rds.counters().duplicates;
}

impl RdsApps {
    fn open<F: Fabric>(&self, world: &mut World<F>, host: usize, incarnation: u32) -> Endpoint {
        let mut config = Config::new(world.plan.addresses[host]);
        let (send_ring, recv_ring) = world.choices.pick(&[(2, 4), (5, 7), (8, 12)]);
        config.send_ring = send_ring;
        config.recv_ring = recv_ring;
        config.dial = world.plan.dial;
        config.patience = self.patience;
        config.credits = world.choices.flip();
        if world.plan.is_hostile || (self.services == [0] && config.address.is_ipv4()) {
            config.version =
                world.choices.pick(&[Version::V4_1, Version::V4_1, Version::V4_0, Version::V3_1]);
        }
        let mut capacity = Capacity::default();
        capacity.connections =
            (world.hosts().len() - 1) * self.services.len() - usize::from(self.is_cramped);
        capacity.messages = world.choices.pick(&[16, 3]);
        capacity.regions = 4;
        capacity.sockets = 2;
        capacity.overflow_pages = world.choices.pick(&[0, 1, 3, 16]);
        capacity.remembered_peers = usize::from(!self.is_forgetful);

        let tables = Tables::allocate(&capacity).expect("the tables are small");
        let memory = world.audit.sink(config.memory_len(capacity.connections), false);
        let rng = &mut SimRng::seed_from_u64(world.choices.seed());
        let rds = Rds::open(world.fabric.nic(host), &config, tables, memory, rng);
        let mut rds = rds.expect("a new NIC has room");
        let queue = world.audit.sink(queue_len(world.choices.pick(&[1, 3]), LONGEST), false);
        let socket = rds.bind(PORT, queue).expect("the port is free");
        Endpoint {
            rds,
            socket,
            other: None,
            incarnation,
            is_reading: true,
            up: Vec::new(),
            downs: 0,
        }
    }

    fn incarnation(&self, host: usize) -> Incarnation {
        (host, self.endpoints[host].incarnation)
    }

    fn send<F: Fabric>(&mut self, world: &mut World<F>, host: usize, peer: usize) {
        let (number, tos) = (self.sent.len(), world.choices.pick(self.services));
        let any = world.choices.within(NUMBER_LEN..=LONGEST);
        let len = world.choices.pick(&[NUMBER_LEN, 60, 60, 4096, 4097, 8192, any]);
        let payload = [numbered(number, len), world.audit.secrets(8)].concat();
        let buffer = world.audit.source(&payload, false);
        let (from, to, address) = (self.incarnation(host), self.incarnation(peer), buffer.as_ptr());
        let mut message = Message::new(buffer).first(len).tos(tos).tag(number as u64);
        let (rdma, region, result, arrived) = Default::default();
        let downs = self.endpoints[peer].downs;
        let mut sent = Sent { from, to, downs, tos, len, address, rdma, region, result, arrived };

        if world.choices.one_in(5) {
            message = self.add_transfer(world, message, &mut sent, any / 2);
        }

        let Endpoint { rds, socket, other, .. } = &mut self.endpoints[host];
        let (mut from, mut port) = (&*socket, PORT);
        if world.plan.is_hostile && world.choices.one_in(3) {
            // A datagram to port 0 is a ping.
            port = world.choices.pick(&[PORT, OTHER_PORT, 0]);
            from = other.as_ref().unwrap_or(socket);
            message = message.tos(world.choices.pick(&[tos, tos, 1, 2]));
        }
        let result = rds.send_to(from, (world.address_to_call(peer), port).into(), message);
        let is_trespass = matches!(sent.rdma, Some((Rdma::Trespass, _)));
        self.sent.push(sent);
        let Err(Refused { why, .. }) = result else {
            return world.counts[Count::Trespasses] += u64::from(is_trespass);
        };
        world.audit.note(format_args!("{host} is refused: {why:?}"));
        match why {
            Error::Congested => world.counts[Count::Congested] += 1,
            _ => world.refused(why),
        }
        self.reclaim(world, number);
        self.sent.pop();
    }

    /// Gives a message a READ or a WRITE of `len` bytes, if its receiver can lend a region.
    fn add_transfer<F: Fabric>(
        &mut self,
        world: &mut World<F>,
        message: Message<Audited>,
        sent: &mut Sent,
        len: usize,
    ) -> Message<Audited> {
        let (number, peer) = (self.sent.len(), sent.to.0);
        let kinds = [Rdma::Read, Rdma::Write, Rdma::Read, Rdma::Write, Rdma::Trespass];
        let kind = world.choices.pick(&kinds[..5 - usize::from(world.is_healed)]);
        // The guards are inside the region, where a forger has every right to reach them.
        let has_guards = !world.plan.is_hostile;
        let (buffer, access) = match kind {
            Rdma::Write => (world.audit.sink(len, has_guards), Access::WRITE),
            _ => (world.audit.source(&salted(len, number), has_guards), Access::READ),
        };
        let (start, uses) = (buffer.payload_range().start, [Uses::Once, Uses::Many]);
        let (rds, nic) = (&mut self.endpoints[peer].rds, world.fabric.nic(peer));
        let region = rds.lend(nic, buffer.page_aligned(), access, world.choices.pick(&uses));
        let Some(region) = world.unless_full(region.map_err(Refused::give_up)) else {
            return message;
        };
        let cookie = region.cookie().plus(start as u32);
        world.audit.regions.push((peer, cookie.into(), len));
        sent.rdma = Some((kind, len));
        sent.region = Some(region);
        let data = salted(len, number + usize::from(kind == Rdma::Trespass));
        let message = match kind {
            Rdma::Read => message.read(world.audit.sink(len, false), cookie),
            _ => message.write(world.audit.source(&data, false), cookie),
        };
        let shows_cookie = world.plan.is_hostile && world.choices.one_in(4);
        if shows_cookie { message.cookie(cookie) } else { message }
    }

    /// Takes back the region of a message that has arrived or failed, and checks it.
    fn reclaim<F: Fabric>(&mut self, world: &mut World<F>, number: usize) {
        let sent = &mut self.sent[number];
        let (host, incarnation) = sent.to;
        let Endpoint { rds, incarnation: current, .. } = &mut self.endpoints[host];
        let region = sent.region.take().filter(|_| *current == incarnation);
        let Some((region, (kind, len))) = region.zip(sent.rdma) else { return };
        let buffer = rds.reclaim(world.fabric.nic(host), region).expect("it is this NIC's");
        let payload = buffer.checked();
        let is_known = kind != Rdma::Write || sent.arrived.is_some();
        assert!(!is_known || *payload == *salted(len, number), "a region has wrong bytes");
    }

    fn receive<F: Fabric>(&mut self, world: &mut World<F>, host: usize) -> Option<()> {
        let (here, Endpoint { rds, socket, other, downs, .. }) =
            (self.incarnation(host), &mut self.endpoints[host]);
        while let Some(arrival) = other.as_ref().and_then(|other| rds.recv_from(other)) {
            world.check(false, "a datagram went to the wrong port");
            world.audit.disclose(arrival.bytes);
        }
        let Datagram { from, tos, bytes, maybe_repeated, rdma_done, .. } = rds.recv_from(socket)?;
        world.audit.note(format_args!("{host} reads {} bytes, after {rdma_done:?}", bytes.len()));
        world.audit.disclose(bytes);
        if world.plan.is_hostile {
            return Some(());
        }
        let number = number_of(bytes);
        let Some([sent, later @ ..]) = self.sent.get_mut(number..) else {
            panic!("a datagram came that was not sent")
        };
        let sender = (world.plan.addresses[sent.from.0], PORT).into();
        assert_eq!((from, tos, host), (sender, sent.tos, sent.to.0), "a datagram went astray");
        assert!(*bytes == *numbered(number, sent.len), "datagram {number} has wrong bytes");
        assert!(!matches!(sent.rdma, Some((Rdma::Trespass, _))), "a trespass went unnoticed");

        let earlier = sent.arrived.replace(here);
        let is_repeat = earlier == Some(here);
        // Without the handshake's acknowledgement, a resend can pass for a restarted sender's. But
        // that takes a whole connection on which nothing arrived, after the one with the first copy.
        let may_seem_restarted =
            world.plan.hides_rds_acks && (here != sent.to || *downs >= sent.downs + 2);
        assert!(
            !is_repeat || self.is_forgetful || may_seem_restarted,
            "datagram {number} came twice"
        );
        assert!(earlier.is_none() || maybe_repeated, "datagram {number} is an unmarked repeat");
        let may_have_forgotten = here.1 > 0 || self.is_forgetful || world.plan.hides_rds_acks;
        assert!(may_have_forgotten || !maybe_repeated, "datagram {number} is marked for nothing");
        let has_overtaken =
            |it: &Sent| (it.from, it.tos, it.arrived) == (sent.from, sent.tos, Some(here));
        assert!(is_repeat || !later.iter().any(has_overtaken), "datagram {number} was overtaken");
        world.counts[Count::Messages] += 1;
        self.reclaim(world, number);
        Some(())
    }

    fn take_back<F: Fabric>(
        &mut self,
        world: &mut World<F>,
        message: &Message<Audited>,
        result: Result<(), Reason>,
    ) -> &Sent {
        let number = message.tag as usize;
        let sent = &mut self.sent[number];
        assert!(sent.result.replace(result).is_none(), "message {number} came back twice");
        message.buffer.checked();
        let rdma_bytes = message.rdma_buffer.as_ref().map(Audited::checked);
        let is_same_len = rdma_bytes.map(<[u8]>::len) == sent.rdma.map(|(_, len)| len);
        assert!(message.buffer.as_ptr() == sent.address && is_same_len, "a buffer is lost");
        if let (Ok(()), Some((Rdma::Read, len)), Some(bytes)) = (result, sent.rdma, rdma_bytes) {
            world.audit.disclose(bytes);
            world.check(*bytes == *salted(len, number), "a READ has wrong bytes");
        }
        sent
    }

    /// Removes an endpoint by the orderly way, and returns its incarnation.
    fn close<F: Fabric>(&mut self, world: &mut World<F>, host: usize) -> u32 {
        let here = self.incarnation(host);
        for number in 0..self.sent.len() {
            if self.sent[number].to == here {
                self.reclaim(world, number);
            }
        }
        let Endpoint { rds, incarnation, other, .. } = self.endpoints.remove(host);
        count(world, &rds);
        let mut draining = Some(rds.close(world.fabric.nic(host)));
        let mut drained = world.drive("an endpoint to drain", |world| {
            match draining.take()?.advance(world.fabric.nic(host)) {
                Drain::Done(drained) => return Some(drained),
                Drain::Wait(waiting) => draining = Some(waiting),
            }
            None
        });
        while let Some(Event::Sent { message, result }) = drained.poll() {
            self.take_back(world, &message, result);
        }
        let is_out = |sent: &Sent| sent.from == here && sent.result.is_none();
        assert!(!self.sent.iter().any(is_out), "a message never came back");
        let mut left = 2 + other.iter().count() as isize;
        drained.free(world.fabric.nic(host), |_| left -= 1).expect("it is this NIC's");
        assert_eq!(left, 0, "the sockets' queues and the rings come back");
        incarnation
    }

    fn handle<F: Fabric>(&mut self, world: &mut World<F>, host: usize, event: Event<Audited>) {
        match event {
            Event::Sent { message, result } if world.plan.is_hostile => {
                self.take_back(world, &message, result);
                self.reclaim(world, message.tag as usize);
            }
            _ if world.plan.is_hostile => {}
            Event::Sent { message, result } => {
                let may_fail = self.take_back(world, &message, result).rdma.is_some()
                    || self.patience.is_some();
                let Err(reason) = result else { return };
                assert!(may_fail, "a plain datagram failed: {reason:?}");
                // Connections that are up keep their rows, so a cramped host may never have room.
                if !self.is_cramped {
                    world.reported(reason);
                }
                self.reclaim(world, message.tag as usize);
            }
            Event::Down(_, reason @ (Reason::Checksum | Reason::Fragment)) => panic!("{reason}"),
            Event::Down(peer, _) => {
                self.endpoints[host].downs += 1;
                self.endpoints[host].up.retain(|&it| it != peer);
            }
            Event::MaybeLost(_) if !world.plan.hides_rds_acks => {
                panic!("a sender that probes left its receiver in doubt")
            }
            Event::Up(peer, _) => {
                world.counts[Count::Connections] += 1;
                self.endpoints[host].up.retain(|&it| it != peer);
                self.endpoints[host].up.push(peer);
            }
            _ => {}
        }
    }
}

impl<F: Fabric> Workload<F> for RdsApps {
    fn start(world: &mut World<F>) -> Self {
        let services: &[u8] =
            if world.hosts().len() == 2 && world.choices.flip() { &[0, 8] } else { &[0] };
        let is_cramped = world.hosts().len() > 2 && world.choices.one_in(4);
        let is_forgetful = is_cramped && world.choices.flip();
        let limits = [Some(Duration::from_secs(2)), Config::new(world.plan.addresses[0]).patience];
        let patience =
            world.choices.pick(&limits).filter(|_| is_cramped || world.choices.one_in(4));
        let (endpoints, sent) = (Vec::new(), Vec::new());
        let mut all = Self { endpoints, sent, services, is_cramped, is_forgetful, patience };
        all.endpoints = world.hosts().map(|host| all.open(world, host, 0)).collect();
        all
    }

    fn act(&mut self, world: &mut World<F>, host: usize, peer: usize) {
        match world.choices.below(if world.plan.is_hostile { 24 } else { 12 }) {
            choice @ 0..3 => self.endpoints[host].is_reading = choice != 0,
            3..7 | 12.. => {
                (0..world.choices.pick(&[1, 1, 4])).for_each(|_| self.send(world, host, peer))
            }
            // Closing runs the network, which a fuzzer keeps for itself.
            7 if !world.plan.is_hostile && world.choices.one_in(8) => {
                let incarnation = self.close(world, host) + 1;
                let reopened = self.open(world, host, incarnation);
                self.endpoints.insert(host, reopened);
            }
            8 => {
                let Endpoint { rds, other, .. } = &mut self.endpoints[host];
                match other.take() {
                    Some(socket) => drop(rds.unbind(socket).expect("it is this endpoint's")),
                    None => {
                        let len = queue_len(2, world.choices.pick(&[LONGEST, 3000, 60]));
                        *other = rds.bind(OTHER_PORT, world.audit.sink(len, false)).ok();
                    }
                }
            }
            _ => {}
        }
    }

    fn poll(&mut self, world: &mut World<F>) {
        let now = world.fabric.now();
        for host in world.awake() {
            for _ in bounded("events never end") {
                let Some(event) = self.endpoints[host].rds.poll(world.fabric.nic(host), now) else {
                    break;
                };
                world.audit.note(format_args!("{host} hears {event:?}"));
                self.handle(world, host, event);
            }
            let Endpoint { rds, is_reading, .. } = &self.endpoints[host];
            assert!(rds.deadline().is_none_or(|due| due > now), "an endpoint spins");
            if *is_reading || world.is_healed {
                while self.receive(world, host).is_some() {}
            }
        }
    }

    fn deadline(&self, world: &World<F>) -> Option<Instant> {
        world.awake().into_iter().filter_map(|host| self.endpoints[host].rds.deadline()).min()
    }

    fn stop(mut self, world: &mut World<F>) {
        // Some messages are under way when the endpoints close.
        world.ring().for_each(|(host, peer)| self.send(world, host, peer));
        let steps = world.choices.below(if world.plan.is_hostile { 24 } else { 12 });
        world.pass(&mut self, Duration::from_millis(1), steps);
        for host in world.hosts().rev() {
            self.close(world, host);
        }
    }
}

impl<F: Fabric> Recovers<F> for RdsApps {
    fn restart(&mut self, world: &mut World<F>, host: usize) {
        count(world, &self.endpoints[host].rds);
        self.endpoints[host] = self.open(world, host, self.endpoints[host].incarnation + 1);
    }

    fn is_quiet(&self) -> bool {
        let is_out = |it: &Sent| it.result.is_none() && it.from == self.incarnation(it.from.0);
        !self.sent.iter().any(is_out)
    }

    fn connections(&self, world: &mut World<F>, host: usize, peer: usize) -> usize {
        self.endpoints[host].up.iter().filter(|it| it.address == world.plan.addresses[peer]).count()
    }

    fn add_work(&mut self, world: &mut World<F>, host: usize, peer: usize) {
        // A new connection would take the row of an idle one.
        if !self.is_cramped || self.connections(world, host, peer) > 0 {
            self.send(world, host, peer);
        }
    }

    fn prove(&mut self, world: &mut World<F>) {
        // A sender finds that its peer has restarted, or has caught up, only by sending.
        for is_calm in [false, true] {
            world.is_calm = is_calm;
            for (host, peer) in world.ring() {
                let (first, services) = (self.sent.len(), self.services);
                for tos in services.chunks(1) {
                    self.services = tos;
                    self.send(world, host, peer);
                    world.rest(self);
                    world.until(self, "a new datagram", <Self as Recovers<F>>::is_quiet);
                }
                self.services = services;
                let was_taken = self.sent.len() == first + services.len();
                assert!(was_taken || !is_calm || self.is_cramped, "a new datagram was refused");
            }
        }
        let is_owed = |it: &Sent| it.result == Some(Ok(())) && it.to == self.incarnation(it.to.0);
        let lost = self.sent.iter().position(|it| is_owed(it) && it.arrived.is_none());
        assert_eq!(lost, None, "a datagram succeeded, and never arrived");
    }
}
