//! What a connection posts: receives, messages, READs and WRITEs.

use super::challenge::Demand;
use super::connection::{
    Connection, ConnectionState, Tag, WorkCounts, increment, receives_for, sends_for,
};
use super::context::Context;
use super::layout::{Layout, span};
use super::memory::Memory;
use super::transfer::{Stage, descriptor_in};
use super::{Address, Call, Errno, Ping, pair};
use crate::backend::MAX_INLINE;
use crate::invariant::{Expected, impossible};
use crate::op::{Kind, Recv};
use crate::state::{Rts, Takes};
use crate::storage::Storage;
use crate::table::{Ix, Spares};
use crate::transport::Carries;
use crate::wire::lnet::{Body, Descriptor, Handle, Header, Message, Operation, Order, PID};
use crate::{
    Access, Backend, Error, Inline, Limit, Nic, Piece, Qp, Rc, Refused, Remote, Table, Work,
};

/// The receives that a peer keeps for them (`IBLND_OOB_MSGS`).
const MAX_NOOPS: u16 = 2;
/// Every connection has its share of the buffers, so this does not happen.
const NO_BUFFER: Error = Error::TableFull(Table::Messages);

fn qp(state: &ConnectionState) -> Result<&Qp<Rc, Rts>, Error> {
    let ConnectionState::Up(up) = state else { return impossible().ok_or(Error::WrongState) };
    Ok(up.qp())
}

/// Posts `work`. A refusal has its buffer, if it had one.
fn post<B: Backend, T: Takes<K>, K: Kind>(
    nic: &mut Nic<B>,
    qp: &Qp<Rc, T>,
    work: Work<K, B::Buf>,
    tag: Tag,
) -> Result<(), Refused<Option<B::Buf>>>
where
    Rc: Carries<K>,
{
    let posted = nic.post(qp, work.tag(tag.pack()));
    posted.map_err(|refused| refused.map(|work| work.into_buffers().next()))
}

/// Posts all the receives of a connection of `depth`, but for those that transfers hold.
pub(super) fn post_receives<S: Storage, B: Backend<Buf = S::Buf>>(
    nic: &mut Nic<B>,
    qp: &Qp<Rc, impl Takes<Recv>>,
    (connection, spares): (Ix, &mut Spares<S>),
    counts: &mut WorkCounts,
    depth: u8,
) -> Result<(), Error> {
    while counts.receives < receives_for(depth).saturating_sub(counts.held) {
        let work = Work::recv(spares.take().expected().ok_or(NO_BUFFER)?);
        post(nic, qp, work, Tag { connection, transfer: None }).map_err(|refused| {
            spares.put(refused.back);
            refused.why
        })?;
        increment(&mut counts.receives);
    }
    Ok(())
}

/// A connection's context, with the NIC to post on.
pub(super) struct Sender<'a, S: Storage, B> {
    pub(super) cx: Context<'a, S>,
    pub(super) nic: &'a mut Nic<B>,
}

