//! The host's network interfaces.

use std::io;
use std::net::IpAddr;
use std::os::fd::{AsRawFd, BorrowedFd};

use nix::ifaddrs::{InterfaceAddress, getifaddrs};
use nix::net::if_::{InterfaceFlags, if_nametoindex};

pub(crate) struct Interface {
    pub(crate) name: String,
}

impl Interface {
    pub(crate) fn with_address(address: IpAddr) -> io::Result<Option<Self>> {
        let found = getifaddrs()?.find(|entry| has(entry, address).unwrap_or(false));
        Ok(found.map(|entry| Self { name: entry.interface_name }))
    }

    pub(crate) fn index(&self) -> io::Result<u32> {
        Ok(if_nametoindex(self.name.as_str())?)
    }

    /// Its flags, and its MAC if it is Ethernet; or nothing, if there is no such interface.
    pub(crate) fn state(&self) -> io::Result<Option<(InterfaceFlags, Option<[u8; 6]>)>> {
        Ok(getifaddrs()?.find(|entry| entry.interface_name == self.name).map(|entry| {
            let link = entry.address.as_ref().and_then(|address| address.as_link_addr());
            let link = link.filter(|link| link.hatype() == libc::ARPHRD_ETHER);
            (entry.flags, link.and_then(|link| link.addr()))
        }))
    }

    /// The argument of an `ioctl` about it.
    pub(crate) fn request(&self) -> libc::ifreq {
        let mut request = libc::ifreq {
            ifr_name: [0; libc::IFNAMSIZ],
            ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_mtu: 0 },
        };
        for (place, byte) in request.ifr_name.iter_mut().zip(self.name.bytes()) {
            *place = byte as _;
        }
        request
    }

    /// The bytes in the longest IP packet. Any socket will do to ask with.
    pub(crate) fn mtu(&self, socket: BorrowedFd<'_>) -> io::Result<usize> {
        let mut request = self.request();
        // SAFETY: this request takes an `ifreq`, and writes only within it.
        if unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCGIFMTU as _, &raw mut request) } < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: that is the member that the union was made with, and that the kernel wrote.
        Ok(unsafe { request.ifr_ifru.ifru_mtu } as usize)
    }
}

fn has(entry: &InterfaceAddress, address: IpAddr) -> Option<bool> {
    Some(match address {
        IpAddr::V6(address) => entry.address?.as_sockaddr_in6()?.ip() == address,
        IpAddr::V4(address) => {
            let own = entry.address?.as_sockaddr_in()?.ip();
            let mask = entry.netmask?.as_sockaddr_in()?.ip();
            // A loopback interface has every address of its subnet.
            let is_loopback = entry.flags.contains(InterfaceFlags::IFF_LOOPBACK);
            own == address || is_loopback && own & mask == address & mask
        }
    })
}
