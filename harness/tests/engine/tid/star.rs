//! One host, and others that are each connected to it through the CM.

use keyway::roce::tid::{Capacity, Settings};
use keyway::roce::{self, Config, Counters};
use keyway::state::Up;
use keyway::{Access, Conn, Cq, Dial, Done, Grant, Mtu, Offer, Pd, QpConfig, Rc, Step};
use keyway_harness::sim::{HostId, Network};

use super::enable;
use crate::support::{Buf, address};

pub(super) struct Node {
    pub(super) host: HostId,
    pub(super) pd: Pd,
    pub(super) cq: Cq,
}

pub(super) struct Spoke {
    pub(super) node: Node,
    pub(super) conn: Conn<Up>,
    pub(super) at_hub: Conn<Up>,
}

pub(super) struct Star {
    pub(super) net: Network,
    pub(super) hub: Node,
    pub(super) spokes: Vec<Spoke>,
}

impl Node {
    fn new(net: &mut Network, number: u8, adjust: impl Fn(&mut Settings, &mut Capacity)) -> Self {
        let config = Config::new(address(number, false), Mtu::B256);
        let host = net.add_with(config, roce::Capacity::default()).unwrap();
        enable(&mut net[host], adjust);
        Self { host, pd: net[host].create_pd().unwrap(), cq: net[host].create_cq().unwrap() }
    }

    pub(super) fn grant(&self, net: &mut Network, buffer: Buf) -> Grant {
        net[self.host].grant(&self.pd, buffer, Access::ALL).unwrap()
    }

    pub(super) fn done(&self, net: &mut Network) -> Done<Buf> {
        net.run_until(|net| net[self.host].poll(&self.cq)).unwrap()
    }

    pub(super) fn counters<'a>(&self, net: &'a Network) -> &'a Counters {
        net[self.host].backend().counters()
    }
}

impl Star {
    pub(super) fn new(
        seed: u64,
        spokes: u8,
        adjust: impl Fn(&mut Settings, &mut Capacity),
    ) -> Self {
        let mut star = Self::dialled(Network::new(seed), &Dial::DEFAULT, spokes, adjust);
        star.net.settle().unwrap();
        star
    }

    /// The same on `net`, as soon as the connections are up.
    pub(super) fn dialled(
        mut net: Network,
        dial: &Dial<'_>,
        spokes: u8,
        adjust: impl Fn(&mut Settings, &mut Capacity),
    ) -> Self {
        let hub = Node::new(&mut net, 100, &adjust);
        let listener = net[hub.host].listen((address(100, false), 7174).into()).unwrap();
        let spokes = (1..=spokes).map(|number| {
            let node = Node::new(&mut net, number, &adjust);
            let [ours, hubs] = [&node, &hub].map(|node| {
                net[node.host].open::<Rc>(&QpConfig::new(&node.pd, &node.cq), Access::ALL).unwrap()
            });
            let ours = net[node.host].connect(ours, listener.address(), dial).unwrap();
            let request = net.run_until(|net| net[hub.host].incoming(&listener)).unwrap();
            let hubs = net[hub.host].accept(request, hubs, &Offer::DEFAULT).unwrap();
            let [conn, at_hub] = [(node.host, ours), (hub.host, hubs)].map(|(host, conn)| {
                let Ok(Step::Up(conn)) = net.establish(host, conn) else { panic!("not up") };
                conn
            });
            Spoke { node, conn, at_hub }
        });
        let spokes = spokes.collect();
        Self { net, hub, spokes }
    }
}
