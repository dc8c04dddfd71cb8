//! Finding and offering UD services (SIDR).

use core::net::SocketAddr;

use super::{Nic, consume};
use crate::backend::Progress;
use crate::state::Receiving;
use crate::{Dial, Error, InfiniBand, Lookup, LookupStep, Qp, Refused, Request, Ud};

/// # Datagram services
impl<B: InfiniBand> Nic<B> {
    /// Asks which UD queue pair serves `service`, with up to 180 bytes of private data.
    pub fn lookup(&mut self, service: SocketAddr, dial: &Dial<'_>) -> Result<Lookup, Error> {
        dial.check()?;
        self.0.lookup(service, dial).map(Lookup)
    }

    /// Checks whether a lookup has been answered, and shows `on_private_data` the answer's private data.
    pub fn advance_lookup(
        &mut self,
        lookup: Lookup,
        mut on_private_data: impl FnMut(&[u8]),
    ) -> LookupStep {
        match self.0.advance_lookup(lookup.0, &mut on_private_data) {
            Progress::Wait => LookupStep::Wait(lookup),
            Progress::Up(destination) => LookupStep::Found(destination),
            Progress::Down(reason) => LookupStep::Failed(reason),
        }
    }

    /// Abandons a lookup.
    pub fn cancel_lookup(&mut self, lookup: Lookup) -> Result<(), Refused<Lookup>> {
        consume(self.0.cancel_lookup(lookup.0), lookup)
    }

    /// Tells a peer that `qp` serves the port, with up to 136 bytes of private data.
    ///
    /// Linux takes the answer only if the queue pair's key is [`QKey::RDMA_CM`](crate::QKey::RDMA_CM).
    pub fn answer<S: Receiving>(
        &mut self,
        request: Request<Ud>,
        qp: &Qp<Ud, S>,
        private_data: &[u8],
    ) -> Result<(), Refused<Request<Ud>>> {
        consume(self.0.answer(request.handle, qp.handle(), private_data), request)
    }
}
