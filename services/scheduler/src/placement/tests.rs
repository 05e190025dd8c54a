use berth_api::{Fault, Reason, common::v1::Engine, limits::GIB, mesh::v1::Engines};
use berth_store::Proto;

use super::*;

fn host(number: usize) -> Candidate {
    let traits = Traits {
        cpus: 4,
        memory_bytes: 64 * GIB,
        runtime_version: "new".into(),
        cpu_features: vec!["avx".into(), "sse".into()],
        max_sandboxes: 10,
        durable: true,
        ..Traits::default()
    };
    Candidate { id: id(number), traits, ..Candidate::default() }
}

fn id(number: usize) -> String {
    format!("host-{number:04}")
}

fn fleet(running: &[u32]) -> Vec<Candidate> {
    running.iter().enumerate().map(|(at, &running)| Candidate { running, ..host(at) }).collect()
}

fn sandbox() -> Need {
    Need { runs: true, cpus: 2.0, memory_bytes: 2 * GIB, ..Need::default() }
}

fn near(number: usize) -> Need {
    Need { data: vec![id(number)], ..sandbox() }
}

fn saved(version: &str, feature: &str) -> Option<SavedMemory> {
    let (runtime_version, cpu_features) = (version.into(), vec![feature.into()]);
    Some(SavedMemory { runtime_version, cpu_features, ..SavedMemory::default() })
}

fn chosen(hosts: &[Candidate], need: &Need) -> usize {
    choose(hosts, need, 0).unwrap()
}

fn refusal(hosts: &[Candidate], need: &Need) -> Fault {
    choose(hosts, need, 0).unwrap_err().into()
}

#[test]
fn takes_the_least_loaded_for_its_size_and_then_the_one_with_fewest_tenants() {
    let mut hosts = fleet(&[3, 1, 1]);
    assert_eq!(chosen(&hosts, &sandbox()), 1);
    hosts[1].tenants = 1;
    assert_eq!(chosen(&hosts, &sandbox()), 2);
    hosts[0].traits.max_sandboxes = 100;
    assert_eq!(chosen(&hosts, &sandbox()), 0);
}

#[test]
fn prefers_the_data_unless_its_host_is_much_fuller() {
    assert_eq!(chosen(&fleet(&[0, 5]), &near(1)), 1);
    assert_eq!(chosen(&fleet(&[0, 6]), &near(1)), 0);
    assert_eq!(chosen(&fleet(&[0, 9]), &Need { sticks: true, ..near(1) }), 1);
    assert_eq!(chosen(&fleet(&[0, 10]), &Need { sticks: true, ..near(1) }), 0);
    let both = Need { data: vec![id(2), id(1)], ..sandbox() };
    assert_eq!(chosen(&fleet(&[0, 1, 2]), &both), 2);
    assert_eq!(chosen(&fleet(&[0, 1, 10]), &both), 1);
}

#[test]
fn a_silent_host_is_the_last_resort() {
    let mut hosts = fleet(&[0, 9]);
    hosts[0].silent = true;
    assert_eq!(chosen(&hosts, &near(0)), 1);
    hosts[1].silent = true;
    assert_eq!(chosen(&hosts, &near(0)), 0);
}

#[test]
fn a_policy_goes_only_where_it_is_enforced() {
    let (mut hosts, need) = (fleet(&[0, 9]), Need { policies: true, sticks: true, ..near(0) });
    assert_eq!(refusal(&hosts, &need).metadata["hosts_policies"], "2");
    hosts[1].traits.policies = true;
    assert_eq!(chosen(&hosts, &need), 1);
}

#[test]
fn data_travels_only_between_hosts_that_have_a_store() {
    for without in [0, 1] {
        let mut hosts = fleet(&[10, 0]);
        hosts[without].traits.durable = false;
        assert_eq!(refusal(&hosts, &near(0)).metadata["hosts_out_of_reach"], "1");
    }
    assert_eq!(chosen(&fleet(&[0]), &near(7)), 0, "a deleted host's data is in the store");
}

