//! What devices a host has.

use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;

use keyway::Mtu;
use keyway::backend::Service;
use nix::net::if_::if_nametoindex;

use super::Driver;
use super::drivers::Quirks;
use super::sys::{CmChannel, CmId, Context, GidEntry, ffi};
use crate::Error;
use crate::interface::{ip_of, is_link_local};
use crate::zone::in_zone;

/// A verbs device.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Device {
    /// Its name, such as `rxe0`.
    pub name: String,
    /// How the backend treats it.
    pub driver: Driver,
    /// The kernel's driver of the hardware behind it, such as `mlx5_core`.
    pub kernel_driver: Option<String>,
    /// Its maker's PCI ID or OUI.
    pub vendor_id: u32,
    /// Its maker's number for the model.
    pub part_id: u32,
    /// Its firmware's version.
    pub firmware: String,
    /// Its ports.
    pub ports: Vec<DevicePort>,
}

/// One port of a [`Device`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DevicePort {
    /// Its number, from 1.
    pub number: u8,
    /// `RoCE`, `iWARP` or `InfiniBand`.
    pub protocol: &'static str,
    /// Whether it is ready for traffic.
    pub active: bool,
    /// The largest path MTU that its link carries.
    pub mtu: Option<Mtu>,
    /// Its GIDs.
    pub gids: Vec<Gid>,
    /// The host's addresses that [`Config::address`](super::Config::address) finds it by, with
    /// link-local ones last. Without librdmacm there are none.
    pub addresses: Vec<IpAddr>,
}

/// One address of a [`DevicePort`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Gid {
    /// Its place in the port's table.
    pub index: u8,
    /// The GID itself.
    pub value: Ipv6Addr,
    /// The IP address that it stands for, if it is a RoCEv2 GID.
    pub address: Option<IpAddr>,
}

/// Lists the devices. Having none is an error, which says how to get one.
#[doc(alias("ibv_get_device_list", "ibv_query_port", "ibv_query_gid"))]
pub fn devices() -> Result<Vec<Device>, Error> {
    let contexts = open_all()?;
    let addresses = bound_addresses();
    contexts.iter().map(|context| describe(context, &addresses)).collect()
}

/// Opens every device that this user may open. A container often has only some of its host's.
pub(super) fn open_all() -> Result<Vec<Context>, Error> {
    let attempts = Context::open_all()?;
    let refusal = attempts.iter().find_map(|attempt| attempt.as_ref().err().copied());
    let contexts: Vec<_> = attempts.into_iter().flatten().collect();
    if let (Some(error), []) = (refusal, &*contexts) {
        return Err(error.into());
    } else if contexts.is_empty() {
        return Err(Error::NoDevice(
            "there is no RDMA device; install its provider (Debian: ibverbs-providers), \
             or add a software one with `rdma link add rxe0 type rxe netdev eth0`"
                .into(),
        ));
    }
    Ok(contexts)
}

/// An address of the host, with the name and the port of the device that has it.
type Bound = (IpAddr, (String, u8));

/// Only the connection manager knows the addresses of iWARP and InfiniBand ports.
fn bound_addresses() -> Vec<Bound> {
    let Ok(cm) = CmChannel::new().map(Arc::new) else { return Vec::new() };
    let entries = nix::ifaddrs::getifaddrs().into_iter().flatten();
    let addresses = entries.filter_map(|entry| {
        let zone = if_nametoindex(entry.interface_name.as_str()).ok();
        Some(in_zone((ip_of(&entry.address?)?, 0).into(), zone))
    });
    let port = |address| CmId::bound(&cm, Service::Rc, address).ok()?.port();
    let mut bound: Vec<_> = addresses.filter_map(|it| Some((it.ip(), port(it)?))).collect();
    bound.sort_by_key(|&(address, _)| is_link_local(address));
    bound
}

fn describe(context: &Context, addresses: &[Bound]) -> Result<Device, Error> {
    let name = context.name();
    const ETHERNET: u8 = 2;
    let port = |number| {
        let attributes = context.port(number)?;
        let own = addresses.iter().filter(|(_, port)| port.0 == name && port.1 == number);
        Ok(DevicePort {
            number,
            protocol: match attributes.link_layer {
                _ if context.is_iwarp() => "iWARP",
                ETHERNET => "RoCE",
                _ => "InfiniBand",
            },
            active: is_active(&attributes),
            mtu: mtu(attributes.active_mtu),
            gids: gids(context, number)?.collect::<Result<_, _>>()?,
            addresses: own.map(|&(address, _)| address).collect(),
        })
    };
    let attributes = context.attributes()?;
    let ports = (1..=attributes.phys_port_cnt).map(port).collect::<Result<_, Error>>()?;
    let link = std::fs::read_link(context.sysfs_path().join("device/driver")).unwrap_or_default();
    let firmware = attributes.fw_ver.iter().take_while(|&&byte| byte != 0);
    Ok(Device {
        name,
        driver: Quirks::of(attributes.vendor_id).driver,
        kernel_driver: link.file_name().map(|name| name.to_string_lossy().into_owned()),
        vendor_id: attributes.vendor_id,
        part_id: attributes.vendor_part_id,
        firmware: firmware.map(|&byte| char::from(byte as u8)).collect(),
        ports,
    })
}

/// The entries in use in a port's table. Each costs a system call, and so is read only when asked for.
fn gids(
    context: &Context,
    port: u8,
) -> Result<impl Iterator<Item = Result<Gid, keyway::Error>>, keyway::Error> {
    let len = usize::try_from(context.port(port)?.gid_tbl_len).unwrap_or(0);
    // An address vector has one byte for the index.
    Ok((0..=u8::MAX).take(len).filter_map(move |index| {
        let entry = context.gid(port, index).transpose()?;
        Some(entry.map(|GidEntry { gid, is_roce_v2 }| {
            let value = Ipv6Addr::from(gid);
            Gid { index, value, address: is_roce_v2.then(|| value.to_canonical()) }
        }))
    }))
}

/// The port's RoCEv2 GID for `address`.
pub(super) fn find_gid(context: &Context, port: u8, address: IpAddr) -> Result<Gid, keyway::Error> {
    let ends_search = |gid: &Result<Gid, _>| gid.map_or(true, |gid| gid.address == Some(address));
    gids(context, port)?.find(ends_search).unwrap_or(Err(keyway::Error::NoLocalAddress))
}

pub(super) fn is_active(port: &ffi::ibv_port_attr) -> bool {
    port.state == ffi::ibv_port_state::IBV_PORT_ACTIVE
}

pub(super) fn mtu(code: ffi::ibv_mtu::Type) -> Option<Mtu> {
    Mtu::from_code(code.try_into().ok()?)
}
