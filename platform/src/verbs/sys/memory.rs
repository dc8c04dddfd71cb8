//! Pages, and the objects that let a device reach them.

use std::ptr;
use std::sync::Arc;

use keyway::Error;
use rustix::io::Errno;
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

use super::{Context, Raw, ffi, is, os_error};

/// A mapping that starts as zeros. It is only ever reached through raw pointers.
pub(crate) struct Pages {
    start: Raw<u8>,
    len: usize,
}

impl Pages {
    pub(crate) fn new(len: usize) -> Result<Self, Error> {
        let (what, rights) = ("out of memory", ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let start = unsafe { mmap_anonymous(ptr::null_mut(), len, rights, MapFlags::PRIVATE) };
        Ok(Self { start: Raw::new(start.map_err(os_error(what))?.cast(), what)?, len })
    }

    pub(crate) fn start(&self) -> *mut u8 {
        self.start.get()
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: every buffer in the mapping and every registration of it held it, and is gone.
        let _ = unsafe { munmap(self.start().cast(), self.len) };
    }
}

/// A protection domain.
pub(crate) struct Pd {
    pub(super) raw: Raw<ffi::ibv_pd>,
    pub(super) context: Arc<Context>,
}

impl Pd {
    pub(crate) fn new(context: &Arc<Context>) -> Result<Self, Error> {
        // SAFETY: the context is open.
        let pd = unsafe { ffi::ibv_alloc_pd(context.raw.get()) };
        let raw = Raw::new(pd, "the device has no protection domain left; destroy some")?;
        Ok(Self { raw, context: context.clone() })
    }

    /// Whether the provider can make windows of type 2, which only trying shows.
    pub(crate) fn makes_windows(&self) -> bool {
        match self.alloc_window() {
            Ok(window) => {
                // SAFETY: the window was just made, and is bound to nothing.
                unsafe { ffi::ibv_dealloc_mw(window.get()) };
                true
            }
            Err(error) => !is(error, Errno::OPNOTSUPP),
        }
    }

    fn alloc_window(&self) -> Result<Raw<ffi::ibv_mw>, Error> {
        // SAFETY: the domain exists.
        let window = unsafe { ffi::ibv_alloc_mw(self.raw.get(), ffi::ibv_mw_type::IBV_MW_TYPE_2) };
        Raw::new(window, "the device has no memory window left; revoke some")
    }
}

impl Drop for Pd {
    fn drop(&mut self) {
        // SAFETY: whatever was made in the domain held it, and so is gone.
        unsafe { ffi::ibv_dealloc_pd(self.raw.get()) };
    }
}

/// A registration. Its pages stay mapped until the device has let go of them.
pub(crate) struct Mr {
    /// `None` once deregistered.
    raw: Option<Raw<ffi::ibv_mr>>,
    pub(crate) lkey: u32,
    pub(crate) rkey: u32,
    holds: (Arc<Pd>, Arc<Pages>),
}

impl Mr {
    /// Registers the `len` bytes at `offset` in `pages`, with `base` as the first one's address.
    pub(crate) fn new(
        pd: &Arc<Pd>,
        pages: &Arc<Pages>,
        (offset, len): (usize, usize),
        base: u64,
        access: ffi::ibv_access_flags,
    ) -> Result<Self, Error> {
        if offset.checked_add(len).is_none_or(|end| end > pages.len) {
            return Err(Error::OutOfBounds);
        }
        let start = pages.start().wrapping_add(offset).cast();
        // SAFETY: the range is within `pages`, which the registration holds.
        let mr = unsafe { ffi::ibv_reg_mr_iova2(pd.raw.get(), start, len, base, access.0) };
        let what = "could not register memory; raise the limit on locked memory (ulimit -l)";
        let raw = Raw::new(mr, what)?;
        // SAFETY: the registration was just made.
        let (lkey, rkey) = unsafe { ((*mr).lkey, (*mr).rkey) };
        Ok(Self { raw: Some(raw), lkey, rkey, holds: (pd.clone(), pages.clone()) })
    }

    pub(crate) fn as_ptr(&self) -> *mut ffi::ibv_mr {
        self.raw.as_ref().map_or(ptr::null_mut(), Raw::get)
    }

    /// Once this succeeds, neither key reaches the memory.
    pub(crate) fn deregister(&mut self) -> Result<(), Error> {
        // SAFETY: it is registered, and is forgotten once freed.
        let free = |raw| unsafe { ffi::ibv_dereg_mr(raw) };
        self.holds.0.context.destroy(&mut self.raw, "the device would not let go of memory", free)
    }
}

impl Drop for Mr {
    fn drop(&mut self) {
        if self.deregister().is_err() {
            // The device may still reach the pages, so they must never be unmapped.
            std::mem::forget(self.holds.clone());
        }
    }
}

/// A memory window of type 2.
pub(crate) struct Mw {
    /// `None` once freed.
    raw: Option<Raw<ffi::ibv_mw>>,
    /// The key to bind it under.
    pub(crate) rkey: u32,
    /// The registration to bind it to.
    pub(crate) mr: Arc<Mr>,
    /// The address and the length to bind it to.
    pub(crate) range: (u64, usize),
}

impl Mw {
    pub(crate) fn new(mr: Arc<Mr>, range: (u64, usize), key_byte: u8) -> Result<Self, Error> {
        let raw = mr.holds.0.alloc_window()?;
        // SAFETY: the window was just made.
        let rkey = unsafe { (*raw.get()).rkey } & !0xFF | u32::from(key_byte);
        Ok(Self { raw: Some(raw), rkey, mr, range })
    }

    pub(crate) fn as_ptr(&self) -> *mut ffi::ibv_mw {
        self.raw.as_ref().map_or(ptr::null_mut(), Raw::get)
    }

    /// Once this succeeds, the key reaches nothing.
    pub(crate) fn free(&mut self) -> Result<(), Error> {
        // SAFETY: it exists, and is forgotten once freed.
        let free = |raw| unsafe { ffi::ibv_dealloc_mw(raw) };
        self.mr.holds.0.context.destroy(&mut self.raw, "the device would not free a window", free)
    }
}

impl Drop for Mw {
    fn drop(&mut self) {
        if self.free().is_err() {
            std::mem::forget(self.mr.clone());
        }
    }
}
