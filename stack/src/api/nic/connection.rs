//! Making, accepting and ending connections.

use core::marker::PhantomData;
use core::net::SocketAddr;

use super::{Nic, consume, exchange};
use crate::backend::Progress;
use crate::state::{Down, Failed, Init, Open, Pending, Up};
use crate::transport::{Connected, Transport};
use crate::{
    Backend, Conn, Dial, Disconnect, Error, Listener, Offer, Qp, QpId, Refused, Request, Step,
    Terms,
};

/// A request and the queue pair that was to serve it.
type Unaccepted<T> = (Request<T>, Qp<T, Init>);

/// # Connections
impl<B: Backend> Nic<B> {
    /// Asks the peer at `to` for a connection. Post the first receives on `qp` before this.
    #[doc(alias("rdma_resolve_addr", "rdma_resolve_route", "rdma_connect"))]
    pub fn connect<T: Connected>(
        &mut self,
        qp: Qp<T, Init>,
        to: SocketAddr,
        dial: &Dial<'_>,
    ) -> Result<Conn<Pending, T>, Refused<Qp<T, Init>>> {
        let result = dial.check().and_then(|()| self.0.connect(qp.handle(), to, dial));
        exchange(result, qp, |qp, ()| Conn::new(qp.handle(), Pending(())))
    }

    /// Takes requests for transport `T` at `address`. An unspecified address stands for all of the
    /// NIC's own in that family, and port zero for any free one.
    #[doc(alias("rdma_bind_addr", "rdma_listen"))]
    pub fn listen<T: Transport>(&mut self, address: SocketAddr) -> Result<Listener<T>, Error> {
        let (handle, address) = self.0.listen(T::SERVICE, address)?;
        Ok(Listener { handle, address, transport: PhantomData })
    }

    /// Frees a port, and rejects the requests that [`incoming`](Self::incoming) has not returned.
    pub fn unlisten<T>(&mut self, listener: Listener<T>) -> Result<(), Refused<Listener<T>>> {
        consume(self.0.unlisten(listener.handle), listener)
    }

    /// The oldest request waiting at `listener`, if there is one.
    #[doc(alias("rdma_get_request", "RDMA_CM_EVENT_CONNECT_REQUEST"))]
    pub fn incoming<T>(&mut self, listener: &Listener<T>) -> Option<Request<T>> {
        let (handle, terms) = self.0.incoming(listener.handle)?;
        Some(Request { handle, terms, transport: PhantomData })
    }

    /// What the peer's application sent with its request.
    pub fn private_data<T>(&self, request: &Request<T>) -> &[u8] {
        self.0.private_data(request.handle)
    }

    /// Accepts a request. Post the first receives on `qp` before this.
    ///
    /// If the peer has given up meanwhile, this succeeds and the connection goes down.
    #[doc(alias = "rdma_accept")]
    pub fn accept<T: Connected>(
        &mut self,
        request: Request<T>,
        qp: Qp<T, Init>,
        offer: &Offer<'_>,
    ) -> Result<Conn<Pending, T>, Refused<Unaccepted<T>>> {
        let result = offer.check().and_then(|()| self.0.accept(request.handle, qp.handle(), offer));
        exchange(result, (request, qp), |(_, qp), ()| Conn::new(qp.handle(), Pending(())))
    }

    /// Rejects a request, with bytes for the peer's application.
    #[doc(alias = "rdma_reject")]
    pub fn reject<T>(
        &mut self,
        request: Request<T>,
        private_data: &[u8],
    ) -> Result<(), Refused<Request<T>>> {
        consume(self.0.reject(request.handle, private_data), request)
    }

    /// Like [`reject`](Self::reject), and says which depths this side would need, where the
    /// protocol can. The peer finds them in [`CloseReason::Rejected`](crate::CloseReason::Rejected).
    pub fn reject_needing<T>(
        &mut self,
        request: Request<T>,
        needed: crate::Depths,
        private_data: &[u8],
    ) -> Result<(), Refused<Request<T>>> {
        consume(self.0.reject_needing(request.handle, needed, private_data), request)
    }

    /// Checks whether a pending connection has come up or failed, and returns its token in that state.
    pub fn advance<T>(&mut self, conn: Conn<Pending, T>) -> Step<T> {
        self.advance_with(conn, |_| ())
    }

    /// Like [`advance`](Self::advance), and shows `on_private_data` what the peer accepted or
    /// rejected with. The NIC then frees that data, so that an established connection stays small.
    pub fn advance_with<T>(
        &mut self,
        conn: Conn<Pending, T>,
        mut on_private_data: impl FnMut(&[u8]),
    ) -> Step<T> {
        let qp = conn.qp.handle();
        match self.0.advance(qp, &mut on_private_data) {
            Progress::Wait => Step::Wait(conn),
            Progress::Up(()) => Step::Up(Conn::new(qp, Up(()))),
            Progress::Down(reason) => Step::Down(Conn::new(qp, Down(reason))),
        }
    }

    /// What the two sides agreed on.
    #[doc(alias("rdma_get_peer_addr", "rdma_get_local_addr", "ibv_query_qp"))]
    pub fn terms<T>(&self, conn: &Conn<Up, T>) -> Result<Terms, Error> {
        self.0.terms(conn.qp.handle())
    }

    /// An established connection whose peer is `peer`. Port zero matches any port.
    pub fn find_connection(&self, peer: SocketAddr) -> Option<QpId> {
        self.0.find_connection(peer).map(QpId::from)
    }

    /// Ends a connection, or abandons a pending one, and flushes its work.
    /// This succeeds if it has ended already. [`disconnect_status`](Self::disconnect_status) says
    /// whether the peer has answered.
    #[doc(alias = "rdma_disconnect")]
    pub fn close<S: Open, T>(
        &mut self,
        conn: Conn<S, T>,
    ) -> Result<Conn<Down, T>, Refused<Conn<S, T>>> {
        let result = self.0.close(conn.qp.handle());
        exchange(result, conn, |conn, reason| Conn::new(conn.qp.handle(), Down(reason)))
    }

    /// Whether the peer is known to have seen the connection end.
    ///
    /// The answer is final once it is not [`Disconnect::Waiting`], which is no later than
    /// [`Event::Releasable`](crate::Event::Releasable).
    pub fn disconnect_status<T>(&self, conn: &Conn<Down, T>) -> Result<Disconnect, Error> {
        self.0.disconnect_status(conn.qp.handle())
    }

    /// Takes the queue pair out of a connection that is down, to use it again.
    ///
    /// Refused with [`Error::TimeWait`] until [`Event::Releasable`](crate::Event::Releasable).
    /// To be rid of both without waiting, [`discard`](Self::discard) the connection.
    pub fn release<T>(
        &mut self,
        conn: Conn<Down, T>,
    ) -> Result<Qp<T, Failed>, Refused<Conn<Down, T>>> {
        let result = self.0.release(conn.qp.handle());
        exchange(result, conn, |conn, ()| conn.qp)
    }
}
