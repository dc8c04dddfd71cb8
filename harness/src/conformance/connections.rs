//! Making and ending connections.

use keyway::state::{Down, Failed};
use keyway::{
    Access, CloseReason, Conn, Depths, Dial, Error, Event, Failure, Inline, Offer, Piece, Qp,
    QpConfig, Rc, RejectReason, RnrRetries, Work,
};
use keyway_platform::Host;

use super::side::{Side, pattern, why};
use super::{Device, Need};

/// Whether the server's driver overrides its offer of responder resources.
fn raises_depth<H: Host>(s: &mut Side<'_, H>) -> bool {
    let raises = matches!(s.server.device, Device::Siw | Device::Irdma | Device::Cxgb4);
    s.departs(raises && !s.infiniband, "the server serves as many READs as its client asks for")
}

/// Whether a side knows only the depths that it offered itself.
fn depths_go_unreported<H: Host>(s: &mut Side<'_, H>) -> bool {
    let unreported = [s.client, s.server].iter().any(|side| side.lacks(Need::AgreedDepths));
    s.departs(unreported, Need::AgreedDepths.lack())
}

/// On RoCE private data arrives padded with zeros.
#[track_caller]
pub(super) fn assert_padded(arrived: &[u8], sent: &[u8]) {
    let padding = arrived.strip_prefix(sent).unwrap_or_else(|| panic!("{arrived:?}"));
    assert!(padding.iter().all(|&byte| byte == 0), "{arrived:?}");
}

/// Checks why a request was rejected. iWARP has no reasons.
#[track_caller]
fn assert_rejected<H: Host>(s: &Side<'_, H>, conn: &Conn<Down>, expected: RejectReason) {
    let CloseReason::Rejected { reason, .. } = conn.reason() else { panic!("{conn:?}") };
    assert!(reason == expected || !s.infiniband, "{reason}");
}

#[track_caller]
fn release<H: Host>(s: &mut Side<'_, H>, conn: Conn<Down>) -> Qp<Rc, Failed> {
    s.await_event(Event::Releasable(conn.id()));
    let status = s.nic().disconnect_status(&conn).unwrap();
    let may_not_say = s.nic().limits().mtu.is_none() && status == keyway::Disconnect::Unknown;
    assert!(status == keyway::Disconnect::Clean || may_not_say, "{status:?}");
    s.nic().release(conn).unwrap()
}

pub(super) fn private_data_and_terms_cross<H: Host>(s: &mut Side<'_, H>) {
    let depths = |local_initiator_depth, local_responder_resources| Depths {
        local_initiator_depth,
        local_responder_resources,
    };
    let (question, answer) = (pattern(1, 56), pattern(2, 196));
    let is_intel_iwarp = s.server.device == Device::Irdma && !s.infiniband;
    let untold = s.departs(is_intel_iwarp, "irdma does not tell a server what its client asks for")
        || s.server.lacks(Need::AgreedDepths);
    let qp = s.open::<Rc>(s.config());
    let (listener, address) = s.listen::<Rc>();
    let pending = if let Some(listener) = &listener {
        let request = s.request(listener);
        assert_padded(s.nic().private_data(&request), &question);
        let terms = *request.terms();
        assert_eq!((terms.local, terms.peer), (address, (s.link.peer_address, 4711).into()));
        assert_eq!(terms.depths, (!untold).then_some(depths(4, 8)));
        let mut offer = Offer::DEFAULT.private_data(&answer).depths(depths(16, 3));
        offer.peer_rnr_retries = RnrRetries::Limited(4);
        s.nic().accept(request, qp, &offer).unwrap()
    } else {
        let mut dial = Dial::new(Offer::DEFAULT.private_data(&question).depths(depths(8, 4)));
        (dial.source_port, dial.retries, dial.marking.traffic_class) = (4711, 5, 0x68);
        dial.offer.peer_rnr_retries = RnrRetries::Limited(5);
        s.nic().connect(qp, address, &dial).unwrap()
    };
    s.await_event(Event::Established(pending.id()));
    let (conn, data) = s.settle(pending);
    let conn = conn.unwrap();
    let terms = s.nic().terms(&conn).unwrap();
    if s.is_client {
        assert_padded(&data, &answer);
        assert_eq!((terms.local.port(), terms.peer), (4711, address));
    }
    // The server's three responder resources are lowered to a power of two.
    let served = if raises_depth(s) { 8 } else { 2 };
    let (agreed, rnr) = if s.is_client { (depths(served, 4), 4) } else { (depths(4, served), 5) };
    let mut reported = terms.depths.unwrap();
    if is_intel_iwarp && !s.is_client {
        // It serves as many as the device can.
        reported.local_responder_resources = reported.local_responder_resources.min(served);
    }
    if !depths_go_unreported(s) {
        assert_eq!(reported, agreed);
    } else if s.own().lacks(Need::AgreedDepths) {
        assert_eq!(reported, if s.is_client { depths(8, 4) } else { depths(16, 2) });
    }
    if s.infiniband {
        let recovery = terms.recovery.unwrap();
        assert_eq!(terms.marking.traffic_class, 0x68);
        assert_eq!((recovery.retries, recovery.rnr_retries), (5, RnrRetries::Limited(rnr)));
        let mtu = terms.mtu.unwrap().bytes().into();
        assert_eq!(s.swap([mtu]), [mtu]);
    }
    let mut peer = terms.peer;
    for (port, found) in [(peer.port(), Some(conn.id())), (0, Some(conn.id())), (1, None)] {
        peer.set_port(port);
        assert_eq!(s.nic().find_connection(peer), found);
    }
}

