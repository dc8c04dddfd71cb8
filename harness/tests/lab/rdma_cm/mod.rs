//! rdma-core's `ucmatose` (RC) and `udaddy` (UD and SIDR) on rxe, against the engine in both roles.

mod stale;

use std::net::{IpAddr, SocketAddr};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use keyway::op::Recv;
use keyway::state::{Init, Rts, Up};
use keyway::transport::{Carries, Transport};
use keyway::{
    Access, CloseReason, Conn, Cq, Destination, Dial, Event, Listener, LookupStep, Offer, Outcome,
    Pd, QKey, Qp, QpConfig, QpId, Rc, RejectReason, Ud, Work, WorkKind,
};
use keyway_platform::{EngineHost, EngineNic, Host, UdpLink};

use crate::support::{FAMILIES, Lab, Node, Port, Process};

/// `udaddy` has no other, and the default of `ucmatose` depends on its version.
const PORT: u16 = 7174;
const CONNECTIONS: usize = 3;
const MESSAGES: usize = 10;
/// Not zero, which is what an engine that ignored it would report.
const TRAFFIC_CLASS: u8 = 0x68;

/// The engine's half of either program: `MESSAGES` of `size` bytes each way on each queue pair.
struct Half {
    host: EngineHost<UdpLink>,
    pd: Pd,
    cq: Cq,
    size: usize,
}

impl Half {
    fn new(address: IpAddr, size: usize) -> Self {
        let mut host = EngineHost::new(UdpLink::bind(address).unwrap()).unwrap();
        let (pd, cq) = (host.nic().create_pd().unwrap(), host.nic().create_cq().unwrap());
        Self { host, pd, cq, size }
    }

    fn arguments(&self) -> String {
        format!("-c {CONNECTIONS} -C {MESSAGES} -S {}", self.size)
    }

    #[track_caller]
    fn until<T>(&mut self, mut news: impl FnMut(&mut EngineNic, &Cq) -> Option<T>) -> T {
        let started = Instant::now();
        loop {
            if let Some(news) = news(self.host.nic(), &self.cq) {
                return news;
            }
            let counters = self.host.engine().counters();
            assert!(started.elapsed() < Duration::from_secs(120), "{counters:?}");
            self.host.wait(Some(Duration::from_millis(100))).unwrap();
        }
    }

    fn message(&self) -> Box<[u8]> {
        vec![0x5A; self.size].into()
    }

    fn open<T: Transport + Carries<Recv>>(&mut self, attributes: T::Init) -> Qp<T, Init> {
        let config = QpConfig::new(&self.pd, &self.cq).depths(MESSAGES as u32, MESSAGES as u32);
        let qp = self.host.nic().open(&config, attributes).unwrap();
        for _ in 0..MESSAGES {
            let work = Work::recv(self.message());
            self.host.nic().post(&qp, work).unwrap();
        }
        qp
    }

    /// Waits for every message of each of `kinds`, and returns what was received.
    fn complete(&mut self, kinds: &[WorkKind]) -> Vec<(QpId, Outcome)> {
        let mut received = Vec::new();
        for _ in 0..kinds.len() * CONNECTIONS * MESSAGES {
            let done = self.until(|nic, cq| nic.poll(cq));
            assert!(kinds.contains(&done.kind), "{done:?}");
            let outcome = done.result.unwrap();
            if done.kind == WorkKind::Recv {
                assert_eq!(outcome.len, self.size);
                received.push((done.qp, outcome));
            }
        }
        received
    }

    /// Accepts every connection, each of which must ask for `traffic_class`.
    fn accept_all(&mut self, listener: &Listener, traffic_class: u8) -> [Conn<Up>; CONNECTIONS] {
        let conns = [(); CONNECTIONS].map(|()| {
            let request = self.until(|nic, _| nic.incoming(listener));
            assert_eq!(request.terms().marking.traffic_class, traffic_class);
            let qp = self.open::<Rc>(Access::NONE);
            self.host.nic().accept(request, qp, &Offer::DEFAULT).unwrap()
        });
        conns.map(|conn| self.host.establish(conn).unwrap())
    }