#[test]
fn a_refusal_counts_each_cause_and_hints_only_when_waiting_could_help() {
    let mut hosts = fleet(&[0, 0, 0, 10]);
    (hosts[0].traits.cpus, hosts[1].traits.cpus, hosts[2].traits.cordoned) = (1, 1, true);
    let fault = refusal(&hosts, &sandbox());
    assert_eq!(fault.reason, Reason::NoCapacity);
    assert_eq!(
        fault.message,
        "no host can take it: 2 with too few cores, 1 cordoned, \
         1 running as many sandboxes as allowed; try later"
    );
    assert_eq!(fault.metadata["hosts_cores"], "2");
    assert_eq!(fault.metadata["retry_after_seconds"], "5");
    assert_eq!(fault.retry_delay(), Some(std::time::Duration::from_secs(5)));

    let fault = refusal(&hosts, &Need { cpus: 8.0, ..sandbox() });
    assert_eq!(fault.message, "no host can take it: 4 with too few cores");
    assert!(!fault.metadata.contains_key("retry_after_seconds"));
    assert_eq!(fault.retry_delay(), None);
    assert_eq!(refusal(&[], &sandbox()).reason, Reason::NoCapacity);
}

#[test]
fn memory_goes_where_it_loads_or_is_refused_with_the_offer_of_files() {
    let mut hosts = fleet(&[0, 9]);
    hosts[1].traits.runtime_version = "old".into();
    let old = Need { saved: saved("old", "avx"), ..near(0) };
    assert_eq!(chosen(&hosts, &old), 1);
    for (saved, named) in [(saved("older", "avx"), "older"), (saved("new", "amx"), "amx")] {
        let fault = refusal(&hosts, &Need { saved, ..near(0) });
        assert_eq!(fault.reason, Reason::MemoryUnusable);
        assert!(fault.message.contains(named) && fault.message.contains("--files-only"), "{fault}");
    }
    hosts[1].running = 10;
    assert_eq!(refusal(&hosts, &old).reason, Reason::NoCapacity);
}

#[test]
fn starts_in_flight_count_and_a_batch_is_placed_whole_or_not_at_all() {
    let mut hosts = fleet(&[8, 7]);
    assert!(assign(&mut hosts, &near(0), 6, 0).is_err());
    assert_eq!(assign(&mut hosts, &near(0), 5, 0).unwrap(), [0, 0, 1, 1, 1]);
}

#[test]
fn sampling_spreads_a_large_fleet_evenly() {
    for seed in 0..5 {
        let mut hosts = fleet(&[0; 1000]);
        assign(&mut hosts, &sandbox(), 5000, seed).unwrap();
        assert!(hosts.iter().all(|host| host.running <= 7), "seed {seed}");
    }
}

/// Up to 60 hosts and a need, each with things wrong at random.
fn scene(seed: u64) -> (Vec<Candidate>, Need) {
    let mut dice = Dice(seed);
    let mut below = move |bound: u64| dice.next().unwrap() % bound;
    let (count, odds) = (below(60) as usize, 2 + below(12));
    let label = || Labels::from([("zone".into(), "a".into())]);
    let hosts = (0..count).map(|number| {
        let mut host = Candidate { running: below(12) as u32, ..host(number) };
        let mut flaw = || below(odds) == 0;
        let own = &mut host.traits;
        (own.cordoned, own.lost, own.stranding, own.durable) = (flaw(), flaw(), flaw(), !flaw());
        own.labels.0 = if flaw() { Labels::new() } else { label() };
        own.runtime_version = if flaw() { "old" } else { "new" }.into();
        own.cpu_features.drain(..usize::from(flaw()));
        own.cpus = if flaw() { 1 } else { 4 };
        own.memory_bytes = if flaw() { GIB } else { 64 * GIB };
        (host.silent, host.free_bytes) = (flaw(), Some(if flaw() { MIB } else { GIB }));
        host
    });
    let hosts = hosts.collect();
    let need = Need {
        runs: below(4) > 0,
        labels: if below(2) == 0 { label() } else { Labels::new() },
        saved: saved("new", "avx").filter(|_| below(2) == 0),
        data: (0..below(3)).map(|_| id(below(64) as usize)).collect(),
        sticks: below(4) == 0,
        leaving: Some(id(below(64) as usize)),
        ..sandbox()
    };
    (hosts, need)
}

