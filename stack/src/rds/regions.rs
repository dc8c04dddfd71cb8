//! Memory that is lent to peers under a cookie.

use super::Cookie;
use crate::backend::Handle;
use crate::invariant::Expected;
use crate::log::debug;
use crate::storage::Storage;
use crate::table::Slab;
use crate::{Access, Backend, Error, Grant, Nic, Pd, Refused, Remote, Rkey};

/// A region starts at its buffer's offset within a page, as verbs devices need.
const PAGE: usize = 4096;

/// How long a [`Region`] stays within reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Uses {
    /// Until a datagram says that a READ or a WRITE of it is done.
    Once,
    /// Until it is reclaimed.
    Many,
}

/// A buffer that any peer who knows its cookie can reach.
#[derive(Debug)]
#[must_use = "dropping the token leaks the buffer, and leaves it within reach"]
pub struct Region {
    pub(super) handle: Handle,
    cookie: Cookie,
}

impl Region {
    /// The region's first byte, to tell the peer.
    pub const fn cookie(&self) -> Cookie {
        self.cookie
    }
}

/// A region. It has either its grant or, once out of reach, its buffer.
pub(super) struct Registration<M> {
    grant: Option<Grant>,
    uses: Uses,
    pub(super) buffer: Option<M>,
}

impl<M> Registration<M> {
    fn revoke<B: Backend<Buf = M>>(&mut self, nic: &mut Nic<B>) -> Result<(), Error> {
        let Some(grant) = self.grant.take() else { return Ok(()) };
        nic.revoke(grant).map(|buffer| self.buffer = Some(buffer)).map_err(|refused| {
            self.grant = Some(refused.back);
            refused.why
        })
    }
}

pub(super) struct Regions<S: Storage>(pub(super) Slab<S, Registration<S::Buf>>);

impl<S: Storage> Regions<S> {
    pub(super) fn lend<B: Backend<Buf = S::Buf>>(
        &mut self,
        (nic, pd): (&mut Nic<B>, &Pd),
        buffer: S::Buf,
        access: Access,
        uses: Uses,
    ) -> Result<Region, Refused<S::Buf>> {
        let ix = match self.0.vacancy() {
            Ok(ix) => ix,
            Err(why) => return Err(Refused { why, back: buffer }),
        };
        let offset = u32::try_from(buffer.as_ptr().addr() % PAGE).unwrap_or(0);
        let grant = nic.grant_at(pd, buffer, access, offset.into())?;
        let cookie = Cookie { rkey: grant.remote().rkey, offset };
        self.0.insert(Registration { grant: Some(grant), uses, buffer: None }).ok().expected();
        Ok(Region { handle: self.0.handle(ix), cookie })
    }

    pub(super) fn reclaim<B: Backend<Buf = S::Buf>>(
        &mut self,
        nic: &mut Nic<B>,
        region: Handle,
    ) -> Result<S::Buf, Error> {
        let (ix, registration) = self.0.find_mut(region)?;
        registration.revoke(nic)?;
        self.0.remove(ix).and_then(|it| it.buffer).expected().ok_or(Error::Unknown)
    }

    /// Puts the region with this key out of reach, if it was for one use.
    pub(super) fn revoke_if_single_use<B: Backend<Buf = S::Buf>>(
        &mut self,
        nic: &mut Nic<B>,
        rkey: Rkey,
    ) {
        for (_, registration) in self.0.iter_mut() {
            if registration.uses == Uses::Once
                && registration.grant.as_ref().is_some_and(|grant| grant.remote().rkey == rkey)
                && let Err(why) = registration.revoke(nic)
            {
                // `reclaim` tries again, and reports it.
                debug!("RDS could not revoke a used region: {:?}", why);
            }
        }
    }

    pub(super) fn revoke_all<B: Backend<Buf = S::Buf>>(
        &mut self,
        nic: &mut Nic<B>,
    ) -> Result<(), Error> {
        self.0.iter_mut().try_for_each(|(_, registration)| registration.revoke(nic))
    }
}

impl From<Cookie> for Remote {
    fn from(cookie: Cookie) -> Self {
        Self { address: cookie.offset.into(), rkey: cookie.rkey }
    }
}
