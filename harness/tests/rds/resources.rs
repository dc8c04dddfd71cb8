//! Whatever an endpoint takes from its NIC, it gives back.

use std::time::Duration;

use keyway::rds::{Drain, Drained, Event, Message, Rds, Reason, Uses};
use keyway::roce::{Capacity, Config};
use keyway::{Access, CloseReason, Error, Mtu, QpConfig, Rc, Table, Work};
use keyway_harness::sim::{HostId, SimNic};
use keyway_platform::Heap;

use crate::world::{A, B, Node, Setup, World, ipv4, pattern, zeros};

/// A host with tables for one endpoint and so many queue pairs, and no more.
fn tight_host(world: &mut World, queue_pairs: usize, requests: usize) -> HostId {
    let mut capacity = Capacity::default();
    (capacity.queue_pairs, capacity.requests, capacity.regions, capacity.queues) =
        (queue_pairs, requests, 2, 2 * queue_pairs);
    world.net.add_with(Config::new(ipv4(A), Mtu::B1024), capacity).unwrap()
}

fn drain(world: &mut World, host: HostId, rds: Rds<Heap>) -> Drained<Heap> {
    let mut draining = Some(rds.close(&mut world.net[host]));
    world.until(|world| match draining.take()?.advance(&mut world.net[host]) {
        Drain::Wait(waiting) => draining.replace(waiting).and(None),
        Drain::Done(drained) => Some(drained),
    })
}

fn grant(nic: &mut SimNic) -> Result<keyway::Grant, Error> {
    let pd = nic.create_pd()?;
    nic.grant(&pd, zeros(1), Access::NONE).map_err(|refused| refused.why)
}

#[test]
fn an_open_that_fails_at_any_step_takes_nothing() {
    let (mut world, setup) = (World::new(1), Setup::at(ipv4(A)));
    let host = tight_host(&mut world, 1, 200);
    let nic = &mut world.net[host];
    let refusal = |nic: &mut SimNic| setup.open(nic, 1).err();

    let listener = nic.listen::<Rc>("10.0.0.1:18634".parse().unwrap()).unwrap();
    (0..3).for_each(|_| assert_eq!(refusal(nic), Some(Error::PortInUse)));
    nic.unlisten(listener).unwrap();
    let queues = [(); 2].map(|()| nic.create_cq().unwrap());
    (0..3).for_each(|_| assert_eq!(refusal(nic), Some(Error::TableFull(Table::CompletionQueues))));
    queues.into_iter().for_each(|cq| nic.destroy_cq(cq).unwrap());
    let grants = [(); 2].map(|()| grant(nic).unwrap());
    (0..3).for_each(|_| assert_eq!(refusal(nic), Some(Error::TableFull(Table::Regions))));
    grants.into_iter().for_each(|grant| drop(nic.revoke(grant).unwrap()));
    assert_eq!(refusal(nic), None);
}

#[test]
fn a_connection_that_cannot_be_set_up_waits_for_the_nics_other_user() {
    // The other user holds requests that the receive ring needs, and then that the sends need.
    for (held, fails) in [(20, true), (6, false)] {
        let mut world = World::new(1);
        let host = tight_host(&mut world, 2, 70);
        let nic = &mut world.net[host];
        let (pd, cq) = (nic.create_pd().unwrap(), nic.create_cq().unwrap());
        let other = nic.open::<Rc>(&QpConfig::new(&pd, &cq), Access::NONE).unwrap();
        (0..held).for_each(|_| nic.post(&other, Work::recv(zeros(1))).unwrap());
        world.add_on(host, Setup::at(ipv4(A)));
        world.add(Setup::at(ipv4(B)));

        world.send(A, pattern(50_000, 0));
        world.run_for(Duration::from_millis(100));
        let full = Reason::from(Error::TableFull(Table::Requests));
        assert_eq!((world[B].take(), world[A].downs.len() > 3), (None, fails));
        assert!(world[A].downs.iter().all(|&reason| reason == full));

        world.net[host].discard(other).unwrap();
        assert_eq!(std::iter::from_fn(|| world.net[host].poll(&cq)).count(), held);
        assert!(world.receive(B) == pattern(50_000, 0));
    }
}

#[test]
fn rings_shrink_to_what_the_device_allows() {
    let mut world = World::new(1);
    let host = tight_host(&mut world, 1, 140_000);
    let mut setup = Setup::at(ipv4(A));
    (setup.config.send_ring, setup.capacity.connections) = (u16::MAX, 1);
    assert!(world.net[host].limits().queue_depth <= u16::MAX.into());
    world.add_on(host, setup);
    world.add(Setup::at(ipv4(B)));
    world.deliver(A, b"the queue also holds an acknowledgement");
}

#[test]
fn a_shutdown_in_full_flow_returns_every_buffer_and_leaves_the_nic_empty() {
    let mut world = World::new(1);
    let host = tight_host(&mut world, 1, 200);
    world.add(Setup::at(ipv4(B)));
    let peer = world[0].address();
    for round in 0..3 {
        let node = world.add_on(host, Setup::at(ipv4(A)));
        let (rds, nic) = world.parts(0);
        let theirs = rds.lend(nic, zeros(1 << 20), Access::WRITE, Uses::Many).unwrap();
        let (rds, nic) = world.parts(node);
        let _ours = rds.lend(nic, zeros(11), Access::WRITE, Uses::Many).unwrap();
        world.send_to(node, peer, zeros(12)).unwrap();
        world
            .send_to(node, peer, Message::new(zeros(13)).write(zeros(1 << 20), theirs.cookie()))
            .unwrap();
        world.send_to(node, peer, zeros(14)).unwrap();
        world.until(|world| world[node].sent.pop().map(drop));
        if round == 1 {
            world.net.partition(host, world[0].host);
        }

        let Node { rds, setup, .. } = world.nodes.pop().unwrap();
        let mut drained = drain(&mut world, host, rds);
        let Some(Event::Sent { message, result }) = drained.poll() else { panic!() };
        assert_eq!((message.buffer.len(), message.rdma_buffer.unwrap().len()), (13, 1 << 20));
        assert_eq!(result, Err(Reason::Closed(CloseReason::Local)));
        let mut lens = Vec::new();
        drained.free(&mut world.net[host], |buffer| lens.push(buffer.len())).unwrap();
        assert_eq!(lens, [14, setup.queue, 11, setup.config.memory_len(2)]);
        world.net.heal();
    }
}

#[test]
fn peers_that_have_gone_make_room_for_new_ones() {
    let mut world = World::new(1);
    let server = world.add(Setup::at(ipv4(0)));
    for number in 1..6 {
        let client = world.add(Setup::at(ipv4(number)));
        world.send_to(client, world[server].address(), pattern(9, number)).unwrap();
        assert_eq!(world.receive(server), pattern(9, number));
        world.settle();
        world.restart(client);
    }
}
