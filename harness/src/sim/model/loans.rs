//! Local memory of every shape, lent to a request and audited when it comes back.

use std::ops::Range;

use keyway::{Access, Error, Grant, Nic, Outcome, Piece, Refused, Work};

use super::caller::{AuditedBackend, Caller};
use crate::sim::audit::{Audit, Audited};

enum Loan {
    /// Known by its address.
    Buffer(*const u8),
    Region(Grant),
}

#[derive(Default)]
pub(crate) struct Loans(Vec<Loan>);

impl Loans {
    /// Pieces to send `content` from.
    pub(crate) fn source<Use, B: AuditedBackend>(
        &mut self,
        caller: &mut Caller<'_, B>,
        content: &[u8],
    ) -> [Piece<Audited, Use>; 3] {
        self.lend(caller, content.len(), |audit, range| audit.source(&content[range], true))
    }

    /// Pieces to take `len` bytes into.
    pub(crate) fn sink<Use, B: AuditedBackend>(
        &mut self,
        caller: &mut Caller<'_, B>,
        len: usize,
    ) -> [Piece<Audited, Use>; 3] {
        self.lend(caller, len, |audit, range| audit.sink(range.len(), true))
    }

    /// Spreads `len` bytes over up to three pieces of buffers and regions.
    fn lend<Use, B: AuditedBackend>(
        &mut self,
        caller: &mut Caller<'_, B>,
        len: usize,
        make: impl Fn(&Audit, Range<usize>) -> Audited,
    ) -> [Piece<Audited, Use>; 3] {
        let choices = &mut *caller.choices;
        let mut cuts = [(); 2].map(|()| if choices.flip() { choices.within(0..=len) } else { len });
        cuts.sort_unstable();
        [0..cuts[0], cuts[0]..cuts[1], cuts[1]..len].map(|range| {
            if range.is_empty() && !caller.choices.one_in(4) {
                return Piece::empty();
            }
            let buffer = make(caller.audit, range);
            let inside = buffer.payload_range();
            let granted = match caller.choices.one_in(4) {
                true => caller.grant(buffer, Access::NONE, 0).map_err(|refused| refused.back),
                false => Err(buffer),
            };
            let (piece, loan) = match granted {
                Ok(grant) => (Piece::region(&grant, inside), Loan::Region(grant)),
                Err(buffer) => {
                    let loan = Loan::Buffer(buffer.as_ptr());
                    (Piece::part(buffer, inside), loan)
                }
            };
            self.0.push(loan);
            piece
        })
    }

    /// Checks that exactly the buffers lent are back with their guards whole, and returns the
    /// pieces' bytes.
    pub(crate) fn reclaim<B: AuditedBackend>(
        self,
        nic: &mut Nic<B>,
        mut returned: impl Iterator<Item = Audited>,
    ) -> Vec<u8> {
        let mut content = Vec::new();
        for loan in self.0 {
            let buffer = match loan {
                Loan::Region(grant) => {
                    nic.revoke(grant).expect("a finished request frees its region")
                }
                Loan::Buffer(address) => returned
                    .next()
                    .filter(|buffer| buffer.as_ptr() == address)
                    .expect("a buffer is lost"),
            };
            content.extend_from_slice(buffer.checked());
        }
        assert!(returned.next().is_none(), "a buffer came back that was not lent");
        content
    }

    /// Takes back what a refused request held, and says why it was refused.
    pub(crate) fn take_back<K, B: AuditedBackend>(
        self,
        nic: &mut Nic<B>,
        refused: Refused<Work<K, Audited>>,
    ) -> Error {
        self.reclaim(nic, refused.back.into_buffers());
        refused.why
    }
}

/// Discloses what a READ or a receive says that it got. A byte of `content` that is said to have
/// arrived, and has not, still holds a secret.
pub(crate) fn disclose_arrival(audit: &mut Audit, content: &[u8], outcome: &Outcome) {
    if !outcome.by_write {
        audit.disclose(content.get(..outcome.len).expect("more arrived than there was room for"));
    }
}
