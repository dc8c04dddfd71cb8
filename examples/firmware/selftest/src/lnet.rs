//! An LNet PUT, and a GET of the same bytes, both by RDMA and through loss.

use core::net::SocketAddrV4;
use core::num::NonZeroU64;

use keyway::lnet::{Address, Config, Done, Event, FixedTables, MESSAGE_SIZE, PORT, Step};
use keyway::storage::{Borrowed, FixedBuffers};

use crate::roce::{self, Roce, Tables, Wire};
use crate::{Buffer, Pair, Side, fixed, operations};

/// Too long to travel in a message.
const LEN: usize = 5000;

type Lnet = keyway::lnet::Lnet<Borrowed<'static, Buffer>>;
type LnetTables = FixedTables<Buffer, 1, 2>;
type Messages = FixedBuffers<8, MESSAGE_SIZE>;

fn node(
    side: &mut Side<Roce>,
    address: [u8; 4],
    tables: &'static mut LnetTables,
    messages: &'static mut Messages,
) -> Lnet {
    let config = Config::new(address.into(), NonZeroU64::MIN);
    let mut lnet = Lnet::new(&mut side.nic, config, tables.lend()).unwrap();
    messages.split().into_iter().for_each(|buffer| lnet.provide(buffer).unwrap());
    lnet
}

pub(crate) fn test() {
    let mut pair = roce::pair(roce::IPV4, [fixed!(Tables), fixed!(Tables)], Wire::new(10), |_| ());
    let mut near = node(&mut pair.client, roce::IPV4[0], fixed!(LnetTables), fixed!(Messages));
    let mut far = node(&mut pair.server, roce::IPV4[1], fixed!(LnetTables), fixed!(Messages));
    let [source, sink, page] = fixed!(FixedBuffers<3, LEN>).split();
    far.listen(&mut pair.server.nic, PORT).unwrap();

    // The server keeps the last PUT, and answers GETs from it.
    let mut page = Some(page);
    let mut next_event = |near: &mut Lnet| {
        pair.until(|Pair { client, server, link }| {
            while let Some(event) = far.poll(&mut server.nic, link.now) {
                match event {
                    Event::Put(request) => far.accept(request, page.take().unwrap()).unwrap(),
                    Event::Get(request) => far.reply(request, page.take().unwrap()).unwrap(),
                    Event::Done(done) => page = Some(done.buffer),
                    _ => {}
                }
            }
            near.poll(&mut client.nic, link.now)
        })
    };
    let moved = |event| match event {
        Event::Done(Done { result: Ok(LEN), buffer, .. }) => buffer,
        _ => panic!("a transfer failed"),
    };

    let dialled = near.connect(SocketAddrV4::new(roce::IPV4[1].into(), PORT)).unwrap();
    assert!(matches!(next_event(&mut near), Event::Up(_)));
    let Step::Up(peer) = near.advance(dialled) else { panic!("the peer is not up") };

    operations::fill(source, 6);
    near.put(&peer, Address::new(1, 2), source).unwrap();
    let source = moved(next_event(&mut near));
    near.get(&peer, Address::new(1, 2), sink).unwrap();
    assert!(moved(next_event(&mut near)) == source, "a GET finds what a PUT left");
}
