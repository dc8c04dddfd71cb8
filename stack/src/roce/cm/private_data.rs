//! Private data, in a table of its own so that an idle connection stays small.
//!
//! A state that has some holds a token for its row, whose type says which side wrote it.

use crate::Error;
use crate::invariant::Expected;
use crate::storage::Storage;
use crate::table::{Ix, Slab};

/// The most that goes with each message.
pub(in crate::roce) const CONNECT_DATA: u8 = 56;
pub(in crate::roce) const ACCEPT_DATA: u8 = 196;
pub(in crate::roce) const REJECT_DATA: u8 = 148;
pub(super) const LOOKUP_DATA: u8 = 180;
pub(super) const ANSWER_DATA: u8 = 136;

/// The private data of one connection that is being set up.
#[cfg_attr(feature = "inspect", derive(Hash))]
pub(in crate::roce) struct Handshake {
    connection: Ix,
    len: u8,
    bytes: [u8; ACCEPT_DATA as usize],
}

/// This side's private data, kept while its message may have to be sent again.
#[derive(Debug, Hash)]
#[must_use = "dropping the token leaks its row"]
pub(super) struct Ours(Row);

/// The peer's private data, kept until the application has seen it.
#[derive(Debug, Hash)]
#[must_use = "dropping the token leaks its row"]
pub(super) struct Theirs(Row);

/// A row whose bytes are no longer wanted.
#[derive(Debug, Hash)]
#[must_use = "dropping the token leaks its row"]
pub(super) struct Row(Ix);

impl From<Ours> for Row {
    fn from(data: Ours) -> Self {
        data.0
    }
}

impl From<Theirs> for Row {
    fn from(data: Theirs) -> Self {
        data.0
    }
}

#[cfg_attr(feature = "inspect", derive(educe::Educe), educe(Hash))]
pub(super) struct PrivateData<S: Storage>(pub(super) Slab<S, Handshake>);

impl<S: Storage> PrivateData<S> {
    pub(super) fn take_row(&mut self, connection: Ix) -> Result<Row, Error> {
        self.0.insert(Handshake { connection, len: 0, bytes: [0; _] }).map(Row)
    }

    pub(super) fn free(&mut self, data: impl Into<Row>) {
        self.0.remove(data.into().0).map(drop).expected();
    }

    pub(super) fn store_ours(&mut self, row: impl Into<Row>, bytes: &[u8]) -> Ours {
        Ours(self.store(row.into(), bytes))
    }

    pub(super) fn store_theirs(&mut self, row: impl Into<Row>, bytes: &[u8]) -> Theirs {
        Theirs(self.store(row.into(), bytes))
    }

    /// Stores a REP's data at its full length, with zeros in place of a marker that was cut off.
    pub(super) fn store_rep(&mut self, row: impl Into<Row>, bytes: &[u8]) -> Theirs {
        let row = self.store(row.into(), bytes);
        if let Some(handshake) = self.0.row_mut(row.0) {
            handshake.bytes.get_mut(bytes.len()..).unwrap_or_default().fill(0);
            handshake.len = ACCEPT_DATA;
        }
        Theirs(row)
    }

    /// Copies this side's data to the front of a message's `field`.
    pub(super) fn write(&self, data: &Ours, field: &mut [u8]) {
        copy(self.bytes(&data.0), field);
    }

    pub(super) fn read(&self, data: &Theirs) -> &[u8] {
        self.bytes(&data.0)
    }

    /// The connections that have a row, by a scan.
    pub(super) fn connections(&self) -> impl Iterator<Item = Ix> {
        self.0.iter().map(|(_, handshake)| handshake.connection)
    }

    #[inline(never)]
    fn store(&mut self, row: Row, bytes: &[u8]) -> Row {
        if let Some(handshake) = self.0.row_mut(row.0) {
            copy(bytes, &mut handshake.bytes);
            handshake.len = u8::try_from(bytes.len()).unwrap_or(0);
        }
        row
    }

    fn bytes(&self, row: &Row) -> &[u8] {
        let handshake = self.0.row(row.0);
        handshake.and_then(|it| it.bytes.get(..it.len.into())).unwrap_or_default()
    }
}

#[inline(never)]
fn copy(from: &[u8], to: &mut [u8]) {
    to.iter_mut().zip(from).for_each(|(place, &byte)| *place = byte);
}
