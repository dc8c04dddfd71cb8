//! What an engine counts.

/// The streams that an engine has dropped, some of which no application ever saw. Each count wraps.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Counters {
    /// Their start-up was not MPA, or not of a revision that is spoken here.
    pub bad_startups: u64,
    /// Their peers took too long to start up or to close, or made no progress in between.
    pub stalls: u64,
}
