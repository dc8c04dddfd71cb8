//! The options of every command.

mod ethernet;
mod iwarp;
mod usage;
mod zone;

use std::net::{IpAddr, Ipv6Addr, SocketAddr, UdpSocket};
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use keyway::roce::UDP_PORT;
use nix::net::if_::if_nametoindex;

use ethernet::EthernetArgs;
use iwarp::IwarpOptions;
pub(crate) use usage::{Usage, host_address, is_link_local};

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Options of every command")]
pub(crate) struct Options {
    /// What does the RDMA
    #[arg(long, global = true, value_enum, default_value_t)]
    pub(crate) backend: BackendName,
    /// What carries the packets of the roce backend: udp, tap:NAME or packet:IFACE
    #[arg(long, global = true, default_value = "udp")]
    pub(crate) link: LinkName,
    /// The size to ask for of the udp link's socket buffers
    #[arg(long, global = true, value_name = "BYTES", value_parser = clap::value_parser!(u32).range(1..=1 << 30))]
    pub(crate) socket_buffer: Option<u32>,
    /// Slow down when the network reports congestion, from this link speed in Mb/s
    #[arg(long, global = true, value_name = "MBIT", value_parser = clap::value_parser!(u32).range(1..=4_000_000))]
    pub(crate) dcqcn: Option<u32>,
    /// Move long WRITEs and READs by TID RDMA, if the peer is keyway and does too
    #[arg(long, global = true)]
    pub(crate) tid: bool,
    /// Record what is sent and received, for Wireshark
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) pcap: Option<PathBuf>,
    /// Print results as JSON, one object a line
    #[arg(long, global = true)]
    pub(crate) json: bool,
    /// The index of the interface that link-local addresses are on, if one was named.
    #[arg(skip)]
    pub(crate) zone: Option<u32>,
    #[command(flatten)]
    pub(crate) ethernet: EthernetArgs,
    #[command(flatten)]
    pub(crate) iwarp: IwarpOptions,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub(crate) enum BackendName {
    /// RoCEv2 in software
    #[default]
    Roce,
    /// The libibverbs device that has the local address
    Verbs,
    /// iWARP in software, over the system's TCP
    Iwarp,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum LinkName {
    Udp,
    Tap(String),
    Packet(String),
}

impl FromStr for LinkName {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match name.split_once(':') {
            None if name == "udp" => Ok(Self::Udp),
            Some(("tap", device)) if !device.is_empty() => Ok(Self::Tap(device.into())),
            Some(("packet", device)) if !device.is_empty() => Ok(Self::Packet(device.into())),
            _ => Err("the links are: udp, tap:NAME and packet:IFACE"),
        }
    }
}

impl Options {
    /// Takes the zone from the addresses in `matches`, or else from the link's device.
    pub(crate) fn find_zone(&mut self, matches: &clap::ArgMatches) -> Result<()> {
        let device = match &self.link {
            LinkName::Tap(name) | LinkName::Packet(name) => if_nametoindex(name.as_str()).ok(),
            LinkName::Udp => None,
        };
        self.zone = zone::find(matches)?.or(device);
        Ok(())
    }

    /// Makes `address` fit for a socket of the system's at `own`: a link-local one gets its zone.
    pub(crate) fn with_zone(&self, mut address: SocketAddr, own: IpAddr) -> Result<SocketAddr> {
        if let Some(zone) = self.zone.filter(|_| is_link_local(address.ip()))
            && let SocketAddr::V6(address) = &mut address
        {
            address.set_scope_id(zone);
        }
        Ok(keyway_platform::with_zone(address, own)?)
    }

    /// Refuses options that the chosen backend or link would ignore.
    pub(crate) fn check(&self) -> Result<()> {
        let needs = |given: bool, backend, why: &str| {
            ensure!(!given || self.backend == backend, Usage(why.into()));
            Ok(())
        };
        let is_udp = self.link == LinkName::Udp;
        needs(!is_udp, BackendName::Roce, "--link is for the roce backend alone")?;
        ensure!(
            self.socket_buffer.is_none() || (is_udp && self.backend == BackendName::Roce),
            Usage("--socket-buffer is for the udp link alone".into())
        );
        needs(self.dcqcn.is_some(), BackendName::Roce, "--dcqcn is for the roce backend alone")?;
        needs(self.tid, BackendName::Roce, "--tid is for the roce backend alone")?;
        needs(
            self.iwarp != IwarpOptions::default(),
            BackendName::Iwarp,
            "--no-crc, --markers, --mpa, --rtr and --max-segment need --backend iwarp",
        )?;
        if is_udp { self.ethernet.check_unused() } else { Ok(()) }
    }

    /// A client's own address: the one that it `named`, or else the source of the route to `server`.
    pub(crate) fn client_address(&self, named: Option<IpAddr>, server: IpAddr) -> Result<IpAddr> {
        ensure!(
            named.is_some() || !matches!(self.link, LinkName::Tap(_)),
            Usage("a client on a TAP device is a host of its own; give its address with -I".into())
        );
        let own = match named {
            Some(own) => own,
            None => route_source(
                self.with_zone((server, UDP_PORT).into(), Ipv6Addr::UNSPECIFIED.into())?,
            )
            .with_context(|| format!("no route to {server}; check the address, or give -I"))?,
        };
        ensure!(
            own.is_ipv4() == server.is_ipv4(),
            Usage(format!("{own} cannot reach {server}: give two IPv4 or two IPv6 addresses"))
        );
        ensure!(
            own != server || self.backend != BackendName::Roce,
            Usage(format!("{own} is the server's; give the client another address with -I"))
        );
        Ok(own)
    }
}

fn route_source(server: SocketAddr) -> std::io::Result<IpAddr> {
    let domain = socket2::Domain::for_address(server);
    let probe = UdpSocket::from(socket2::Socket::new(domain, socket2::Type::DGRAM, None)?);
    // This sends nothing.
    probe.connect(server)?;
    Ok(probe.local_addr()?.ip())
}
