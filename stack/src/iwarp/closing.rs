//! The end of a stream, as states that each step consumes.
//!
//! A stream is not freed until the peer has closed too: TCP answers bytes for a freed socket with a
//! reset, which can destroy what the peer has not read yet.

use super::Tcp;
use crate::wire::iwarp::{Cause, Evidence, Framer, MIN_SEGMENT, Message, Segment, Terminate};

/// It has yet to send its Terminate, if it owes one, and to end its direction.
#[derive(Debug)]
pub(super) struct Closing(Option<(Framer, Cause, Evidence)>);

/// It has ended its direction, and forgets what arrives until the peer has ended its own.
#[derive(Debug)]
pub(super) struct Draining(());

impl Closing {
    pub(super) const SILENTLY: Self = Self(None);

    pub(super) const fn terminating(framer: Framer, cause: Cause, evidence: Evidence) -> Self {
        Self(Some((framer, cause, evidence)))
    }

    /// Gives itself back if TCP has no room.
    pub(super) fn finish(mut self, tcp: &mut impl Tcp, stream: usize) -> Result<Draining, Self> {
        if let Some((framer, cause, evidence)) = &mut self.0 {
            if framer.longest_in(tcp.room(stream)) < MIN_SEGMENT {
                return Err(self);
            }
            let (terminate, quotation) = Terminate::new(*cause, evidence);
            let segment = Segment::whole(1, Message::Terminate(terminate));
            framer.write(&segment, quotation, &mut |bytes| tcp.send(stream, bytes));
        }
        tcp.finish(stream);
        Ok(Draining(()))
    }
}
