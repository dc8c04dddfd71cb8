//! A queue pair's READ depths and states.

use std::time::{Duration, Instant};

use keyway::state::{Init, Rts};
use keyway::{
    Access, Depths, Event, Inline, Mtu, Offer, Path, Psn, Qp, Rc, Requester, Responder, Work,
};
use keyway_platform::Host;

use super::{BNXT_RE, IRDMA_ROCE, IWARP, MLX5};
use crate::support::ends::{End, Ends, GUEST, on_each};

/// Each iWARP driver reports IRD and ORD in its own way.
#[test]
fn read_depths_on_iwarp_are_those_that_both_sides_offered() {
    on_each(&IWARP, || {
        // How many READs the client and the server each want outstanding. The other serves as many.
        for wanted in [[8, 0], [8, 4], [2, 16]] {
            let offers = [0, 1].map(|side| {
                Offer::DEFAULT.depths(Depths {
                    local_initiator_depth: wanted[side],
                    local_responder_resources: wanted[1 - side],
                })
            });
            let mut ends = Ends::new();
            let qps = ends.both().map(End::open);
            let conns = ends.join(qps, offers);
            let mut ends = [ends.client, ends.server];
            for side in [0, 1] {
                let depths = ends[side].nic().terms(&conns[side]).unwrap().depths.unwrap();
                let context = format!("side {side} of {wanted:?} has {depths:?}");
                assert_eq!(depths.local_initiator_depth, wanted[side], "{context}");
                // Intel serves as many as it can, whatever was offered.
                assert!(depths.local_responder_resources >= wanted[1 - side], "{context}");
            }
            for side in [0, 1].into_iter().filter(|&side| wanted[side] > 0) {
                let source = ends[1 - side].grant(b"read", Access::READ).remote();
                let reader = &mut ends[side];
                let sink = reader.buffer(&[0; 4]);
                reader.nic().post(conns[side].qp(), Work::read(sink, source)).unwrap();
                assert_eq!(&*reader.done().into_buffer().unwrap(), b"read");
            }
        }
    });
}

/// Takes the client's and the server's queue pair to RTS without the connection manager.
fn connect_by_hand(ends: &mut Ends, [client, server]: [Qp<Rc, Init>; 2]) -> [Qp<Rc, Rts>; 2] {
    let to_client = ends.client.nic().qpn(&client).unwrap();
    let to_server = ends.server.nic().qpn(&server).unwrap();
    [(&mut ends.client, client, to_server), (&mut ends.server, server, to_client)].map(
        |(end, qp, peer)| {
            let path = Path::new(GUEST.into(), peer, Psn::new(0), Mtu::B1024);
            let qp = end.nic().rtr(qp, Responder::new(path, 1)).unwrap();
            end.nic().rts(qp, Requester::new(Psn::new(0), 1)).unwrap()
        },
    )
}

fn post_receive(end: &mut End, qp: &Qp<Rc, Rts>) {
    let buffer = end.buffer(&[0]);
    end.nic().post(qp, Work::recv(buffer)).unwrap();
}

#[track_caller]
fn assert_delivered(ends: &mut Ends, byte: u8) {
    ends.client.done().result.unwrap();
    assert_eq!(*ends.server.done().into_buffer().unwrap(), [byte]);
}

/// Intel answers RESET with success, and stays in the error state.
#[test]
fn a_queue_pair_works_after_reset() {
    on_each(&[IRDMA_ROCE], || {
        let mut ends = Ends::new();
        let mut qps = ends.both().map(End::open);
        for round in 1..=3 {
            let [client, server] = connect_by_hand(&mut ends, qps);
            post_receive(&mut ends.server, &server);
            ends.client.nic().post(&client, Work::send(Inline::new(&[round]))).unwrap();
            assert_delivered(&mut ends, round);
            qps = [(&mut ends.client, client), (&mut ends.server, server)].map(|(end, qp)| {
                let failed = end.nic().fail(qp).unwrap();
                let reset = end.nic().reset(failed).unwrap();
                end.nic().init(reset, Access::ALL).expect("INIT was refused after the reset")
            });
        }
    });
}

/// ConnectX has no way into SQD. Intel and Broadcom have one, and never say that it has drained.
#[test]
fn a_send_queue_drains_and_resumes() {
    on_each(&[MLX5, IRDMA_ROCE, BNXT_RE], || {
        let mut ends = Ends::new();
        let qps = ends.both().map(End::open);
        let [client, server] = connect_by_hand(&mut ends, qps);
        post_receive(&mut ends.server, &server);
        post_receive(&mut ends.server, &server);
        // It is unsignalled, so the program has no completion that shows when it has finished.
        ends.client.nic().post(&client, Work::send(Inline::new(&[1])).unsignalled()).unwrap();
        assert_eq!(*ends.server.done().into_buffer().unwrap(), [1]);

        let client = ends.client.nic().drain(client).expect("the drain was refused");
        let event = ends.client.until(|end| end.host.nic().poll_event(&end.cq));
        assert_eq!(event, Event::Drained(client.id()));

        ends.client.nic().post(&client, Work::send(Inline::new(&[2]))).unwrap();
        let long_enough = Instant::now() + Duration::from_millis(150);
        ends.until(|Ends { server, .. }| {
            assert!(server.host.nic().poll(&server.cq).is_none(), "a drained queue sent");
            (Instant::now() > long_enough).then_some(())
        });
        let _running = ends.client.nic().resume(client).unwrap();
        assert_delivered(&mut ends, 2);
    });
}
