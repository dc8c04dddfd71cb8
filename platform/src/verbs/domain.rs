//! A protection domain, with the registrations and address handles that are made once and reused.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use keyway::{Access, Error, Marking};

use super::buffer::{Arena, Memory};
use super::port::Port;
use super::rights::Ledger;
use super::sys::{self, ffi};

/// The address handles are forgotten when there would be more than this.
const ADDRESS_HANDLES: usize = 1024;

type Registrations = BTreeMap<usize, (Weak<Arena>, Arc<sys::Mr>)>;

#[derive(Default)]
struct Paths {
    handles: HashMap<(IpAddr, [u8; 3]), Arc<sys::Ah>>,
    /// The port's [`changes`](Port::changes) when they were made.
    changes: u64,
}

pub(super) struct Domain {
    pub(super) pd: Arc<sys::Pd>,
    pub(super) rights: Ledger,
    /// Never a right for peers: their keys come from grants.
    pub(super) access: ffi::ibv_access_flags,
    /// By the arena's address.
    registrations: Mutex<Registrations>,
    paths: Mutex<Paths>,
}

impl Domain {
    pub(super) fn new(port: &Port) -> Result<Self, Error> {
        let mut access = port.mr_flags(Access::NONE);
        if port.capabilities.windows {
            access |= ffi::ibv_access_flags::IBV_ACCESS_MW_BIND;
        }
        let pd = Arc::new(sys::Pd::new(&port.context)?);
        let rights = Ledger::new(port.unenforced_rights());
        Ok(Self { pd, rights, access, registrations: Mutex::default(), paths: Mutex::default() })
    }

    /// The registration of the arena that `memory` lies in, made on first use.
    pub(super) fn registration(&self, memory: &Memory) -> Result<Arc<sys::Mr>, Error> {
        let (arena, pages) = (memory.arena(), &memory.arena().0);
        let address = pages.start().addr();
        if let Some((_, mr)) = lock(&self.registrations).get(&address) {
            return Ok(mr.clone());
        }
        self.sweep();
        let mr = sys::Mr::new(&self.pd, pages, (0, pages.len()), address as u64, self.access)?;
        let mr = Arc::new(mr);
        lock(&self.registrations).insert(address, (Arc::downgrade(arena), mr.clone()));
        Ok(mr)
    }

    /// Frees the arenas in which no buffer is left.
    pub(super) fn sweep(&self) {
        lock(&self.registrations).retain(|_, (arena, _)| arena.strong_count() > 0);
    }

    /// The address handle for datagrams to `peer`, made on first use.
    pub(super) fn path(
        &self,
        port: &Port,
        peer: IpAddr,
        marking: Marking,
    ) -> Result<Arc<sys::Ah>, Error> {
        let key = (peer, [marking.traffic_class, marking.service_level, marking.hop_limit]);
        let Paths { handles, changes } = &mut *lock(&self.paths);
        // A handle keeps the source address and the peer's MAC that it was made with.
        if std::mem::replace(changes, port.changes) != port.changes {
            handles.clear();
        }
        if let Some(path) = handles.get(&key) {
            return Ok(path.clone());
        }
        if handles.len() >= ADDRESS_HANDLES {
            handles.clear();
        }
        let path = Arc::new(sys::Ah::new(&self.pd, port.path_to(peer, marking)?)?);
        Ok(handles.entry(key).or_insert(path).clone())
    }
}

/// Only the backend's owner ever locks: the mutexes are there to keep the backend `Send`.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
