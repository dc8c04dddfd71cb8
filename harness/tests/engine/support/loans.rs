//! Local memory of every shape, lent to a request and audited when it comes back.

use keyway::{Access, Grant, Pd, Piece};
use keyway_harness::sim::{SimNic, SimRng};
use rand::RngExt;

use super::Buf;

/// Surrounds every piece.
const GUARD: [u8; 8] = *b"no entry";

enum Loan {
    /// Known by its address.
    Buffer(*const u8),
    Region(Grant),
}

#[derive(Default)]
pub(crate) struct Loans(Vec<Loan>);

impl Loans {
    /// Spreads `content` over up to three pieces of buffers and regions.
    pub(crate) fn lend<Use>(
        &mut self,
        nic: &mut SimNic,
        pd: &Pd,
        rng: &mut SimRng,
        content: &[u8],
    ) -> [Piece<Buf, Use>; 3] {
        let len = content.len();
        let mut cuts = [(); 2].map(|()| if rng.random() { len } else { rng.random_range(0..=len) });
        cuts.sort_unstable();
        [0..cuts[0], cuts[0]..cuts[1], cuts[1]..len].map(|range| {
            let buffer: Buf = [&GUARD, &content[range.clone()], &GUARD].concat().into();
            let inside = GUARD.len()..GUARD.len() + range.len();
            if range.is_empty() && rng.random_ratio(3, 4) {
                Piece::empty()
            } else if rng.random_ratio(1, 4) {
                let grant = nic.grant(pd, buffer, Access::NONE).unwrap();
                let piece = Piece::region(&grant, inside);
                self.0.push(Loan::Region(grant));
                piece
            } else {
                self.0.push(Loan::Buffer(buffer.as_ptr()));
                Piece::part(buffer, inside)
            }
        })
    }

    /// Checks that exactly the buffers lent are back with their guards whole, and returns the
    /// pieces' bytes.
    pub(crate) fn reclaim(
        self,
        nic: &mut SimNic,
        mut returned: impl Iterator<Item = Buf>,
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
            let inside = buffer.strip_prefix(&GUARD).and_then(|rest| rest.strip_suffix(&GUARD));
            content.extend_from_slice(inside.expect("bytes beside a piece were written"));
        }
        assert!(returned.next().is_none(), "a buffer came back that was not lent");
        content
    }
}
