//! Asking which UD queue pair serves a port.

use std::net::SocketAddr;
use std::time::Duration;

use ffi::rdma_cm_event_type::*;
use keyway::backend::{Handle, Progress, Service};
use keyway::wire::cm::SidrStatus;
use keyway::{CloseReason, Destination, Dial, Error, Limit, QKey, Qpn};

use super::connection::{failure_of, patience, rejected, unmapped};
use super::sys::{CmEvent, CmId, Handshake, ffi};
use super::{Owner, Verbs};

/// The private data that goes with a lookup.
const QUESTION_DATA: u16 = 180;

pub(super) struct Lookup {
    id: CmId,
    patience: Duration,
    question: Handshake,
    /// All but the queue pair and its key.
    destination: Destination,
    progress: Progress<Destination>,
    reply: Option<Vec<u8>>,
}

impl Lookup {
    fn follow(&mut self, event: CmEvent) -> Result<(), CloseReason> {
        let status = u8::try_from(event.status).map(|code| SidrStatus { code });
        match (event.kind, status.ok().and_then(SidrStatus::reject_reason)) {
            (RDMA_CM_EVENT_ADDR_RESOLVED, _) => {
                self.id.resolve_route(self.patience).map_err(CloseReason::Error)
            }
            (RDMA_CM_EVENT_ROUTE_RESOLVED, _) => {
                self.id.connect(&self.question).map_err(CloseReason::Error)
            }
            (RDMA_CM_EVENT_ESTABLISHED, _) => {
                (self.destination.qpn, self.destination.qkey) =
                    (Qpn::new(event.qpn), QKey(event.qkey));
                (self.progress, self.reply) =
                    (Progress::Up(self.destination), Some(event.private_data));
                Ok(())
            }
            (RDMA_CM_EVENT_UNREACHABLE, Some(reason)) => {
                self.reply = Some(event.private_data);
                Err(rejected(reason))
            }
            _ => failure_of(&event).map_or(Ok(()), Err),
        }
    }
}

impl Verbs {
    pub(super) fn start_lookup(
        &mut self,
        service: SocketAddr,
        dial: &Dial<'_>,
    ) -> Result<Handle, Error> {
        self.port.require_infiniband()?;
        Limit::PrivateData.check(dial.offer.private_data.len(), QUESTION_DATA)?;
        let service = unmapped(service);
        let id = self.seek(Service::Ud, service, dial)?;
        let mut destination = Destination::new(service.ip(), Qpn::new(0), QKey(0));
        destination.marking = dial.marking;
        let key = id.key();
        let lookup = self.lookups.insert(Lookup {
            id,
            patience: patience(dial),
            question: Handshake::bare(0, dial.offer.private_data),
            destination,
            progress: Progress::Wait,
            reply: None,
        });
        self.owners.insert(key, Owner::Lookup(lookup));
        Ok(lookup)
    }

    pub(super) fn lookup_event(&mut self, lookup: Handle, event: CmEvent) {
        if let Ok(lookup) = self.lookups.get_mut(lookup)
            && lookup.progress == Progress::Wait
        {
            if let Err(reason) = lookup.follow(event) {
                lookup.progress = Progress::Down(reason);
            }
            self.news |= lookup.progress != Progress::Wait;
        }
    }

    pub(super) fn lookup_progress(
        &mut self,
        handle: Handle,
        on_private_data: &mut dyn FnMut(&[u8]),
    ) -> Progress<Destination> {
        if self.lookups.get(handle).is_ok_and(|lookup| lookup.progress == Progress::Wait) {
            return Progress::Wait;
        }
        let ended = self.end_lookup(handle).map(|lookup| {
            lookup.reply.inspect(|reply| on_private_data(reply));
            lookup.progress
        });
        ended.unwrap_or_else(|error| Progress::Down(CloseReason::Error(error)))
    }

    pub(super) fn end_lookup(&mut self, handle: Handle) -> Result<Lookup, Error> {
        let lookup = self.lookups.remove(handle)?;
        self.owners.remove(&lookup.id.key());
        Ok(lookup)
    }
}
