//! Opens the socket, and finds out what the kernel can do with it.

use std::io;
use std::net::{IpAddr, UdpSocket};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use keyway::Mtu;
use keyway::roce::UDP_PORT;
use libc::c_int;
use rustix::net::{AddressFamily, SocketFlags, SocketType, bind, socket_with, sockopt};

use super::UdpOptions;
use super::mmsg::Key;
use crate::Error;
use crate::interface::Interface;
use crate::zone::in_zone;

pub(super) const SEGMENT: Key = (libc::SOL_UDP, libc::UDP_SEGMENT);
pub(super) const GRO: Key = (libc::SOL_UDP, libc::UDP_GRO);
pub(super) const OVERFLOWS: Key = (libc::SOL_SOCKET, libc::SO_RXQ_OVFL);

/// What one IP version calls the fields of its header.
pub(super) struct Family {
    pub(super) traffic_class: Key,
    pub(super) hop_limit: Key,
    settings: &'static [(Key, c_int)],
}

const DEFAULT_HOP_LIMIT: c_int = keyway::Marking::DEFAULT.hop_limit as c_int;

const IPV4: Family = Family {
    traffic_class: (libc::SOL_IP, libc::IP_TOS),
    hop_limit: (libc::SOL_IP, libc::IP_TTL),
    settings: &[
        // With this, an unconnected socket sends "don't fragment" and ID zero, so the ICRC is known.
        // Unlike `DO`, it is not held to the kernel's path MTU, which a forged ICMP error can lower.
        ((libc::SOL_IP, libc::IP_MTU_DISCOVER), libc::IP_PMTUDISC_PROBE),
        ((libc::SOL_IP, libc::IP_RECVERR), 1),
        ((libc::SOL_IP, libc::IP_TTL), DEFAULT_HOP_LIMIT),
        ((libc::SOL_IP, libc::IP_RECVTOS), 1),
        ((libc::SOL_IP, libc::IP_RECVTTL), 1),
    ],
};

const IPV6: Family = Family {
    traffic_class: (libc::SOL_IPV6, libc::IPV6_TCLASS),
    hop_limit: (libc::SOL_IPV6, libc::IPV6_HOPLIMIT),
    settings: &[
        ((libc::SOL_IPV6, libc::IPV6_MTU_DISCOVER), libc::IPV6_PMTUDISC_PROBE),
        ((libc::SOL_IPV6, libc::IPV6_RECVERR), 1),
        ((libc::SOL_IPV6, libc::IPV6_UNICAST_HOPS), DEFAULT_HOP_LIMIT),
        ((libc::SOL_IPV6, libc::IPV6_RECVTCLASS), 1),
        ((libc::SOL_IPV6, libc::IPV6_RECVHOPLIMIT), 1),
        // RoCE senders leave the UDP checksum out.
        ((libc::SOL_UDP, libc::UDP_NO_CHECK6_RX), 1),
    ],
};

/// A non-blocking socket on the RoCEv2 port of one address.
pub(super) struct Socket {
    pub(super) fd: OwnedFd,
    pub(super) address: IpAddr,
    pub(super) prefix_len: u8,
    /// The interface on which link-local peers are.
    pub(super) zone: u32,
    pub(super) family: &'static Family,
    pub(super) mtu: Mtu,
    /// The bytes that the kernel granted, its own overhead included.
    pub(super) receive_buffer: usize,
    pub(super) gso: bool,
    pub(super) gro: bool,
}

impl Socket {
    pub(super) fn open(address: IpAddr, options: &UdpOptions) -> Result<Self, Error> {
        Self::try_open(address, options).map_err(|source| {
            let remedy = match source.kind() {
                io::ErrorKind::AddrInUse => {
                    "; use another address, or stop what has the port (`ss -lunp`; \
                     Linux's rxe takes it on every address)"
                }
                io::ErrorKind::AddrNotAvailable => "; use one address of this host (`ip address`)",
                _ => "",
            };
            Error::Io {
                what: format!("cannot open UDP port {UDP_PORT} of {address}{remedy}"),
                source,
            }
        })
    }

    fn try_open(address: IpAddr, options: &UdpOptions) -> io::Result<Self> {
        let interface = Interface::with_address(address, options.zone)?;
        let interface = interface.ok_or(io::Error::from_raw_os_error(libc::EADDRNOTAVAIL))?;
        let (domain, family) = match address {
            IpAddr::V4(_) => (AddressFamily::INET, &IPV4),
            IpAddr::V6(_) => (AddressFamily::INET6, &IPV6),
        };
        let zone = options.zone.map_or_else(|| interface.index(), Ok)?;
        let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
        let fd = socket_with(domain, SocketType::DGRAM, flags, None)?;
        for &(key, value) in family.settings {
            set(&fd, key, value)?;
        }
        set(&fd, OVERFLOWS, 1)?;
        sockopt::set_socket_recv_buffer_size(&fd, options.socket_buffer)?;
        sockopt::set_socket_send_buffer_size(&fd, options.socket_buffer)?;
        let gso = options.offload && set(&fd, SEGMENT, 0).is_ok();
        let gro = options.offload && set(&fd, GRO, 1).is_ok();
        bind(&fd, &in_zone((address, UDP_PORT).into(), Some(zone)))?;

        let link_mtu = interface.mtu(fd.as_fd())?;
        let mtu = Mtu::for_link(link_mtu).ok_or_else(|| {
            io::Error::other(format!("the MTU of {}, {link_mtu}, is too small", interface.name))
        })?;
        let receive_buffer = sockopt::socket_recv_buffer_size(&fd)?;
        let prefix_len = interface.prefix_len(address)?;
        Ok(Self { fd, address, prefix_len, zone, family, mtu, receive_buffer, gso, gro })
    }
}

/// The bytes of IP that the route carries, as far as the kernel knows. Connecting sends nothing.
///
/// It fails for link-local addresses, which have no zone here. Their route is their interface.
pub(super) fn route_mtu(own: IpAddr, peer: IpAddr) -> Option<usize> {
    let socket = UdpSocket::bind((own, 0)).ok()?;
    socket.connect((peer, UDP_PORT)).ok()?;
    let mtu = if own.is_ipv4() { sockopt::ip_mtu(socket) } else { sockopt::ipv6_mtu(socket) };
    mtu.ok().map(|mtu| mtu as usize)
}

/// Sets an option that is an `int`. No safe wrapper has all of ours.
fn set(socket: &OwnedFd, (level, name): Key, value: c_int) -> io::Result<()> {
    let (place, len) = ((&raw const value).cast(), size_of_val(&value) as _);
    // SAFETY: the kernel reads `len` bytes at `place`, which is `value`.
    match unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, place, len) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
