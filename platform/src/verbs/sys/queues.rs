//! Completion queues, queue pairs, shared receive queues and address handles.

use std::os::fd::{AsFd, BorrowedFd};
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use keyway::Error;
use rustix::io::Errno;

use super::{Context, Pd, Raw, Zeroed, check, ffi, got_event, is, never_block};

const NO_QUEUE: &str =
    "could not make a queue; make it shallower, or raise the limit on locked memory (ulimit -l)";
const REFUSED: &str = "the device refused the request";

/// The descriptor through which armed completion queues wake their owner.
pub(crate) struct Channel {
    raw: Raw<ffi::ibv_comp_channel>,
    context: Arc<Context>,
}

impl Channel {
    pub(crate) fn new(context: &Arc<Context>) -> Result<Self, Error> {
        // SAFETY: the context is open.
        let channel = unsafe { ffi::ibv_create_comp_channel(context.raw.get()) };
        let raw = Raw::new(channel, "could not make a completion channel")?;
        let channel = Self { raw, context: context.clone() };
        never_block(channel.as_fd()).map(|()| channel)
    }

    /// Marks each queue that has fired as no longer [armed](Cq::is_armed).
    pub(crate) fn note_wakes(&self) -> Result<(), Error> {
        let (mut cq, mut armed) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel exists, and both pointers are writable.
        while got_event(unsafe { ffi::ibv_get_cq_event(self.raw.get(), &mut cq, &mut armed) })? {
            // SAFETY: `Cq::new` gave the queue this flag, and both live until the acknowledgement.
            unsafe { &*armed.cast::<AtomicBool>() }.store(false, Ordering::Relaxed);
            // SAFETY: one event of this queue was just read.
            unsafe { ffi::ibv_ack_cq_events(cq, 1) };
        }
        Ok(())
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open for as long as the channel exists.
        unsafe { BorrowedFd::borrow_raw((*self.raw.get()).fd) }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        // SAFETY: its queues held it, and so are gone.
        unsafe { ffi::ibv_destroy_comp_channel(self.raw.get()) };
    }
}

/// Completions that have been taken from the device.
#[derive(Default)]
pub(crate) struct Completions {
    pub(crate) list: Vec<ffi::ibv_wc>,
    /// A poll failed. Providers then drop what they had taken, so some work will never complete.
    pub(crate) some_lost: bool,
}

/// A completion queue of a fixed size.
pub(crate) struct Cq {
    raw: Raw<ffi::ibv_cq>,
    armed: Arc<AtomicBool>,
    _channel: Arc<Channel>,
}

impl Cq {
    pub(crate) fn new(channel: &Arc<Channel>, size: u32) -> Result<Self, Error> {
        let (context, size) = (channel.context.raw.get(), i32::try_from(size).unwrap_or(i32::MAX));
        let armed = Arc::new(AtomicBool::new(false));
        let flag = Arc::as_ptr(&armed).cast_mut().cast();
        // SAFETY: the channel is of this context. The queue holds it, and the flag.
        let cq = unsafe { ffi::ibv_create_cq(context, size, flag, channel.raw.get(), 0) };
        Ok(Self { raw: Raw::new(cq, NO_QUEUE)?, armed, _channel: channel.clone() })
    }

    pub(crate) fn is_armed(&self) -> bool {
        self.armed.load(Ordering::Relaxed)
    }

    /// Asks for one wake-up, by a completion that is yet to come.
    pub(crate) fn arm(&self, solicited_only: bool) -> Result<(), Error> {
        // SAFETY: the queue exists.
        let status = unsafe { ffi::ibv_req_notify_cq(self.raw.get(), solicited_only.into()) };
        check(status, "the device would not arm a completion queue")?;
        self.armed.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// Moves every completion to the end of `into`.
    pub(crate) fn drain(&self, into: &mut Completions) {
        const BATCH: usize = 16;
        let mut batch = [ffi::ibv_wc::zeroed(); BATCH];
        loop {
            // SAFETY: the queue exists, and the array has room for that many.
            let got = unsafe { ffi::ibv_poll_cq(self.raw.get(), BATCH as i32, batch.as_mut_ptr()) };
            into.some_lost |= got < 0;
            let got = usize::try_from(got).unwrap_or(0);
            into.list.extend(batch.iter().take(got));
            if got < BATCH {
                return;
            }
        }
    }
}

impl Drop for Cq {
    fn drop(&mut self) {
        // SAFETY: its queue pairs held it, and each of its events was acknowledged when read.
        if unsafe { ffi::ibv_destroy_cq(self.raw.get()) } != 0 {
            // The queue may yet fire.
            std::mem::forget(self.armed.clone());
        }
    }
}

/// A shared receive queue.
pub(crate) struct Srq {
    /// `None` once destroyed.
    raw: Option<Raw<ffi::ibv_srq>>,
    pd: Arc<Pd>,
}

impl Srq {
    pub(crate) fn new(pd: &Arc<Pd>, depth: u32, pieces: u32) -> Result<Self, Error> {
        let mut attributes = ffi::ibv_srq_init_attr::zeroed();
        (attributes.attr.max_wr, attributes.attr.max_sge) = (depth, pieces);
        // SAFETY: the domain exists, and the queue holds it.
        let srq = unsafe { ffi::ibv_create_srq(pd.raw.get(), &raw mut attributes) };
        Ok(Self { raw: Some(Raw::new(srq, NO_QUEUE)?), pd: pd.clone() })
    }

