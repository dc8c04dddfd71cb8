//! A REQ that names the queue pair of a connection with Linux: forged, and after a real restart.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use keyway::roce::{DropReason, Integrity};
use keyway::state::Up;
use keyway::wire::U24;
use keyway::wire::cm::{self, IpHeader, PortSpace, Req, ServiceId};
use keyway::wire::roce::{Bth, Deth, Envelope, Header, Operation, Service};
use keyway::{
    Access, CloseReason, Conn, Dial, Disconnect, Event, Instant, Listener, Mtu, Offer, Psn, QKey,
    Qpn, Rc, WorkKind,
};
use keyway_harness::sim::Frame;
use keyway_platform::Host;

use super::{CONNECTIONS, Half, PORT};
use crate::support::{Direction, KEYWAY, Lab, Port};

fn gid(address: IpAddr) -> [u8; 16] {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
        IpAddr::V6(address) => address.octets(),
    }
}

fn forged_req(from: IpAddr, qpn: Qpn, to: IpAddr) -> Frame {
    let mut mad = [0; cm::MAD_LEN];
    let req = cm::emit::<Req>(1, &mut mad).unwrap();
    req.local_id = 1.into();
    req.service = ServiceId::new(PortSpace::TCP, PORT);
    req.qpn = U24::new(qpn.get());
    req.pkey = Bth::DEFAULT_PKEY.into();
    req.mtu.set_code(Mtu::B1024.code());
    req.path.local_gid = gid(from);
    req.path.remote_gid = gid(to);
    req.ip = IpHeader::new(SocketAddr::new(from, 1), to);
    let deth = Deth::new(QKey::MANAGEMENT, Qpn::MANAGEMENT);
    let datagram = Operation::Datagram { deth, immediate: None };
    let header = Header::new(Service::Ud, Qpn::MANAGEMENT, Psn::new(0), datagram);
    Frame::new(Envelope::new(from, to, 0), &header, &mad)
}

impl Half {
    /// Forges a REQ for each connection, and runs until the engine waits only for its keepalive.
    fn survive_forgery(&mut self, conns: &[Conn<Up>], listener: &Listener) {
        for conn in conns {
            let terms = self.host.nic().terms(conn).unwrap();
            let req = forged_req(terms.peer.ip(), terms.peer_qpn.unwrap(), terms.local.ip());
            // The probes are timed from when they leave.
            self.host
                .nic()
                .ingest(Instant::ZERO, &req.envelope, Integrity::Check, &req.bytes)
                .unwrap();
        }
        let is_idle = (0..1200).any(|_| {
            self.host.wait(Some(Duration::from_millis(100))).unwrap();
            self.host.timeout() > Some(Duration::from_secs(5))
        });
        assert!(is_idle, "{:?}", self.host.engine().counters());
        let nic = self.host.nic();
        assert!(nic.incoming(listener).is_none());
        while let Some(event) = nic.poll_event(&self.cq) {
            assert!(matches!(event, Event::Established(_)), "{event:?}");
        }
    }

    fn exchange_and_close(mut self, conns: [Conn<Up>; CONNECTIONS]) -> Self {
        self.send_on(&conns);
        self.complete(&[WorkKind::Send, WorkKind::Recv]);
        conns.into_iter().for_each(|conn| self.host.nic().discard(conn).unwrap());
        self
    }
}

#[test]
fn a_client_that_is_probed_shows_itself_alive_and_notices_nothing() {
    let lab = Lab::take();
    let address = lab.host().ipv4().into();
    let mut half = Half::new(address, 100);
    let listener = half.host.nic().listen(SocketAddr::new(address, PORT)).unwrap();
    let stock = lab.guest().spawn(&format!("ucmatose -p {PORT} -s {address} {}", half.arguments()));
    let conns = half.accept_all(&listener, 0);
    half.survive_forgery(&conns, &listener);
    half.exchange_and_close(conns).finish(stock);
}

#[test]
fn so_does_a_server() {
    let lab = Lab::take();
    let (address, server) = (lab.host().ipv4().into(), lab.guest().ipv4().into());
    let mut half = Half::new(address, 100);
    let listener = half.host.nic().listen(SocketAddr::new(address, PORT)).unwrap();
    let (stock, conns) = half.call_ucmatose(lab.guest(), server);
    half.complete(&[WorkKind::Recv]);
    half.survive_forgery(&conns, &listener);
    half.send_on(&conns);
    half.finish(stock);
}

