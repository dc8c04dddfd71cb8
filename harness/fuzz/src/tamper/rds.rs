//! RDS, inside the RoCE packets that carry it.

use keyway::wire::rds::{Cookie, Extensions, Header};
use zerocopy::FromBytes;

use super::roce::{Cargo, tamper_with_cargo};
use crate::context::Context;
use crate::edit::{edit, resize};
use crate::links::packets::Datagram;

pub(crate) fn tamper(packet: &mut Datagram, past: &[Datagram], cx: &mut Context<'_>) -> bool {
    let to = packet.to;
    tamper_with_cargo(packet, past, cx, |cargo, bytes, donor, cx| {
        let choice = cx.input.below(16);
        match (cargo, choice) {
            (Cargo::Message, 0) => *bytes = donor.to_vec(),
            (Cargo::Message, 1) => resize(bytes, cx),
            (Cargo::Message, 2..=5) => edit(bytes, 0..Header::LEN, (to, donor), cx),
            (Cargo::Message, _) => {}
            _ => return edit(bytes, 0..if cx.is_ipv6 { 52 } else { 28 }, (to, donor), cx),
        }
        let Ok((header, payload)) = Header::mut_from_prefix(bytes) else { return };
        let input = &mut cx.input;
        match choice {
            6 => header.sequence.set(input.near(header.sequence.get() as u32).into()),
            7 => header.ack.set(input.near(header.ack.get() as u32).into()),
            8 => header.sequence.set(u64::MAX - input.below(3) as u64),
            9 => header.ack.set(u64::MAX - input.below(3) as u64),
            10 => header.len.set(if input.flip() { input.edge() } else { payload.len() as u32 }),
            11 => header.credits = input.pick(&[0, 1, 255]),
            12 => header.flags.set_retransmitted(!header.flags.retransmitted()),
            13 => header.flags.set_map(!header.flags.map()),
            14 => {
                [header.source, header.destination] =
                    [(); 2].map(|()| input.pick(&[0, 4000, 9]).into())
            }
            15 => {
                let rkey = cx.place(to).0.rkey;
                let cookie = Some(Cookie { rkey, offset: cx.input.edge() });
                header.extensions = Extensions { rdma_done: Some(rkey), cookie }.to_bytes();
            }
            _ => {}
        }
        if !cx.input.one_in(32) {
            header.seal();
        }
    })
}
