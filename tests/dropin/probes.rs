//! The mock answers each of `programs/probes` as a GPU did.

use std::fs;

use ctxcheck::dropin::DropIn;
use driver_mock::abi::EXECUTE_VARIABLE;

use super::{programs, stdout};

fn compare(topic: &str) {
    let (folder, mock) = (programs().join("probes"), DropIn::new(1).unwrap());
    let mut python = mock.command("python3");
    python
        .env(EXECUTE_VARIABLE, "1")
        .env_remove("CUDA_VISIBLE_DEVICES");
    let output = python
        .arg("-B")
        .arg(folder.join("probe.py"))
        .arg(topic)
        .output()
        .unwrap();
    let recorded = fs::read_to_string(folder.join(topic).with_extension("txt")).unwrap();
    let (recorded, answered) = (Vec::from_iter(recorded.lines()), stdout(&output));
    let mut differing = Vec::from_iter(recorded.iter().copied().zip(answered.lines()));
    differing.retain(|(on_gpu, on_mock)| on_gpu != on_mock);
    assert_eq!(differing, [], "{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(answered.lines().count(), recorded.len());
    assert_eq!(mock.records().unwrap().panics.first(), None);
}

macro_rules! topics {
    ($($topic:ident),*) => {
        pub const TOPICS: &[&str] = &[$(stringify!($topic)),*];
        $(#[test] fn $topic() { compare(stringify!($topic)) })*
    };
}

topics!(
    copies,
    graph_updates,
    graphs,
    green_contexts,
    ipc,
    nvml,
    stream_order,
    virtual_memory
);
