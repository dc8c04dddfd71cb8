//! Finding the connection that a message is for.
//!
//! A message counts only if it comes from the connection's peer and names both of its IDs.

use rand_core::Rng;

use super::passive::{Asking, drop_reason};
use super::send::{Brief, Stranger};
use super::state::{Input, Stage};
use super::{Cm, MAX_EXTENSION};
use crate::backend::Service;
use crate::roce::DropReason;
use crate::roce::incoming::Verified;
use crate::roce::transports::Transports;
use crate::soft::Ix;
use crate::storage::Storage;
use crate::wire::cm::{
    self, Dreq, Ids, Message, Rej, RejectReason, Rep, Req, SidrReq, SidrStatus, Subject,
};
use crate::wire::roce::{Gid, Operation, TimeoutCode};
use crate::{QKey, Qpn};

/// Where a message came from.
#[derive(Clone, Copy)]
struct Origin {
    peer: Gid,
    transaction: u64,
}

impl<S: Storage> Cm<S> {
    #[cold]
    pub(in crate::roce) fn receive(
        &mut self,
        packet: &Verified<'_>,
        transports: &mut Transports<S>,
        rng: &mut impl Rng,
    ) -> Result<(), DropReason> {
        let Operation::Datagram { deth, .. } = packet.header.operation else {
            return Err(DropReason::WrongTransport);
        };
        if deth.qkey.get() != QKey::MANAGEMENT.0 {
            return Err(DropReason::WrongQKey);
        }
        let peer =
            transports.config.check_peer(packet.source).map_err(|_| DropReason::WrongSource)?;
        let (transaction, message) = cm::parse(packet.payload)?;
        let origin = Origin { peer, transaction };
        let (ids, input) = match message {
            Message::Req(req) => return self.receive_req(origin, req, transports, rng.next_u32()),
            Message::Rep(rep) => return self.receive_rep(origin, rep, transports),
            Message::Rej(rej) => return self.receive_rej(peer, rej, transports, rng.next_u32()),
            Message::Dreq(dreq) => return self.receive_dreq(origin, dreq, transports),
            Message::SidrReq(req) if cfg!(feature = "unreliable") => {
                return self.receive_sidr_req(origin, req, transports, rng.next_u32());
            }
            Message::SidrRep(rep) if cfg!(feature = "unreliable") => {
                return self.take_sidr_rep(peer, rep, transports);
            }
            Message::SidrReq(_) | Message::SidrRep(_) => return Err(DropReason::UnknownOpcode),
            Message::Rtu(rtu) => (rtu.ids, Input::Rtu),
            Message::Drep(drep) => (drep.ids, Input::Drep),
            Message::Mra(mra) => {
                let subject = if mra.subject.get() == Subject::REP.get() {
                    Subject::REP
                } else {
                    Subject::REQ
                };
                (
                    mra.ids,
                    Input::Mra(
                        subject,
                        TimeoutCode::new(mra.service_timeout.get()).min(MAX_EXTENSION),
                    ),
                )
            }
        };
        self.apply(
            self.identified(peer, ids).ok_or(DropReason::UnknownConnection)?,
            input,
            transports,
        )
    }

    /// The connection or lookup with `peer` to which this side gave the ID `local_id`.
    pub(super) fn named(&self, peer: Gid, local_id: u32) -> Option<Ix> {
        let ix = self.connections.by_wire_name(local_id)?;
        self.connections
            .get(ix)
            .is_some_and(|connection| (connection.local_id, connection.peer) == (local_id, peer))
            .then_some(ix)
    }

    /// The connection that a message with these IDs is for. The peer's is unknown until its REP.
    fn identified(&self, peer: Gid, ids: Ids) -> Option<Ix> {
        let ix = self.named(peer, ids.remote.get())?;
        let connection =
            self.connections.get(ix).filter(|connection| connection.service != Service::Ud)?;
        (connection.state.stage() == Stage::ReqSent || connection.remote_id == ids.local.get())
            .then_some(ix)
    }

    /// The connection that an earlier copy of this request made, and how far it has got.
    fn earlier_copy(&self, asking: &Asking<'_>) -> Option<(Ix, Stage)> {
        let mut known = self.with_peer_qp(asking.peer, asking.peer_qpn);
        let (ix, connection) =
            known.find(|(_, connection)| connection.remote_id == asking.remote_id)?;
        Some((ix, connection.state.stage()))
    }

    /// Answers a message that no connection will, with the IDs that it came with turned round.
    fn turn_away(&mut self, origin: Origin, ids: Ids, brief: Brief) {
        let ids = Ids { local: ids.remote, remote: ids.local };
        // With no room the peer hears nothing, and asks again.
        let _ = self.strangers.push_back(Stranger {
            peer: origin.peer,
            transaction: origin.transaction,
            ids,
            brief,
        });
    }

