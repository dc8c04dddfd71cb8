//! Granting memory as regions and windows, and revoking it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use keyway::backend::{Handle, Scope, Service};
use keyway::{Access, Error, Refused, Remote, Rkey};

use super::buffer::Memory;
use super::domain::Domain;
use super::pieces::Pieces;
use super::queue::{Posted, Purpose, Ticket};
use super::region::{Key, Region, WindowState, bind_in};
use super::state::State;
use super::sys::{self, Zeroed, ffi};
use super::{Buffer, Verbs};

/// How long `revoke` gives the device to finish binding a window that nothing holds up.
const BIND_PATIENCE: Duration = Duration::from_secs(1);

/// A key that has been made to a buffer.
struct Keyed {
    domain: Arc<Domain>,
    key: Key,
    remote: Remote,
    /// What the key leads to instead, if the buffer does not suit the chosen base.
    copy: Option<Buffer>,
    /// The request that binds it, if it is a window's.
    bind: Option<Ticket>,
}

impl Verbs {
    pub(super) fn make_grant(
        &mut self,
        scope: Scope,
        buffer: Buffer,
        access: Access,
    ) -> Result<(Handle, Remote), Refused<Buffer>> {
        let Keyed { domain, key, remote, copy, bind } = match self.key(scope, &buffer, access) {
            Ok(keyed) => keyed,
            Err(why) => return Err(Refused { why, back: buffer }),
        };
        let (memory, original) = match copy {
            Some(copy) => (copy.into_memory(), Some(buffer)),
            None => (buffer.into_memory(), None),
        };
        let handle =
            self.regions.insert(Region { key, domain, remote, memory, original, users: 0 });
        if let (Some(ticket), Scope::Window { qp } | Scope::Part { qp, .. }) = (bind, scope)
            && let Ok(pair) = self.qps.get_mut(qp)
        {
            let purpose = Purpose::Bind(handle);
            self.regions.count_use(&purpose, 1);
            pair.sends.posted.push_back(Posted { ticket, purpose });
            pair.windows.insert(remote.rkey, WindowState { region: handle, access, is_open: true });
            self.post_held(qp);
        }
        Ok((handle, remote))
    }

    fn key(&mut self, scope: Scope, buffer: &Buffer, access: Access) -> Result<Keyed, Error> {
        let (memory, whole) = (buffer.memory(), (0, buffer.len()));
        // A window is cheaper than a registration, unless it needs one of its own.
        let is_cheap = self.port.capabilities.windows && self.port.quirks.checks_window_bounds;
        match scope {
            Scope::Domain { pd, base } => self.register(pd, base, buffer, whole, access),
            Scope::Window { qp } => self.bind(qp, memory, whole, access),
            Scope::Part { start, len, .. } if start.saturating_add(len) > buffer.len() => {
                Err(Error::OutOfBounds)
            }
            Scope::Part { qp, start, len, .. } if is_cheap => {
                self.bind(qp, memory, (start, len), access)
            }
            // Its queue pair is alone in the domain.
            Scope::Part { pd, start, len, .. } => {
                self.register(pd, None, buffer, (start, len), access)
            }
        }
    }

    fn register(
        &self,
        pd: Handle,
        base: Option<u64>,
        buffer: &Buffer,
        part: (usize, usize),
        access: Access,
    ) -> Result<Keyed, Error> {
        let (domain, real) = (self.domains.get(pd)?.clone(), buffer.memory().address());
        let address = base.unwrap_or(real);
        let Some(last) = (buffer.len() as u64).checked_sub(1) else {
            let remote = Remote { address, rkey: Rkey(0) };
            return Ok(Keyed { domain, key: Key::None, remote, copy: None, bind: None });
        };
        address.checked_add(last).ok_or(Error::OutOfBounds)?;
        if address != real && !self.port.capabilities.grant_at {
            return Err(Error::Unsupported("the device cannot give a region another address"));
        }
        let _rights = domain.rights.admit_region(access)?;
        // A device translates whole pages, so both addresses need the same offset in one.
        let page = rustix::param::page_size() as u64;
        let mut copy = None;
        if address % page != real % page {
            let room = Buffer::alone((address % page) as usize, buffer.len())?;
            copy.insert(room).copy_from_slice(buffer);
        }
        let memory = copy.as_ref().unwrap_or(buffer).memory();
        let mr = memory.register(&domain.pd, part, address, self.port.mr_flags(access))?;
        let remote = Remote { address, rkey: Rkey(mr.rkey) };
        let is_local = address == real && part.1 == buffer.len();
        Ok(Keyed { domain, key: Key::Own { mr, is_local, _rights }, remote, copy, bind: None })
    }

