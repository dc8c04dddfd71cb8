//! `keyway lnet` between the engine and verbs on rxe, and as Wireshark reads it.

use std::collections::BTreeSet;
use std::time::Duration;

use keyway_platform::verbs::{Config, VerbsHost};
use serde_json::Value;

use crate::support::{Direction, KEYWAY, Lab, Node, Process};

#[path = "../common/lustre/mod.rs"]
mod stand_in;

/// Around the immediate limit, and around one transfer.
const SIZES: [u32; 6] = [0, 3976, 3977, (1 << 20) - 1, 1 << 20, (1 << 20) + 1];

/// A place where the command runs, and its backend there.
type Side<'lab> = (Node<'lab>, &'static str);

fn serve<'lab>((node, backend): Side<'lab>) -> Process<'lab> {
    let lnet = format!("'{KEYWAY}' --backend {backend} lnet");
    node.serve(&format!(
        "store=$(mktemp -d -p $LAB_SHARE); exec {lnet} serve -a {} --store $store",
        node.ipv4()
    ))
}

fn there_and_back(server: Side, (client, backend): Side, sizes: &[u32], options: &str) {
    let serving = serve(server);
    let route = format!("-a {} -I {} {options}", server.0.ipv4(), client.ipv4());
    let lnet = |verb: &str| format!("'{KEYWAY}' --backend {backend} lnet {verb} {route} --match 1");
    for size in sizes {
        client.run(&format!(
            "cd $(mktemp -d -p $LAB_SHARE) && head -c {size} /dev/urandom >out &&
             {} out && {} back && cmp out back",
            lnet("put"),
            lnet("get"),
        ));
    }
    serving.interrupt();
    serving.succeeds();
}

#[test]
fn files_go_between_the_engine_and_verbs_under_loss() {
    let lab = Lab::take();
    let (engine, verbs) = ((lab.host(), "roce"), (lab.guest(), "verbs"));
    let losses = [Direction::ToGuest, Direction::FromGuest].map(|way| lab.guest().lose(way, 2));
    there_and_back(verbs, engine, &SIZES, "");
    there_and_back(verbs, engine, &[(1 << 20) + 5000], "--no-extensions");
    for options in ["", "--no-extensions"] {
        there_and_back(engine, verbs, &[(1 << 20) + 5000], options);
    }
    assert!(losses.iter().all(|loss| loss.dropped() > 0));
}

#[test]
fn one_write_from_rxe_outlasts_more_losses_than_it_has_retries() {
    let lab = Lab::take();
    let (engine, verbs) = ((lab.host(), "roce"), (lab.guest(), "verbs"));
    let loss = lab.guest().lose(Direction::FromGuest, 5);
    there_and_back(engine, verbs, &[1 << 20], "--no-extensions");
    assert!(loss.dropped() > 7);
}

#[test]
fn files_go_between_the_iwarp_engine_and_verbs_on_siw() {
    let lab = Lab::take();
    let (engine, verbs) = ((lab.host(), "iwarp"), (lab.guest(), "verbs"));
    let _siw = lab.guest().use_siw();
    there_and_back(verbs, engine, &[(1 << 20) + 5000], "");
    there_and_back(engine, verbs, &[(1 << 20) + 5000], "--no-extensions");
}

#[test]
fn with_windows_and_without_a_peer_reaches_only_its_transfers_bytes() {
    // The guest runs this same test, with both hosts on its one device.
    if let Ok(address) = std::env::var("GUEST_ADDRESS") {
        let open = |_| VerbsHost::open(&Config::default()).unwrap();
        return stand_in::reach::Rig::new([address.parse().unwrap(); 2], open).check_all();
    }
    let lab = Lab::take();
    let (program, test) = (std::env::current_exe().unwrap(), std::thread::current());
    let (address, name) = (lab.guest().ipv4(), test.name().unwrap());
    let script = format!("GUEST_ADDRESS={address} '{}' --exact {name}", program.display());
    // Of these, LNet uses windows only on the imitated ConnectX.
    for driver in ["rxe", "siw", "mlx5"] {
        let _driver = lab.guest().use_driver(driver);
        let printed = lab.guest().spawn(&script).within(Duration::from_secs(600)).succeeds();
        assert!(printed.contains("1 passed"));
    }
}

