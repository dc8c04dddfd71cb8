//! An RDS datagram of two fragments, through loss.

use core::net::{IpAddr, Ipv4Addr};

use keyway::rds::{Config, Event, FixedTables, Rds, queue_len};
use keyway::storage::FixedBuffers;
use rand_xoshiro::Xoshiro128PlusPlus;
use rand_xoshiro::rand_core::SeedableRng;

use crate::roce::{self, Tables, Wire};
use crate::{Buffer, Pair, fixed, operations};

const LEN: usize = 5000;

const fn config(address: IpAddr) -> Config {
    let mut config = Config::new(address);
    (config.send_ring, config.recv_ring) = (2, 4);
    config
}

type RdsTables = FixedTables<Buffer, 1, 1, 2>;
type Rings = FixedBuffers<2, { config(IpAddr::V4(Ipv4Addr::UNSPECIFIED)).memory_len(1) }>;

pub(crate) fn test() {
    let mut pair = roce::pair(roce::IPV4, [fixed!(Tables), fixed!(Tables)], Wire::new(10), |_| ());
    let mut entropy = Xoshiro128PlusPlus::seed_from_u64(4);
    let [near_rings, far_rings] = fixed!(Rings).split();
    let [mut near, mut far] = [
        (&mut pair.client, fixed!(RdsTables), near_rings),
        (&mut pair.server, fixed!(RdsTables), far_rings),
    ]
    .map(|(side, tables, rings)| {
        Rds::open(&mut side.nic, &config(side.address), tables.lend(), rings, &mut entropy).unwrap()
    });
    let [near_queue, far_queue] = fixed!(FixedBuffers<2, { queue_len(2, LEN) }>).split();
    let (from, to) = (near.bind(4000, near_queue).unwrap(), far.bind(4001, far_queue).unwrap());

    let [text] = fixed!(FixedBuffers<1, LEN>).split();
    operations::fill(text, 5);
    near.send_to(&from, (pair.server.address, to.port()).into(), text).unwrap();
    let (message, result) = pair.until(|Pair { client, server, link }| {
        while far.poll(&mut server.nic, link.now).is_some() {}
        match near.poll(&mut client.nic, link.now)? {
            Event::Sent { message, result } => Some((message, result)),
            _ => None,
        }
    });
    assert_eq!(result, Ok(()));
    assert!(far.recv_from(&to).unwrap().bytes == message.buffer, "a datagram arrives whole");
    assert!(far.recv_from(&to).is_none(), "and once");
}
