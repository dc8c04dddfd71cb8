//! What carries a workload.

use std::time::Duration;

use keyway::{Instant, Nic};

use super::counts::Counts;
use crate::sim::audit::Audited;
use crate::sim::model::AuditedBackend;
use crate::sim::network::{Bottleneck, Faults, SimNic};

/// An [outage](Fabric::outage) that outlasts any run.
pub const FOR_EVER: Duration = Duration::from_secs(1 << 30);

/// Hosts with NICs of one kind, and a network between them that can be made to misbehave.
pub trait Fabric {
    /// The engine of every host.
    type Backend: AuditedBackend;

    /// A host's NIC.
    fn nic(&mut self, host: usize) -> &mut Nic<Self::Backend>;

    /// The same, for what only RoCE can do.
    fn roce(&mut self, host: usize) -> Option<&mut SimNic<Audited>>;

    /// The virtual time.
    fn now(&self) -> Instant;

    /// Goes to the next event, or to `limit` if that comes first.
    fn step(&mut self, limit: Instant);

    /// Whether nothing will ever happen again.
    fn is_idle(&mut self) -> bool;

    /// Sets what befalls traffic from now on.
    fn set_faults(&mut self, faults: Faults);

    /// Lets nothing pass from one host to another, until [`heal`](Self::heal).
    fn cut(&mut self, from: usize, to: usize);

    /// Ends every cut.
    fn heal(&mut self);

    /// Pulls a host's cable for so long, in place of any earlier outage.
    fn outage(&mut self, host: usize, length: Duration);

    /// Sets what the packets for a host must pass through. Streams have their windows instead.
    fn limit(&mut self, _host: usize, _: Option<Bottleneck>) {}

    /// Gives a host a new engine that remembers nothing.
    fn restart(&mut self, host: usize);

    /// Whether damage has reached an iWARP stream, which ends its connection.
    fn has_damaged_a_stream(&self) -> bool;

    /// Adds what it has counted, and checks the tables that only it knows of.
    fn finish(&mut self, counts: &mut Counts);
}
