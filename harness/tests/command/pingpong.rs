use crate::support::{Keyway, addresses, keyway, server};

/// Starts a server and a client, each with its own arguments.
fn pair(of_server: &str, of_client: &str) -> [Keyway; 2] {
    let [a, b] = addresses();
    let server = server(&format!("pingpong {of_server} -I {a} -n 50 --json"));
    [server, keyway(&format!("pingpong {of_client} -I {b} {a} -n 50 --json"))]
}

#[test]
fn each_transport_plays() {
    for arguments in ["rc -c -s 10001 -m 256", "uc -c -s 10001 -m 4096", "ud -c"] {
        for side in pair(arguments, arguments) {
            assert_eq!(side.result()["iterations"], 50);
        }
    }
}

#[test]
fn the_check_catches_a_client_without_it() {
    let [server, _client] = pair("rc -c", "rc");
    server.fails(&["does the client have -c"]);
}

#[test]
fn sizes_that_differ_are_named() {
    let [server, _client] = pair("rc -s 100", "rc -s 99");
    server.fails(&["99 bytes and not 100"]);
}
