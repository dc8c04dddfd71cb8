//! UC through the CM, and UD through a lookup.

use core::net::SocketAddr;

use keyway::state::Rts;
use keyway::storage::FixedBuffers;
use keyway::{Dial, LookupStep, Piece, QKey, Qp, Uc, Ud, Work};

use crate::roce::{self, Roce, Tables, Wire};
use crate::{Side, fixed, operations};

fn open_ud(side: &mut Side<Roce>) -> Qp<Ud, Rts> {
    let (qp, psn) = (side.nic.open(&side.config(), QKey::RDMA_CM).unwrap(), side.nic.random_psn());
    let qp = side.nic.rtr(qp, ()).unwrap();
    side.nic.rts(qp, psn).unwrap()
}

pub(crate) fn test() {
    let mut pair = roce::pair(roce::IPV4, [fixed!(Tables), fixed!(Tables)], Wire::new(0), |_| ());
    let [source, sink] = fixed!(FixedBuffers<2, 2500>).split();

    let [client, server] = pair.connect::<Uc>();
    operations::fill(source, 3);
    pair.server.nic.post(server.qp(), Work::recv(sink)).unwrap();
    pair.client.nic.post(client.qp(), Work::send(source).immediate(9)).unwrap();
    let (source, received) = (pair.client_done().into_buffer().unwrap(), pair.server_done());
    assert_eq!(received.result.unwrap().immediate, Some(9));
    let sink = received.into_buffer().unwrap();
    assert!(source == sink, "a UC message arrives whole");

    let (client, server) = (open_ud(&mut pair.client), open_ud(&mut pair.server));
    let listener = pair.server.nic.listen(SocketAddr::new(pair.server.address, 7471)).unwrap();
    let mut lookup = pair.client.nic.lookup(listener.address(), &Dial::DEFAULT).ok();
    let request = pair.until(|pair| pair.server.nic.incoming(&listener));
    pair.server.nic.answer(request, &server, &[]).unwrap();
    let to = pair.until(|pair| match pair.client.nic.advance_lookup(lookup.take()?, |_| ()) {
        LookupStep::Wait(again) => lookup.replace(again).and(None),
        LookupStep::Found(to) => Some(to),
        LookupStep::Failed(why) => panic!("no service: {why}"),
    });
    pair.server.nic.post(&server, Work::recv(sink)).unwrap();
    pair.client.nic.post(&client, Work::send_to(Piece::constant(b"hello"), to)).unwrap();
    let received = pair.server_done();
    let outcome = received.result.unwrap();
    assert_eq!(outcome.sender.map(|sender| sender.address), Some(pair.client.address));
    assert_eq!(&received.into_buffer().unwrap()[..outcome.len], b"hello");
}
