//! The ICMP errors that the host sends for an address at which no engine runs.

use std::time::Duration;

use keyway::state::{Init, Rts};
use keyway::{
    Access, Destination, Dial, Failure, Mtu, Path, Piece, Psn, QKey, Qp, Qpn, Rc, Requester,
    Responder, Work,
};
use keyway_platform::{EngineHost, Host, Link, UdpLink};

use crate::{Side, address, until};

fn open(side: &mut Side) -> (Qp<Rc, Init>, Qpn) {
    let (config, nic) = (side.config(), side.host.nic());
    let qp = nic.open(&config, Access::NONE).unwrap();
    let qpn = nic.qpn(&qp).unwrap();
    (qp, qpn)
}

#[test]
fn a_peer_that_is_gone_is_known_with_no_timeout_but_after_its_last_acknowledgement() {
    let (client, mut server) = (&mut Side::new(true), Side::new(true));
    // Connected by hand, so that the peer leaves without a goodbye.
    let start = |side: &mut Side, qp, peer, qpn| -> Qp<Rc, Rts> {
        let (nic, path) = (side.host.nic(), Path::new(peer, qpn, Psn::new(7), Mtu::B1024));
        let qp = nic.rtr(qp, Responder::new(path, 1)).unwrap();
        nic.rts(qp, Requester::new(Psn::new(7), 1)).unwrap()
    };
    let ((from, from_qpn), (at, at_qpn)) = (open(client), open(&mut server));
    let from = start(client, from, server.address, at_qpn);
    let at = start(&mut server, at, client.address, from_qpn);
    server.host.nic().post(&at, Work::recv(Piece::empty())).unwrap();
    client.host.nic().post(&from, Work::send(Piece::empty())).unwrap();
    client.host.wait(Some(Duration::ZERO)).unwrap();
    assert!(until([&mut server], |[server]| server.poll()).result.is_ok());
    drop(server);

    client.host.nic().post(&from, Work::send(Piece::empty())).unwrap();
    let results = [(); 2].map(|()| until([client], |[client]| client.poll()).result.map(drop));
    assert_eq!(results, [Ok(()), Err(Failure::RetryExceeded)]);
    // On a busy machine one may run out before the error is read. Giving up takes seven or more.
    assert!(client.host.engine().counters().timeouts < 3);
}

#[test]
fn errors_about_one_peer_cost_another_nothing() {
    let (sender, receiver) = (&mut Side::new(true), &mut Side::new(true));
    let (from, at) = (sender.datagram_qp(), receiver.datagram_qp());
    let alive = Destination::new(receiver.address, receiver.host.nic().qpn(&at).unwrap(), QKey(1));
    let dead = Destination::new(address(), Qpn::new(99), QKey(1));
    // More than one system call takes, so that one ends on an error that the next must get past.
    for number in 0..30 {
        receiver.host.nic().post(&at, Work::recv(Box::<[u8]>::from([0]))).unwrap();
        for to in [alive, dead] {
            sender.host.nic().post(&from, Work::send_to(Box::<[u8]>::from([number]), to)).unwrap();
        }
    }
    for number in 0..30 {
        let done = until([sender, receiver], |[_, receiver]| receiver.poll());
        assert_eq!(*done.into_buffer().unwrap(), [number]);
    }
    assert_eq!(sender.host.link().counters().refused, 0);

    // An error that is left in the queue would keep the descriptor ready for ever.
    until([sender], |[sender]| sender.host.timeout().is_none().then_some(()));
    let watched = &mut [rustix::event::PollFd::new(&sender.host, rustix::event::PollFlags::IN)];
    assert_eq!(rustix::event::poll(watched, Some(&Default::default())), Ok(0));
}

#[test]
fn a_dial_goes_on_until_its_server_has_started() {
    let (client, late) = (&mut Side::new(true), address());
    let (qp, _) = open(client);
    let _pending = client.host.nic().connect(qp, (late, 1).into(), &Dial::DEFAULT).unwrap();
    until([client], |[client]| (client.host.engine().counters().sent == 2).then_some(()));

    let mut server = EngineHost::new(UdpLink::bind(late).unwrap()).unwrap();
    let listener = server.nic().listen::<Rc>((late, 1).into()).unwrap();
    let _request = until([client], |_| {
        server.wait(Some(Duration::ZERO)).unwrap();
        server.nic().incoming(&listener)
    });
}