pub(super) fn no_read_is_posted_at_depth_zero<H: Host>(s: &mut Side<'_, H>) {
    let depth = if s.is_client { 16 } else { 0 };
    let qp = s.open::<Rc>(s.config());
    let conn = s.join(qp, &Dial::new(Offer::DEFAULT.depths(Depths::both(depth))));
    let (_region, remote) = s.share(&[0; 8], Access::ALL);
    let read = Work::read(s.zeros(8), remote);
    let (raised, unreported) = (raises_depth(s), depths_go_unreported(s));
    if !s.is_client || !raised && !unreported {
        assert_eq!(why(s.nic().post(conn.qp(), read)), Error::NoInitiatorDepth);
    } else if raised {
        s.perform(conn.qp(), read);
    }
    s.perform(conn.qp(), Work::write(Inline::new(&[1]), remote));
}

pub(super) fn a_rejection_carries_private_data<H: Host>(s: &mut Side<'_, H>) {
    let excuse = pattern(3, 148);
    match s.listen::<Rc>() {
        (Some(listener), _) => {
            let request = s.request(&listener);
            s.nic().reject(request, &excuse).unwrap();
        }
        (None, address) => {
            let qp = s.open::<Rc>(s.config());
            s.receives(&qp, 8, [0]);
            let pending = s.nic().connect(qp, address, &Dial::DEFAULT).unwrap();
            let (conn, data) = s.settle(pending);
            let conn = conn.unwrap_err();
            assert_rejected(s, &conn, RejectReason::APPLICATION);
            assert_padded(&data, &excuse);
            s.await_event(Event::Closed(conn.id(), conn.reason()));
            assert_eq!(s.done().result, Err(Failure::Flushed));
            let qp = release(s, conn);
            s.nic().destroy_qp(qp).unwrap();
        }
    }
}

pub(super) fn a_closed_port_rejects<H: Host>(s: &mut Side<'_, H>) {
    let (listener, address) = s.listen::<Rc>();
    if let Some(listener) = listener {
        s.nic().unlisten(listener).unwrap();
    }
    s.sync();
    if s.is_client {
        let qp = s.open::<Rc>(s.config());
        let pending = s.nic().connect(qp, address, &Dial::DEFAULT).unwrap();
        let conn = s.settle(pending).0.unwrap_err();
        assert_rejected(s, &conn, RejectReason::NO_LISTENER);
    }
}

