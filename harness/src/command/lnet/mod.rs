//! `keyway lnet`: files of any size, moved in blocks of one LNet transfer each.
//!
//! The match bits name the file. docs/lnet.md describes the two portals.

mod access;
mod client;
pub(super) mod node;
mod server;
mod store;
mod upload;

use std::net::{IpAddr, Ipv4Addr, SocketAddrV4};
use std::path::PathBuf;

use anyhow::{Result, bail};
use ipnet::Ipv4Net;
use keyway::lnet::{Config, MAX_TRANSFER, PORT};

use super::backend;
use super::options::{Options, Usage, host_address};
use client::{Client, Errand};
use server::Serve;

/// The portal of a file's blocks. The offset counts blocks, and a PUT's user data is the file's size.
const BLOCKS: u32 = 60;
/// The portal of whole files. A PUT of no bytes commits one, and a GET opens one and tells its size.
const FILES: u32 = 61;
const BLOCK: u64 = MAX_TRANSFER as u64;

/// Where block `index` of a file of `size` bytes starts, and its length, if the file has it.
fn block(size: u64, index: u32) -> Option<(u64, usize)> {
    let start = u64::from(index) * BLOCK;
    (start < size).then(|| (start, (size - start).min(BLOCK) as usize))
}

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Args {
    /// Keep what is PUT under match bits N in the file DIR/N, and serve GETs from it, until Ctrl-C
    Serve {
        #[command(flatten)]
        server: Server,
        /// The folder of the files
        #[arg(long, value_name = "DIR")]
        store: PathBuf,
        /// The clients that may read and replace the files [default: the server's subnet, and private addresses]
        #[arg(long, value_name = "ADDR[/BITS]", value_delimiter = ',', value_parser = access::subnet)]
        allow: Vec<Ipv4Net>,
    },
    /// Send a file
    Put(Transfer),
    /// Fetch a file
    Get(Transfer),
    /// List a node's interfaces, as `lctl ping` does
    Ping(Route),
}

#[derive(Debug, clap::Args)]
pub(crate) struct Server {
    /// The server's address
    #[arg(short, value_name = "ADDR", value_parser = ipv4_host)]
    address: Ipv4Addr,
    /// The server's port
    #[arg(short, default_value_t = PORT)]
    port: u16,
    /// The number of the network: 1 for o2ib1
    #[arg(long, value_name = "N", default_value_t = 0)]
    network: u16,
    /// Speak only what Lustre speaks, even to keyway
    #[arg(long)]
    no_extensions: bool,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Route {
    #[command(flatten)]
    server: Server,
    /// The client's own address [default: the route's]
    #[arg(short = 'I', value_name = "ADDR", value_parser = ipv4_host)]
    own_address: Option<Ipv4Addr>,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Transfer {
    #[command(flatten)]
    route: Route,
    /// The number that the server keeps the file under
    #[arg(long = "match", value_name = "N")]
    match_bits: u64,
    /// The local file
    file: PathBuf,
}

impl Server {
    fn socket(&self) -> SocketAddrV4 {
        SocketAddrV4::new(self.address, self.port)
    }

    /// The settings of the node at `address`, which is this server or its client.
    fn config_at(&self, address: Ipv4Addr) -> Config {
        let mut config = node::config(address);
        (config.network, config.extensions) = (self.network, !self.no_extensions);
        config
    }
}

fn ipv4_host(text: &str) -> Result<Ipv4Addr, &'static str> {
    match host_address(text)? {
        IpAddr::V4(address) => Ok(address),
        IpAddr::V6(_) => Err("it must be an IPv4 address, as an o2ib NID has room for no other"),
    }
}

pub(crate) fn run(options: &Options, args: &Args) -> Result<()> {
    let (route, errand) = match args {
        Args::Serve { server, store, allow } => {
            let allowed = access::allowed(options, server.address, allow)?;
            let needs = node::needs(server.address, server::CONNECTIONS);
            let store = store::Store::at(store)?;
            return backend::run(options, &needs, Serve { options, server, store, allowed });
        }
        Args::Put(Transfer { route, match_bits, file }) => (route, Errand::put(*match_bits, file)?),
        Args::Get(Transfer { route, match_bits, file }) => (route, Errand::get(*match_bits, file)?),
        Args::Ping(route) => (route, Errand::Ping),
    };
    let Route { server, own_address } = route;
    let own = options.client_address(own_address.map(IpAddr::V4), server.address.into())?;
    let IpAddr::V4(own) = own else { bail!(Usage("give an IPv4 address with -I".into())) };
    backend::run(options, &node::needs(own, 1), Client { options, server, own, errand })
}
