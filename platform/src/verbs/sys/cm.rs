//! The kernel's connection manager. Its IDs own no queue pairs here: they are only told numbers.

use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use keyway::backend::Service;
use keyway::{Depths, Error};
use rustix::io::Errno;
use rustix::net::SocketAddrAny;

use super::device::device_name;
use super::{Raw, Zeroed, check, ffi, got_event, is, never_block};

const NO_LIBRARY: &str = "librdmacm.so.1 could not be loaded; install it (Debian: librdmacm1)";
const REFUSED: &str = "the kernel's connection manager refused";

// The bindings leave out these macros and unnamed enums of <rdma/rdma_cma.h>.
const RAI_PASSIVE: i32 = 1;
const OPTION_ID: i32 = 0;
const OPTION_TOS: i32 = 0;
const OPTION_AFONLY: i32 = 2;
const OPTION_ACK_TIMEOUT: i32 = 3;

/// The descriptor through which IDs report.
pub(crate) struct CmChannel(Raw<ffi::rdma_event_channel>);

/// A copy of an event, which has been acknowledged.
pub(crate) struct CmEvent {
    /// The [`key`](CmId::key) of its ID, or of the listener for a request.
    pub(crate) key: usize,
    pub(crate) kind: ffi::rdma_cm_event_type::Type,
    pub(crate) status: i32,
    /// The new ID that a request comes with.
    pub(crate) request: Option<CmId>,
    pub(crate) private_data: Vec<u8>,
    /// A connection's, as seen from this side.
    pub(crate) depths: Depths,
    /// The peer's queue pair, in a request and in the answer to a lookup.
    pub(crate) qpn: u32,
    /// In the answer to a lookup.
    pub(crate) qkey: u32,
}

impl CmChannel {
    pub(crate) fn new() -> Result<Self, Error> {
        let what = "could not open rdma_cm; load the module rdma_ucm, and check /dev/infiniband";
        // SAFETY: it takes no arguments.
        let channel = match Raw::new(unsafe { ffi::rdma_create_event_channel() }, what) {
            // This is what the stubs answer when they found no library.
            Err(error) if is(error, Errno::OPNOTSUPP) => Err(Error::Unsupported(NO_LIBRARY)),
            channel => channel.map(Self),
        }?;
        never_block(channel.as_fd()).map(|()| channel)
    }

    pub(crate) fn next_event(self: &Arc<Self>) -> Result<Option<CmEvent>, Error> {
        let mut raw = ptr::null_mut();
        // SAFETY: the channel exists, and the pointer is writable.
        if !got_event(unsafe { ffi::rdma_get_cm_event(self.0.get(), &raw mut raw) })? {
            return Ok(None);
        }
        // SAFETY: the event and its IDs live until it is acknowledged. It starts as zeros, so
        // either view of its parameters can be read, and both begin with the private data.
        let (event, conn, ud, datagram) = unsafe {
            let datagram = (*(*raw).id).qp_type == ffi::ibv_qp_type::IBV_QPT_UD;
            (&*raw, (*raw).param.conn, (*raw).param.ud, datagram)
        };
        let private_data = match conn.private_data.cast::<u8>() {
            data if data.is_null() => Vec::new(),
            data => {
                // SAFETY: the event holds that many bytes there.
                unsafe { std::slice::from_raw_parts(data, conn.private_data_len.into()) }.into()
            }
        };
        let is_request = event.event == ffi::rdma_cm_event_type::RDMA_CM_EVENT_CONNECT_REQUEST;
        let copy = CmEvent {
            key: if is_request { event.listen_id } else { event.id }.addr(),
            kind: event.event,
            status: event.status,
            request: is_request.then(|| CmId::own(event.id, self).ok()).flatten(),
            private_data,
            depths: Depths {
                local_initiator_depth: conn.initiator_depth.into(),
                local_responder_resources: conn.responder_resources.into(),
            },
            qpn: if datagram { ud.qp_num } else { conn.qp_num },
            qkey: ud.qkey,
        };
        // SAFETY: the event was just read, and is acknowledged once.
        unsafe { ffi::rdma_ack_cm_event(raw) };
        Ok(Some(copy))
    }
}

impl AsFd for CmChannel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open for as long as the channel exists.
        unsafe { BorrowedFd::borrow_raw((*self.0.get()).fd) }
    }
}

impl Drop for CmChannel {
    fn drop(&mut self) {
        // SAFETY: its IDs held it, and so are gone.
        unsafe { ffi::rdma_destroy_event_channel(self.0.get()) };
    }
}

/// What one side says when it connects or accepts.
#[derive(Clone)]
pub(crate) struct Handshake {
    pub(crate) qpn: u32,
    pub(crate) shared_receives: bool,
    pub(crate) depths: Depths,
    pub(crate) retries: u8,
    pub(crate) peer_rnr_retries: u8,
    pub(crate) private_data: Vec<u8>,
}

