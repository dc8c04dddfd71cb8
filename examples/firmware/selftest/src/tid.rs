//! A TID WRITE, and a TID READ of the same bytes, through loss.

use keyway::roce::tid::{FixedTables, Settings};
use keyway::storage::FixedBuffers;
use keyway::{Access, Rc, Work};

use crate::roce::{self, Tables, Wire};
use crate::{fixed, operations};

const SEGMENT: u32 = 4096;
const SEGMENTS: u32 = 5;
const LEN: usize = (SEGMENTS * SEGMENT) as usize - 3;

type TidTables = FixedTables<1, 1, 2>;

pub(crate) fn test() {
    let mut pair = roce::pair(roce::IPV4, [fixed!(Tables), fixed!(Tables)], Wire::new(10), |_| ());
    let mut settings = Settings::DEFAULT;
    (settings.budget, settings.segment, settings.threshold) = (2 * SEGMENT, SEGMENT, SEGMENT);
    pair.client.nic.enable_tid(settings, fixed!(TidTables).lend()).unwrap();
    pair.server.nic.enable_tid(settings, fixed!(TidTables).lend()).unwrap();
    let [client, server] = pair.connect::<Rc>();
    pair.until(|pair| {
        (pair.client.nic.uses_tid(client.qp()) && pair.server.nic.uses_tid(server.qp()))
            .then_some(())
    });

    let [source, sink, shared] = fixed!(FixedBuffers<3, LEN>).split();
    let at = pair.server.nic.grant(&pair.server.pd, shared, Access::ALL).unwrap().remote();
    operations::fill(source, 7);
    pair.client.nic.post(client.qp(), Work::write(source, at)).unwrap();
    pair.client.nic.post(client.qp(), Work::read(sink, at)).unwrap();
    let [source, sink] = [(); 2].map(|()| pair.client_done().into_buffer().unwrap());
    assert!(source == sink, "a READ finds what a WRITE left");
    for side in [&pair.client, &pair.server] {
        assert_eq!(side.nic.backend().counters().tid_segments, SEGMENTS.into());
    }
}
