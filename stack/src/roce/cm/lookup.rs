//! Service ID resolution (SIDR): one question and one answer, with no connection after them.

use core::net::SocketAddr;

use rand_core::Rng;

use super::Cm;
use super::private_data::{ANSWER_DATA, LOOKUP_DATA};
use super::state::{Found, LookedUp, State};
use super::transitions::Input;
use crate::backend::{Handle, Progress, Service};
use crate::roce::DropReason;
use crate::roce::transports::Transports;
use crate::storage::Storage;
use crate::wire::cm::SidrRep;
use crate::wire::roce::Gid;
use crate::{CloseReason, Destination, Dial, Error, Limit, QKey, Qpn};

impl<S: Storage> Cm<S> {
    pub(in crate::roce) fn lookup(
        &mut self,
        service: SocketAddr,
        dial: &Dial<'_>,
        transports: &mut Transports<S>,
        rng: &mut impl Rng,
    ) -> Result<Handle, Error> {
        Limit::PrivateData.check(dial.offer.private_data.len(), LOOKUP_DATA)?;
        let ix = self.dial(Service::Ud, service, dial, None, transports, rng)?;
        Ok(self.connections.handle(ix))
    }

    pub(super) fn take_sidr_rep(
        &mut self,
        peer: Gid,
        rep: &SidrRep,
        transports: &mut Transports<S>,
    ) -> Result<(), DropReason> {
        let (ix, _) =
            self.named(peer, rep.request_id.get()).ok_or(DropReason::UnknownConnection)?;
        let found = Found { qpn: Qpn::new(rep.qpn.get()), qkey: QKey(rep.qkey.get()) };
        let answer = rep.status.reject_reason().map_or(Ok(found), Err);
        self.apply(ix, &Input::SidrRep(answer, &rep.private_data), transports)
    }

    pub(in crate::roce) fn advance_lookup(
        &mut self,
        lookup: Handle,
        on_private_data: &mut dyn FnMut(&[u8]),
        transports: &mut Transports<S>,
    ) -> Result<Progress<Destination>, Error> {
        let (ix, connection) = self.connections.find(lookup)?;
        let progress = match &connection.state {
            State::SidrSent(_) => return Ok(Progress::Wait),
            State::LookedUp(LookedUp::Unanswered) => Progress::Down(CloseReason::Unreachable),
            State::LookedUp(LookedUp::Answered(answer, data)) => {
                on_private_data(self.private_data.read(data));
                match *answer {
                    Ok(Found { qpn, qkey }) => Progress::Up(Destination {
                        marking: connection.marking,
                        ..Destination::new(connection.peer.ip(), qpn, qkey)
                    }),
                    Err(reason) => Progress::Down(CloseReason::Rejected { reason, depths: None }),
                }
            }
            _ => return Err(Error::Unknown),
        };
        self.conclude(ix, &Input::Close, transports).map(|()| progress)
    }

    pub(in crate::roce) fn cancel_lookup(
        &mut self,
        lookup: Handle,
        transports: &mut Transports<S>,
    ) -> Result<(), Error> {
        let (ix, connection) = self.connections.find(lookup)?;
        match connection.state {
            State::SidrSent(_) | State::LookedUp(_) => self.conclude(ix, &Input::Close, transports),
            _ => Err(Error::Unknown),
        }
    }

    pub(in crate::roce) fn answer(
        &mut self,
        request: Handle,
        qp: Handle,
        private_data: &[u8],
        transports: &mut Transports<S>,
    ) -> Result<(), Error> {
        let (.., qp) = transports.device.peek_held(qp)?;
        Limit::PrivateData.check(private_data.len(), ANSWER_DATA)?;
        let (ix, connection) = self.request(request)?;
        let qkey = qp.qkey().filter(|_| connection.is_lookup()).ok_or(Error::WrongState)?;
        let answer = Input::Answer(Ok(Found { qpn: qp.qpn, qkey }), private_data);
        self.conclude(ix, &answer, transports)
    }
}