#[test]
fn a_client_that_has_restarted_connects_at_its_first_try() {
    let lab = Lab::take();
    let (address, guest) = (lab.host().ipv4().into(), lab.guest());
    let mut half = Half::new(address, 100);
    let listener = half.host.nic().listen(SocketAddr::new(address, PORT)).unwrap();
    let client = format!("ucmatose -p {PORT} -s {address} {}", half.arguments());
    // A new rxe device numbers its queue pairs from the start again.
    let renew_device = || drop(guest.use_siw());

    renew_device();
    let first = guest.spawn(&client);
    let old = half.accept_all(&listener, 0);
    {
        let _cut = guest.lose(Direction::FromGuest, 100);
        first.interrupt();
        first.wait();
        renew_device();
    }
    let second = guest.spawn(&client);
    let new = half.accept_all(&listener, 0);
    for conn in old {
        let conn = half.host.nic().close(conn).unwrap();
        assert_eq!(conn.reason(), CloseReason::Stale);
    }
    while half.host.nic().poll(&half.cq).is_some() {}
    half.exchange_and_close(new).finish(second);
}

#[test]
fn a_dial_gets_past_linux_s_stale_connection_to_its_queue_pair() {
    let lab = Lab::take();
    let (guest, mut half) = (lab.guest(), Half::new(lab.host().ipv4().into(), 16));
    let server = SocketAddr::new(guest.ipv4().into(), PORT);
    let _stock = guest.serve_on(Port::RdmaCm(PORT), &format!("rping -s -P -a {}", server.ip()));
    let (qp, mut dial) = (half.open::<Rc>(Access::ALL), Dial::DEFAULT);
    dial.cm_retries = 7;
    let conn = half.host.nic().connect(qp, server, &dial).unwrap();
    let conn = half.host.establish(conn).unwrap();
    guest.run("until rdma resource show cm_id | grep -q 'state CONNECT '; do sleep 0.1; done");

    let cut = guest.lose(Direction::ToGuest, 100);
    let conn = half.host.nic().close(conn).unwrap();
    half.until(|nic, cq| nic.poll_event(cq).filter(|&it| it == Event::Releasable(conn.id())));
    drop(cut);
    let nic = half.host.nic();
    assert_eq!(nic.disconnect_status(&conn), Ok(Disconnect::Unanswered));
    while nic.poll(&half.cq).is_some() {}
    let qp = nic.release(conn).unwrap();
    let qp = nic.reset(qp).unwrap();
    let qp = nic.init(qp, Access::ALL).unwrap();
    let conn = nic.connect(qp, server, &Dial::DEFAULT).unwrap();
    let _conn = half.host.establish(conn).unwrap();
    // That was Linux's DREQ for the old connection.
    assert!(half.host.engine().counters().dropped(DropReason::UnknownConnection) > 0);
}

#[test]
fn the_verbs_backend_dials_again_when_it_is_rejected_as_stale() {
    let lab = Lab::take();
    let (address, guest) = (lab.host().ipv4().into(), lab.guest());
    let mut half = Half::new(address, 16);
    let listener = half.host.nic().listen::<Rc>(SocketAddr::new(address, PORT)).unwrap();
    // A new rxe device numbers its queue pairs from 16, so one of these requests is in the client's way.
    drop(guest.use_siw());
    let _held = Vec::from_iter((16..32).map(|qpn| {
        let (req, nic) = (forged_req(guest.ipv4().into(), Qpn::new(qpn), address), half.host.nic());
        nic.ingest(Instant::ZERO, &req.envelope, Integrity::Check, &req.bytes).unwrap();
        nic.incoming(&listener).unwrap()
    }));
    let _client = guest.spawn(&format!("'{KEYWAY}' --backend verbs rping -c -a {address}"));
    let (request, qp) =
        (half.until(|nic, _| nic.incoming(&listener)), half.open::<Rc>(Access::NONE));
    let conn = half.host.nic().accept(request, qp, &Offer::DEFAULT).unwrap();
    let _conn = half.host.establish(conn).unwrap();
    assert_eq!(half.host.engine().counters().dropped(DropReason::StaleConnection), 1);
}
