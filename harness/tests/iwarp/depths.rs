//! IRD and ORD: what goes on the wire, what each event reports, and what the data path allows.
//! `depths(a, b)` is an initiator depth (ORD) of `a`, and responder resources (IRD) of `b`.

use keyway::iwarp::{Cause, Config, Revision};
use keyway::{Access, CloseReason, Error, Event, Failure, Offer, RejectReason, Work};

use crate::script::*;
use crate::support::{MAX_RESOURCES, Side, config, converse, depths, join, zeros};

const ANY: u16 = 0x3FFF;

#[test]
fn two_engines_report_each_event_from_their_own_side() {
    // What the client and the server want; the request; what the client and the server have.
    let table = [
        [(8, 2), (16, 16), (2, 8), (8, 2), (2, 8)],
        [(8, 2), (1, 4), (2, 8), (4, 1), (1, 4)],
        [(3, 7), (16, 16), (4, 3), (3, 4), (4, 3)],
        [(5, 0), (9, 0), (0, 5), (0, 0), (0, 0)],
        [(700, 256), (300, 600), (256, 700), (512, 256), (256, 512)],
        [(u16::MAX, u16::MAX), (900, u16::MAX), (1024, 0x3FFE), (1024, 900), (900, 1024)],
    ];
    for row in table {
        let [calling, answering, asked, clients, servers] = row.map(|(ord, ird)| depths(ord, ird));
        let [mut client, mut server] = [Config::DEFAULT; 2].map(Side::new);
        let (conns, request) = join([&mut client, &mut server], [calling, answering], || 99);
        let reported = [request, client.depths(&conns[0]), server.depths(&conns[1])];
        assert_eq!(reported, [asked, clients, servers].map(Some), "{row:?}");
    }
}

#[test]
fn a_responder_reports_the_request_whole_and_answers_within_its_means() {
    // The IRD and ORD in the Request; the request's depths; those in the Reply; the connection's.
    let table = [
        ((2, 8), (2, 8), (8, 2), (2, 8)),
        ((0x2ABC, 0x1234), (0x2ABC, 0x1234), (32, 5000), (5000, 32)),
        ((ANY, 4), (ANY, 4), (4, ANY), (5000, 4)),
        ((4, ANY), (4, ANY), (ANY, 4), (4, 33)),
        ((ANY, ANY), (ANY, ANY), (ANY, ANY), (5000, 33)),
    ];
    for (request, asked, reply, agreed) in table {
        let mut side = Side::new(Config::DEFAULT);
        let request = side.called(&enhanced(REQUEST, 0, request.0, request.1)).unwrap();
        assert_eq!(request.terms().depths, Some(depths(asked.0, asked.1)));
        let conn = side.accept(request, depths(5000, 33));
        assert_eq!(side.said(), enhanced(REPLY, CRC, reply.0, reply.1));
        let conn = side.up(conn);
        assert_eq!(side.depths(&conn), Some(depths(agreed.0, agreed.1)));
        assert_eq!(side.nic.terms(&conn).unwrap().peer_offer, Some(depths(asked.0, asked.1)));
    }
}

#[test]
fn an_initiator_lowers_its_ord_and_raises_its_ird_to_fit_the_reply() {
    // The IRD and ORD in the Reply to an ORD of 5000 and an IRD of 5, offered as 4; the connection's depths.
    let table = [
        ((8, 2), (8, 2)),
        ((9000, 4), (5000, 4)),
        ((300, MAX_RESOURCES), (300, MAX_RESOURCES)),
        ((ANY, 1), (5000, 1)),
        ((7, ANY), (7, 5)),
    ];
    for (reply, agreed) in table {
        let mut side = Side::new(config(|config| config.peer_to_peer = None));
        let conn = side.dial(Offer::DEFAULT.depths(depths(5000, 5)));
        assert_eq!(side.said(), enhanced(REQUEST, CRC, 4, 5000));
        side.hear(&enhanced(REPLY, 0, reply.0, reply.1));
        let conn = side.up(conn);
        assert_eq!(side.depths(&conn), Some(depths(agreed.0, agreed.1)));
        assert_eq!(side.nic.terms(&conn).unwrap().peer_offer, Some(depths(reply.0, reply.1)));
    }
}

