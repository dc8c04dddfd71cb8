//! What can go wrong on a host.

use std::io;

use keyway::CloseReason;

/// Why a host could not do what it was asked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The NIC refused.
    #[error(transparent)]
    Nic(#[from] keyway::Error),
    /// A connection did not come up.
    #[error("no connection: {0}")]
    NotConnected(CloseReason),
    /// No device or port fits. The words say why, and what may mend it.
    #[error("{0}")]
    NoDevice(String),
    /// The operating system refused.
    #[error("{what}: {}", r#source)]
    Io {
        /// What failed, and what may mend it.
        what: String,
        /// The system's own word.
        // The raw name keeps it from being the error's source too, which reports would print twice.
        r#source: io::Error,
    },
}
