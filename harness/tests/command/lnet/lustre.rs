//! The command against the stand-in for Lustre.

use std::fs;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::thread;
use std::time::{Duration, Instant};

use keyway_platform::{EngineHost, Host, IwarpHost, UdpLink};

use super::{MIB, Site, noise, text};
use crate::support::{Exit, addresses};

#[path = "../../common/lustre/mod.rs"]
mod stand_in;

use stand_in::hosted::{Hosted, Link};
use stand_in::layout::*;
use stand_in::model::{Act, Model};

const PORT: u16 = 9870;
const BLOCKS: u64 = 60;
const FILES: u64 = 61;

fn on_roce(address: Ipv4Addr) -> Hosted<EngineHost<UdpLink>> {
    Hosted::new(EngineHost::new(UdpLink::bind(address.into()).unwrap()).unwrap(), address, || ())
}

/// Runs `lnet get` into "copy", from a Lustre that has `file` and says that it has `size` bytes.
fn get<H: Host>(site: &Site, mut lustre: Hosted<H>, size: Option<usize>, file: &[u8]) -> Exit {
    let listener = lustre.host.nic().listen((site.hosts[0], PORT).into()).unwrap();
    let client = site.transfer("get", 1, "copy");
    let link = lustre.accept(&listener);
    let mut model = Model::new(Little, link.ends, 8);
    model.sources.extend(size.map(|size| ((FILES, 0), (size as u64).to_le_bytes().to_vec())));
    model.sources.extend(file.chunks(MIB).zip(0..).map(|(it, index)| ((BLOCKS, index), it.into())));
    while let Some(message) = lustre.receive(&link) {
        model.take(&message).into_iter().for_each(|act| lustre.perform(&link, act));
    }
    client.wait()
}

#[test]
fn get_fetches_a_whole_file_from_lustre() {
    for size in [5, 5000, MIB + 5000] {
        let (site, file) = (Site::new(""), noise(size));
        let exit = get(&site, on_roce(site.hosts[0]), Some(size), &file);
        assert_eq!(exit.status, Some(0), "{exit:?}");
        assert!(fs::read(site.path("copy")).unwrap() == file, "{size} bytes");
    }
    let (site, file) = (Site::new("--backend iwarp"), noise(5000));
    let lustre = Hosted::new(IwarpHost::new(site.hosts[0].into()).unwrap(), site.hosts[0], || ());
    assert_eq!(get(&site, lustre, Some(5000), &file).status, Some(0));
    assert!(fs::read(site.path("copy")).unwrap() == file);
}

#[test]
fn get_keeps_the_old_file_if_lustre_has_none_or_too_little() {
    for (size, complaint) in [(None, "refused"), (Some(8000), "fewer bytes")] {
        let site = Site::new("");
        fs::write(site.path("copy"), "old").unwrap();
        let exit = get(&site, on_roce(site.hosts[0]), size, &noise(5000));
        assert!(exit.status == Some(1) && exit.stderr.contains(complaint), "{exit:?}");
        assert_eq!(text(site.path("copy")), "old");
    }
}

/// The header of an acknowledged PUT to file 2.
fn put(link: &Link, [portal, index]: [u64; 2], len: usize, size: usize) -> Vec<u8> {
    let fields = [(2, 8), (size as u64, 8), (portal, 4), (index, 4)];
    header(link.ends, [1, len as u64], &[1; 16], &fields)
}

/// PUTs a block by rendezvous, and writes it only if there are `bytes`.
fn put_block<H: Host>(lustre: &mut Hosted<H>, link: &Link, put: &[u8], bytes: Option<&[u8]>) {
    lustre.send(link, PUT_REQ, &[put, &[1; 8]]);
    let answer = lustre.receive(link).unwrap();
    assert_eq!(answer[6], PUT_ACK);
    let [(sink, len)] = fragments(&answer[64..]).try_into().unwrap();
    bytes.into_iter().for_each(|bytes| lustre.perform(link, Act::Write(sink, bytes.into())));
    lustre.send(link, PUT_DONE, &[&answer[56..64], &Little.status(len as i32)]);
    assert_eq!(lustre.receive(link).unwrap()[6], IMMEDIATE, "an ACK");
}