    /// # Safety
    /// As for [`Qp::post_recv`], with one request.
    pub(crate) unsafe fn post(&self, request: &mut ffi::ibv_recv_wr) -> Result<(), Error> {
        let raw = self.raw.as_ref().ok_or(Error::Unknown)?;
        // SAFETY: the caller vouches for the request.
        check(unsafe { ffi::ibv_post_srq_recv(raw.get(), request, &mut ptr::null_mut()) }, REFUSED)
    }

    /// Once this succeeds, the device fills none of its receives.
    pub(crate) fn destroy(&mut self) -> Result<(), Error> {
        // SAFETY: its queue pairs held it, and it is forgotten once freed.
        let free = |raw| unsafe { ffi::ibv_destroy_srq(raw) };
        self.pd.context.destroy(&mut self.raw, "the device would not free a queue", free)
    }
}

impl Drop for Srq {
    fn drop(&mut self) {
        let _ = self.destroy();
    }
}

/// A queue pair.
pub(crate) struct Qp {
    /// `None` once destroyed.
    raw: Option<Raw<ffi::ibv_qp>>,
    pub(crate) number: u32,
    kind: ffi::ibv_qp_type::Type,
    sizes: ffi::ibv_qp_cap,
    pd: Arc<Pd>,
    pub(crate) cqs: [Arc<Cq>; 2],
    srq: Option<Arc<Srq>>,
}

impl Qp {
    /// `cqs` are for the sends and the receives.
    pub(crate) fn new(
        kind: ffi::ibv_qp_type::Type,
        sizes: ffi::ibv_qp_cap,
        pd: Arc<Pd>,
        cqs: [Arc<Cq>; 2],
        srq: Option<Arc<Srq>>,
    ) -> Result<Self, Error> {
        let mut qp = Self { raw: None, number: 0, kind, sizes, pd, cqs, srq };
        qp.revive().map(|()| qp)
    }

    /// Makes a destroyed queue pair again, under a new number.
    pub(crate) fn revive(&mut self) -> Result<(), Error> {
        if self.raw.is_some() {
            return Ok(());
        }
        let mut attributes = ffi::ibv_qp_init_attr::zeroed();
        (attributes.qp_type, attributes.cap) = (self.kind, self.sizes);
        [attributes.send_cq, attributes.recv_cq] = self.cqs.each_ref().map(|cq| cq.raw.get());
        if let Some(srq) = self.srq.as_ref().and_then(|srq| srq.raw.as_ref()) {
            attributes.srq = srq.get();
        }
        // SAFETY: `self` holds all that the attributes point to.
        let qp = unsafe { ffi::ibv_create_qp(self.pd.raw.get(), &raw mut attributes) };
        self.raw =
            Some(Raw::new(qp, NO_QUEUE).map_err(|error| match is(error, Errno::OPNOTSUPP) {
                true => Error::Unsupported("the device does not have this transport"),
                false => error,
            })?);
        // SAFETY: the queue pair was just made.
        self.number = unsafe { (*qp).qp_num };
        Ok(())
    }

    pub(crate) fn modify(
        &self,
        attributes: &mut ffi::ibv_qp_attr,
        mask: ffi::ibv_qp_attr_mask,
    ) -> Result<(), Error> {
        // SAFETY: the queue pair exists, and the attributes hold no pointers.
        let status = unsafe { ffi::ibv_modify_qp(self.get()?, attributes, mask.0.cast_signed()) };
        check(status, "the device refused the queue pair's attributes; check the peer's address")
    }

    pub(crate) fn enter(&self, state: ffi::ibv_qp_state::Type) -> Result<(), Error> {
        let mut attributes = ffi::ibv_qp_attr { qp_state: state, ..Zeroed::zeroed() };
        self.modify(&mut attributes, ffi::ibv_qp_attr_mask::IBV_QP_STATE)
    }