/// The rules again, for the values that [`scene`] uses.
fn suits(host: &Candidate, hosts: &[Candidate], need: &Need) -> bool {
    let own = &host.traits;
    let stuck = |from: &String| hosts.iter().any(|it| it.id == *from && !it.traits.durable);
    !(own.cordoned || own.lost || own.stranding)
        && need.leaving.as_ref() != Some(&host.id)
        && (own.cpus, own.memory_bytes, host.free_bytes) == (4, 64 * GIB, Some(GIB))
        && (need.labels.is_empty() || !own.labels.is_empty())
        && (need.saved.is_none() || (own.runtime_version == "new" && own.cpu_features.len() == 2))
        && (!need.runs || host.running < 10)
        && need.data.iter().all(|from| *from == host.id || (own.durable && !stuck(from)))
}

#[test]
fn whatever_the_fleet_a_host_that_fits_is_found_if_there_is_one() {
    let (mut placed, mut refused) = (0, 0);
    for seed in 0..3000 {
        let (hosts, need) = scene(seed);
        let fitting: Vec<_> = hosts.iter().filter(|host| suits(host, &hosts, &need)).collect();
        match choose(&hosts, &need, seed) {
            Ok(at) => {
                let host = &hosts[at];
                assert!(suits(host, &hosts, &need), "seed {seed}");
                let stuck = need.sticks && need.data.first() == Some(&host.id);
                assert!(!host.silent || stuck || fitting.iter().all(|it| it.silent), "seed {seed}");
                assert_eq!(choose(&hosts, &need, seed).unwrap(), at, "seed {seed}");
                placed += 1;
            }
            Err(shortage) => {
                assert!(fitting.is_empty(), "seed {seed}");
                let others = hosts.iter().filter(|host| need.leaving.as_ref() != Some(&host.id));
                assert_eq!(shortage.counts.values().sum::<u32>() as usize, others.count());
                refused += 1;
            }
        }
    }
    assert!(placed > 300 && refused > 300, "{placed} placed, {refused} refused");
}

#[test]
fn a_sandbox_goes_only_where_its_runtime_is_and_is_new_enough() {
    let mut hosts = fleet(&[0, 1, 9]);
    let need = Need { runtime: Some(Runtime::Firecracker), ..sandbox() };
    assert_eq!(refusal(&hosts, &need).message, "no host can take it: 3 without firecracker");

    for (host, version) in hosts[1..].iter_mut().zip(["1.9.0", "1.16.1"]) {
        let engine = Engine {
            runtime: Runtime::Firecracker.into(),
            version: version.into(),
            ..Engine::default()
        };
        host.traits.engines = Some(Proto(Engines { all: vec![engine] }));
    }
    assert_eq!(chosen(&hosts, &need), 1);
    assert_eq!(chosen(&hosts, &Need { oldest: vec![1, 16], ..need.clone() }), 2);
    let fault = refusal(&hosts, &Need { oldest: vec![2], ..need });
    assert_eq!(
        [&fault.metadata["hosts_no_runtime"], &fault.metadata["hosts_outdated"]],
        ["1", "2"]
    );

    hosts[0].running = 9;
    assert_eq!(
        chosen(&hosts, &Need { runtime: Some(Runtime::Gvisor), ..sandbox() }),
        0,
        "an older agent has gVisor"
    );
}