#[test]
fn a_reply_that_asks_for_too_much_is_terminated_and_reported() {
    let mut side = Side::new(Config::DEFAULT);
    let conn = side.replied(&enhanced(REPLY, 0, 3, MAX_RESOURCES + 1));
    assert_eq!(segments(&side.said()), [terminate(0x2006, &[0, 0])]);
    assert_eq!(side.down(conn).reason(), CloseReason::TooDeep(depths(3, MAX_RESOURCES + 1)));
}

#[test]
fn a_rejection_carries_the_depths_that_the_server_needs() {
    // The revision; what the server needs; what the client, which offers (8, 2), is told.
    let table = [
        (Revision::Two, Some(depths(0x2001, 5)), Some(depths(5, 0x2001))),
        (Revision::Two, None, Some(depths(8, 2))),
        (Revision::One, Some(depths(9, 5)), None),
    ];
    for (revision, needed, told) in table {
        let [mut client, mut server] = [config(|it| it.revision = revision); 2].map(Side::new);
        let conn = client.dial(Offer::DEFAULT.depths(depths(8, 2)));
        let request = server.called(&client.said()).unwrap();
        match needed {
            Some(needed) => server.nic.reject_needing(request, needed, b"no").unwrap(),
            None => server.nic.reject(request, b"no").unwrap(),
        }
        converse([&mut client, &mut server], || 1);
        let expected = CloseReason::Rejected { reason: RejectReason::APPLICATION, depths: told };
        assert_eq!(client.down(conn).reason(), expected);
    }
}

#[test]
fn revision_1_reports_no_depths_and_keeps_to_the_applications() {
    let mut client = Side::new(config(|config| config.revision = Revision::One));
    let mut server = Side::new(Config::DEFAULT);
    let (conns, asked) = join([&mut client, &mut server], [depths(3, 1), depths(1, 3)], || 99);
    assert_eq!([asked, client.depths(&conns[0]), server.depths(&conns[1])], [None; 3]);
    (0..5).for_each(|_| client.nic.post(conns[0].qp(), Work::read(zeros(0), SINK)).unwrap());
    let requests = client.said();
    assert_eq!(segments(&requests).len(), 3);
    server.hear(&requests);
    assert_eq!(segments(&server.said()), vec![tagged(2, SINK, &[]); 3]);
}

#[test]
fn reads_in_flight_stop_at_the_initiator_depth() {
    let (mut side, conn) = connected(Config::DEFAULT, depths(3, 1));
    (0..5).for_each(|_| side.nic.post(conn.qp(), Work::read(zeros(1), SINK)).unwrap());
    assert_eq!(segments(&side.said()), [1, 2, 3].map(|msn| read(msn, SINK, 1)));
    side.hear(&fpdu(&tagged(2, SINK, b"x")));
    assert_eq!(segments(&side.said()), [read(4, SINK, 1)]);

    let (mut side, conn) = connected(Config::DEFAULT, depths(0, 1));
    let refused = side.nic.post(conn.qp(), Work::read(zeros(1), SINK)).unwrap_err();
    assert_eq!(refused.why, Error::NoInitiatorDepth);
}

#[test]
fn a_peer_that_overruns_the_responder_resources_is_terminated() {
    // Three is served as four, since that is what Linux makes of it.
    for (resources, served) in [(0, 0), (1, 1), (3, 4), (8, 8)] {
        let (mut side, conn) = connected(Config::DEFAULT, depths(1, resources));
        let from = side.grant(zeros(1), Access::READ).remote();
        let burst = |msns: std::ops::Range<u32>| msns.flat_map(|msn| fpdu(&read(msn + 1, from, 1)));
        side.hear(&burst(0..served).collect::<Vec<_>>());
        assert_eq!(segments(&side.said()), vec![tagged(2, SINK, &[0]); served as usize]);
        side.hear(&burst(served..2 * served + 1).collect::<Vec<_>>());
        let failure = Failure::Protocol(Cause::STREAM_FAILURE);
        assert_eq!(side.events()[0], Event::Failed(conn.id(), failure));
    }
}
