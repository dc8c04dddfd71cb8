//! `keyway rds`: Reliable Datagram Sockets.

mod client;
mod echo;
mod perf;
mod station;

use std::net::IpAddr;
use std::time::Duration;

use anyhow::Result;
use clap::value_parser;
use keyway::rds::MAX_MESSAGE_LEN;

use super::backend;
use super::options::{Options, host_address};
use super::perf::seconds;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Args {
    /// Send each datagram back, and answer pings, until Ctrl-C
    Echo {
        /// The server's address
        #[arg(short, value_name = "ADDR", value_parser = host_address)]
        address: IpAddr,
        /// The RDS port to bind
        #[arg(short, value_parser = value_parser!(u16).range(2..))]
        port: u16,
    },
    /// Send standard input as one datagram, and write the reply to standard output
    Send {
        #[command(flatten)]
        route: Route,
        /// The server's RDS port
        #[arg(short, value_parser = value_parser!(u16).range(2..))]
        port: u16,
    },
    /// Ping a host's port 0
    Ping {
        #[command(flatten)]
        route: Route,
        /// The number of pings; 0 is until Ctrl-C
        #[arg(short = 'C', value_name = "N", default_value_t = 0)]
        count: u64,
    },
    /// Measure how many datagrams an echo server sends back in a second
    Perf {
        #[command(flatten)]
        route: Route,
        /// The server's RDS port
        #[arg(short, value_parser = value_parser!(u16).range(2..))]
        port: u16,
        /// The bytes in each datagram
        #[arg(long, value_name = "BYTES", default_value_t = 64)]
        #[arg(value_parser = value_parser!(u32).range(..=MAX_MESSAGE_LEN as i64))]
        size: u32,
        /// How long to run
        #[arg(long, value_name = "S", default_value = "2", value_parser = seconds)]
        seconds: Duration,
    },
}

#[derive(Debug, clap::Args)]
pub(crate) struct Route {
    /// The server's address
    #[arg(short, value_name = "ADDR", value_parser = host_address)]
    address: IpAddr,
    /// The client's own address [default: the route's]
    #[arg(short = 'I', value_name = "ADDR", value_parser = host_address)]
    own_address: Option<IpAddr>,
    /// The type of service
    #[arg(long, value_name = "N", default_value_t = 0)]
    tos: u8,
}

pub(crate) fn run(options: &Options, args: &Args) -> Result<()> {
    let (route, port, errand) = match *args {
        Args::Echo { address, port } => {
            let needs = station::needs(address, echo::CONNECTIONS);
            return backend::run(options, &needs, echo::Echo { address, port });
        }
        Args::Send { ref route, port } => (route, port, client::Errand::from_standard_input()?),
        Args::Ping { ref route, count } => (route, 0, client::Errand::Ping(count)),
        Args::Perf { ref route, port, size, seconds } => {
            (route, port, client::Errand::Measure { size: size as usize, time: seconds })
        }
    };
    let own = options.client_address(route.own_address, route.address)?;
    let server = (route.address, port).into();
    let client = client::Client { options, own, server, tos: route.tos, errand };
    backend::run(options, &station::needs(own, client::CONNECTIONS), client)
}
