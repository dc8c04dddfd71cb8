//! Service ID resolution (SIDR): one question and one answer, with no connection after them.

use core::net::SocketAddr;

use rand_core::Rng;

use super::Cm;
use super::connection::{ANSWER_DATA, Holder, LOOKUP_DATA, PrivateData};
use super::state::{Input, Stage};
use crate::backend::{Handle, Progress, Service};
use crate::roce::DropReason;
use crate::roce::transports::Transports;
use crate::storage::Storage;
use crate::wire::cm::SidrRep;
use crate::wire::roce::Gid;
use crate::{CloseReason, Destination, Dial, Error, QKey, Qpn};

impl<S: Storage> Cm<S> {
    pub(in crate::roce) fn lookup(
        &mut self,
        service: SocketAddr,
        dial: &Dial<'_>,
        transports: &mut Transports<S>,
        rng: &mut impl Rng,
    ) -> Result<Handle, Error> {
        PrivateData::check(dial.offer.private_data, LOOKUP_DATA)?;
        let (ix, _) = self.dial(Service::Ud, service, dial, transports, rng)?;
        Ok(self.connections.handle(ix))
    }

    pub(super) fn take_sidr_rep(
        &mut self,
        peer: Gid,
        rep: &SidrRep,
        transports: &mut Transports<S>,
    ) -> Result<(), DropReason> {
        let ix = self.named(peer, rep.request_id.get()).ok_or(DropReason::UnknownConnection)?;
        let waiting =
            self.opening(ix).filter(|(connection, _)| connection.state.stage() == Stage::SidrSent);
        let (_, handshake) = waiting.ok_or(DropReason::UnexpectedMessage)?;
        (handshake.qpn, handshake.qkey) = (Qpn::new(rep.qpn.get()), QKey(rep.qkey.get()));
        handshake.data.set_peers(&rep.private_data);
        self.apply(ix, rep.status.reject_reason().map_or(Input::SidrRep, Input::Rej), transports)
    }

    pub(in crate::roce) fn advance_lookup(
        &mut self,
        lookup: Handle,
        on_private_data: &mut dyn FnMut(&[u8]),
        transports: &mut Transports<S>,
    ) -> Result<Progress<Destination>, Error> {
        let (ix, connection, handshake) = self.held(lookup, Holder::Lookup)?;
        let progress = match handshake.ended {
            None => return Ok(Progress::Wait),
            // A lookup that is still held ends on this side's account only by being answered.
            Some(CloseReason::Local) => Progress::Up(Destination {
                marking: connection.marking,
                ..Destination::new(connection.peer.ip(), handshake.qpn, handshake.qkey)
            }),
            Some(reason) => Progress::Down(reason),
        };
        self.show_private_data(ix, on_private_data);
        self.let_go(ix, transports);
        Ok(progress)
    }

    pub(in crate::roce) fn cancel_lookup(
        &mut self,
        lookup: Handle,
        transports: &mut Transports<S>,
    ) -> Result<(), Error> {
        let (ix, ..) = self.held(lookup, Holder::Lookup)?;
        self.conclude(ix, Input::Close, transports);
        Ok(())
    }

    pub(in crate::roce) fn answer(
        &mut self,
        request: Handle,
        qp: Handle,
        private_data: &[u8],
        transports: &mut Transports<S>,
    ) -> Result<(), Error> {
        let (.., qp) = transports.device.peek_held(qp)?;
        PrivateData::check(private_data, ANSWER_DATA)?;
        let (ix, connection, handshake) = self.held(request, Holder::Request)?;
        handshake.qkey =
            qp.qkey().filter(|_| connection.service == Service::Ud).ok_or(Error::WrongState)?;
        handshake.qpn = qp.qpn;
        handshake.data.set_ours(private_data);
        self.conclude(ix, Input::Answer, transports);
        Ok(())
    }
}
