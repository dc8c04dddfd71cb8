//! The host's monotonic clock, in the core's terms.

use keyway::Instant;

/// A clock that starts when it is made.
#[derive(Clone, Copy, Debug)]
pub struct Clock(std::time::Instant);

impl Clock {
    /// Starts a clock.
    pub fn start() -> Self {
        Self(std::time::Instant::now())
    }

    /// The time on it.
    pub fn now(&self) -> Instant {
        Instant::ZERO + self.0.elapsed()
    }
}
