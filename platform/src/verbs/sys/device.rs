//! Devices, what they say of themselves, and their asynchronous events.

use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use keyway::Error;
use rustix::io::Errno;

use super::{Raw, Zeroed, check, ffi, got_event, is, never_block};

const NO_LIBRARY: &str =
    "libibverbs.so.1 could not be loaded; install it (Debian: libibverbs1 and ibverbs-providers)";
const NO_GIDS: &str = "could not read the port's GIDs; mount sysfs, or upgrade libibverbs";
const NO_ANSWER: &str = "the device did not answer a query";

/// An open device.
pub(crate) struct Context {
    pub(super) raw: Raw<ffi::ibv_context>,
    /// The kernel has removed the device, and has itself destroyed all that was made on it.
    disassociated: AtomicBool,
}

/// An entry that is in use in a port's table of GIDs.
pub(crate) struct GidEntry {
    pub(crate) gid: [u8; 16],
    pub(crate) is_roce_v2: bool,
}

/// Something that a device reports unasked.
pub(crate) enum AsyncEvent {
    /// An event of the queue pair with this number.
    Qp(u32, ffi::ibv_event_type),
    /// The device or one of its completion queues is broken.
    Fatal,
    /// The device is gone. This is the last event.
    Removed,
    /// A port's addresses have changed, or its link has come up.
    PortChanged,
    Other,
}

impl Context {
    /// Tries to open every device.
    pub(crate) fn open_all() -> Result<Vec<Result<Self, Error>>, Error> {
        guard_against_fork();
        let mut count = 0;
        // SAFETY: `count` is writable.
        let list = unsafe { ffi::ibv_get_device_list(&raw mut count) };
        let list = match Raw::new(list, "could not list the RDMA devices") {
            // This is what the stubs answer when they found no library.
            Err(error) if is(error, Errno::OPNOTSUPP) => {
                return Err(Error::Unsupported(NO_LIBRARY));
            }
            Err(error) if is(error, Errno::NOSYS) => return Ok(Vec::new()),
            list => list?,
        };
        let open = |index| {
            // SAFETY: the list holds `count` devices, and has not been freed.
            let context = unsafe { ffi::ibv_open_device(*list.get().add(index)) };
            let what = "could not open an RDMA device; check the rights on /dev/infiniband";
            let context = Self { raw: Raw::new(context, what)?, disassociated: false.into() };
            never_block(context.as_fd()).map(|()| context)
        };
        let contexts = (0..usize::try_from(count).unwrap_or(0)).map(open).collect();
        // SAFETY: open devices outlive the list, and nothing else points into it.
        unsafe { ffi::ibv_free_device_list(list.get()) };
        Ok(contexts)
    }

    pub(crate) fn name(&self) -> String {
        // SAFETY: the context is open.
        unsafe { device_name(self.raw.get()) }
    }

    /// The device's folder in sysfs.
    pub(crate) fn sysfs_path(&self) -> PathBuf {
        // SAFETY: an open context points to its device, whose path ends in a NUL.
        let path = unsafe { CStr::from_ptr((*(*self.raw.get()).device).ibdev_path.as_ptr()) };
        path.to_string_lossy().into_owned().into()
    }

    /// Destroys `object`, unless that has been done. On a removed device it fails, but is done.
    pub(super) fn destroy<T>(
        &self,
        object: &mut Option<Raw<T>>,
        what: &'static str,
        destroy: impl FnOnce(*mut T) -> i32,
    ) -> Result<(), Error> {
        let status = object.as_ref().map_or(0, |raw| destroy(raw.get()));
        let is_removed = self.disassociated.load(Ordering::Relaxed);
        if is_removed { Ok(()) } else { check(status, what) }.map(|()| *object = None)
    }

    pub(crate) fn is_iwarp(&self) -> bool {
        // SAFETY: an open context points to its device.
        let transport = unsafe { (*(*self.raw.get()).device).transport_type };
        transport == ffi::ibv_transport_type::IBV_TRANSPORT_IWARP
    }

    pub(crate) fn attributes(&self) -> Result<ffi::ibv_device_attr, Error> {
        let mut attributes = ffi::ibv_device_attr::zeroed();
        // SAFETY: the context is open, and the struct is writable.
        let status = unsafe { ffi::ibv_query_device(self.raw.get(), &raw mut attributes) };
        check(status, NO_ANSWER).map(|()| attributes)
    }

    pub(crate) fn port(&self, port: u8) -> Result<ffi::ibv_port_attr, Error> {
        let mut attributes = ffi::ibv_port_attr::zeroed();
        // SAFETY: the context is open, and the struct is writable.
        let status = unsafe { ffi::ibv_query_port(self.raw.get(), port, &raw mut attributes) };
        check(status, NO_ANSWER).map(|()| attributes)
    }

