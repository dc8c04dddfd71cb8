use std::fs;
use std::net::Ipv4Addr;
use std::path::PathBuf;

use keyway::lnet::{MAX_IMMEDIATE, MAX_TRANSFER};
use rand::{Rng, SeedableRng};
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

    fn serve(&self) -> Keyway {
        let (Self { options, hosts: [a, _], .. }, store) = (self, self.store.path().display());
        server(&format!("lnet serve -a {a} -p 9870 --store {store} {options}"))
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

fn noise(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    keyway_harness::sim::SimRng::seed_from_u64(len as u64).fill_bytes(&mut bytes);
    bytes
}

fn files_go_there_and_back(options: &'static str) {
    let site = Site::new(options);
    let _server = site.serve();
    for size in [0, 1, IMMEDIATE, IMMEDIATE + 1, MIB - 1, MIB, MIB + 1, 10 * MIB + IMMEDIATE] {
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