impl Handshake {
    /// A handshake that names a queue pair and says no more than `private_data`.
    pub(crate) fn bare(qpn: u32, private_data: &[u8]) -> Self {
        let (depths, private_data) = (Depths::both(0), private_data.into());
        Self { qpn, shared_receives: false, depths, retries: 0, peer_rnr_retries: 0, private_data }
    }

    fn parameters(&self) -> ffi::rdma_conn_param {
        ffi::rdma_conn_param {
            private_data: self.private_data.as_ptr().cast(),
            private_data_len: saturate(self.private_data.len()),
            responder_resources: saturate(self.depths.local_responder_resources),
            initiator_depth: saturate(self.depths.local_initiator_depth),
            flow_control: 1,
            retry_count: self.retries,
            rnr_retry_count: self.peer_rnr_retries,
            srq: self.shared_receives.into(),
            qp_num: self.qpn,
        }
    }
}

fn saturate(value: impl TryInto<u8>) -> u8 {
    value.try_into().unwrap_or(u8::MAX)
}

fn milliseconds(time: Duration) -> i32 {
    time.as_millis().try_into().unwrap_or(i32::MAX)
}

/// One end of a connection, a listener or a lookup. Dropping it rejects or disconnects.
pub(crate) struct CmId {
    raw: Raw<ffi::rdma_cm_id>,
    _channel: Arc<CmChannel>,
}

impl CmId {
    /// An ID that is bound to `address`.
    pub(crate) fn bound(
        channel: &Arc<CmChannel>,
        service: Service,
        address: SocketAddr,
    ) -> Result<Self, Error> {
        let space = match service {
            Service::Rc => ffi::rdma_port_space::RDMA_PS_TCP,
            Service::Ud => ffi::rdma_port_space::RDMA_PS_UDP,
            _ => return Self::bound_for_uc(channel, address).map_err(explain_bind),
        };
        let mut id = ptr::null_mut();
        // SAFETY: the channel exists, and the ID holds it.
        let status =
            unsafe { ffi::rdma_create_id(channel.0.get(), &mut id, ptr::null_mut(), space) };
        check(status, REFUSED)?;
        let id = Self::own(id, channel)?;
        id.set_option(OPTION_AFONLY, 1i32)?;
        let mut address = SocketAddrAny::from(address);
        // SAFETY: the ID exists, and the address is whole.
        let status = unsafe { ffi::rdma_bind_addr(id.raw.get(), address.as_mut_ptr().cast()) };
        check(status, REFUSED).map(|()| id).map_err(explain_bind)
    }

    /// Only `rdma_create_ep` can choose UC. Its passive form does no more than bind.
    fn bound_for_uc(channel: &Arc<CmChannel>, address: SocketAddr) -> Result<Self, Error> {
        let mut address = SocketAddrAny::from(address);
        let mut wish = ffi::rdma_addrinfo {
            ai_flags: RAI_PASSIVE,
            ai_qp_type: ffi::ibv_qp_type::IBV_QPT_UC.cast_signed(),
            ai_port_space: ffi::rdma_port_space::RDMA_PS_IB.cast_signed(),
            ai_src_len: address.addr_len(),
            ai_src_addr: address.as_mut_ptr().cast(),
            ..Zeroed::zeroed()
        };
        let mut id = ptr::null_mut();
        // SAFETY: `wish` points only to the address, which is whole.
        let status =
            unsafe { ffi::rdma_create_ep(&mut id, &mut wish, ptr::null_mut(), ptr::null_mut()) };
        check(status, REFUSED)?;
        let id = Self::own(id, channel)?;
        // SAFETY: both exist, and the ID holds the channel.
        check(unsafe { ffi::rdma_migrate_id(id.raw.get(), channel.0.get()) }, REFUSED).map(|()| id)
    }

    fn own(id: *mut ffi::rdma_cm_id, channel: &Arc<CmChannel>) -> Result<Self, Error> {
        Ok(Self { raw: Raw::new(id, REFUSED)?, _channel: channel.clone() })
    }

    /// Tells this ID from every other that exists.
    pub(crate) fn key(&self) -> usize {
        self.raw.get().addr()
    }

    /// The device and the port that the ID is tied to, if it is tied to one.
    pub(crate) fn port(&self) -> Option<(String, u8)> {
        // SAFETY: the ID exists, and only calls on it change it.
        let id = unsafe { &*self.raw.get() };
        // SAFETY: the library keeps the context open for the ID.
        (!id.verbs.is_null()).then(|| (unsafe { device_name(id.verbs) }, id.port_num))
    }