    /// Starts a `ucmatose` server on `guest`, and makes every connection to it.
    fn call_ucmatose<'lab>(
        &mut self,
        guest: Node<'lab>,
        server: IpAddr,
    ) -> (Process<'lab>, [Conn<Up>; CONNECTIONS]) {
        let stock = guest.serve_on(
            Port::RdmaCm(PORT),
            &format!("ucmatose -p {PORT} -b {server} {}", self.arguments()),
        );
        let conns = [(); CONNECTIONS].map(|()| {
            let qp = self.open::<Rc>(Access::NONE);
            self.host.nic().connect(qp, SocketAddr::new(server, PORT), &Dial::DEFAULT).unwrap()
        });
        (stock, conns.map(|conn| self.host.establish(conn).unwrap()))
    }

    fn send_on(&mut self, conns: &[Conn<Up>]) {
        for conn in conns.iter().flat_map(|conn| [conn; MESSAGES]) {
            let work = Work::send(self.message());
            self.host.nic().post(conn.qp(), work).unwrap();
        }
    }

    fn open_datagram(&mut self) -> Qp<Ud, Rts> {
        let qp = self.open::<Ud>(QKey::RDMA_CM);
        let nic = self.host.nic();
        let (qp, psn) = (nic.rtr(qp, ()).unwrap(), nic.random_psn());
        nic.rts(qp, psn).unwrap()
    }

    /// `udaddy` replies to the queue pair that the immediate names.
    fn send_to(&mut self, qp: &Qp<Ud, Rts>, to: Destination) {
        let qpn = self.host.nic().qpn(qp).unwrap();
        for _ in 0..MESSAGES {
            let work = Work::send_to(self.message(), to).immediate(qpn.get());
            self.host.nic().post(qp, work).unwrap();
        }
    }

    /// Keeps the engine running until the stock program has ended well.
    fn finish(mut self, stock: Process<'_>) {
        let output = std::thread::scope(|scope| {
            let (stop, stopped) = mpsc::channel::<()>();
            let host = &mut self.host;
            scope.spawn(move || {
                while stopped.try_recv() == Err(mpsc::TryRecvError::Empty) {
                    host.wait(Some(Duration::from_millis(10))).unwrap();
                }
            });
            let _stop = stop;
            stock.succeeds()
        });
        let is_complete = output.contains("data transfers complete");
        assert!(is_complete && output.contains("return status 0"), "{output}");
    }
}

#[test]
fn ucmatose_calls_the_engine() {
    let lab = Lab::take();
    for family in FAMILIES {
        let address = family(lab.host());
        let mut half = Half::new(address, 3001);
        let listener = half.host.nic().listen::<Rc>(SocketAddr::new(address, PORT)).unwrap();
        let stock =
            format!("ucmatose -p {PORT} -s {address} -t {TRAFFIC_CLASS} {}", half.arguments());
        let stock = lab.guest().spawn(&stock);
        let conns = half.accept_all(&listener, TRAFFIC_CLASS);
        half.send_on(&conns);
        half.complete(&[WorkKind::Send, WorkKind::Recv]);
        for conn in conns {
            let conn = half.host.nic().close(conn).unwrap();
            half.host.nic().discard(conn).unwrap();
        }
        half.finish(stock);
    }
}

#[test]
fn the_engine_calls_ucmatose() {
    let lab = Lab::take();
    for family in FAMILIES {
        let (mut half, server) = (Half::new(family(lab.host()), 3001), family(lab.guest()));
        let (stock, conns) = half.call_ucmatose(lab.guest(), server);
        half.complete(&[WorkKind::Recv]);
        half.send_on(&conns);
        for _ in 0..CONNECTIONS {
            half.until(|nic, cq| {
                nic.poll_event(cq).filter(|event| matches!(event, Event::Closed(..)))
            });
        }
        for conn in conns {
            let conn = half.host.nic().close(conn).unwrap();
            assert_eq!(conn.reason(), CloseReason::Peer);
            half.host.nic().discard(conn).unwrap();
        }
        half.finish(stock);
    }
}

