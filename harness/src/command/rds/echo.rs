//! `keyway rds echo`.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::Result;
use keyway::rds::{Event, Message};
use keyway_platform::{Buf, Host};

use super::station::{Station, is_passing};
use crate::command::backend::Program;
use crate::command::device::Device;
use crate::command::endpoint::Endpoint;
use crate::command::{interrupt, output};

pub(super) const CONNECTIONS: u32 = 64;

pub(super) struct Echo {
    pub(super) address: IpAddr,
    pub(super) port: u16,
}

impl Program for Echo {
    fn run<H: Device>(self, endpoint: &mut Endpoint<H>) -> Result<()> {
        let mut station = Station::open(endpoint, (self.address, self.port), CONNECTIONS)?;
        output::log(format_args!("listening on {}", SocketAddr::new(self.address, self.port)));
        let served = interrupt::as_the_end(serve(&mut station));
        station.hang_up(served)
    }
}

fn serve<H: Host>(station: &mut Station<H>) -> Result<()> {
    // While a reply cannot be sent nothing more is read, which holds the senders back in turn.
    let mut held = None;
    loop {
        while let Some(event) = station.poll() {
            if let Event::Sent { result: Err(reason), .. } = event {
                output::log(format_args!("a reply was given up: {reason}"));
            }
        }
        while let Some((to, reply)) =
            held.take().map_or_else(|| next_reply(station), |held| Ok(Some(held)))?
        {
            match station.rds.send_to(&station.socket, to, reply) {
                Ok(()) => {}
                Err(refused) if is_passing(refused.why) => {
                    held = Some((to, refused.back));
                    break;
                }
                Err(refused) => output::log(format_args!("cannot reply to {to}: {}", refused.why)),
            }
        }
        station.wait_up_to(Duration::MAX)?;
    }
}

type Reply<H> = (SocketAddr, Message<Buf<H>>);

fn next_reply<H: Host>(station: &mut Station<H>) -> Result<Option<Reply<H>>> {
    let Some(datagram) = station.rds.recv_from(&station.socket) else { return Ok(None) };
    let buffer = station.endpoint.buffer_with(datagram.bytes)?;
    Ok(Some((datagram.from, Message::new(buffer).tos(datagram.tos))))
}
