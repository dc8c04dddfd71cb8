//! What devices a host has.

use std::net::{IpAddr, Ipv6Addr};

use keyway::Mtu;

use super::sys::{Context, ffi};
use crate::Error;

/// A verbs device.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Device {
    /// Its name, such as `rxe0`.
    pub name: String,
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
    /// Its addresses.
    pub gids: Vec<Gid>,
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
pub fn devices() -> Result<Vec<Device>, Error> {
    open_all()?.iter().map(describe).collect()
}

pub(super) fn open_all() -> Result<Vec<Context>, Error> {
    let contexts = Context::open_all()?;
    if contexts.is_empty() {
        return Err(Error::NoDevice(
            "there is no RDMA device; install its provider (Debian: ibverbs-providers), \
             or add a software one with `rdma link add rxe0 type rxe netdev eth0`"
                .into(),
        ));
    }
    Ok(contexts)
}

fn describe(context: &Context) -> Result<Device, Error> {
    const ETHERNET: u8 = 2;
    let port = |number| {
        let attributes = context.port(number)?;
        Ok(DevicePort {
            number,
            protocol: match attributes.link_layer {
                _ if context.is_iwarp() => "iWARP",
                ETHERNET => "RoCE",
                _ => "InfiniBand",
            },
            active: is_active(&attributes),
            mtu: mtu(attributes.active_mtu),
            gids: gids(context, number).collect(),
        })
    };
    let ports =
        (1..=context.attributes()?.phys_port_cnt).map(port).collect::<Result<_, Error>>()?;
    Ok(Device { name: context.name(), ports })
}

pub(super) fn gids(context: &Context, port: u8) -> impl Iterator<Item = Gid> {
    context.gids(port).map(|(index, gid, kind)| {
        let value = Ipv6Addr::from(gid);
        let address = (kind == ffi::IBV_GID_TYPE_ROCE_V2).then(|| value.to_canonical());
        Gid { index, value, address }
    })
}

pub(super) fn is_active(port: &ffi::ibv_port_attr) -> bool {
    port.state == ffi::ibv_port_state::IBV_PORT_ACTIVE
}

pub(super) fn mtu(code: ffi::ibv_mtu::Type) -> Option<Mtu> {
    Mtu::from_code(code.try_into().ok()?)
}