#[test]
fn udaddy_calls_the_engine() {
    let lab = Lab::take();
    for (family, size) in FAMILIES.into_iter().zip([1024, 101]) {
        let (address, client) = (family(lab.host()), family(lab.guest()));
        let mut half = Half::new(address, size);
        let listener = half.host.nic().listen::<Ud>(SocketAddr::new(address, PORT)).unwrap();
        let stock = lab.guest().spawn(&format!("udaddy -s {address} {}", half.arguments()));

        let qps = [(); CONNECTIONS].map(|()| {
            let request = half.until(|nic, _| nic.incoming(&listener));
            let qp = half.open_datagram();
            half.host.nic().answer(request, &qp, &[]).unwrap();
            qp
        });
        let received = half.complete(&[WorkKind::Recv]);
        for qp in &qps {
            let (_, first) = received.iter().find(|(id, _)| *id == qp.id()).unwrap();
            let sender = first.sender.unwrap();
            assert_eq!((sender.address, first.immediate), (client, Some(sender.qpn.get())));
            half.send_to(qp, sender.with_key(QKey::RDMA_CM));
        }
        half.complete(&[WorkKind::Send]);
        half.finish(stock);
    }
}

fn look_up(half: &mut Half, service: SocketAddr) -> Result<Destination, CloseReason> {
    let mut pending = Some(half.host.nic().lookup(service, &Dial::DEFAULT).unwrap());
    half.until(|nic, _| match nic.advance_lookup(pending.take()?, |_| ()) {
        LookupStep::Wait(lookup) => pending.replace(lookup).and(None),
        LookupStep::Found(destination) => Some(Ok(destination)),
        LookupStep::Failed(reason) => Some(Err(reason)),
    })
}

#[test]
fn the_engine_calls_udaddy() {
    let lab = Lab::take();
    for (family, size) in FAMILIES.into_iter().zip([101, 1024]) {
        let (mut half, server) = (Half::new(family(lab.host()), size), family(lab.guest()));
        let stock = lab
            .guest()
            .serve_on(Port::RdmaCm(PORT), &format!("udaddy -b {server} {}", half.arguments()));

        let service = SocketAddr::new(server, PORT);
        let found = [(); CONNECTIONS].map(|()| look_up(&mut half, service).unwrap());
        let qps = found.map(|destination| {
            assert_eq!((destination.address, destination.qkey), (server, QKey::RDMA_CM));
            let qp = half.open_datagram();
            half.send_to(&qp, destination);
            (qp, destination)
        });
        for (id, outcome) in half.complete(&[WorkKind::Send, WorkKind::Recv]) {
            let (_, destination) = qps.iter().find(|(qp, _)| qp.id() == id).unwrap();
            assert_eq!(outcome.sender.unwrap().with_key(QKey::RDMA_CM).qpn, destination.qpn);
            assert_eq!(outcome.immediate, Some(destination.qpn.get()));
        }
        half.finish(stock);
    }
}

#[test]
fn each_side_understands_that_the_other_has_no_datagram_service() {
    let lab = Lab::take();
    let (address, guest) = (lab.host().ipv4().into(), lab.guest());
    let mut half = Half::new(address, 100);
    let refusal = look_up(&mut half, SocketAddr::new(guest.ipv4().into(), PORT)).unwrap_err();
    assert_eq!(refusal, CloseReason::Rejected { reason: RejectReason::NO_LISTENER, depths: None });

    let stock = guest.spawn(&format!("udaddy -s {address}"));
    let sent = half.host.engine().counters().sent;
    half.until(|nic, _| (nic.backend().counters().sent > sent).then_some(()));
    let exit = stock.wait();
    // Status 1 of SIDR is "no such service".
    assert!(exit.stdout.contains("RDMA_CM_EVENT_UNREACHABLE, error: 1"), "{exit:?}");
}
