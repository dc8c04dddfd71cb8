//! Starting transfers, and answering those of peers.

use super::peer::PeerState;
use super::transfer::{Stage, Transfer};
use super::{Address, Bulk, Call, Errno, Failure, Get, Lnet, MAX_TRANSFER, Peer, Put, Request};
use crate::backend::Handle;
use crate::invariant::Expected;
use crate::state::Up;
use crate::storage::Storage;
use crate::table::Ix;
use crate::{Error, Limit, Refused, Table};

/// # Transfers
///
/// A buffer comes back exactly once: in the refusal, or in an [`Event::Done`](super::Event::Done).
/// A peer or a request that has gone is refused with [`Error::Expired`], and the event that says
/// why has come before.
impl<S: Storage> Lnet<S> {
    /// Offers the bytes of `source`, at most [`MAX_TRANSFER`], to a peer. It may take fewer.
    pub fn put(
        &mut self,
        peer: &Peer<Up>,
        put: impl Into<Put>,
        source: impl Into<Bulk<S::Buf>>,
    ) -> Result<(), Refused<S::Buf>> {
        let (Put { address, user_data, acknowledged }, source) = (put.into(), source.into());
        let plain = Transfer::new(Call::Put, peer.nid(), address, MAX_TRANSFER);
        self.launch(peer, Transfer { user_data, acknowledged, ..plain }, source)
    }

    /// Asks a peer to fill `sink`, with at most [`MAX_TRANSFER`] bytes. It may have fewer.
    ///
    /// Lustre does not answer if it has nothing at `address`, so that takes the whole timeout.
    pub fn get(
        &mut self,
        peer: &Peer<Up>,
        address: Address,
        sink: impl Into<Bulk<S::Buf>>,
    ) -> Result<(), Refused<S::Buf>> {
        self.launch(peer, Transfer::new(Call::Get, peer.nid(), address, MAX_TRANSFER), sink.into())
    }

    /// Like [`get`](Self::get), but fails with [`Failure::Short`] unless the peer fills `sink`.
    ///
    /// With Lustre this saves a round trip, and is refused at once if there is nothing at `address`.
    pub fn get_exact(
        &mut self,
        peer: &Peer<Up>,
        address: Address,
        sink: impl Into<Bulk<S::Buf>>,
    ) -> Result<(), Refused<S::Buf>> {
        let plain = Transfer::new(Call::Get, peer.nid(), address, MAX_TRANSFER);
        self.launch(peer, Transfer { exact: true, ..plain }, sink.into())
    }

    /// Takes as much of a peer's PUT as fits in `sink`, which may be nothing.
    pub fn accept(
        &mut self,
        request: Request<Put>,
        sink: impl Into<Bulk<S::Buf>>,
    ) -> Result<(), Refused<S::Buf>> {
        self.serve(request.handle, sink.into())
    }

    /// Answers a peer's GET with as much of `source` as it has room for.
    /// The request's offset is for the caller to apply.
    pub fn reply(
        &mut self,
        request: Request<Get>,
        source: impl Into<Bulk<S::Buf>>,
    ) -> Result<(), Refused<S::Buf>> {
        self.serve(request.handle, source.into())
    }

    /// Refuses a peer's request. Lustre is not told if that was a small one: it times out.
    pub fn refuse<K>(&mut self, request: Request<K>, errno: Errno) {
        if let Some((ix, connection)) = self.unanswered(request.handle)
            && let Some(mut cx) = self.schedule(connection)
        {
            cx.refuse(ix, errno);
        }
    }

    /// The transfer and the connection of a request, unless it has expired.
    fn unanswered(&self, request: Handle) -> Option<(Ix, Ix)> {
        let (ix, transfer) = self.shared.transfers.find(request).ok()?;
        Some((ix, transfer.connection?)).filter(|_| transfer.stage == Stage::Offered)
    }

    fn serve(&mut self, request: Handle, bulk: Bulk<S::Buf>) -> Result<(), Refused<S::Buf>> {
        if let Some((ix, connection)) = self.unanswered(request)
            && let Some(mut cx) = self.schedule(connection)
            && let Ok(transfer) = cx.transfer(ix)
        {
            transfer.attach(bulk);
            cx.serve(ix);
            return Ok(());
        }
        Err(Refused { why: Error::Expired, back: bulk.buffer })
    }

    fn launch(
        &mut self,
        peer: &Peer<Up>,
        mut transfer: Transfer<S::Buf>,
        bulk: Bulk<S::Buf>,
    ) -> Result<(), Refused<S::Buf>> {
        // Only a GET that may come back short can leave part of its buffer unused.
        if (transfer.call == Call::Put || transfer.exact)
            && let Err(why) = Limit::MessageLength.check(bulk.layout.size(), MAX_TRANSFER)
        {
            return Err(Refused { why, back: bulk.buffer });
        }
        let row = self.peers.find(peer.handle).ok().map(|(_, row)| (row.state, row.preferred));
        let Some((state, mut connection)) = row.filter(|row| !matches!(row.0, PeerState::Gone(_)))
        else {
            return Err(Refused { why: Error::Expired, back: bulk.buffer });
        };
        let Some(room) = self.room.checked_sub(1) else {
            return Err(Refused { why: Error::TableFull(Table::Transfers), back: bulk.buffer });
        };
        if let PeerState::Down(reason) = state {
            transfer.conclude(Err(Failure::Down(reason)));
            connection = None;
        }
        self.room = room;
        transfer.attach(bulk);
        // There is room, so the table takes the transfer.
        if let Some(mut cx) = connection.and_then(|ix| self.schedule(ix)) {
            if let Some(ix) = cx.add(transfer).ok().expected() {
                cx.enter(ix, Stage::Queued);
            }
        } else {
            transfer.conclude(Err(Failure::Local(Error::WrongState)));
            transfer.stage = Stage::Finished;
            if let Some(ix) = self.shared.transfers.insert(transfer).ok().expected() {
                self.shared.transfers.push(&mut self.shared.finished, ix);
            }
        }
        Ok(())
    }
}
