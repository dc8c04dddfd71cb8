//! The calls that end every connection before the engine goes away.

use core::ops::Range;

use rand_core::Rng;

use super::Engine;
use crate::Nic;
use crate::storage::Storage;

/// # Shutting the RoCE engine down
impl<S: Storage, R: Rng> Nic<Engine<S, R>> {
    /// Closes every connection, pending or up, and rejects every request for one. Call it before a reset.
    ///
    /// Then run the link while [`is_disconnecting`](Self::is_disconnecting), for as long as you can
    /// spare. Calling it again resends the DREQs that have no answer yet. Tokens and listeners stay
    /// valid, and the connections' reason is [`CloseReason::Local`](crate::CloseReason::Local).
    pub fn disconnect_all(&mut self) {
        self.disconnect_rows(0..self.0.cm.rows());
    }

    /// The same for some rows of the table, for a host that paces its DREQs. Returns how many of
    /// them are disconnecting, or `None` if the table has no such rows.
    #[doc(hidden)]
    pub fn disconnect_rows(&mut self, rows: Range<usize>) -> Option<usize> {
        self.0.cm.shut_down_rows(rows, &mut self.0.transports)
    }

    /// Whether a CM message has yet to be sent, or a DREQ to be answered. This scans the connections.
    pub fn is_disconnecting(&self) -> bool {
        self.0.cm.is_disconnecting()
    }
}
