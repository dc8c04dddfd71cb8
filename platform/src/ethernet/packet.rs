//! A packet socket: `packet(7)`.

use std::io::{self, ErrorKind};
use std::mem::zeroed;
use std::net::IpAddr;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use keyway::ethernet::Mac;
use libc::c_int;
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with, sockopt};

use super::failed;
use crate::Error;
use crate::interface::Interface;

const PACKET_IGNORE_OUTGOING: c_int = 23;
const RECEIVE_BUFFER: usize = 4 << 20;
const MACS_LEN: usize = 12;
pub(super) const TAG_LEN: usize = 4;

/// Opens a socket for the frames that arrive at `device`, those for `other_mac` among them.
pub(super) fn open(
    device: &Interface,
    other_mac: Option<Mac>,
    address: IpAddr,
) -> Result<OwnedFd, Error> {
    let groups = match address {
        IpAddr::V4(_) => None,
        IpAddr::V6(address) => Some(Mac::groups_for(address)),
    };
    let open = || {
        // With no protocol it receives nothing until it is bound.
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let fd = socket_with(AddressFamily::PACKET, SocketType::RAW, flags, None)?;
        let index = device.index()? as c_int;
        sockopt::set_socket_recv_buffer_size(&fd, RECEIVE_BUFFER)?;
        set(fd.as_fd(), libc::PACKET_AUXDATA, &1)?;
        set(fd.as_fd(), PACKET_IGNORE_OUTGOING, &1)?;
        for mac in groups.into_iter().flatten().chain(other_mac) {
            let kind =
                if mac.is_unicast() { libc::PACKET_MR_UNICAST } else { libc::PACKET_MR_MULTICAST };
            let mut request = libc::packet_mreq {
                mr_ifindex: index,
                mr_type: kind as _,
                mr_alen: 6,
                mr_address: [0; 8],
            };
            request.mr_address[..6].copy_from_slice(&mac.0);
            set(fd.as_fd(), libc::PACKET_ADD_MEMBERSHIP, &request)?;
        }
        bind(fd.as_fd(), index).map(|()| fd)
    };
    open().map_err(|source| {
        let what = match source.kind() {
            ErrorKind::PermissionDenied => "it takes root or CAP_NET_RAW, unlike the UDP link",
            _ => "its packet socket cannot be set up",
        };
        failed(&device.name, what, source)
    })
}

fn check(status: c_int) -> io::Result<()> {
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

fn set<T>(fd: BorrowedFd<'_>, option: c_int, value: &T) -> io::Result<()> {
    let (value, len) = (std::ptr::from_ref(value).cast(), size_of::<T>() as _);
    // SAFETY: the kernel only reads, and no more than the value's length.
    check(unsafe { libc::setsockopt(fd.as_raw_fd(), libc::SOL_PACKET, option, value, len) })
}

fn bind(fd: BorrowedFd<'_>, index: c_int) -> io::Result<()> {
    let address = libc::sockaddr_ll {
        sll_family: libc::AF_PACKET as _,
        // A socket for one protocol is not told of VLAN tags.
        sll_protocol: (libc::ETH_P_ALL as u16).to_be(),
        sll_ifindex: index,
        sll_hatype: 0,
        sll_pkttype: 0,
        sll_halen: 0,
        sll_addr: [0; 8],
    };
    let len = size_of_val(&address) as _;
    // SAFETY: the kernel only reads, and no more than the address's length.
    check(unsafe { libc::bind(fd.as_raw_fd(), (&raw const address).cast(), len) })
}

/// The one control message that the socket asks for.
#[repr(C)]
struct Control {
    header: libc::cmsghdr,
    data: libc::tpacket_auxdata,
}

/// Receives a frame as it was on the wire, and says where in `buffer` it is.
///
/// The kernel takes the VLAN tag out, so this puts it back.
pub(super) fn receive(fd: BorrowedFd<'_>, buffer: &mut [u8]) -> Result<Range<usize>, Errno> {
    let room = &mut buffer[TAG_LEN..];
    let mut piece = libc::iovec { iov_base: room.as_mut_ptr().cast(), iov_len: room.len() };
    // SAFETY: both hold only integers and raw pointers.
    let (mut message, mut control): (libc::msghdr, Control) = unsafe { (zeroed(), zeroed()) };
    (message.msg_iov, message.msg_iovlen) = (&raw mut piece, 1);
    message.msg_control = (&raw mut control).cast();
    message.msg_controllen = size_of::<Control>() as _;
    // SAFETY: the message points at `room` and `control`, with their lengths, and both outlive the call.
    let len = unsafe { libc::recvmsg(fd.as_raw_fd(), &raw mut message, 0) };
    let Ok(len) = usize::try_from(len) else {
        return Err(Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO));
    };
    let Control { header, data } = control;
    if header.cmsg_type != libc::PACKET_AUXDATA || data.tp_status & libc::TP_STATUS_VLAN_VALID == 0
    {
        return Ok(TAG_LEN..TAG_LEN + len);
    }
    buffer.copy_within(TAG_LEN..TAG_LEN + MACS_LEN, 0);
    let tag = [data.tp_vlan_tpid, data.tp_vlan_tci].map(u16::to_be_bytes);
    buffer[MACS_LEN..][..TAG_LEN].copy_from_slice(tag.as_flattened());
    Ok(0..TAG_LEN + len)
}

/// The frames that found the receive buffer full since the last call.
pub(super) fn overflows(fd: BorrowedFd<'_>) -> u64 {
    let mut counts = libc::tpacket_stats { tp_packets: 0, tp_drops: 0 };
    let (place, mut len) = ((&raw mut counts).cast(), size_of_val(&counts) as libc::socklen_t);
    // SAFETY: the kernel writes no more than `len` bytes. If it fails, the count stays zero.
    unsafe {
        libc::getsockopt(
            fd.as_raw_fd(),
            libc::SOL_PACKET,
            libc::PACKET_STATISTICS,
            place,
            &raw mut len,
        )
    };
    counts.tp_drops.into()
}