/// The side that did not close calls nothing but `wait` until the other has its queue pair back.
pub(super) fn a_close_flushes_both_sides_and_the_queue_pair_is_reused<H: Host>(
    s: &mut Side<'_, H>,
) {
    let mut qp = s.open::<Rc>(s.config());
    for closes in [s.is_client, !s.is_client] {
        s.receives(&qp, 8, 0..3);
        let conn = s.join(qp, &Dial::DEFAULT);
        s.post(conn.qp(), Work::send(Inline::new(b"hello")));
        assert_eq!([(); 2].map(|()| s.success().0.len), [5, 5]);
        s.sync();
        let failed = if closes {
            let down = s.nic().close(conn).unwrap();
            assert_eq!(down.reason(), CloseReason::Local);
            let failed = release(s, down);
            s.sync();
            failed
        } else {
            s.sync();
            s.await_event(Event::Closed(conn.id(), CloseReason::Peer));
            let peer = s.link.peer_address;
            assert_eq!(s.nic().find_connection((peer, 0).into()), None);
            let down = s.nic().close(conn).unwrap();
            assert_eq!(down.reason(), CloseReason::Peer);
            release(s, down)
        };
        let refused = s.nic().reset(failed).unwrap_err();
        assert_eq!(refused.why, Error::InUse);
        let flushed = [(); 2].map(|()| s.done()).map(|done| (done.tag, done.result));
        assert_eq!(flushed, [1, 2].map(|tag| (tag, Err(Failure::Flushed))));
        let reset = s.nic().reset(refused.back).unwrap();
        qp = s.nic().init(reset, Access::ALL).unwrap();
    }
}

pub(super) fn both_sides_close_at_once<H: Host>(s: &mut Side<'_, H>) {
    let conn = s.connect();
    let down = s.nic().close(conn).unwrap();
    assert!(matches!(down.reason(), CloseReason::Local | CloseReason::Peer), "{down:?}");
    let qp = release(s, down);
    s.nic().destroy_qp(qp).unwrap();
}

pub(super) fn an_abandoned_request_never_comes_up<H: Host>(s: &mut Side<'_, H>) {
    let qp = s.open::<Rc>(s.config());
    s.receives(&qp, 8, [0]);
    match s.listen::<Rc>() {
        (None, address) => {
            let pending = s.nic().connect(qp, address, &Dial::DEFAULT).unwrap();
            s.sync();
            assert_eq!(s.nic().close(pending).unwrap().reason(), CloseReason::Local);
            s.idle();
            s.sync();
        }
        (Some(listener), _) => {
            let request = s.request(&listener);
            s.sync();
            s.sync();
            let pending = s.nic().accept(request, qp, &Offer::DEFAULT).unwrap();
            let conn = s.settle(pending).0.unwrap_err();
            assert!(matches!(conn.reason(), CloseReason::Rejected { .. }), "{conn:?}");
        }
    }
    assert_eq!(s.done().result, Err(Failure::Flushed));
}

pub(super) fn a_discarded_connection_gives_its_work_back<H: Host>(s: &mut Side<'_, H>) {
    let cq = s.nic().create_cq().unwrap();
    let qp = s.open::<Rc>(QpConfig::new(&s.pd, if s.is_client { &cq } else { &s.cq }));
    s.receives(&qp, 8, [0]);
    let conn = s.join(qp, &Dial::DEFAULT);
    if !s.is_client {
        return s.await_event(Event::Closed(conn.id(), CloseReason::Peer));
    }
    s.nic().discard(conn).unwrap();
    let done = s.done_on(&cq);
    assert_eq!((done.result, done.buffers.count()), (Err(Failure::Flushed), 1));
    // The queue is free once the queue pair is, and no event says when that is.
    let mut cq = Some(cq);
    s.watch(|s| {
        assert_eq!(s.nic().poll_event(cq.as_ref().unwrap()), None);
        cq = s.nic().destroy_cq(cq.take().unwrap()).err().map(|refused| refused.back);
        cq.is_none()
    });
}

/// Each side sleeps with no limit, while the other takes its time.
pub(super) fn the_blocking_helpers_wake<H: Host>(s: &mut Side<'_, H>) {
    const ROUNDS: u64 = 50;
    let qp = s.open::<Rc>(s.config());
    s.receives(&qp, 0, 0..ROUNDS);
    let pending = match s.listen::<Rc>() {
        (None, address) => {
            s.idle();
            s.nic().connect(qp, address, &Dial::DEFAULT).unwrap()
        }
        (Some(listener), _) => {
            let request = s.host.next_request(&listener).unwrap();
            s.idle();
            s.nic().accept(request, qp, &Offer::DEFAULT).unwrap()
        }
    };
    let conn = s.host.establish(pending).unwrap();
    for round in 0..ROUNDS {
        let send =
            |s: &mut Side<'_, H>| s.post(conn.qp(), Work::send(Piece::empty()).unsignalled());
        if s.is_client {
            send(s);
        }
        let done = s.host.next_done(&s.cq).unwrap();
        assert_eq!((done.tag, done.result.is_ok()), (round, true));
        if !s.is_client {
            send(s);
        }
    }
}
