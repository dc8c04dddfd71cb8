//! Hosts that leave, and hosts whose programs are busy.

use std::os::fd::{AsFd, BorrowedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;
use std::{iter, thread};

use keyway::roce::Capacity;
use keyway::state::Pending;
use keyway::{
    Access, CloseReason, Conn, Dial, Event, Listener, Mtu, Offer, Piece, Rc, RejectReason, Step,
    Work,
};
use keyway_platform::{Buf, EngineHost, EngineNic, Error, Host, UdpLink};

use crate::{Side, connect, until};

impl Side {
    fn dial(&mut self, listener: &Listener) -> Conn<Pending> {
        let (config, nic) = (self.config(), self.host.nic());
        let qp = nic.open::<Rc>(&config, Access::NONE).unwrap();
        nic.connect(qp, listener.address(), &Dial::DEFAULT).unwrap()
    }

    fn count_events(&mut self, is_wanted: fn(&Event) -> bool) -> usize {
        iter::from_fn(|| self.host.nic().poll_event(&self.cq)).filter(is_wanted).count()
    }
}

#[test]
fn a_dropped_host_disconnects_unless_it_is_told_not_to() {
    for disconnects in [true, false] {
        let (client, mut server) = (&mut Side::new(true), Side::new(true));
        let [conn, _held] = connect(client, &mut server, Mtu::B4096);
        server.host.set_disconnect_on_drop(disconnects);
        drop(server);
        client.host.wait(Some(Duration::from_millis(100))).unwrap();
        let expected = if disconnects { CloseReason::Peer } else { CloseReason::Local };
        assert_eq!(client.host.nic().close(conn).unwrap().reason(), expected);
    }
}

#[test]
fn a_dropped_host_rejects_those_who_wait() {
    let (client, mut server) = (&mut Side::new(true), Side::new(true));
    let listener = server.host.nic().listen((server.address, 0).into()).unwrap();
    let conn = client.dial(&listener);
    let _held = until([client, &mut server], |[_, server]| server.host.nic().incoming(&listener));
    drop(server);
    until([client], |[client]| client.host.nic().poll_event(&client.cq));
    let Step::Down(conn) = client.host.nic().advance(conn) else { panic!("not down") };
    let reason = RejectReason::NO_LISTENER;
    assert_eq!(conn.reason(), CloseReason::Rejected { reason, depths: None });
}

#[test]
fn ten_thousand_dreqs_reach_a_peer_with_a_stock_buffer_and_no_offloads() {
    const CONNECTIONS: usize = 10_000;
    const AT_ONCE: usize = 50;
    let mut capacity = Capacity::default();
    capacity.queue_pairs = CONNECTIONS;
    let [mut client, mut server] = [(); 2].map(|()| Side::with_capacity(false, &capacity));
    let listener = server.host.nic().listen((server.address, 0).into()).unwrap();
    for _ in 0..CONNECTIONS / AT_ONCE {
        let (dialled, mut up) = ([(); AT_ONCE].map(|()| client.dial(&listener)), 0);
        until([&mut client, &mut server], |[_, server]| {
            let (config, nic) = (server.config(), server.host.nic());
            while let Some(request) = nic.incoming(&listener) {
                let qp = nic.open(&config, Access::NONE).unwrap();
                let _conn = nic.accept(request, qp, &Offer::DEFAULT).unwrap();
            }
            up += server.count_events(|event| matches!(event, Event::Established(_)));
            (up == AT_ONCE).then_some(())
        });
        for conn in dialled {
            assert!(matches!(client.host.nic().advance(conn), Step::Up(_)));
        }
    }

    let leaving = thread::spawn(|| drop(client));
    while !leaving.is_finished() {
        server.host.wait(Some(Duration::from_millis(10))).unwrap();
    }
    let mut closed = 0;
    until([&mut server], |[server]| {
        closed += server.count_events(|event| matches!(event, Event::Closed(_, CloseReason::Peer)));
        (closed == CONNECTIONS).then_some(())
    });
}

#[test]
fn a_busy_program_s_host_goes_on_answering() {
    let (mut client, mut server) = (Side::new(true), Side::new(true));
    let [from, at] = connect(&mut client, &mut server, Mtu::B4096);
    server.host.nic().post(at.qp(), Work::recv(Piece::empty())).unwrap();
    client.host.nic().post(from.qp(), Work::send(Piece::empty())).unwrap();
    // The work cannot end before the server has acknowledged.
    let sent = server.host.keep_alive_during(|| client.host.next_done(&client.cq).unwrap().result);
    assert!(sent.unwrap().is_ok() && server.poll().unwrap().result.is_ok());
}

#[test]
fn a_busy_program_s_host_sleeps_though_a_completion_is_unpolled_and_a_panic_is_passed_on() {
    let (client, server) = (&mut Side::new(true), &mut Side::new(true));
    let [from, _at] = connect(client, server, Mtu::B4096);
    client.host.nic().post(from.qp(), Work::recv(Piece::empty())).unwrap();
    let _closed = client.host.nic().close(from).unwrap();

    let mut counted = Counted(client, 0);
    let work = || {
        thread::sleep(Duration::from_millis(200));
        panic!("as planned")
    };
    let cause = catch_unwind(AssertUnwindSafe(|| counted.keep_alive_during(work))).unwrap_err();
    assert!(cause.downcast_ref::<&str>() == Some(&"as planned"));
    assert!(counted.1 < 100, "{} waits", counted.1);
}

/// A host that counts its waits.
struct Counted<'a>(&'a mut Side, u32);

impl AsFd for Counted<'_> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.host.as_fd()
    }
}

impl Host for Counted<'_> {
    type Backend = <EngineHost<UdpLink> as Host>::Backend;

    fn nic(&mut self) -> &mut EngineNic {
        self.0.host.nic()
    }

    fn alloc(&mut self, len: usize) -> Result<Buf<Self>, Error> {
        self.0.host.alloc(len)
    }

    fn wait(&mut self, limit: Option<Duration>) -> Result<(), Error> {
        self.1 += 1;
        self.0.host.wait(limit)
    }

    fn timeout(&mut self) -> Option<Duration> {
        self.0.host.timeout()
    }
}
