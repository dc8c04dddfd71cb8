//! What the command does with verbs devices: `--backend verbs`, and `keyway devices`.

use std::fmt::Write;
use std::net::IpAddr;

use anyhow::{Result, ensure};
use keyway_harness::conformance;
use keyway_platform::Host;
use keyway_platform::verbs::{self, Config, Driver, VerbsHost};
use serde_json::json;

use super::device::Device;
use super::{Options, Usage};

impl Device for VerbsHost {}

/// Opens the port that has `address`.
pub(super) fn open(options: &Options, address: IpAddr) -> Result<VerbsHost> {
    let advice = "a verbs device keeps its packets to itself; use tcpdump instead of --pcap";
    ensure!(options.pcap.is_none(), Usage(advice.into()));
    Ok(VerbsHost::open(&Config::default().address(address))?)
}

/// What the conformance suite calls the device that has `address`.
pub(super) fn kind(options: &Options, address: IpAddr) -> Result<conformance::Device> {
    Ok(match open(options, address)?.nic().backend().driver() {
        Driver::Rxe => conformance::Device::Rxe,
        Driver::Siw => conformance::Device::Siw,
        _ => conformance::Device::Other,
    })
}

pub(crate) fn devices(options: &Options) -> Result<()> {
    for device in verbs::devices()? {
        for port in device.ports {
            let state = if port.active { "active" } else { "down" };
            let mtu = port.mtu.map(|mtu| mtu.bytes());
            let mut text =
                format!("{} port {}: {}, {state}", device.name, port.number, port.protocol);
            if let Some(mtu) = mtu {
                write!(text, ", MTU {mtu}")?;
            }
            for gid in &port.gids {
                match gid.address {
                    Some(address) => write!(text, "\n  GID {}: {address} (RoCEv2)", gid.index)?,
                    None => write!(text, "\n  GID {}: {}", gid.index, gid.value)?,
                }
            }
            let gids = port
                .gids
                .iter()
                .map(|gid| json!({ "index": gid.index, "gid": gid.value, "address": gid.address }));
            let json = json!({
                "device": device.name,
                "port": port.number,
                "protocol": port.protocol,
                "state": state,
                "mtu": mtu,
                "gids": gids.collect::<Vec<_>>(),
            });
            options.report(text, json)?;
        }
    }
    Ok(())
}
