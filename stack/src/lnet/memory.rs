//! Where a transfer's buffer is: with us, in a request, or granted.

use core::mem::replace;

use super::Pair;
use super::bulk::span;
use crate::state::Rts;
use crate::{Access, Backend, Buffer, Error, Grant, Nic, Pd, Piece, Qp, Rc, Refused, Remote};

pub(super) enum Memory<M> {
    /// There is none, or a request has it.
    Absent,
    /// The bytes are the node's description of itself.
    Ping,
    Held(M),
    Granted(Grant),
}

impl<M: Buffer> Memory<M> {
    /// Lets the peer of `qp`, and no other, reach the buffer.
    pub(super) fn open<B: Backend<Buf = M>>(
        &mut self,
        nic: &mut Nic<B>,
        (qp, pd): (&Qp<Rc, Rts>, &Pd),
        access: Access,
    ) -> Result<Remote, Error> {
        self.grant_with(|buffer| match nic.grant_window(qp, buffer, access) {
            // A region costs more, but is as private: the domain is this connection's alone.
            Err(Refused { why: Error::Unsupported(_), back }) => nic.grant(pd, back, access),
            window => window.map(Grant::from),
        })
    }

    /// Lets several requests use the buffer at once.
    pub(super) fn share<B: Backend<Buf = M>>(
        &mut self,
        nic: &mut Nic<B>,
        pd: &Pd,
    ) -> Result<(), Error> {
        self.grant_with(|buffer| nic.grant(pd, buffer, Access::NONE)).map(drop)
    }

    fn grant_with(
        &mut self,
        grant: impl FnOnce(M) -> Result<Grant, Refused<M>>,
    ) -> Result<Remote, Error> {
        let mut why = Error::WrongState;
        *self = match replace(self, Self::Absent) {
            Self::Held(buffer) => grant(buffer).map(Self::Granted).unwrap_or_else(|refused| {
                why = refused.why;
                Self::Held(refused.back)
            }),
            other => other,
        };
        if let Self::Granted(grant) = self { Ok(grant.remote()) } else { Err(why) }
    }

    /// The local side of `pair`, its source. Unless the buffer is granted, the piece takes it.
    pub(super) fn piece<Use>(&mut self, pair: Pair) -> Piece<M, Use> {
        let range = span(pair.source, pair.len);
        if let Self::Granted(grant) = self {
            return Piece::region(grant, range);
        }
        self.take().map_or(Piece::empty(), |buffer| Piece::part(buffer, range))
    }

    /// Takes the buffer back from a request, if that had it.
    pub(super) fn restore(&mut self, buffer: Option<M>) {
        if let Some(buffer) = buffer {
            *self = Self::Held(buffer);
        }
    }

    /// Puts the buffer out of the peer's reach.
    pub(super) fn revoke<B: Backend<Buf = M>>(&mut self, nic: &mut Nic<B>) -> Result<(), Error> {
        let (memory, result) = match replace(self, Self::Absent) {
            Self::Granted(grant) => match nic.revoke(grant) {
                Ok(buffer) => (Self::Held(buffer), Ok(())),
                Err(Refused { why, back }) => (Self::Granted(back), Err(why)),
            },
            other => (other, Ok(())),
        };
        *self = memory;
        result
    }

    pub(super) fn take(&mut self) -> Option<M> {
        match replace(self, Self::Absent) {
            Self::Held(buffer) => return Some(buffer),
            other => *self = other,
        }
        None
    }
}