    /// This side's address and the peer's, where they are known and are IP addresses.
    pub(crate) fn addresses(&self) -> [Option<SocketAddr>; 2] {
        // SAFETY: the ID exists, and only calls on it change it.
        let ends = unsafe { &(*self.raw.get()).route.addr };
        let len = size_of_val(&ends.src_addr_union).try_into().unwrap_or(0);
        [ptr::from_ref(&ends.src_addr_union).cast(), ptr::from_ref(&ends.dst_addr_union).cast()]
            // SAFETY: each is a `sockaddr_storage` that began as zeros.
            .map(|storage| unsafe { SocketAddrAny::read(storage, len) }.try_into().ok())
    }

    pub(crate) fn set_traffic_class(&self, class: u8) -> Result<(), Error> {
        self.set_option(OPTION_TOS, class)
    }

    pub(crate) fn set_ack_timeout(&self, code: u8) -> Result<(), Error> {
        self.set_option(OPTION_ACK_TIMEOUT, code)
    }

    fn set_option<T: Copy>(&self, option: i32, mut value: T) -> Result<(), Error> {
        let (id, value) = (self.raw.get(), (&raw mut value).cast());
        // SAFETY: the ID exists, and the value is that long.
        check(
            unsafe { ffi::rdma_set_option(id, OPTION_ID, option, value, size_of::<T>()) },
            REFUSED,
        )
    }

    pub(crate) fn listen(&self) -> Result<(), Error> {
        // SAFETY: the ID exists. A backlog of zero asks for the kernel's largest.
        check(unsafe { ffi::rdma_listen(self.raw.get(), 0) }, REFUSED).map_err(explain_bind)
    }

    pub(crate) fn resolve_address(&self, peer: SocketAddr, limit: Duration) -> Result<(), Error> {
        let (id, mut peer) = (self.raw.get(), SocketAddrAny::from(peer));
        // SAFETY: the ID exists, and the address is whole.
        let status = unsafe {
            ffi::rdma_resolve_addr(
                id,
                ptr::null_mut(),
                peer.as_mut_ptr().cast(),
                milliseconds(limit),
            )
        };
        check(status, "there is no route to the peer through this device")
    }

    pub(crate) fn resolve_route(&self, limit: Duration) -> Result<(), Error> {
        // SAFETY: the ID exists.
        check(unsafe { ffi::rdma_resolve_route(self.raw.get(), milliseconds(limit)) }, REFUSED)
    }

    pub(crate) fn connect(&self, handshake: &Handshake) -> Result<(), Error> {
        // SAFETY: the ID exists, and the parameters point only into `handshake`.
        check(unsafe { ffi::rdma_connect(self.raw.get(), &mut handshake.parameters()) }, REFUSED)
    }

    pub(crate) fn accept(&self, handshake: &Handshake) -> Result<(), Error> {
        // SAFETY: the ID exists, and the parameters point only into `handshake`.
        check(unsafe { ffi::rdma_accept(self.raw.get(), &mut handshake.parameters()) }, REFUSED)
    }

    pub(crate) fn reject(&self, private_data: &[u8]) -> Result<(), Error> {
        let (data, len) = (private_data.as_ptr().cast(), saturate(private_data.len()));
        // SAFETY: the ID exists, and the data is at least that long.
        check(unsafe { ffi::rdma_reject(self.raw.get(), data, len) }, REFUSED)
    }

    /// Sends the last message of the handshake.
    pub(crate) fn establish(&self) -> Result<(), Error> {
        // SAFETY: the ID exists.
        check(unsafe { ffi::rdma_establish(self.raw.get()) }, REFUSED)
    }

    /// Says goodbye, or answers the peer's.
    pub(crate) fn disconnect(&self) -> Result<(), Error> {
        // SAFETY: the ID exists.
        check(unsafe { ffi::rdma_disconnect(self.raw.get()) }, REFUSED)
    }

    /// What the handshake has settled for moving the queue pair to `state`.
    pub(crate) fn attributes(
        &self,
        state: ffi::ibv_qp_state::Type,
    ) -> Result<(ffi::ibv_qp_attr, ffi::ibv_qp_attr_mask), Error> {
        let (mut attributes, mut mask) =
            (ffi::ibv_qp_attr { qp_state: state, ..Zeroed::zeroed() }, 0);
        // SAFETY: the ID exists, and both pointers are writable.
        let status = unsafe { ffi::rdma_init_qp_attr(self.raw.get(), &mut attributes, &mut mask) };
        check(status, REFUSED)?;
        Ok((attributes, ffi::ibv_qp_attr_mask(mask.cast_unsigned())))
    }
}

impl Drop for CmId {
    fn drop(&mut self) {
        // SAFETY: each of its events was acknowledged when read.
        unsafe { ffi::rdma_destroy_id(self.raw.get()) };
    }
}

fn explain_bind(error: Error) -> Error {
    if is(error, Errno::ADDRINUSE) {
        Error::PortInUse
    } else if is(error, Errno::ADDRNOTAVAIL) || is(error, Errno::NODEV) {
        Error::NoLocalAddress
    } else {
        error
    }
}