#[test]
fn tshark_reads_our_types_nids_and_cookies() {
    let lab = Lab::take();
    let host = lab.host();
    let (server, client) = ("127.0.0.2", "127.0.0.3");
    let lnet = format!("cd $LAB_SHARE; exec '{KEYWAY}' lnet");
    let route = format!("-a {server} --network 7");
    let serving = host.serve(&format!("{lnet} serve {route} --store lnet --pcap lnet.pcap"));
    host.run("head -c 5000 /dev/zero >$LAB_SHARE/zeros");
    let run = |words: &str| host.spawn(&format!("{lnet} {words} {route} -I {client}"));
    for words in ["put --no-extensions", "put", "get"] {
        run(&format!("{words} --match 258 zeros")).succeeds();
    }
    run("ping").succeeds();
    // Without its store, the server refuses a PUT.
    host.run("rm -r $LAB_SHARE/lnet");
    assert_eq!(run("put --match 258 zeros").wait().status, 1);
    serving.interrupt();
    serving.succeeds();

    let fields = "frame.number ip.src ip.dst lnet.ib.type lnet.nid.addr lnet.nid.type \
                  lnet.nid.net_interface lnet.o2ib.cookie lnet.o2ib.src_cookie \
                  lnet.o2ib.dest_cookie lnet.o2ib.status lnet.msg_dst_match_bits";
    let fields: String = fields.split_whitespace().map(|field| format!(" -e {field}")).collect();
    let theirs = host.run(&format!("tshark -r $LAB_SHARE/lnet.pcap -Y lnet -T fields {fields}"));
    let ours = host.run(&format!("'{KEYWAY}' --json decode $LAB_SHARE/lnet.pcap"));
    let ours: Vec<Value> = ours.lines().map(|line| serde_json::from_str(line).unwrap()).collect();

    let number = |text: &str| u64::from_str_radix(text.strip_prefix("0x")?, 16).ok();
    let (mut kinds, mut awaited) = (BTreeSet::new(), BTreeSet::new());
    for line in theirs.lines() {
        let fields: [&str; 12] = line.split('\t').collect::<Vec<_>>().try_into().unwrap();
        let [frame, from, to, kind, nids, nid_types, networks, rest @ ..] = fields;
        let [cookie, echoed, sink, status, match_bits] = rest;
        // LNet's own header, where there is one, names the two again the other way round.
        assert!(
            format!("{from},{to},{to},{from}").starts_with(nids) && nids.contains(','),
            "{line}"
        );
        assert!("5,5,5,5".starts_with(nid_types) && "7,7,7,7".starts_with(networks), "{line}");

        let name = match kind {
            "0xc0" => "CONNREQ",
            "0xc1" => "CONNACK",
            "0xd0" => "NOOP",
            "0xd1" => "IMMEDIATE",
            "0xd2" => "PUT_REQ",
            "0xd3" => "PUT_NAK",
            "0xd4" => "PUT_ACK",
            "0xd5" => "PUT_DONE",
            "0xd6" => "GET_REQ",
            "0xd7" => "GET_DONE",
            _ => panic!("{line}"),
        };
        let seen = number(cookie).or(number(echoed));
        let mut in_frame =
            ours.iter().filter(|ours| ours["frame"] == frame.parse::<u64>().unwrap());
        let decoded = in_frame.find(|ours| ours["lnet"] == name).expect(line);
        let cookie = decoded["lnet_cookie"].as_str().and_then(number);
        // Wireshark leaves out the four bytes that pad a GET's header to 72, and so reads too early.
        let early = if name == "GET_REQ" { 32 } else { 0 };
        assert_eq!(cookie.map(|cookie| cookie << early), seen, "{line}");
        kinds.insert(name);
        if decoded["resend"] == true {
            continue;
        }
        // Every cookie that one side sends comes back from the other.
        if matches!(name, "PUT_REQ" | "GET_REQ") {
            assert_eq!(number(match_bits), Some(258), "{line}");
            awaited.insert((to, cookie));
        } else if cookie.is_some() {
            assert!(awaited.remove(&(from, cookie)), "{line}");
            assert!(["", "8", "5000", "-5"].contains(&status), "{line}");
            awaited.extend(number(sink).map(|sink| (to, Some(sink))));
        }
    }
    kinds.remove("NOOP");
    assert_eq!((kinds.len(), awaited.len()), (9, 0), "{kinds:?}");
}
