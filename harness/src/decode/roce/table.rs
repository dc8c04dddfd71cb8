//! Finds the connection that a packet belongs to.
//!
//! A packet names only the queue pair that it is for. The CM's messages say which two belong
//! together; without them, a response joins the one flow whose requests its PSN could answer.

use std::collections::HashMap;
use std::net::IpAddr;

use keyway::wire::cm::{Ids, Message};
use keyway::wire::roce::Service;
use keyway::{Mtu, Psn, Qpn};

use super::connection::Connection;
use super::sequence::Requests;
use super::{Seen, cm, rds};
use crate::decode::line::Line;
use crate::decode::network::Ip;

/// From one host to another.
type Route = [IpAddr; 2];

/// One side of one connection.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Place {
    index: usize,
    side: usize,
}

impl Place {
    fn opposite(self) -> Self {
        Self { side: 1 - self.side, ..self }
    }
}

/// What a side calls a connection in CM messages.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum CmId {
    Connection(u32),
    Lookup(u32),
}

#[derive(Default)]
pub(super) struct Table {
    connections: Vec<Connection>,
    /// Who sends along a route to a queue pair.
    by_qpn: HashMap<(Route, Qpn), Place>,
    /// Who sends along a route under an ID.
    by_id: HashMap<(Route, CmId), Place>,
    /// The senders whose own queue pair may be unknown.
    unpaired: HashMap<Route, Vec<Place>>,
}

impl Table {
    /// Every connection but those that became part of another.
    pub(super) fn connections(&self) -> impl Iterator<Item = &Connection> {
        self.connections.iter().filter(|connection| {
            !connection.handshake.is_empty() || connection.flows.iter().any(|flow| flow.packets > 0)
        })
    }

    pub(super) fn packet(&mut self, ip: &Ip, seen: &Seen, line: &mut Line) -> &Connection {
        let route = [ip.source, ip.destination];
        let header = seen.header.filter(|_| !seen.damaged);
        let service = header.map(|header| header.service).filter(|&s| s != Service::Congestion);
        let service = service.map(|s| if s == Service::Tid { Service::Rc } else { s });
        let known = self.by_qpn.get(&(route, seen.destination)).copied().filter(|place| {
            self.connections[place.index].service.zip(service).is_none_or(|(old, new)| old == new)
        });
        let mut place = known.unwrap_or_else(|| {
            let place = self.open(ip);
            self.bind(place, seen.destination);
            place
        });
        if let Some(response) = header.filter(|header| header.operation.is_response()) {
            place = self.pair(place, response.psn).unwrap_or(place);
        }
        let connection = &mut self.connections[place.index];
        connection.service = service.or(connection.service);
        connection.packet(place.side, seen, line);
        connection
    }

    pub(super) fn message(&mut self, ip: &Ip, message: Message, line: &mut Line) {
        let Some(place) = self.sender_of(ip, message) else {
            return;
        };
        let connection = &mut self.connections[place.index];
        connection.last_frame = ip.frame.number;
        if let Message::Req(req) = message {
            connection.carries_rds = rds::is_asked_for(req, ip.source);
        }
        if connection.carries_rds {
            rds::describe_handshake(message, ip.source, line);
        }
        if connection.handshake.record(place.side, ip, message) {
            return line.flag("resend", true);
        }
        match message {
            Message::Req(req) => {
                connection.mtu = Mtu::from_code(req.mtu.code());
                connection.service =
                    [Service::Rc, Service::Uc].get(usize::from(req.remote.transport())).copied();
                self.expect(place.opposite(), cm::qpn(req.qpn), Psn::new(req.psn.get()));
            }
            Message::Rep(rep) => {
                self.expect(place.opposite(), cm::qpn(rep.qpn), Psn::new(rep.psn.get()))
            }
            Message::SidrReq(_) | Message::SidrRep(_) => connection.service = Some(Service::Ud),
            _ => {}
        }
    }

