//! Listeners, and the requests that arrive at them.

use std::collections::VecDeque;
use std::net::SocketAddr;

use ffi::ibv_qp_state::{IBV_QPS_RTR, IBV_QPS_RTS};
use keyway::backend::{Handle, Service};
use keyway::{Error, Limit, QKey, Terms};

use super::connection::{note_terms, unmapped};
use super::state::State;
use super::sys::{CmEvent, CmId, Handshake, ffi};
use super::{Owner, Verbs};

/// Requests beyond this many waiting at one listener are rejected.
const BACKLOG: usize = 1024;
/// The private data that goes with any answer to a lookup.
const ANSWER_DATA: u16 = 136;

pub(super) struct Listener {
    id: CmId,
    service: Service,
    waiting: VecDeque<Request>,
}

/// Dropping it rejects it.
pub(super) struct Request {
    pub(super) id: CmId,
    pub(super) service: Service,
    pub(super) terms: Terms,
    pub(super) private_data: Vec<u8>,
}

impl Verbs {
    pub(super) fn open_port(
        &mut self,
        service: Service,
        address: SocketAddr,
    ) -> Result<(Handle, SocketAddr), Error> {
        if service != Service::Rc {
            self.port.require_infiniband()?;
        }
        let [mut address, mut bound] = [unmapped(address); 2];
        if let Some(own) = self.port.address {
            let any = address.ip().is_unspecified() && address.is_ipv4() == own.is_ipv4();
            if !any && address.ip() != own {
                return Err(Error::NoLocalAddress);
            }
            bound.set_ip(own);
        }
        let bound = crate::zone::for_nic(bound, bound.ip(), self.port.zone)?;
        let id = CmId::bound(&self.cm, service, bound)?;
        if !bound.ip().is_unspecified() && !self.port.owns(&id) {
            return Err(Error::NoLocalAddress);
        }
        id.listen()?;
        address.set_port(id.addresses()[0].ok_or(Error::NoLocalAddress)?.port());
        let key = id.key();
        let listener = self.listeners.insert(Listener { id, service, waiting: VecDeque::new() });
        self.owners.insert(key, Owner::Listener(listener));
        Ok((listener, address))
    }

    pub(super) fn close_port(&mut self, listener: Handle) -> Result<(), Error> {
        let listener = self.listeners.remove(listener)?;
        self.owners.remove(&listener.id.key());
        Ok(())
    }

    pub(super) fn listener_event(&mut self, listener: Handle, event: CmEvent) {
        let (Ok(listener), Some(id)) = (self.listeners.get_mut(listener), event.request) else {
            return;
        };
        let [Some(local), Some(peer)] = id.addresses() else { return };
        if !self.port.owns(&id) || listener.waiting.len() >= BACKLOG {
            return;
        }
        let (service, mut terms) = (listener.service, Terms::new(local, peer));
        let has_depths = !self.port.iwarp || self.port.quirks.request_has_depths;
        terms.depths = (service == Service::Rc && has_depths).then_some(event.depths);
        if service != Service::Ud
            && !self.port.iwarp
            && let [Ok((rtr, _)), Ok((rts, _))] =
                [IBV_QPS_RTR, IBV_QPS_RTS].map(|to| id.attributes(to))
        {
            note_terms(&mut terms, service, [&rtr, &rts]);
        }
        listener.waiting.push_back(Request {
            id,
            service,
            terms,
            private_data: event.private_data,
        });
        self.news = true;
    }

    pub(super) fn next_request(&mut self, listener: Handle) -> Option<(Handle, Terms)> {
        let request = self.listeners.get_mut(listener).ok()?.waiting.pop_front()?;
        let terms = request.terms;
        Some((self.requests.insert(request), terms))
    }

    pub(super) fn refuse_request(
        &mut self,
        request: Handle,
        private_data: &[u8],
    ) -> Result<(), Error> {
        let lookup = self.requests.get(request)?.service == Service::Ud;
        let most = if lookup { ANSWER_DATA } else { self.port.limits.reject_data };
        Limit::PrivateData.check(private_data.len(), most)?;
        // It fails only if the peer has given up already.
        let _ = self.requests.remove(request)?.id.reject(private_data);
        Ok(())
    }

    pub(super) fn answer_lookup(
        &mut self,
        request: Handle,
        qp: Handle,
        private_data: &[u8],
    ) -> Result<(), Error> {
        let (question, pair) = (self.requests.get(request)?, self.qps.get(qp)?);
        Limit::PrivateData.check(private_data.len(), ANSWER_DATA)?;
        if [question.service, pair.spec.service] != [Service::Ud; 2] || pair.state == State::Reset {
            return Err(Error::WrongState);
        } else if pair.settings.qkey != QKey::RDMA_CM {
            return Err(Error::Unsupported("rdma_cm answers only with the key `QKey::RDMA_CM`"));
        }
        question.id.accept(&Handshake::bare(pair.raw.number, private_data))?;
        self.requests.remove(request).map(drop)
    }
}