    /// Asks the device for the state, and whether the send queue is draining.
    pub(crate) fn query(&self) -> Result<ffi::ibv_qp_attr, Error> {
        let (mut now, mut made) = (ffi::ibv_qp_attr::zeroed(), ffi::ibv_qp_init_attr::zeroed());
        let mask = ffi::ibv_qp_attr_mask::IBV_QP_STATE.0.cast_signed();
        // SAFETY: the queue pair exists, and both structs are writable.
        let status = unsafe { ffi::ibv_query_qp(self.get()?, &raw mut now, mask, &raw mut made) };
        check(status, REFUSED).map(|()| now)
    }

    pub(crate) fn is_destroyed(&self) -> bool {
        self.raw.is_none()
    }

    /// Posts `requests` in order. An error comes with the number that the device took.
    ///
    /// # Safety
    /// Each request must suit the queue pair's type, and its pointers must be valid. Until it has
    /// completed or the queue pair is reset or destroyed, nothing else may touch memory that it
    /// writes, or write memory that it reads.
    pub(crate) unsafe fn post_send(
        &self,
        requests: &mut [ffi::ibv_send_wr],
    ) -> Result<(), (usize, Error)> {
        let qp = self.get().map_err(|error| (0, error))?;
        // SAFETY: `post_chain` passes pointers to the requests, for which the caller vouches.
        let post = |wr, bad| unsafe { ffi::ibv_post_send(qp, wr, bad) };
        post_chain(requests, |wr| &mut wr.next, post)
    }

    /// # Safety
    /// As for [`post_send`](Self::post_send).
    pub(crate) unsafe fn post_recv(
        &self,
        requests: &mut [ffi::ibv_recv_wr],
    ) -> Result<(), (usize, Error)> {
        let qp = self.get().map_err(|error| (0, error))?;
        // SAFETY: `post_chain` passes pointers to the requests, for which the caller vouches.
        let post = |wr, bad| unsafe { ffi::ibv_post_recv(qp, wr, bad) };
        post_chain(requests, |wr| &mut wr.next, post)
    }

    /// Once this succeeds, the device touches none of its requests' memory.
    pub(crate) fn destroy(&mut self) -> Result<(), Error> {
        // SAFETY: each of its events was acknowledged when read, and it is forgotten once freed.
        let free = |raw| unsafe { ffi::ibv_destroy_qp(raw) };
        self.pd.context.destroy(&mut self.raw, "the device would not free a queue pair", free)
    }

    fn get(&self) -> Result<*mut ffi::ibv_qp, Error> {
        self.raw.as_ref().map(Raw::get).ok_or(Error::WrongState)
    }
}

impl Drop for Qp {
    fn drop(&mut self) {
        if self.destroy().is_err() {
            std::mem::forget((self.pd.clone(), self.cqs.clone(), self.srq.clone()));
        }
    }
}

/// Links `requests` through their `next` fields, and hands the first to `post`.
fn post_chain<R>(
    requests: &mut [R],
    next: impl Fn(&mut R) -> &mut *mut R,
    post: impl FnOnce(*mut R, *mut *mut R) -> i32,
) -> Result<(), (usize, Error)> {
    let (first, count) = (requests.as_mut_ptr(), requests.len());
    for index in 0..count {
        let after = if index + 1 < count { first.wrapping_add(index + 1) } else { ptr::null_mut() };
        // SAFETY: the index is within the slice, which is borrowed for the whole call.
        *next(unsafe { &mut *first.add(index) }) = after;
    }
    if count == 0 {
        return Ok(());
    }
    let mut bad = ptr::null_mut();
    // A device that fails without naming a request has queued them all.
    check(post(first, &mut bad), REFUSED).map_err(|error| {
        ((0..count).find(|&index| first.wrapping_add(index) == bad).unwrap_or(count), error)
    })
}

/// The way to a datagram's destination.
pub(crate) struct Ah {
    raw: Raw<ffi::ibv_ah>,
    _pd: Arc<Pd>,
}

impl Ah {
    pub(crate) fn new(pd: &Arc<Pd>, mut path: ffi::ibv_ah_attr) -> Result<Self, Error> {
        // SAFETY: the domain exists, and the handle holds it.
        let ah = unsafe { ffi::ibv_create_ah(pd.raw.get(), &raw mut path) };
        let what = "found no way to the destination; check its address, and that it is up";
        Ok(Self { raw: Raw::new(ah, what)?, _pd: pd.clone() })
    }

    pub(crate) fn as_ptr(&self) -> *mut ffi::ibv_ah {
        self.raw.get()
    }
}

impl Drop for Ah {
    fn drop(&mut self) {
        // SAFETY: the requests that used it held it, and so are done.
        unsafe { ffi::ibv_destroy_ah(self.raw.get()) };
    }
}
