//! Attaches to a TAP device.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

use nix::net::if_::InterfaceFlags;

use super::failed;
use crate::Error;
use crate::interface::Interface;

/// Returns a descriptor that reads and writes one bare frame at a time.
pub(super) fn attach(device: &Interface) -> Result<OwnedFd, Error> {
    let name = &device.name;
    let file =
        File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK).open("/dev/net/tun");
    let file = file.map_err(|source| failed(name, "it takes access to /dev/net/tun", source))?;
    let mut request = device.request();
    request.ifr_ifru.ifru_flags = (libc::IFF_TAP | libc::IFF_NO_PI) as _;
    // SAFETY: this request takes an `ifreq`, and writes only within it.
    if unsafe { libc::ioctl(file.as_raw_fd(), libc::TUNSETIFF as _, &raw mut request) } < 0 {
        let source = io::Error::last_os_error();
        let what = match source.raw_os_error() {
            Some(libc::EINVAL) => "it is not a TAP device with one queue; try the packet link",
            Some(libc::EBUSY) => "another program is attached to it",
            Some(libc::EPERM) => "it takes being its owner, or CAP_NET_ADMIN",
            _ => "attaching failed",
        };
        return Err(failed(name, what, source));
    }
    await_carrier(device);
    Ok(file.into())
}

/// The kernel takes up to a second to notice the carrier, and a bridge drops frames until then.
fn await_carrier(device: &Interface) {
    for _ in 0..300 {
        match device.state() {
            Ok(Some((flags, _))) if !flags.contains(InterfaceFlags::IFF_RUNNING) => {
                std::thread::sleep(Duration::from_millis(5));
            }
            _ => return,
        }
    }
}
