//! Random RC work between two hosts, checked against a model of what it must do.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::ops::Range;
use std::time::Duration;

use keyway::op::Outbound;
use keyway::roce::{Capacity, Config, tid};
use keyway::state::Rts;
use keyway::transport::Carries;
use keyway::{
    Access, Cq, Done, Failure, Grant, Inline, Mtu, Outcome, Pd, Psn, Qp, QpConfig, Qpn, Rc,
    Recovery, Rkey, Source, Work, WorkKind,
};
use keyway_harness::sim::{HostId, Network, SimNic, SimRng};
use rand::{Rng, RngExt, SeedableRng};

use super::loans::Loans;
use super::{Buf, Wiring, address, pattern, zeros};

const QUEUE_DEPTH: usize = 24;

/// The longest message, in packets, and so the size of the region that each end exposes.
const LONGEST: usize = 12;

/// A request that has been posted, and how it must end.
struct Posted {
    tag: u64,
    kind: WorkKind,
    outcome: Outcome,
    /// What its memory must hold then.
    content: Vec<u8>,
    loans: Loans,
    is_signalled: bool,
}

/// One end of a connection.
struct End {
    host: HostId,
    pd: Pd,
    qp: Qp<Rc, Rts>,
    qpn: Qpn,
    exposed: Grant,
    /// Nothing may ever change this one.
    read_only: Grant,
    /// What the *peer's* exposed region holds once all that is posted here is done.
    model: Vec<u8>,
    /// The READs since the last fence, which a later request must not change without one.
    unfenced: Vec<Range<usize>>,
    to_post: u64,
    tags: u64,
    sends: VecDeque<Posted>,
    receives: VecDeque<Posted>,
    /// The peer's messages for which no receive is posted yet.
    awaited: VecDeque<(Outcome, Vec<u8>)>,
}

pub(crate) struct Connection {
    ends: [End; 2],
    /// Its packets are tampered with, so its data and outcomes prove nothing.
    is_victim: bool,
    pub(crate) failure: Option<Failure>,
}

pub(crate) struct Traffic {
    pub(crate) net: Network,
    pub(crate) hosts: [HostId; 2],
    pub(crate) connections: Vec<Connection>,
    pub(crate) rng: SimRng,
    addresses: [IpAddr; 2],
    cqs: [Cq; 2],
    mtu: Mtu,
    depth: u16,
    longest: usize,
    uses_tid: bool,
}

impl Traffic {
    /// Two hosts. Ten seeds in a row cover each MTU in both IP versions.
    pub(crate) fn new(seed: u64) -> Self {
        let (mut net, mut rng) = (Network::new(seed), SimRng::seed_from_u64(!seed));
        let mtu = Mtu::ALL[(seed % 5) as usize];
        let addresses = [1, 2].map(|number| address(number, seed % 2 == 1));
        let depth = [1, 2, 3, 16][rng.random_range(0..4)];
        net.link.polling_interval = Duration::from_micros([0, 0, 3, 40][rng.random_range(0..4)]);
        let hosts = addresses.map(|address| {
            let (mut config, mut capacity) = (Config::new(address, mtu), Capacity::default());
            config.window = mtu.bytes() * [2, 3, 5, 8, 16, 128][rng.random_range(0..6)];
            (capacity.queue_pairs, capacity.requests, capacity.regions) = (300, 4096, 8192);
            capacity.responder_resources = depth.into();
            net.add_with(config, capacity).unwrap()
        });
        let cqs = hosts.map(|host| net[host].create_cq().unwrap());
        let longest = LONGEST * mtu.bytes() as usize;
        Self {
            net,
            hosts,
            connections: Vec::new(),
            rng,
            addresses,
            cqs,
            mtu,
            depth,
            longest,
            uses_tid: false,
        }
    }

    /// The same with TID RDMA, on random terms and with messages of several segments.
    pub(crate) fn with_tid(seed: u64) -> Self {
        let mut traffic = Self { uses_tid: true, ..Self::new(seed) };
        traffic.longest = traffic.longest.max(20_000);
        for host in traffic.hosts {
            let mut pick = |choices: [u32; 3]| choices[traffic.rng.random_range(0..3)];
            let (mut settings, mut capacity) = (tid::Settings::DEFAULT, tid::Capacity::default());
            (settings.segment, settings.budget) =
                (pick([4096, 8192, 12288]), pick([0, 20_000, 1 << 20]));
            (settings.threshold, settings.selective) = (pick([0, 0, 1000]), pick([0, 1, 1]) == 1);
            (capacity.flows, capacity.entries) =
                (pick([1, 2, 32]) as usize, pick([1, 3, 64]) as usize);
            traffic.net[host]
                .enable_tid(settings, tid::Tables::allocate(&capacity).unwrap())
                .unwrap();
        }
        traffic
    }

