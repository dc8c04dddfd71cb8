//! LNet, inside the RoCE packets that carry it.

use keyway::lnet::{Address, Errno, Fragment, MESSAGE_SIZE};
use keyway::wire::lnet::{
    Body, Cookie, Descriptor, Handle, Header, Message, Operation, Order, PID, Terms,
};

use super::roce::{Cargo, tamper_with_cargo};
use crate::context::Context;
use crate::edit::{edit, put};
use crate::links::packets::Datagram;

pub(crate) fn tamper(packet: &mut Datagram, past: &[Datagram], cx: &mut Context<'_>) -> bool {
    let to = packet.to;
    tamper_with_cargo(packet, past, cx, |cargo, bytes, donor, cx| {
        let message = Message::parse(bytes).ok().filter(|_| !cx.input.one_in(3));
        if let Some(forged) = message.and_then(|message| forge(message, donor, cx)) {
            *bytes = forged;
        } else if cargo == Cargo::Refusal {
            edit(bytes, 4..24, (to, donor), cx);
        } else {
            edit(bytes, cx.input.pick(&[0, 48, 48, 120])..160, (to, donor), cx);
            if cargo == Cargo::Message && !cx.input.one_in(8) {
                let len = bytes.len() as u32;
                put(bytes, 8, &len.to_le_bytes());
            }
        }
    })
}

/// The live parts of messages.
struct Parts<'a> {
    header: Header,
    cookie: Cookie,
    memory: Option<Descriptor<'a>>,
}

impl<'a> Parts<'a> {
    fn gather(&mut self, body: Body<'a>) {
        if let Body::Immediate { header, .. }
        | Body::PutReq { header, .. }
        | Body::GetReq { header, .. } = body
        {
            self.header.operation = header.operation;
        }
        (self.cookie, self.memory) = match body {
            Body::PutReq { cookie, source, .. } => (cookie, source.or(self.memory)),
            Body::GetReq { cookie, sink, .. } | Body::PutAck { sink_cookie: cookie, sink, .. } => {
                (cookie, Some(sink))
            }
            Body::PutNak { cookie, .. }
            | Body::PutDone { cookie, .. }
            | Body::GetDone { cookie, .. } => (cookie, self.memory),
            _ => return,
        };
    }
}

/// Any message in the place of `message`, made of its parts and those of `donor`.
fn forge(message: Message<'_>, donor: &[u8], cx: &mut Context<'_>) -> Option<Vec<u8>> {
    let operation = Operation::Get { reply: Handle([0; 2]), address: Address::PING, len: 48 };
    let (to, from) = (message.to.nid, message.from.nid);
    let header = Header { to, from, to_pid: PID, from_pid: PID, operation };
    let mut parts = Parts { header, cookie: Cookie(0), memory: None };
    let mut sources = [Message::parse(donor).unwrap_or(message), message];
    sources.rotate_left(cx.input.below(2));
    sources.into_iter().for_each(|source| parts.gather(source.body));

    let len = if cx.input.one_in(8) { cx.input.edge() } else { cx.size() as u32 };
    let Parts { mut header, cookie, memory } = parts;
    let (input, mut room) = (&mut cx.input, [0; 300 * Fragment::WIRE_LEN]);
    let (address, errno) = (Address::new(9, 9), input.one_in(4).then_some(Errno::IO));
    let handle = match header.operation {
        Operation::Put { ack, .. } => ack.unwrap_or(Handle([0; 2])),
        Operation::Get { reply: handle, .. }
        | Operation::Ack { handle, .. }
        | Operation::Reply { handle, .. } => handle,
    };
    header.operation = input.pick(&[
        header.operation,
        Operation::Put { ack: Some(handle), address, user_data: 0, len },
        Operation::Get { reply: handle, address, len },
        Operation::Ack { handle, match_bits: 9, len, errno },
        Operation::Reply { handle, len, errno },
    ]);
    let sink = memory.filter(|_| input.flip()).or_else(|| {
        let (count, rkey) =
            (input.pick(&[1, 2, 9, 257]), memory.map_or(keyway::Rkey(0), |it| it.rkey()));
        let size = (len / count).max(1);
        let fragments = (0..count).filter_map(|index| Fragment::new((index * size).into(), size));
        Descriptor::new(rkey, fragments, &mut room).ok()
    })?;
    let status = errno.map_or(Ok(len), Err);
    let (queue_depth, fragments) =
        (input.pick(&[2, 1, 3, 0, 300]), input.pick(&[257, 1, 2, 0, 300]));
    let terms =
        Terms { queue_depth, fragments, message_size: input.pick(&[4096, 4096, 100, 4097]) };
    let body = match message.body {
        Body::ConnReq(_) => Body::ConnReq(terms),
        Body::ConnAck(_) => Body::ConnAck(terms),
        body => input.pick(&[
            body,
            Body::Noop,
            Body::Immediate { header, payload: &[] },
            Body::Immediate { header, payload: &[] },
            Body::PutReq { header, cookie, source: None },
            Body::PutReq { header, cookie, source: Some(sink) },
            Body::GetReq { header, cookie, sink },
            Body::PutAck { cookie, sink_cookie: cookie, sink },
            Body::PutNak { cookie, status },
            Body::PutDone { cookie, status },
            Body::GetDone { cookie, status },
        ]),
    };
    let mut forged = Message { body, order: input.pick(&[Order::Little, Order::Big]), ..message };
    match input.below(16) {
        0 | 1 => forged.credits = input.near(message.credits.into()) as u8,
        2 => forged.from.incarnation ^= 2,
        3 => forged.to.incarnation ^= 2,
        _ => {}
    }
    let mut bytes = vec![0; MESSAGE_SIZE];
    let len = forged.emit(&mut bytes)?;
    bytes.truncate(len);
    Some(bytes)
}
