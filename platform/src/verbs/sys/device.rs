//! Devices, what they say of themselves, and their asynchronous events.

use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};

use keyway::Error;
use rustix::io::Errno;

use super::{Raw, Zeroed, check, ffi, got_event, is, never_block};

const NO_LIBRARY: &str =
    "libibverbs.so.1 could not be loaded; install it (Debian: libibverbs1 and ibverbs-providers)";
const NO_ANSWER: &str = "the device did not answer a query";

/// An open device.
pub(crate) struct Context(pub(super) Raw<ffi::ibv_context>);

/// Something that a device reports unasked.
pub(crate) enum AsyncEvent {
    /// An event of the queue pair with this number.
    Qp(u32, ffi::ibv_event_type),
    /// The device or one of its completion queues is broken.
    Fatal,
    Other,
}

impl Context {
    /// Opens every device.
    pub(crate) fn open_all() -> Result<Vec<Self>, Error> {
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
            let context = Self(Raw::new(context, what)?);
            never_block(context.as_fd()).map(|()| context)
        };
        let contexts = (0..usize::try_from(count).unwrap_or(0)).map(open).collect();
        // SAFETY: open devices outlive the list, and nothing else points into it.
        unsafe { ffi::ibv_free_device_list(list.get()) };
        contexts
    }

    pub(crate) fn name(&self) -> String {
        // SAFETY: the context is open.
        unsafe { device_name(self.0.get()) }
    }

    pub(crate) fn is_iwarp(&self) -> bool {
        // SAFETY: an open context points to its device.
        let transport = unsafe { (*(*self.0.get()).device).transport_type };
        transport == ffi::ibv_transport_type::IBV_TRANSPORT_IWARP
    }

    pub(crate) fn attributes(&self) -> Result<ffi::ibv_device_attr, Error> {
        let mut attributes = ffi::ibv_device_attr::zeroed();
        // SAFETY: the context is open, and the struct is writable.
        let status = unsafe { ffi::ibv_query_device(self.0.get(), &raw mut attributes) };
        check(status, NO_ANSWER).map(|()| attributes)
    }

    pub(crate) fn port(&self, port: u8) -> Result<ffi::ibv_port_attr, Error> {
        let mut attributes = ffi::ibv_port_attr::zeroed();
        // SAFETY: the context is open, and the struct is writable.
        let status = unsafe { ffi::ibv_query_port(self.0.get(), port, &raw mut attributes) };
        check(status, NO_ANSWER).map(|()| attributes)
    }

    /// The entries in use in a port's table of GIDs: the index, the GID and its type.
    pub(crate) fn gids(&self, port: u8) -> impl Iterator<Item = (u8, [u8; 16], ffi::ibv_gid_type)> {
        let len = self.port(port).map_or(0, |attributes| attributes.gid_tbl_len);
        // An address vector has one byte for the index.
        (0..=u8::MAX).take(usize::try_from(len).unwrap_or(0)).filter_map(move |index| {
            let (context, mut entry) = (self.0.get(), ffi::ibv_gid_entry::zeroed());
            // SAFETY: the context is open, and the struct is writable.
            let status = unsafe {
                ffi::ibv_query_gid_ex(context, port.into(), index.into(), &raw mut entry, 0)
            };
            // SAFETY: every view of the union is plain bytes.
            (status == 0).then_some((index, unsafe { entry.gid.raw }, entry.gid_type))
        })
    }

    pub(crate) fn next_event(&self) -> Result<Option<AsyncEvent>, Error> {
        use ffi::ibv_event_type::*;

        let mut event = MaybeUninit::<ffi::ibv_async_event>::zeroed();
        let event = event.as_mut_ptr();
        // SAFETY: the context is open, and the struct is writable.
        if !got_event(unsafe { ffi::ibv_get_async_event(self.0.get(), event) })? {
            return Ok(None);
        }
        // SAFETY: the field is a C int. A newer library may put there what the enum does not name.
        let code = unsafe { (&raw const (*event).event_type).cast::<u32>().read() };
        let among =
            |kinds: &[ffi::ibv_event_type]| kinds.iter().copied().find(|&kind| kind as u32 == code);
        let of_qp = [
            IBV_EVENT_QP_FATAL,
            IBV_EVENT_QP_REQ_ERR,
            IBV_EVENT_QP_ACCESS_ERR,
            IBV_EVENT_SQ_DRAINED,
        ];
        let copy = if let Some(kind) = among(&of_qp) {
            // SAFETY: these events name a queue pair, which lives until they are acknowledged.
            AsyncEvent::Qp(unsafe { (*(*event).element.qp).qp_num }, kind)
        } else if among(&[IBV_EVENT_CQ_ERR, IBV_EVENT_DEVICE_FATAL]).is_some() {
            AsyncEvent::Fatal
        } else {
            AsyncEvent::Other
        };
        // SAFETY: the event was just read, and is acknowledged once.
        unsafe { ffi::ibv_ack_async_event(event) };
        Ok(Some(copy))
    }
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
        unsafe { BorrowedFd::borrow_raw((*self.0.get()).async_fd) }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: whatever was made from the context held it, and so is gone.
        unsafe { ffi::ibv_close_device(self.0.get()) };
    }
}