    fn sender_of(&mut self, ip: &Ip, message: Message) -> Option<Place> {
        let route = [ip.source, ip.destination];
        // Zero stands for an ID that is not known yet.
        let id = |id: u32| (id != 0).then_some(CmId::Connection(id));
        let both = |ids: &Ids| (id(ids.local.get()), id(ids.remote.get()));
        let (local, remote) = match message {
            Message::Req(req) => (Some(CmId::Connection(req.local_id.get())), None),
            Message::Mra(mra) => both(&mra.ids),
            Message::Rej(rej) => both(&rej.ids),
            Message::Rep(rep) => both(&rep.ids),
            Message::Rtu(rtu) => both(&rtu.ids),
            Message::Dreq(dreq) => both(&dreq.ids),
            Message::Drep(drep) => both(&drep.ids),
            Message::SidrReq(req) => (Some(CmId::Lookup(req.request_id.get())), None),
            Message::SidrRep(rep) => (None, Some(CmId::Lookup(rep.request_id.get()))),
            _ => return None,
        };
        let (local, remote) = (local.map(|id| (route, id)), remote.map(|id| (reverse(route), id)));
        let find = |key: Option<_>| self.by_id.get(&key?).copied();
        let known = find(remote).map(Place::opposite).or(find(local));
        let known = match message {
            Message::Req(_) => {
                known.filter(|place| !self.connections[place.index].handshake.is_closed())
            }
            Message::Dreq(dreq) => {
                known.or(self.by_qpn.get(&(route, cm::qpn(dreq.remote_qpn))).copied())
            }
            // It names no queue pair, so alone it would be a connection with nothing in it.
            Message::Rtu(_) => Some(known?),
            _ => known,
        };
        let place = known.unwrap_or_else(|| self.open(ip));
        self.by_id.extend(local.map(|key| (key, place)));
        self.by_id.extend(remote.map(|key| (key, place.opposite())));
        Some(place)
    }

    fn open(&mut self, ip: &Ip) -> Place {
        self.connections.push(Connection::new(ip.frame.number, [ip.source, ip.destination]));
        Place { index: self.connections.len() - 1, side: 0 }
    }

    fn route(&self, place: Place) -> Route {
        let hosts = self.connections[place.index].hosts;
        if place.side == 0 { hosts } else { reverse(hosts) }
    }

    /// Notes that `sender` sends to `qpn`.
    fn bind(&mut self, sender: Place, qpn: Qpn) {
        let route = self.route(sender);
        self.connections[sender.index].flows[sender.side].destination = Some(qpn);
        self.by_qpn.insert((route, qpn), sender);
        self.unpaired.entry(route).or_default().push(sender);
    }

    /// Notes that `sender` is to send to `qpn`, from `psn` on.
    fn expect(&mut self, sender: Place, qpn: Qpn, psn: Psn) {
        let flow = &mut self.connections[sender.index].flows[sender.side];
        if flow.packets == 0 {
            flow.requests = Requests::starting_at(psn);
            self.bind(sender, qpn);
        }
    }

    /// Joins `responder` to the requester that `psn` answers, if just one fits. Returns its place.
    fn pair(&mut self, responder: Place, psn: Psn) -> Option<Place> {
        let route = reverse(self.route(responder));
        let connections = &self.connections;
        let is_alone = |place: &Place| {
            let flows = &connections[place.index].flows;
            flows[place.side].destination.is_some() && flows[1 - place.side].destination.is_none()
        };
        let candidates = self.unpaired.get_mut(&route).filter(|_| is_alone(&responder))?;
        candidates.retain(is_alone);
        let mut fitting = candidates.iter().copied().filter(|place| {
            let connection = &connections[place.index];
            place.index != responder.index
                && connection.service == Some(Service::Rc)
                && connection.flows[place.side].requests.may_be_answered_by(psn, connection.mtu)
        });
        let (Some(requester), None) = (fitting.next(), fitting.next()) else { return None };

        // CM IDs point at a connection with a handshake, so that one stays where it is.
        let movable = |place: Place| connections[place.index].handshake.is_empty();
        if movable(responder) {
            self.relocate(responder, requester.opposite());
            Some(requester.opposite())
        } else if movable(requester) {
            self.relocate(requester, responder.opposite());
            Some(responder)
        } else {
            None
        }
    }

    fn relocate(&mut self, from: Place, to: Place) {
        let old = &mut self.connections[from.index];
        let (flow, mtu, first_frame) =
            (std::mem::take(&mut old.flows[from.side]), old.mtu, old.first_frame);
        let route = self.route(to);
        self.by_qpn.extend(flow.destination.map(|qpn| ((route, qpn), to)));
        let new = &mut self.connections[to.index];
        new.flows[to.side] = flow;
        new.mtu = new.mtu.or(mtu);
        new.first_frame = new.first_frame.min(first_frame);
    }
}

fn reverse([from, to]: Route) -> Route {
    [to, from]
}
