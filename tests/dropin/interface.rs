//! What the C interface answers.

use std::collections::BTreeSet;

use driver_mock::abi::{Api, SYMBOLS};
use serde_json::{Value, json};

use super::Program;

#[test]
fn the_runtime_behaves_as_it_did_on_a_gpu() {
    compare("rules", 12, include_str!("programs/rules-12.txt"));
    compare("rules", 13, include_str!("programs/rules-13.txt"));
}

#[test]
fn sizes_and_limits_are_those_of_a_gpu() {
    let name = "rules_limits";
    compare(name, 12, include_str!("programs/rules_limits-12.txt"));
    compare(name, 13, include_str!("programs/rules_limits-13.txt"));
}

#[test]
fn every_error_has_its_real_name_and_text() {
    for release in [12, 13] {
        compare(
            "rules_errors",
            release,
            include_str!("programs/rules_errors.txt"),
        );
    }
}

fn compare(program: &str, release: u32, recorded: &str) {
    let recorded = recorded.lines();
    let recorded: Vec<_> = recorded.filter(|line| !line.starts_with('#')).collect();
    let seen = Program::build(program, release).prints(&[]);
    let pairs = seen.lines().zip(&recorded);
    let differing: Vec<_> = pairs.filter(|(seen, recorded)| seen != *recorded).collect();
    assert!(differing.is_empty(), "(mock, GPU): {differing:#?}");
    assert_eq!(seen.lines().count(), recorded.len());
}

#[test]
fn sixteen_threads_keep_their_own_state() {
    let printed = Program::build("lifetime", 13).prints(&["threads"]);
    assert_eq!(printed, "1600 host functions\n");
}

#[test]
fn a_thread_keeps_its_context_while_its_destructors_run() {
    let printed = Program::build("lifetime", 13).prints(&["thread-exit"]);
    assert_eq!(printed, "16 destructors\n");
}

#[test]
fn forking_among_busy_threads_hangs_no_child() {
    let printed = Program::build("lifetime", 13).prints(&["fork"]);
    assert_eq!(printed, "30 forks\n");
}

#[test]
fn calls_work_while_the_process_exits() {
    let printed = Program::build("lifetime", 13).prints(&["exit"]);
    assert_eq!(printed, "at exit\nat exit\n");
}

#[test]
fn every_symbol_exists_survives_nonsense_and_fakes_no_success() {
    // These would follow the nonsense as a function, or as host bytes, on a GPU too.
    let trusting = ["HostFunc", "Callback", "Memcpy"];
    let program = Program::build("sweep", 13);
    let mut missing: BTreeSet<_> = SYMBOLS.iter().map(|symbol| symbol.name).collect();
    // It returns a struct, through a pointer that the sweep cannot give.
    missing.remove("cudaCreateChannelDesc");
    let names = missing.iter().map(|name| {
        let spared = trusting.iter().any(|part| name.contains(part));
        format!("{}{name}", if spared { "-" } else { "" })
    });
    let names: Vec<_> = names.collect();
    let libraries = [
        ("libcuda.so.1", Api::Driver, "801 801"),
        ("libcudart.so.12", Api::Runtime, "801 801"),
        ("libcudart.so.13", Api::Runtime, "801 801"),
        ("libnvidia-ml.so.1", Api::Nvml, "3 3"),
    ];
    for (library, api, not_supported) in libraries {
        let mut arguments = vec![library];
        arguments.extend(names.iter().map(String::as_str));
        for line in program.prints(&arguments).lines() {
            let (name, statuses) = line.split_once(' ').unwrap();
            let symbol = SYMBOLS.iter().find(|symbol| symbol.name == name).unwrap();
            assert_eq!(symbol.api, api);
            assert!(symbol.modelled || statuses == not_supported, "{line}");
            missing.remove(name);
        }
    }
    assert_eq!(missing, BTreeSet::new());
}

#[test]
fn the_observer_sees_the_stack_and_where_work_landed() {
    let printed = Program::build("small", 13).prints(&["observe"]);
    let lines = printed.lines().map(serde_json::from_str::<Value>);
    let lines: Vec<_> = lines.map(Result::unwrap).collect();
    let [before_init, handles, first, second] = &lines[..] else {
        panic!("{printed}");
    };
    let (primary, private, stream) = (&handles[0], &handles[1], &handles[2]);
    let empty = json!({"version": 1, "stack": [], "contexts": [], "retains": [], "landed": [],
        "landed_elsewhere": false});
    assert_eq!(before_init, &empty);
    let mut expected = json!({
        "version": 1,
        "stack": [primary, private],
        "contexts": [
            {"handle": primary, "device": 1, "primary": true, "alive": true},
            {"handle": private, "device": 0, "primary": false, "alive": true},
        ],
        "retains": [0, 1, 0, 0],
        "landed_elsewhere": false,
        "landed": [
            {"call": "cuMemsetD8Async", "context": primary, "stream": stream},
            {"call": "cuMemsetD8Async", "context": private, "stream": 1},
            {"call": "cuMemsetD8Async", "context": private, "stream": 2},
        ],
    });
    assert_eq!(first, &expected);
    expected["landed"] = json!([]);
    assert_eq!(second, &expected);
}

#[test]
fn nvml_finds_a_device_by_its_bus_id_and_lists_no_process() {
    assert_eq!(Program::build("nvml", 13).prints(&[]), "0 processes\n");
}
