//! A rate limit, and DCQCN on a wire that marks every packet.

use core::time::Duration;

use keyway::roce::congestion::{Dcqcn, Rate, Settings};
use keyway::storage::FixedBuffers;
use keyway::{Access, Rc, Work};

use crate::fixed;
use crate::roce::{self, Tables, Wire};

static DCQCN: Dcqcn = Dcqcn::new(Rate::from_mbit_per_s(1000));

pub(crate) fn test() {
    let mut pair = roce::pair(roce::IPV4, [fixed!(Tables), fixed!(Tables)], Wire::new(0), |_| ());
    let [source, target] = fixed!(FixedBuffers<2, { 11 * 1024 }>).split();
    let [conn, _server] = pair.connect::<Rc>();
    let to = pair.server.nic.grant(&pair.server.pd, target, Access::WRITE).unwrap().remote();

    // Eleven packets have ten gaps, each of a little over a millisecond.
    let start = pair.link.now;
    pair.client.nic.set_rate_limit(conn.qp(), Some(Rate::from_mbit_per_s(8))).unwrap();
    pair.client.nic.post(conn.qp(), Work::write(source, to)).unwrap();
    let source = pair.client_done().into_buffer().unwrap();
    let paced = Duration::from_millis(10)..Duration::from_millis(11);
    assert!(paced.contains(&pair.link.now.since(start)), "the limit sets the pace");

    pair.client.nic.set_rate_limit(conn.qp(), None).unwrap();
    pair.client.nic.set_congestion(Settings::with_control(&DCQCN));
    pair.link.is_congested = true;
    pair.client.nic.post(conn.qp(), Work::write(source, to)).unwrap();
    pair.client_done().result.unwrap();
    let rate = pair.client.nic.rate(conn.qp()).unwrap();
    assert_eq!(rate, Some(Rate::from_mbit_per_s(500)), "one notification halves the rate");
}
