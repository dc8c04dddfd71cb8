//! `keyway rping`: either half of rdma-core's `rping`.
//!
//! In each round the client describes its text, which the server READs, and then a place for the
//! copy, which the server WRITEs. The server says when it has done each.

mod client;
mod server;

use std::net::{IpAddr, SocketAddr};

use anyhow::Result;
use clap::{ArgGroup, value_parser};
use keyway::{Depths, Offer};

use super::backend::{self, Needs};
use super::options::{Options, host_address};

const MIN_SIZE: u16 = 23;
const MAX_SIZE: usize = u16::MAX as usize;
const QUEUE_DEPTH: u32 = 4;
const OFFER: Offer<'_> = Offer::DEFAULT.depths(Depths::both(1));

#[derive(Debug, clap::Args)]
#[command(group = ArgGroup::new("role").required(true))]
pub(crate) struct Args {
    /// Be the server
    #[arg(short, group = "role")]
    server: bool,
    /// Be the client
    #[arg(short, group = "role")]
    client: bool,
    /// The server's address
    #[arg(short, value_name = "ADDR", value_parser = host_address)]
    address: IpAddr,
    /// The client's own address [default: the route's]
    #[arg(short = 'I', value_name = "ADDR", value_parser = host_address, conflicts_with = "server")]
    own_address: Option<IpAddr>,
    /// The server's port
    #[arg(short, default_value_t = 7174)]
    port: u16,
    /// The client's number of pings; 0 is until Ctrl-C
    #[arg(short = 'C', value_name = "N", default_value_t = 0)]
    count: u64,
    /// The bytes in each of the client's pings
    #[arg(short = 'S', value_name = "BYTES", default_value_t = 64)]
    #[arg(value_parser = value_parser!(u16).range(i64::from(MIN_SIZE)..))]
    size: u16,
    /// Have the client check the text that comes back
    #[arg(short = 'V')]
    validate: bool,
    /// Print each ping's text
    #[arg(short)]
    verbose: bool,
    /// Serve any number of clients, until Ctrl-C
    #[arg(short = 'P', conflicts_with = "client")]
    persistent: bool,
}

impl Args {
    fn server_address(&self) -> SocketAddr {
        (self.address, self.port).into()
    }
}

pub(crate) fn run(options: &Options, args: &Args) -> Result<()> {
    if args.server {
        let needs = Needs::at(args.address).queue_pairs(server::MAX_CLIENTS, QUEUE_DEPTH);
        backend::run(options, &needs, server::Server { options, args })
    } else {
        let needs = Needs::at(options.client_address(args.own_address, args.address)?);
        backend::run(options, &needs, client::Client { options, args })
    }
}

/// The bytes before the first NUL.
fn until_nul(text: &[u8]) -> &[u8] {
    text.split(|&byte| byte == 0).next().unwrap_or_default()
}

/// Prints a ping's text, without letting a peer's control characters reach the terminal.
fn show(options: &Options, label: &str, text: &[u8]) -> Result<()> {
    let text = String::from_utf8_lossy(until_nul(text)).replace(char::is_control, "?");
    options.report(format_args!("{label}: {text}"), serde_json::json!({ "data": text }))
}