    /// Adds a connection whose ends each make `requests`, and whose PSNs soon wrap.
    pub(crate) fn connect(&mut self, requests: u64, recovery: Recovery, is_victim: bool) {
        let psns = [(); 2].map(|()| Psn::new(0).minus(self.rng.random_range(0..=requests as u32)));
        let size = self.longest;
        let opened = [0, 1].map(|side| {
            let nic = &mut self.net[self.hosts[side]];
            let pd = nic.create_pd().unwrap();
            let qp = nic.open::<Rc>(&QpConfig::new(&pd, &self.cqs[side]), Access::ALL).unwrap();
            (side, nic.qpn(&qp).unwrap(), qp, pd)
        });
        let qpns = [opened[0].1, opened[1].1];
        let ends = opened.map(|(side, qpn, qp, pd)| {
            let (host, peer) = (self.hosts[side], 1 - side);
            let nic = &mut self.net[host];
            let wiring = Wiring {
                mtu: self.mtu,
                send_psn: psns[side],
                receive_psn: psns[peer],
                depth: self.depth,
                recovery,
            };
            End {
                host,
                qp: wiring.connect(nic, qp, self.addresses[peer], qpns[peer]),
                qpn,
                exposed: nic.grant_at(&pd, pattern(size), Access::ALL, 0).unwrap(),
                read_only: nic.grant(&pd, pattern(size), Access::READ).unwrap(),
                pd,
                model: pattern(size).into(),
                unfenced: Vec::new(),
                to_post: requests,
                tags: 0,
                sends: VecDeque::new(),
                receives: VecDeque::new(),
                awaited: VecDeque::new(),
            }
        });
        // One end asks, or both at once.
        for end in ends.iter().take(if self.uses_tid { 1 + self.connections.len() % 2 } else { 0 })
        {
            self.net[end.host].negotiate_tid(&end.qp).unwrap();
        }
        self.connections.push(Connection { ends, is_victim, failure: None });
    }

    /// Runs until each connection has finished or failed, then audits all memory.
    pub(crate) fn run(&mut self) {
        let limit = self.net.now() + Duration::from_secs(3600);
        loop {
            self.poll();
            for connection in &mut self.connections {
                connection.post(&mut self.net, &mut self.rng, self.mtu);
            }
            if self.connections.iter().all(Connection::is_over) {
                break;
            }
            assert!(self.net.step(limit), "work is wedged");
            self.net.run_for(Duration::from_micros(self.rng.random_range(0..20)));
        }
        // Late packets must change nothing.
        self.net.settle().unwrap();
        self.poll();
        for connection in &mut self.connections {
            connection.audit_regions(&self.net);
        }
    }

    /// Fails every queue pair, and checks that all that it still held comes back.
    pub(crate) fn finish(mut self) {
        let mut ends: Vec<Vec<_>> = vec![Vec::new(), Vec::new()];
        for (side, end) in self
            .connections
            .into_iter()
            .flat_map(|connection| [0, 1].into_iter().zip(connection.ends))
        {
            let failed = self.net[end.host].fail(end.qp).unwrap();
            ends[side].push((failed, end.sends, end.receives));
        }
        for ((host, cq), mut ends) in self.hosts.into_iter().zip(self.cqs).zip(ends) {
            let nic = &mut self.net[host];
            while let Some(done) = nic.poll(&cq) {
                let (_, sends, receives) = &mut ends[done.qp.index()];
                assert_eq!(done.result, Err(Failure::Flushed));
                complete(
                    nic,
                    if done.kind == WorkKind::Recv { receives } else { sends },
                    done,
                    false,
                );
            }
            for (qp, sends, receives) in ends {
                assert!(receives.is_empty());
                sends.into_iter().for_each(|posted| complete_silently(nic, posted));
                nic.destroy_qp(qp).unwrap();
            }
            nic.destroy_cq(cq).unwrap();
            assert_eq!(nic.tid_usage(), tid::Usage::default());
        }
    }

    fn poll(&mut self) {
        for (side, (&host, cq)) in self.hosts.iter().zip(&self.cqs).enumerate() {
            while let Some(done) = self.net[host].poll(cq) {
                let connection = &mut self.connections[done.qp.index()];
                connection.failure =
                    connection.failure.or(done.result.err().filter(|&why| why != Failure::Flushed));
                let end = &mut connection.ends[side];
                assert_eq!(done.qp, end.qp.id());
                let queue =
                    if done.kind == WorkKind::Recv { &mut end.receives } else { &mut end.sends };
                complete(&mut self.net[host], queue, done, !connection.is_victim);
            }
        }
    }
}