impl<S: Storage, B: Backend<Buf = S::Buf>> Sender<'_, S, B> {
    /// Posts all that the connection can. A refusal by the NIC must end it.
    pub(super) fn run(&mut self) -> Result<(), Error> {
        while let Some(ix) = self.cx.connection.backlog.first()
            && self.cx.connection.credits.open()
        {
            self.cx.transfer(ix)?.counted = true;
            self.cx.start(ix, Stage::Starting);
        }
        while self.has_room() && self.step()? {}

        self.replenish()?;
        self.ping_if_challenged()?;
        let Connection { credits, counts, last_sent, challenge, .. } = &*self.cx.connection;
        let keep_alive = self.cx.shared.keep_alive_of(self.cx.connection);
        let is_idle = last_sent.plus_nanos(keep_alive) <= self.cx.shared.now;
        let probes = counts.sends == 0 && (is_idle || challenge.demand == Some(Demand::Ack));
        if (credits.are_due() || probes) && counts.noops < MAX_NOOPS && self.has_room() {
            self.send(None, Body::Noop)?;
        }
        Ok(())
    }

    /// Sends the GET of `lctl ping`, for no bytes. Its handle names no transfer, so the REPLY is ignored.
    fn ping_if_challenged(&mut self) -> Result<(), Error> {
        let Connection { challenge, credits, counts, node, .. } = &mut *self.cx.connection;
        // With nothing on the send queue, there is a place and a buffer for it.
        if challenge.demand != Some(Demand::Ping) || !credits.can_send() || counts.sends > 0 {
            return Ok(());
        }
        challenge.demand = Some(Demand::Reply);
        let (to, from) = (node.nid, self.cx.shared.node.nid);
        let operation = Operation::Get { reply: Handle([0; 2]), address: Address::PING, len: 0 };
        let header = Header { to, from, to_pid: PID, from_pid: PID, operation };
        self.send(None, Body::Immediate { header, payload: &[] })
    }

    fn has_room(&self) -> bool {
        let Connection { counts, credits, .. } = &*self.cx.connection;
        counts.sends < sends_for(credits.depth())
    }

    /// Moves one transfer on, and says whether any could.
    fn step(&mut self) -> Result<bool, Error> {
        let Connection { free, credited, credits, counts, extended, .. } = &*self.cx.connection;
        let (extended, has_slot) = (*extended, credits.has_slot());
        let has_buffer = counts.staged < u16::from(credits.depth());
        let credited = credited.first().filter(|_| credits.can_send());
        for ix in free.first().into_iter().chain(credited) {
            let transfer = self.cx.transfer(ix)?;
            let is_immediate = transfer.is_immediate(extended);
            let can_start = has_buffer && (is_immediate || has_slot);
            let stage = match transfer.stage {
                Stage::Moving => self.move_bytes(ix)?,
                Stage::Closing => self.close(ix)?,
                Stage::Granting if has_buffer => self.grant(ix)?,
                Stage::Starting if can_start => self.request(ix, is_immediate)?,
                Stage::Answering if can_start => self.answer(ix, is_immediate)?,
                _ => continue,
            };
            self.cx.enter(ix, stage);
            return Ok(true);
        }
        Ok(false)
    }

    fn request(&mut self, ix: Ix, is_immediate: bool) -> Result<Stage, Error> {
        let cookie = self.cx.shared.cookie(ix);
        let handle = Handle([self.cx.shared.node.incarnation, cookie.0]);
        let is_pulled = self.cx.connection.is_pulled;
        let transfer = self.cx.transfer(ix)?;
        let (address, user_data, len) = (transfer.address, transfer.user_data, transfer.len);
        let is_put = transfer.call == Call::Put;
        // Only now is there a handle, so nothing can be answered before it has been asked.
        transfer.answer = (transfer.acknowledged && (is_put || is_immediate)).then_some(handle);
        let operation = match is_put {
            true => Operation::Put { ack: transfer.answer, address, user_data, len },
            false => Operation::Get { reply: handle, address, len },
        };
        // Any other source is pushed, and so is never granted to the peer.
        let is_whole = matches!(&transfer.memory, Memory::Held(all) if transfer.layout.covers(all));
        let after_sending = transfer.after_sending();
        let header = self.header(ix, operation)?;

        let mut room = [0; Layout::DESCRIPTOR_LEN];
        let (body, stage) = if is_immediate {
            (Body::Immediate { header, payload: &[] }, after_sending)
        } else if is_put {
            let source =
                (is_pulled && is_whole).then(|| self.describe(ix, Access::READ, &mut room));
            let source = source.and_then(Result::ok);
            (Body::PutReq { header, cookie, source }, Stage::AwaitingSink)
        } else {
            match self.describe(ix, Access::WRITE, &mut room) {
                Ok(sink) => (Body::GetReq { header, cookie, sink }, Stage::AwaitingDone),
                Err(why) => return self.give_up(ix, why, Stage::Ending),
            }
        };
        self.send(Some(ix), body).map(|()| stage)
    }

    fn grant(&mut self, ix: Ix) -> Result<Stage, Error> {
        let cookie = self.cx.transfer(ix)?.cookie.expected().ok_or(Error::WrongState)?;
        let (sink_cookie, mut room) = (self.cx.shared.cookie(ix), [0; Layout::DESCRIPTOR_LEN]);
        match self.describe(ix, Access::WRITE, &mut room) {
            Ok(sink) => self.send(Some(ix), Body::PutAck { cookie, sink_cookie, sink })?,
            Err(why) => return self.give_up(ix, why, Stage::Closing),
        }
        Ok(Stage::AwaitingDone)
    }

    /// Grants a transfer's memory to the peer, and describes it.
    fn describe<'r>(
        &mut self,
        ix: Ix,
        access: Access,
        room: &'r mut [u8],
    ) -> Result<Descriptor<'r>, Error> {
        let Connection { state, pd, max_fragments, .. } = &*self.cx.connection;
        let transfer = self.cx.shared.transfers.row_mut(ix).ok_or(Error::Unknown)?;
        transfer.layout.truncate(transfer.len);
        let layout = &transfer.layout;
        let fragments = layout.packed()?;
        Limit::Fragments.check(fragments.len(), *max_fragments)?;
        let Remote { address, rkey } =
            transfer.memory.open(self.nic, (qp(state)?, pd), layout, access)?;
        let fragments = fragments.iter().filter_map(|&run| run.at(address));
        Descriptor::new(rkey, fragments, room).map_err(|_| Error::OutOfBounds)
    }

    fn give_up(&mut self, ix: Ix, why: Error, next: Stage) -> Result<Stage, Error> {
        self.cx.transfer(ix)?.give_up(why);
        Ok(next)
    }

    /// Posts as many of a transfer's READs or WRITEs as the send queue has room for.
    fn move_bytes(&mut self, ix: Ix) -> Result<Stage, Error> {
        let Context { ix: owner, connection, shared } = &mut self.cx;
        let Connection { state, pd, counts, credits, .. } = &mut **connection;
        let (qp, tag) = (qp(state)?, Tag { connection: *owner, transfer: Some(ix) });
        let t = shared.transfers.row_mut(ix).ok_or(Error::Unknown)?;
        if t.errno.is_some() {
            return Ok(Stage::Closing);
        }
        let remote = descriptor_in(&t.message).expected().ok_or(Error::WrongState)?;
        let pulls = t.call == Call::Accept;

        // Our side is the source of each pair, whichever way the bytes go.
        let mut layout = t.layout;
        layout.truncate(t.len);
        let pairs = || pair(layout.fragments(), remote.fragments());
        let is_ping = matches!(t.memory, Memory::Ping);
        if !is_ping
            && pairs().nth(1).is_some()
            && let Err(why) = t.memory.share(self.nic, pd)
        {
            t.give_up(why);
            return Ok(Stage::Closing);
        }
        let room = sends_for(credits.depth()).saturating_sub(counts.sends);
        for pair in pairs().offsets(t.moved.into(), t.moved.into()).take(room.into()) {
            let there = Remote { address: pair.sink, rkey: remote.rkey() };
            let posted = if is_ping {
                let ping = Ping::of(shared.node.nid);
                let bytes = ping.get(span(pair.source, pair.len)).and_then(Inline::copy);
                post(self.nic, qp, Work::write(bytes.ok_or(Error::OutOfBounds)?, there), tag)
            } else if pulls {
                post(self.nic, qp, Work::read(t.memory.piece(pair), there), tag)
            } else {
                post(self.nic, qp, Work::write(t.memory.piece(pair), there), tag)
            };
            if let Err(Refused { why, back }) = posted {
                t.memory.restore(back);
                return Err(why);
            }
            t.moved = t.moved.saturating_add(pair.len);
            increment(&mut t.posted);
            increment(&mut counts.sends);
        }
        // A SEND is ordered after a WRITE, but can arrive before a READ has finished, so a pulled
        // PUT waits for its READs to complete.
        Ok(match (t.moved < t.len, pulls) {
            (true, _) => Stage::Moving,
            (false, true) => Stage::Reading,
            (false, false) => Stage::Closing,
        })
    }

    fn close(&mut self, ix: Ix) -> Result<Stage, Error> {
        let extended = self.cx.connection.extended;
        let transfer = self.cx.transfer(ix)?;
        let cookie = transfer.cookie.expected().ok_or(Error::WrongState)?;
        let status = transfer.errno.map_or(Ok(transfer.len), Err);
        let (body, stage) = match (transfer.call, status) {
            (Call::Put, _) => (Body::PutDone { cookie, status }, transfer.after_sending()),
            (Call::Reply, _) if transfer.is_large_reply => {
                (Body::PutDone { cookie, status }, Stage::Ending)
            }
            (Call::Accept, Ok(0)) => (Body::PutNak { cookie, status }, transfer.after_serving()),
            // Lustre takes any error for a fault of the path, and no match for no bytes.
            (Call::Accept, Err(Errno::NO_MATCH)) if !extended => {
                (Body::PutNak { cookie, status: Ok(0) }, Stage::Ending)
            }
            (Call::Accept, Err(_)) => (Body::PutNak { cookie, status }, Stage::Ending),
            _ => (Body::GetDone { cookie, status }, Stage::Ending),
        };
        if let (Call::Accept, Ok(len)) = (transfer.call, status) {
            transfer.conclude(Ok(len));
        }
        self.send(Some(ix), body).map(|()| stage)
    }

    fn answer(&mut self, ix: Ix, is_immediate: bool) -> Result<Stage, Error> {
        let cookie = self.cx.shared.cookie(ix);
        let transfer = self.cx.transfer(ix)?;
        transfer.is_large_reply = !is_immediate;
        let handle = transfer.answer.take().expected().ok_or(Error::WrongState)?;
        let (len, match_bits) = (transfer.len, transfer.address.match_bits);
        let errno = transfer.errno.filter(|_| is_immediate);
        let operation = match transfer.call {
            Call::Accept => Operation::Ack { handle, match_bits, len, errno },
            _ => Operation::Reply { handle, len, errno },
        };
        let header = self.header(ix, operation)?;
        let (body, stage) = match is_immediate {
            true => (Body::Immediate { header, payload: &[] }, Stage::Ending),
            false => (Body::PutReq { header, cookie, source: None }, Stage::AwaitingSink),
        };
        self.send(Some(ix), body).map(|()| stage)
    }

    fn header(&mut self, ix: Ix, operation: Operation) -> Result<Header, Error> {
        let (from, transfer) = (self.cx.shared.node.nid, self.cx.transfer(ix)?);
        Ok(Header { to: transfer.peer, from, to_pid: transfer.peer_pid, from_pid: PID, operation })
    }

    /// Posts the receives that have been freed. No credit may go back before that.
    fn replenish(&mut self) -> Result<(), Error> {
        let Context { ix, connection, shared } = &mut self.cx;
        let Connection { state, counts, credits, .. } = &mut **connection;
        post_receives(self.nic, qp(state)?, (*ix, &mut shared.spares), counts, credits.depth())
    }

    /// Sends a message with the credits that are owed. An immediate one takes its transfer's bytes.
    fn send(&mut self, owner: Option<Ix>, body: Body<'_>) -> Result<(), Error> {
        self.replenish()?;
        let Context { ix, connection, shared } = &mut self.cx;
        let Connection { state, counts, credits, node, last_sent, .. } = &mut **connection;
        let (from, returned) = (shared.node, credits.sending(body.costs_credit()));
        let message = Message { order: Order::Little, credits: returned, from, to: *node, body };
        let (qp, transfer) = (qp(state)?, owner.and_then(|ix| shared.transfers.row_mut(ix)));

        let mut small = [0; MAX_INLINE];
        let inline = message.emit(&mut small).and_then(|len| Inline::copy(small.get(..len)?));
        let work = if let Some(inline) = inline {
            Work::send(inline)
        } else {
            let mut buffer = shared.spares.take().expected().ok_or(NO_BUFFER)?;
            // Every message fits, and an impossible length would be refused below.
            let len = message.emit(&mut buffer).unwrap_or(usize::MAX);
            if let (Body::Immediate { .. }, Some(transfer)) = (body, &transfer)
                && let Some(payload) = buffer.get_mut(Message::PAYLOAD_AT..len)
            {
                match &transfer.memory {
                    Memory::Held(source) => transfer.layout.gather(source, payload),
                    Memory::Ping => transfer.layout.gather(&Ping::of(from.nid), payload),
                    Memory::Absent | Memory::Shared(_) | Memory::Open(_) => {}
                }
            }
            Work::send(Piece::part(buffer, ..len))
        };
        post(self.nic, qp, work, Tag { connection: *ix, transfer: owner }).map_err(|refused| {
            shared.spares.put(refused.back);
            refused.why
        })?;
        *last_sent = shared.now;
        counts.staged = counts.staged.saturating_add(inline.is_none().into());
        increment(&mut counts.sends);
        if let Some(transfer) = transfer {
            increment(&mut transfer.posted);
            if matches!(body, Body::PutReq { .. } | Body::GetReq { .. }) {
                transfer.has_slot = true;
                credits.take_slot();
            }
        } else {
            increment(&mut counts.noops);
        }
        Ok(())
    }
}
