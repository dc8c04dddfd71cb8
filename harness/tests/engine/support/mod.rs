//! What the topics share.

pub(crate) mod cm;
pub(crate) mod loans;
pub(crate) mod mutate;
pub(crate) mod rig;
pub(crate) mod script;
pub(crate) mod traffic;

use std::net::IpAddr;
use std::ops::Range;

use keyway::state::{Init, Rts};
use keyway::{Mtu, Path, Psn, Qp, Qpn, Rc, Recovery, Requester, Responder};
use keyway_harness::sim::SimNic;

pub(crate) type Buf = Box<[u8]>;

/// The seeds `0..count`, or those in `KEYWAY_SEEDS`, such as `17..18`. A failure prints the last.
pub(crate) fn seeds(count: u64) -> impl Iterator<Item = u64> {
    let chosen = std::env::var("KEYWAY_SEEDS").ok().map(|text| -> Range<u64> {
        let (start, end) = text.split_once("..").expect("KEYWAY_SEEDS is START..END");
        start.parse().unwrap()..end.parse().unwrap()
    });
    chosen.unwrap_or(0..count).inspect(|seed| println!("seed {seed}"))
}

/// The address of host `number`.
pub(crate) fn address(number: u8, is_ipv6: bool) -> IpAddr {
    if is_ipv6 {
        [0x2001, 0xDB8, 0, 0, 0, 0, 0, number.into()].into()
    } else {
        [192, 0, 2, number].into()
    }
}

pub(crate) fn zeros(len: usize) -> Buf {
    vec![0; len].into()
}

/// Bytes that are never zero, and do not repeat at any MTU.
pub(crate) fn pattern(len: usize) -> Buf {
    (1..=251).cycle().take(len).collect()
}

/// What an RC queue pair is connected with by hand.
#[derive(Clone, Copy)]
pub(crate) struct Wiring {
    pub(crate) mtu: Mtu,
    pub(crate) send_psn: Psn,
    pub(crate) receive_psn: Psn,
    pub(crate) depth: u16,
    pub(crate) recovery: Recovery,
}

impl Wiring {
    pub(crate) fn connect(
        &self,
        nic: &mut SimNic,
        qp: Qp<Rc, Init>,
        peer: IpAddr,
        qpn: Qpn,
    ) -> Qp<Rc, Rts> {
        let path = Path::new(peer, qpn, self.receive_psn, self.mtu);
        let qp = nic.rtr(qp, Responder::new(path, self.depth)).unwrap();
        let mut requester = Requester::new(self.send_psn, self.depth);
        requester.recovery = self.recovery;
        nic.rts(qp, requester).unwrap()
    }
}