fn complete_silently(nic: &mut SimNic, posted: Posted) {
    assert!(!posted.is_signalled, "request {} never completed", posted.tag);
    posted.loans.reclaim(nic, std::iter::empty());
}

/// Checks a completion against the oldest request of its queue that is to have one.
fn complete(nic: &mut SimNic, queue: &mut VecDeque<Posted>, done: Done<Buf>, is_trusted: bool) {
    let posted = loop {
        match queue.pop_front().expect("a completion matches no request") {
            posted if posted.tag == done.tag => break posted,
            posted => complete_silently(nic, posted),
        }
    };
    assert_eq!(done.kind, posted.kind);
    let content = posted.loans.reclaim(nic, done.buffers);
    if let (Ok(outcome), true) = (done.result, is_trusted) {
        assert_eq!(outcome, posted.outcome, "{:?} {}", done.kind, done.tag);
        assert!(content == posted.content, "{:?} {} has wrong bytes", done.kind, done.tag);
    }
}

impl Connection {
    pub(crate) fn qpns(&self) -> [Qpn; 2] {
        self.ends.each_ref().map(|end| end.qpn)
    }

    pub(crate) fn rkeys(&self) -> impl Iterator<Item = Rkey> {
        self.ends
            .iter()
            .flat_map(|end| [&end.exposed, &end.read_only])
            .map(|grant| grant.remote().rkey)
    }

    fn is_over(&self) -> bool {
        let has_stopped = self.failure.is_some();
        self.ends.iter().all(|end| {
            let has_received = end.receives.is_empty() && end.awaited.is_empty();
            let has_sent = end.sends.iter().all(|posted| !posted.is_signalled);
            has_sent && (has_stopped || (end.to_post == 0 && (has_received || self.is_victim)))
        })
    }

    fn post(&mut self, net: &mut Network, rng: &mut SimRng, mtu: Mtu) {
        for side in [0, 1] {
            let [end, peer] = self.ends.get_disjoint_mut([side, 1 - side]).unwrap();
            let nic = &mut net[end.host];
            while end.to_post != 0 && end.sends.len() < QUEUE_DEPTH && self.failure.is_none() {
                end.post_request(peer, nic, rng, mtu);
                if !end.sends.is_empty() && rng.random_ratio(1, 8) {
                    break;
                }
            }
            // Receives often come late, so that RNR NAKs are common.
            while end.receives.len() < QUEUE_DEPTH
                && !end.awaited.is_empty()
                && (self.is_victim || rng.random_ratio(1, 3))
            {
                end.post_receive(nic, rng);
            }
        }
    }

    fn audit_regions(&self, net: &Network) {
        for side in [0, 1] {
            let end = &self.ends[side];
            let [exposed, read_only] = [&end.exposed, &end.read_only].map(|grant| {
                let mut bytes = zeros(grant.size());
                net[end.host].copy_out(grant, 0, &mut bytes).unwrap();
                bytes
            });
            assert!(read_only == pattern(read_only.len()), "a read-only region was written");
            let is_known = !self.is_victim && self.failure.is_none();
            assert!(
                !is_known || *exposed == *self.ends[1 - side].model,
                "a region has wrong bytes"
            );
        }
    }
}

fn outcome(len: usize) -> Outcome {
    let mut outcome = Outcome::default();
    outcome.len = len;
    outcome
}

impl End {
    fn request(&mut self, kind: WorkKind, len: usize) -> Posted {
        self.tags += 1;
        let (content, loans) = Default::default();
        Posted { tag: self.tags, kind, outcome: outcome(len), content, loans, is_signalled: true }
    }

    fn post_receive(&mut self, nic: &mut SimNic, rng: &mut SimRng) {
        let (outcome, mut content) = self.awaited.pop_front().unwrap();
        content.resize(content.len() + rng.random_range(0..3), 0);
        let mut posted = self.request(WorkKind::Recv, 0);
        let into = posted.loans.lend(nic, &self.pd, rng, &zeros(content.len()));
        nic.post(&self.qp, Work::recv(into).tag(posted.tag)).unwrap();
        self.receives.push_back(Posted { outcome, content, ..posted });
    }

