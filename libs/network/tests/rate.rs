//! A real gate's limit on new flows. It needs root.

use std::{
    iter,
    net::{Ipv4Addr, UdpSocket},
    thread,
    time::{Duration, Instant},
};

use berth_network::{GATEWAY, Network};
use berth_sys::namespace;

const PATIENCE: Duration = Duration::from_secs(60);

/// Until one is answered, each datagram counts as new.
#[test]
fn a_gate_lets_ten_thousand_lookups_through_at_once_and_as_many_each_second() {
    let network = Network::create().unwrap();
    let door = UdpSocket::from(network.gate.open_doors().unwrap().dns);
    door.set_read_timeout(Some(PATIENCE)).unwrap();
    let bind = || UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0));
    let guest = namespace::in_network(network.guest(), bind).unwrap();
    let send = || guest.send_to(b"?", (GATEWAY, 53)).unwrap();
    let all_pass = |count: usize| {
        door.set_nonblocking(false).unwrap();
        for _ in 0..count {
            send();
            door.recv(&mut [0]).expect("one was dropped within the limit");
        }
        count
    };
    let start = Instant::now();
    let pass_until_many_are_dropped = || {
        door.set_nonblocking(true).unwrap();
        let (mut sent, mut passed) = (0, 0);
        while sent < passed + 2000 {
            assert!(start.elapsed() < PATIENCE, "none is dropped");
            sent += send();
            passed += iter::from_fn(|| door.recv(&mut [0]).ok()).count();
        }
        passed
    };

    let mut passed = all_pass(10_000) + pass_until_many_are_dropped();
    thread::sleep(Duration::from_millis(500));
    passed += all_pass(5000) + pass_until_many_are_dropped();
    let seconds = start.elapsed().as_secs_f64();
    assert!(passed as f64 <= 10_000.0 * (1.0 + seconds), "{passed} passed in {seconds} seconds");
}
