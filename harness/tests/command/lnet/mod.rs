mod blocks;
mod files;
mod lustre;
mod outputs;
mod store;

use std::collections::BTreeSet;
use std::fs;
use std::net::Ipv4Addr;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use keyway::lnet::{MAX_IMMEDIATE, MAX_TRANSFER};
use rand::{Rng, SeedableRng};
use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Keyway, addresses, keyway, server};

const IMMEDIATE: usize = MAX_IMMEDIATE as usize;
const MIB: usize = MAX_TRANSFER as usize;

/// The two hosts of a test, and their files.
struct Site {
    options: &'static str,
    hosts: [Ipv4Addr; 2],
    store: TempDir,
    home: TempDir,
}

impl Site {
    fn new(options: &'static str) -> Self {
        let [store, home] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        Self { options, hosts: addresses(), store, home }
    }

    fn serve_words(&self) -> String {
        let (Self { options, hosts: [a, _], .. }, store) = (self, self.store.path().display());
        format!("lnet serve -a {a} -p 9870 --store {store} {options}")
    }

    fn serve(&self) -> Keyway {
        server(&self.serve_words())
    }

    fn entry(&self, name: &str) -> PathBuf {
        self.store.path().join(name)
    }

    fn client(&self, words: &str) -> Keyway {
        let Self { options, hosts: [a, b], .. } = self;
        keyway(&format!("lnet {words} -a {a} -I {b} -p 9870 {options}"))
    }

    fn path(&self, file: &str) -> PathBuf {
        self.home.path().join(file)
    }

    fn transfer(&self, verb: &str, name: usize, file: &str) -> Keyway {
        self.client(&format!("{verb} --json --match {name} {}", self.path(file).display()))
    }
}

fn names_in(folder: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names: Vec<_> =
        entries.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

fn text(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap()
}

fn mode(path: impl AsRef<Path>) -> u32 {
    fs::metadata(path).unwrap().mode() & 0o7777
}

fn set_mode(path: impl AsRef<Path>, mode: u32) {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
}

fn make_fifo(path: PathBuf) {
    rustix::fs::mkfifoat(rustix::fs::CWD, path, 0o600.into()).unwrap();
}

fn noise(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    keyway_harness::sim::SimRng::seed_from_u64(len as u64).fill_bytes(&mut bytes);
    bytes
}

fn files_go_there_and_back(options: &'static str) {
    let site = Site::new(options);
    let _server = site.serve();
    for size in [0, 1, IMMEDIATE, IMMEDIATE + 1, MIB - 1, MIB, MIB + 1, 9 * MIB + IMMEDIATE] {
        let bytes = noise(size);
        fs::write(site.path("out"), &bytes).unwrap();
        assert_eq!(site.transfer("put", size, "out").result()["bytes"], size);
        assert!(fs::read(site.store.path().join(size.to_string())).unwrap() == bytes, "{size}");
        assert_eq!(site.transfer("get", size, "back").result()["bytes"], size);
        assert!(fs::read(site.path("back")).unwrap() == bytes, "{size}");
    }
}

#[test]
fn files_go_there_and_back_between_keyway_peers() {
    files_go_there_and_back("");
}

#[test]
fn files_go_there_and_back_in_what_lustre_speaks() {
    files_go_there_and_back("--no-extensions");
}

#[test]
fn files_go_there_and_back_over_iwarp() {
    files_go_there_and_back("--backend iwarp");
}

/// Waits until a command has received two blocks of a file.
fn wait_until_under_way(receiver: &Keyway) {
    let is_growing = |open: fs::DirEntry| {
        fs::metadata(open.path()).is_ok_and(|file| file.len() >= 2 * MIB as u64)
    };
    let started = Instant::now();
    while !fs::read_dir(format!("/proc/{}/fd", receiver.id())).unwrap().flatten().any(is_growing) {
        assert!(started.elapsed() < Duration::from_secs(60), "nothing arrives");
        thread::sleep(Duration::from_millis(5));
    }
}

fn kill_in_mid_transfer(options: &'static str, verb: &str, kills_server: bool) {
    let site = Site::new(options);
    let (stored, local) = (site.store.path().join("1"), site.path("file"));
    let (source, sink) = if verb == "put" { (local, &site.store) } else { (stored, &site.home) };
    fs::File::create(source).unwrap().set_len(4 << 30).unwrap();
    let (server, client) = (site.serve(), site.transfer(verb, 1, "file"));
    wait_until_under_way(if verb == "put" { &server } else { &client });

    if kills_server {
        server.signal(Signal::KILL).wait();
        client.fails(&[&format!("cannot {verb}"), "the connection ended"]);
    } else {
        client.signal(Signal::KILL).wait();
        let server = server.after(&format!("{}@o2ib: ", site.hosts[1]));
        site.client("ping").succeeds();
        server.signal(Signal::INT).succeeds();
    }
    assert_eq!(fs::read_dir(sink).unwrap().count(), 0);
}

#[test]
fn killing_either_side_leaves_the_other_with_an_error_and_no_partial_file() {
    // Most of the time goes in waiting for retries to run out.
    thread::scope(|scope| {
        for options in ["", "--backend iwarp"] {
            for (verb, kills_server) in
                [("put", true), ("put", false), ("get", true), ("get", false)]
            {
                scope.spawn(move || kill_in_mid_transfer(options, verb, kills_server));
            }
        }
    });
}

#[test]
fn mistakes_are_named() {
    let site = Site::new("");
    let _server = site.serve();
    site.transfer("put", 1, "absent").fails(&["cannot read", "absent"]);
    site.transfer("put", 1, "").fails(&["not a plain file"]);
    site.transfer("get", 1, "absent/file").fails(&["cannot write"]);
    site.client("ping --network 1").fails(&["cannot connect", "NIDs"]);
    fs::write(site.path("out"), "x").unwrap();
    fs::remove_dir(&site.store).unwrap();
    site.transfer("put", 1, "out").fails(&["could not read or write the data"]);
    assert_eq!(keyway("lnet ping -a ::1").wait().status, Some(2));
}

#[test]
fn decode_explains_a_recording() {
    for options in ["", "--backend iwarp"] {
        let site = Site::new(options);
        let (_server, pcap) = (site.serve(), site.path("ping.pcap"));
        site.client(&format!("ping --pcap {}", pcap.display())).succeeds();
        let lines = keyway(&format!("decode --json {}", pcap.display())).succeeds();
        let objects = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let name =
            |it: Value| it["lnet_operation"].as_str().or(it["lnet"].as_str()).map(String::from);
        let names: BTreeSet<_> = objects.filter_map(name).filter(|name| name != "NOOP").collect();
        assert_eq!(Vec::from_iter(names), ["CONNACK", "CONNREQ", "GET", "REPLY"]);
    }
}

#[test]
fn a_get_of_something_absent_is_a_clear_error_and_leaves_no_file() {
    for options in ["", "--no-extensions"] {
        let site = Site::new(options);
        let _server = site.serve();
        site.transfer("get", 7, "back").fails(&["cannot get 7", "it has nothing under"]);
        assert_eq!(fs::read_dir(&site.home).unwrap().count(), 0);
    }
}

#[test]
fn ping_lists_the_interfaces_as_lctl_does() {
    let site = Site::new("--network 3");
    let _server = site.serve();
    assert_eq!(
        site.client("ping").succeeds(),
        format!("12345-0@lo\n12345-{}@o2ib3", site.hosts[0])
    );
}
