//! The Ethernet layer.

use keyway::ethernet::{Answer, Interface};

use crate::board::{Entropy, Memory};

weighed! {
    <Interface>::new,
    <Interface>::receive::<Memory, Entropy>,
    <Interface>::transmit::<Memory, Entropy>,
    <Interface>::deadline::<Memory, Entropy>,
    Answer::write,
}

proved! {
    <Interface>::config, <Interface>::counters, <Interface>::link_deadline::<Memory, Entropy>,
    <keyway::ethernet::Subnet<core::net::Ipv4Addr>>::new,
    (|counters| counters.drops().last()) as fn(&keyway::ethernet::Counters) -> _,
}