    fn post_request(&mut self, peer: &mut Self, nic: &mut SimNic, rng: &mut SimRng, mtu: Mtu) {
        self.to_post -= 1;
        let (packet, size) = (mtu.bytes() as usize, self.model.len());
        let len = match rng.random_range(0..6) {
            0 => 0,
            1 | 2 => rng.random_range(1..=70),
            3 => packet * rng.random_range(1..=4) + rng.random_range(0..3) - 1,
            4 => rng.random_range(0..3 * packet),
            _ => rng.random_range(0..=size),
        };
        let start = rng.random_range(0..=size - len);
        match rng.random_range(0..7) {
            0 | 1 => self.post_read(peer, start..start + len, nic, rng),
            2 => self.post_atomic(peer, nic, rng),
            choice => {
                let mut data = vec![0; len];
                rng.fill_bytes(&mut data);
                let kind = if choice < 5 { WorkKind::Send } else { WorkKind::Write };
                let mut posted = self.request(kind, len);
                if let Some(inline) = Inline::copy(&data).filter(|_| rng.random()) {
                    self.post_data(peer, (inline, data, start), posted, nic, rng);
                } else {
                    let pieces = posted.loans.lend(nic, &self.pd, rng, &data);
                    posted.content.clone_from(&data);
                    self.post_data(peer, (pieces, data, start), posted, nic, rng);
                }
            }
        }
    }

    fn post_data(
        &mut self,
        peer: &mut Self,
        (source, data, start): (impl Source<Buf>, Vec<u8>, usize),
        posted: Posted,
        nic: &mut SimNic,
        rng: &mut SimRng,
    ) {
        let mut received = outcome(data.len());
        received.immediate = rng.random::<bool>().then(|| rng.random());
        if posted.kind == WorkKind::Send {
            let work = received.immediate.into_iter().fold(Work::send(source), Work::immediate);
            peer.awaited.push_back((received, data));
            return self.submit(work, 0..0, posted, nic, rng);
        }
        let range = start..start + data.len();
        self.model[range.clone()].copy_from_slice(&data);
        received.by_write = true;
        peer.awaited.extend(received.immediate.map(|_| (received, Vec::new())));
        let work = Work::write(source, peer.exposed.remote().plus(start as u64));
        self.submit(
            received.immediate.into_iter().fold(work, Work::immediate),
            range,
            posted,
            nic,
            rng,
        );
    }

    fn post_read(&mut self, peer: &Self, range: Range<usize>, nic: &mut SimNic, rng: &mut SimRng) {
        let mut posted = self.request(WorkKind::Read, range.len());
        posted.content = self.model[range.clone()].to_vec();
        let into = posted.loans.lend(nic, &self.pd, rng, &zeros(range.len()));
        self.submit(
            Work::read(into, peer.exposed.remote().plus(range.start as u64)),
            0..0,
            posted,
            nic,
            rng,
        );
        self.unfenced.push(range);
    }

    fn post_atomic(&mut self, peer: &Self, nic: &mut SimNic, rng: &mut SimRng) {
        let start = 8 * rng.random_range(0..4);
        let (at, operand) = (peer.exposed.remote().plus(start as u64), rng.random());
        let word = self.model[start..].first_chunk_mut().unwrap();
        let original = u64::from_ne_bytes(*word);
        let (work, left) = match rng.random_range(0..4) {
            0 => (Work::compare_swap(at, original, operand), operand),
            1 => (Work::compare_swap(at, !original, operand), original),
            _ => (Work::fetch_add(at, operand), original.wrapping_add(operand)),
        };
        *word = left.to_ne_bytes();
        let mut posted = self.request(WorkKind::Atomic, 8);
        posted.outcome.original = Some(original);
        self.submit(work, start..start + 8, posted, nic, rng);
    }

    /// Posts work that `changes` part of the peer's region.
    fn submit<K: Outbound>(
        &mut self,
        mut work: Work<K, Buf>,
        changes: Range<usize>,
        mut posted: Posted,
        nic: &mut SimNic,
        rng: &mut SimRng,
    ) where
        Rc: Carries<K>,
    {
        let overlaps = |read: &Range<usize>| read.start < changes.end && changes.start < read.end;
        if self.unfenced.iter().any(overlaps) || rng.random_ratio(1, 16) {
            self.unfenced.clear();
            work = work.fenced();
        }
        if !self.to_post.is_multiple_of(8) && rng.random_ratio(1, 3) {
            (work, posted.is_signalled) = (work.unsignalled(), false);
        }
        nic.post(&self.qp, work.tag(posted.tag)).unwrap();
        self.sends.push_back(posted);
    }
}