    /// Makes a window, and posts the request to bind it unless the queue pair has failed.
    fn bind(
        &mut self,
        qp: Handle,
        memory: &Memory,
        (start, len): (usize, usize),
        access: Access,
    ) -> Result<Keyed, Error> {
        self.reap_qp(qp);
        let pair = self.qps.get_mut(qp)?;
        if pair.spec.service != Service::Rc || !pair.takes_sends() {
            return Err(Error::WrongState);
        } else if !self.port.capabilities.windows {
            return Err(Error::Unsupported("the device has no memory windows of type 2"));
        } else if len == 0 {
            return Err(Error::Unsupported("a verbs device cannot bind a window of no bytes"));
        }
        pair.domain.rights.check_window(access, pair.settings.access)?;
        self.window_key = self.window_key.wrapping_add(1);
        let (domain, address) = (pair.domain.clone(), memory.address());
        let mr = match self.port.quirks.checks_window_bounds {
            true => domain.registration(memory)?,
            // The rest of the arena would be within the peer's reach.
            false => Arc::new(memory.register(&domain.pd, (start, len), address, domain.access)?),
        };
        let window = sys::Mw::new(mr, (address + start as u64, len), self.window_key)?;
        let remote = Remote { address, rkey: Rkey(window.rkey) };
        let keyed = |window, bind| Keyed {
            domain,
            key: Key::Window { qp, window },
            remote,
            copy: None,
            bind,
        };
        if pair.state == State::Failed {
            return Ok(keyed(window, None));
        }
        let mut ticket = pair.sends.ticket(&mut self.serial, false)?;
        ticket.signalled = true;
        ticket.after = self.port.quirks.repeats_binds.then_some(ticket.id - 1);
        let mut request = ffi::ibv_send_wr {
            wr_id: ticket.id,
            send_flags: ffi::ibv_send_flags::IBV_SEND_SIGNALED.0,
            ..Zeroed::zeroed()
        };
        bind_in(&mut request, &window, self.port.remote_flags(access));
        if pair.holds_sends() || ticket.after.is_some() {
            // SAFETY: as below.
            unsafe { pair.held.push(request, Pieces::new(), ticket.after) };
            return Ok(keyed(window, Some(ticket)));
        }
        // SAFETY: the queue pair is RC. The window and its registration exist, and the caller
        // keeps them and the memory in a region until the window has been freed.
        match unsafe { pair.raw.post_send(&mut [request]) } {
            Err((0, error)) => {
                pair.sends.free.push(ticket.place);
                Err(error)
            }
            _ => Ok(keyed(window, Some(ticket))),
        }
    }

    pub(super) fn revoke_region(&mut self, handle: Handle) -> Result<Buffer, Error> {
        if let Key::Window { qp, .. } = self.regions.get(handle)?.key {
            self.await_bind(qp, handle);
        }
        let region = self.regions.get_mut(handle)?;
        if region.users > 0 {
            return Err(Error::InUse);
        }
        region.close()?;
        let Region { key, remote, memory, original, .. } = self.regions.remove(handle)?;
        if let Key::Window { qp, .. } = key
            && let Ok(pair) = self.qps.get_mut(qp)
            // The key of a window from before a reset may have been given out again.
            && pair.windows.get(&remote.rkey).is_some_and(|window| window.region == handle)
        {
            pair.windows.remove(&remote.rkey);
        }
        // SAFETY: no request names the region, and its key has been closed.
        let memory = unsafe { memory.into_buffer() };
        let Some(mut original) = original else { return Ok(memory) };
        original.copy_from_slice(&memory);
        Ok(original)
    }

    /// The application cannot poll for a bind. So one that waits for no peer is waited for here.
    fn await_bind(&mut self, qp: Handle, window: Handle) {
        let deadline = Instant::now() + BIND_PATIENCE;
        loop {
            self.reap_qp(qp);
            let Ok(pair) = self.qps.get(qp) else { return };
            let mut leading_binds =
                pair.sends.posted.iter().map_while(|posted| match posted.purpose {
                    Purpose::Bind(window) => Some(window),
                    Purpose::Job(_) => None,
                });
            let imminent = pair.state == State::Rts && leading_binds.any(|bound| bound == window);
            if !imminent || Instant::now() > deadline {
                return;
            }
            std::thread::yield_now();
        }
    }
}