    /// One entry of a port's table of GIDs, unless it is empty.
    pub(crate) fn gid(&self, port: u8, index: u8) -> Result<Option<GidEntry>, Error> {
        let mut entry = ffi::ibv_gid_entry::zeroed();
        // SAFETY: the context is open, and the struct is writable.
        let status = unsafe {
            ffi::ibv_query_gid_ex(self.raw.get(), port.into(), index.into(), &raw mut entry, 0)
        };
        // An entry whose interface is going away, or is in another namespace, is as good as empty.
        let empty = [Errno::NODATA, Errno::NOENT, Errno::NODEV, Errno::INVAL];
        match check(status, NO_GIDS) {
            Ok(()) => Ok(Some(GidEntry {
                // SAFETY: every view of the union is plain bytes.
                gid: unsafe { entry.gid.raw },
                is_roce_v2: entry.gid_type == ffi::IBV_GID_TYPE_ROCE_V2,
            })),
            Err(error) if is(error, Errno::OPNOTSUPP) => self.gid_before_version_32(port, index),
            Err(error) if empty.into_iter().any(|errno| is(error, errno)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// libibverbs has `ibv_query_gid_ex` only from rdma-core 32 on.
    fn gid_before_version_32(&self, port: u8, index: u8) -> Result<Option<GidEntry>, Error> {
        let mut gid = ffi::ibv_gid::zeroed();
        // SAFETY: the context is open, and the union is writable.
        let status = unsafe { ffi::ibv_query_gid(self.raw.get(), port, index.into(), &mut gid) };
        check(status, NO_GIDS)?;
        // SAFETY: every view of the union is plain bytes.
        let gid = unsafe { gid.raw };
        if gid == [0; 16] {
            return Ok(None);
        }
        let mut kind = ffi::IBV_GID_TYPE_SYSFS_IB_ROCE_V1;
        // SAFETY: the context is open, and `kind` is writable.
        let status =
            unsafe { ffi::ibv_query_gid_type(self.raw.get(), port, index.into(), &mut kind) };
        check(status, NO_GIDS)?;
        Ok(Some(GidEntry { gid, is_roce_v2: kind == ffi::IBV_GID_TYPE_SYSFS_ROCE_V2 }))
    }

    pub(crate) fn next_event(&self) -> Result<Option<AsyncEvent>, Error> {
        use ffi::ibv_event_type::*;

        let mut event = MaybeUninit::<ffi::ibv_async_event>::zeroed();
        let event = event.as_mut_ptr();
        // SAFETY: the context is open, and the struct is writable.
        match got_event(unsafe { ffi::ibv_get_async_event(self.raw.get(), event) }) {
            Ok(true) => {}
            Ok(false) => return Ok(None),
            // The kernel closes this queue as it destroys a removed device's objects
            // (`ib_uverbs_free_hw_resources`). It was made first, and so goes after the others.
            Err(error) if is(error, Errno::IO) => {
                let is_news = !self.disassociated.swap(true, Ordering::Relaxed);
                return Ok(is_news.then_some(AsyncEvent::Removed));
            }
            Err(error) => return Err(error),
        }
        // SAFETY: the field is a C int. A newer library may put there what the enum does not name.
        let code = unsafe { (&raw const (*event).event_type).cast::<u32>().read() };
        let among =
            |kinds: &[ffi::ibv_event_type]| kinds.iter().copied().find(|&kind| kind as u32 == code);
        let of_qp = [IBV_EVENT_QP_FATAL, IBV_EVENT_QP_REQ_ERR, IBV_EVENT_QP_ACCESS_ERR];
        let copy = if let Some(kind) = among(&of_qp) {
            // SAFETY: these events name a queue pair, which lives until they are acknowledged.
            AsyncEvent::Qp(unsafe { (*(*event).element.qp).qp_num }, kind)
        } else if among(&[IBV_EVENT_CQ_ERR, IBV_EVENT_DEVICE_FATAL]).is_some() {
            AsyncEvent::Fatal
        } else if among(&[IBV_EVENT_GID_CHANGE, IBV_EVENT_PORT_ACTIVE]).is_some() {
            AsyncEvent::PortChanged
        } else {
            AsyncEvent::Other
        };
        // SAFETY: the event was just read, and is acknowledged once.
        unsafe { ffi::ibv_ack_async_event(event) };
        Ok(Some(copy))
    }
}

/// Before Linux 5.12, a `fork` makes registered pages copy-on-write: the parent's next write moves
/// it to a new page, while the device keeps the old one. This keeps such pages from the child.
fn guard_against_fork() {
    static ONCE: std::sync::Once = std::sync::Once::new();
    // SAFETY: neither takes arguments. The second fails only if the program has registered memory
    // by other means already, and then nothing can be done.
    ONCE.call_once(|| unsafe {
        if ffi::ibv_is_fork_initialized() == ffi::IBV_FORK_DISABLED {
            ffi::ibv_fork_init();
        }
    });
}

/// # Safety
/// `context` must be open.
pub(super) unsafe fn device_name(context: *mut ffi::ibv_context) -> String {
    // SAFETY: an open context points to its device, whose name ends in a NUL.
    unsafe { CStr::from_ptr((*(*context).device).name.as_ptr()) }.to_string_lossy().into_owned()
}

impl AsFd for Context {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open for as long as the context is.
        unsafe { BorrowedFd::borrow_raw((*self.raw.get()).async_fd) }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: whatever was made from the context held it, and so is gone.
        unsafe { ffi::ibv_close_device(self.raw.get()) };
    }
}
