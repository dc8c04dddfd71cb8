//! What the holder of a connection can do, whichever side it is on.

use core::net::SocketAddr;

use super::Cm;
use super::connection::Connection;
use super::directory::Key;
use super::state::{Closed, Stage, State, TimeWait};
use super::transitions::Input;
use crate::backend::{Handle, Progress};
use crate::roce::transports::Transports;
use crate::storage::Storage;
use crate::table::Ix;
use crate::{CloseReason, Disconnect, Error, Terms};

impl<S: Storage> Cm<S> {
    /// The connection that queue pair `qp` is in, and why it has ended if it has.
    fn of(
        &self,
        qp: Handle,
        transports: &Transports<S>,
    ) -> Result<(Ix, &Connection, Option<CloseReason>), Error> {
        let (_, state, _) = transports.device.peek_held(qp)?;
        let ix = state.connection.ok_or(Error::WrongState)?;
        Ok((ix, self.connections.row(ix).ok_or(Error::Unknown)?, state.close_reason()))
    }

    pub(in crate::roce) fn advance(
        &mut self,
        qp: Handle,
        on_private_data: &mut dyn FnMut(&[u8]),
        transports: &Transports<S>,
    ) -> Result<Progress, Error> {
        let (ix, progress) = match self.of(qp, transports)? {
            (ix, _, Some(reason)) => (ix, Progress::Down(reason)),
            (ix, connection, None) if connection.state.stage() == Stage::Established => {
                (ix, Progress::Up(()))
            }
            _ => return Ok(Progress::Wait),
        };
        self.show_unread(ix, on_private_data);
        Ok(progress)
    }

    /// Shows the private data of a REP or a REJ, if there is any, and frees its row.
    fn show_unread(&mut self, ix: Ix, on_private_data: &mut dyn FnMut(&[u8])) {
        if let Some(data) = self.connections.row_mut(ix).and_then(|it| it.state.take_unread()) {
            on_private_data(self.private_data.read(&data));
            self.private_data.free(data);
        }
    }

    pub(in crate::roce) fn terms(
        &self,
        qp: Handle,
        transports: &Transports<S>,
    ) -> Result<Terms, Error> {
        let mut terms =
            self.of(qp, transports)?.1.ends(&transports.config).ok_or(Error::NoLocalAddress)?;
        transports.device.peek_held(qp)?.2.describe(&mut terms);
        Ok(terms)
    }

    /// The queue pair of an established connection with `peer`, unless it has failed.
    pub(in crate::roce) fn find_established(
        &self,
        peer: SocketAddr,
        transports: &Transports<S>,
    ) -> Option<Ix> {
        let address = peer.ip().into();
        self.directory
            .candidates(Key::Host(address))
            .filter_map(|ix| self.connections.row(ix))
            .filter(|connection| {
                connection.peer == address && [0, connection.peer_port].contains(&peer.port())
            })
            .filter_map(|connection| connection.state.qp())
            .find(|&qp| transports.device.peek(qp).is_some_and(|(state, _)| !state.has_failed()))
    }

    pub(in crate::roce) fn close(
        &mut self,
        qp: Handle,
        transports: &mut Transports<S>,
    ) -> Result<CloseReason, Error> {
        let (ix, ..) = self.of(qp, transports)?;
        // A connection that has already ended ignores this.
        let _ = self.apply(ix, &Input::Close, transports);
        self.show_unread(ix, &mut |_| ());
        self.of(qp, transports)?.2.ok_or(Error::WrongState)
    }

    pub(in crate::roce) fn disconnect_status(
        &self,
        qp: Handle,
        transports: &Transports<S>,
    ) -> Result<Disconnect, Error> {
        Ok(match self.of(qp, transports)?.1.state {
            State::DreqSent(_) => Disconnect::Waiting,
            State::TimeWait(TimeWait { is_unanswered: true, .. })
            | State::Closed(Closed { is_unanswered: true, .. }) => Disconnect::Unanswered,
            _ => Disconnect::Clean,
        })
    }

    /// Discards a queue pair that is in a connection.
    pub(in crate::roce) fn discard(
        &mut self,
        qp: Handle,
        transports: &mut Transports<S>,
    ) -> Result<(), Error> {
        let (ix, ..) = self.of(qp, transports)?;
        self.close(qp, transports)?;
        transports.device.discard(qp)?;
        self.settle(ix, transports);
        Ok(())
    }

    pub(in crate::roce) fn release(
        &mut self,
        qp: Handle,
        transports: &mut Transports<S>,
    ) -> Result<(), Error> {
        let (ix, connection, _) = self.of(qp, transports)?;
        if !connection.is_finished() {
            self.close(qp, transports)?;
            return Err(Error::TimeWait);
        }
        self.free(ix, transports);
        Ok(())
    }
}