    fn receive_req(
        &mut self,
        origin: Origin,
        req: &Req,
        transports: &mut Transports<S>,
        random: u32,
    ) -> Result<(), DropReason> {
        let asking = Asking {
            peer: origin.peer,
            peer_qpn: Qpn::new(req.qpn.get()),
            remote_id: req.local_id.get(),
            transaction: origin.transaction,
            service: if req.remote.transport() == 0 { Service::Rc } else { Service::Uc },
            service_id: req.service,
            pkey: req.pkey.get(),
            ip: &req.ip,
            private_data: &req.private_data,
        };
        let taken = match self.earlier_copy(&asking) {
            Some((_, Stage::TimeWait)) => Err(RejectReason::STALE),
            Some((ix, _)) => {
                return self
                    .apply(ix, Input::RepeatedReq, transports)
                    .map_err(|_| DropReason::Duplicate);
            }
            None => self.take_req(&asking, req, transports, random),
        };
        taken.map_err(|reason| {
            self.turn_away(
                origin,
                Ids { local: req.local_id, remote: 0.into() },
                Brief::Rej(Subject::REQ, reason),
            );
            drop_reason(reason)
        })
    }

    fn receive_sidr_req(
        &mut self,
        origin: Origin,
        req: &SidrReq,
        transports: &Transports<S>,
        random: u32,
    ) -> Result<(), DropReason> {
        let asking = Asking {
            peer: origin.peer,
            peer_qpn: Qpn::MANAGEMENT,
            remote_id: req.request_id.get(),
            transaction: origin.transaction,
            service: Service::Ud,
            service_id: req.service,
            pkey: req.pkey.get(),
            ip: &req.ip,
            private_data: &req.private_data,
        };
        if self.earlier_copy(&asking).is_some() {
            return Err(DropReason::Duplicate);
        }
        self.admit(&asking, &transports.config, random).map(drop).map_err(|reason| {
            self.turn_away(
                origin,
                Ids { local: req.request_id, remote: 0.into() },
                Brief::SidrRep(SidrStatus::refusal(reason), req.service),
            );
            drop_reason(reason)
        })
    }

    fn receive_rep(
        &mut self,
        origin: Origin,
        rep: &Rep,
        transports: &mut Transports<S>,
    ) -> Result<(), DropReason> {
        let Some(ix) = self.identified(origin.peer, rep.ids) else {
            // Its sender can then free its queue pair now, not after all its resends.
            self.turn_away(origin, rep.ids, Brief::Rej(Subject::REP, RejectReason::INVALID_ID));
            return Err(DropReason::UnknownConnection);
        };
        self.take_rep(ix, rep, transports)
    }

    fn receive_rej(
        &mut self,
        peer: Gid,
        rej: &Rej,
        transports: &mut Transports<S>,
        random: u32,
    ) -> Result<(), DropReason> {
        let reason = RejectReason(rej.reason.get());
        let found = if rej.ids.remote.get() == 0 {
            self.opening_with(peer, rej.ids.local.get())
        } else {
            self.identified(peer, rej.ids)
        };
        let ix = found.ok_or(DropReason::UnknownConnection)?;
        if reason == RejectReason::INVALID_MTU && self.lower_mtu(ix, random).is_some() {
            return self.apply(ix, Input::RejOfMtu, transports);
        }
        self.apply(ix, Input::Rej(reason), transports)?;
        // A request's own private data stays, as the application may have yet to read it.
        if let Some((_, handshake)) =
            self.opening(ix).filter(|(_, handshake)| handshake.data.peers().is_none())
        {
            handshake.data.set_peers(&rej.private_data);
        }
        Ok(())
    }

    /// The request that a peer gives up on before it has learnt this side's ID. This scans the handshakes.
    fn opening_with(&self, peer: Gid, remote_id: u32) -> Option<Ix> {
        self.handshakes.iter().map(|(_, handshake)| handshake.connection).find(|&ix| {
            self.connections.get(ix).is_some_and(|connection| {
                let is_unanswered =
                    matches!(connection.state.stage(), Stage::ReqReceived | Stage::RepSent);
                is_unanswered && (connection.peer, connection.remote_id) == (peer, remote_id)
            })
        })
    }

    fn receive_dreq(
        &mut self,
        origin: Origin,
        dreq: &Dreq,
        transports: &mut Transports<S>,
    ) -> Result<(), DropReason> {
        let taken = self
            .identified(origin.peer, dreq.ids)
            .ok_or(DropReason::UnknownConnection)
            .and_then(|ix| {
                let qpn = self
                    .connections
                    .get(ix)
                    .and_then(|connection| connection.qp())
                    .and_then(|qp| transports.device.peek(qp));
                if qpn.is_none_or(|(_, qp)| qp.qpn.get() != dreq.remote_qpn.get()) {
                    return Err(DropReason::UnknownQp);
                }
                self.apply(ix, Input::Dreq, transports)?;
                self.connections.get_mut(ix).ok_or(DropReason::UnknownConnection)?.transaction =
                    origin.transaction;
                Ok(())
            });
        // The first DREP may have been lost, and the connection forgotten since.
        if matches!(taken, Err(DropReason::UnknownConnection | DropReason::UnexpectedMessage)) {
            self.turn_away(origin, dreq.ids, Brief::Drep);
        }
        taken
    }
}