#[test]
fn the_server_assembles_blocks_that_are_spread_over_connections() {
    let (site, file) = (Site::new(""), noise(2 * MIB + 5000));
    let _server = site.serve();
    let mut lustre = on_roce(site.hosts[1]);
    let links = [(); 2].map(|()| lustre.dial(SocketAddrV4::new(site.hosts[0], PORT), false));
    for (index, link) in [(2, &links[0]), (1, &links[1]), (0, &links[0])] {
        let block = file.chunks(MIB).nth(index).unwrap();
        let put = put(link, [BLOCKS, index as u64], block.len(), file.len());
        put_block(&mut lustre, link, &put, Some(block));
    }
    lustre.send(&links[1], IMMEDIATE, &[&put(&links[1], [FILES, 0], 0, file.len())]);
    lustre.receive(&links[1]).unwrap();
    assert!(fs::read(site.entry("2")).unwrap() == file);
}

#[test]
fn a_block_that_is_never_written_does_not_store_another_clients_bytes() {
    let site = Site::new("");
    let _server = site.serve();
    fs::write(site.path("secret"), noise(MIB)).unwrap();
    site.transfer("put", 1, "secret").succeeds();

    let [address] = addresses();
    let mut lustre = on_roce(address);
    let link = lustre.dial(SocketAddrV4::new(site.hosts[0], PORT), false);
    put_block(&mut lustre, &link, &put(&link, [BLOCKS, 0], MIB, MIB), None);
    lustre.send(&link, IMMEDIATE, &[&put(&link, [FILES, 0], 0, MIB)]);
    lustre.receive(&link).unwrap();
    assert!(fs::read(site.entry("2")).unwrap() == vec![0; MIB]);
}

/// A client that nothing runs once it has connected. Its TCP goes on acknowledging.
fn stopped_client(site: &Site, number: u8, opens_file: bool) -> (Hosted<IwarpHost>, Link) {
    let address = Ipv4Addr::new(127, 0, 1, number);
    let mut lustre = Hosted::new(IwarpHost::new(address.into()).unwrap(), address, || ());
    let link = lustre.dial(SocketAddrV4::new(site.hosts[0], PORT), false);
    if opens_file {
        lustre.send(&link, PUT_REQ, &[&put(&link, [BLOCKS, 0], MIB, 2 * MIB), &[1; 8]]);
        assert_eq!(lustre.receive(&link).unwrap()[6], PUT_ACK);
    }
    (lustre, link)
}

#[test]
fn stopped_clients_on_iwarp_make_way_and_those_with_no_file_open_go_first() {
    let site = Site::new("--backend iwarp");
    let server = site.serve();
    let _stopped: Vec<_> = (1..=17).map(|it| stopped_client(&site, it, it != 9)).collect();
    let _server = server.after("127.0.1.9@o2ib: closing it");
    fs::write(site.path("out"), "served").unwrap();
    site.transfer("put", 1, "out").succeeds();
    assert_eq!(text(site.entry("1")), "served");
}

#[test]
fn a_client_is_not_idle_while_it_waits_for_its_commit() {
    let site = Site::new("--backend iwarp");
    let server = site.serve();
    let ((mut waiting, link), started) = (stopped_client(&site, 1, false), Instant::now());
    // The commit waits 15 s for its block, as it might for a disk. The ping shows that it has come.
    waiting.send(&link, IMMEDIATE, &[&put(&link, [FILES, 0], 0, MIB)]);
    waiting.send(&link, IMMEDIATE, &[&header(link.ends, [2, 0], &[1; 16], &[(1 << 63, 8)])]);
    waiting.receive(&link).unwrap();
    thread::sleep(Duration::from_secs(2));
    let _others: Vec<_> = (2..=17).map(|it| stopped_client(&site, it, true)).collect();
    server.after("closing it");
    assert!(started.elapsed() >= Duration::from_secs(17), "it had no time to take the answer");
}

#[test]
fn a_client_on_iwarp_gets_in_at_the_address_of_one_that_is_stopped() {
    let site = Site::new("--backend iwarp");
    let (server, [at, own]) = (site.serve(), site.hosts);
    let mut stopped = Hosted::new(IwarpHost::new(own.into()).unwrap(), own, || ());
    let link = stopped.dial(SocketAddrV4::new(at, PORT), false);
    stopped.send(&link, IMMEDIATE, &[&header(link.ends, [2, 0], &[1; 16], &[(1 << 63, 8)])]);
    stopped.receive(&link).unwrap();
    site.client("ping").succeeds();
    server.after("another program has taken its address");
}
