//! A tensor library's operators. These rules are ctxcheck's own.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::*;
use crate::check::{Race, Violation};

fn tensor(usage: &str, address: u64, shape: &[u64], strides: &[u64]) -> Value {
    json!({
        "usage": usage, "address": address, "storage": 1,
        "dtype": "int16", "element_size": 2, "shape": shape, "strides": strides,
    })
}

fn call(name: &str, tensor: Value) -> OperatorCall {
    let operator = json!({ "name": name, "stack": [] });
    serde_json::from_value(json!({ "operator": operator, "tensors": [tensor] })).unwrap()
}

impl Model {
    fn operate(&mut self, stream: Stream, tensor: Value) {
        self.launch_operator(T, stream, call("operator", tensor), None)
            .unwrap();
    }

    fn races(&mut self) -> Vec<Race> {
        let race = |violation| match violation {
            Violation::Race(race) => *race,
            other => panic!("{other:?}"),
        };
        self.take_violations().into_iter().map(race).collect()
    }
}

struct Random(u64);

impl Random {
    fn below(&mut self, limit: u64) -> u64 {
        self.0 = (self.0.wrapping_mul(6_364_136_223_846_793_005)).wrapping_add(1);
        (self.0 >> 33) % limit
    }

    /// A view of the memory at `base`, and the index there of each element that is used.
    fn view(&mut self, usage: &str, base: u64) -> (Value, BTreeSet<u64>) {
        let (start, rank) = (self.below(24), self.below(4) as usize);
        let shape = Vec::from_iter((0..rank).map(|_| self.below(12).div_ceil(4)));
        let strides = Vec::from_iter((0..rank).map(|_| [0, 1, 2, 5, 8][self.below(5) as usize]));
        let mut view = tensor(usage, base + 2 * start, &shape, &strides);
        let mut indices = Vec::from_iter(shape.iter().map(|&size| Vec::from_iter(0..size)));
        if rank > 0 && shape[0] > 0 && self.below(3) == 0 {
            indices[0] = vec![self.below(shape[0]), self.below(shape[0])];
            let offsets = Vec::from_iter(indices[0].iter().map(|row| row * strides[0]));
            let slices = json!({ "dimensions": Vec::from_iter(1..rank), "offsets": offsets });
            view["selection"] = json!({ "slices": slices });
        }
        let mut elements = BTreeSet::from([start]);
        for (indices, stride) in indices.iter().zip(&strides) {
            let repeats = |&first: &u64| indices.iter().map(move |index| first + index * stride);
            elements = elements.iter().flat_map(repeats).collect();
        }
        (view, elements)
    }
}

#[test]
fn views_race_when_a_list_of_their_elements_says_so() -> Result<()> {
    let (mut random, mut racy) = (Random(1), 0);
    for _ in 0..2_000 {
        let (mut m, _) = in_primary();
        let (base, event) = (m.buffer(), m.untimed());
        let streams = [m.non_blocking(), m.non_blocking()];
        // Each stream's accesses that the other has not waited for.
        let mut unawaited = [Vec::new(), Vec::new()];
        for _ in 0..12 {
            let (own, writes) = (random.below(2) as usize, random.below(2) == 0);
            if random.below(4) == 0 {
                m.event_record(T, event, streams[1 - own])?;
                m.stream_wait_event(T, streams[own], event)?;
                unawaited[1 - own].clear();
            }
            let (view, elements) = random.view(if writes { "write" } else { "read" }, base);
            let races = unawaited[1 - own]
                .iter()
                .any(|(wrote, theirs)| (writes || *wrote) && !elements.is_disjoint(theirs));
            m.operate(streams[own], view.clone());
            let found = m.races();
            assert_eq!(!found.is_empty(), races, "{view} after {unawaited:?}");
            assert!(found.iter().all(Race::is_certain));
            if races {
                racy += 1;
                break;
            }
            unawaited[own].push((writes, elements));
        }
    }
    assert!((400..1_600).contains(&racy), "{racy}");
    Ok(())
}

#[test]
fn unknown_indices_race_for_certain_only_with_the_whole_tensor() {
    for (shape, stride, is_certain) in [(9, 1, true), (8, 1, false), (5, 2, false)] {
        let (mut m, _) = in_primary();
        let (base, one, other) = (m.buffer(), m.non_blocking(), m.non_blocking());
        let mut indexed = tensor("write", base, &[9], &[1]);
        indexed["selection"] = "unknown".into();
        m.operate(one, indexed);
        m.operate(other, tensor("read", base, &[shape], &[stride]));
        let certainties = Vec::from_iter(m.races().iter().map(Race::is_certain));
        assert_eq!(certainties, [is_certain], "{shape} {stride}");
    }
}

#[test]
fn only_the_latest_strided_accesses_are_remembered() -> Result<()> {
    const COLUMNS: u64 = 1025;
    let (mut m, _) = in_primary();
    let (base, one, other) = (m.alloc(T, 4 * COLUMNS)?, m.non_blocking(), m.non_blocking());
    let column = |usage, index| tensor(usage, base + 2 * index, &[2], &[COLUMNS]);
    (0..COLUMNS).for_each(|index| m.operate(one, column("write", index)));
    let said = m.take_violations();
    assert!(
        matches!(&said[..], [Violation::Misuse(it)] if it.kind == crate::check::MisuseKind::Forgotten)
    );
    for (index, races) in [(0, 0), (1, 1)] {
        m.operate(other, tensor("read", base + 2 * index, &[], &[]));
        assert_eq!(m.races().len(), races);
    }
    Ok(())
}

#[test]
fn the_hosts_operator_races_with_a_download_until_it_has_waited() -> Result<()> {
    let (mut m, _) = in_primary();
    let (source, pinned, stream) = (m.buffer(), m.alloc_pinned(T, 16, 0)?, m.non_blocking());
    assert!(m.is_shared_with_host(pinned) && !m.is_shared_with_host(source));
    let read = |start| call("sum", tensor("read", pinned + start, &[4], &[1]));
    m.declare_copy_operator(T, Some(call("copy_", tensor("write", pinned, &[4], &[1]))));
    let download = Transfer::new(Place::host(pinned), Place::device(source), 8);
    let _ = m.copy_async(T, download, stream)?;
    m.run_tasks();
    m.declare_host_operator(read(8));
    assert_eq!(m.races(), []);

    m.declare_host_operator(read(4));
    let [race] = &m.races()[..] else { panic!() };
    let operands = [&race.first, &race.second].map(|it| it.operand.as_deref().unwrap());
    assert_eq!(operands.map(|it| &*it.operator.name), ["copy_", "sum"]);
    assert_eq!(race.bytes, 4..8);

    let _ = m.stream_synchronize(T, stream)?;
    m.declare_host_operator(read(4));
    assert_eq!(m.races(), []);
    Ok(())
}

#[test]
fn a_result_without_values_is_zeroed_and_its_neighbours_are_not() -> Result<()> {
    let (mut m, _) = in_primary();
    let base = m.buffer();
    m.try_fill(base, Stream::LEGACY);
    m.operate(Stream::LEGACY, tensor("clear", base + 2, &[2], &[1]));
    m.operate(Stream::LEGACY, tensor("write", base, &[4], &[1]));
    assert_eq!(m.bytes(base), [1, 1, 0, 0, 0, 0, 1, 1]);
    Ok(())
}

/// Queues operators that note their numbers as they compute.
#[derive(Default)]
struct Computed(Arc<Mutex<Vec<u32>>>);

impl Computed {
    fn launch(&self, m: &mut Model, stream: Stream, number: u32) -> Result<()> {
        let numbers = Arc::clone(&self.0);
        let compute = HostFunction::new(move || numbers.lock().unwrap().push(number));
        let empty = tensor("write", 0, &[0], &[1]);
        m.launch_operator(T, stream, call("operator", empty), Some(compute))
    }

    fn numbers(&self) -> Vec<u32> {
        self.0.lock().unwrap().clone()
    }
}

#[test]
fn an_operator_behind_a_host_function_computes_in_its_turn() -> Result<()> {
    let ((mut m, _), computed) = (in_primary(), Computed::default());
    let (held, free) = (m.blocking(), m.non_blocking());
    m.hold(held);
    assert_eq!(m.readiness(T, free)?.0, Readiness::Now);
    assert_eq!(m.readiness(T, Stream::LEGACY)?.0, Readiness::Later);
    computed.launch(&mut m, held, 1)?;
    computed.launch(&mut m, Stream::LEGACY, 2)?;
    m.run_tasks();
    assert!(computed.numbers().is_empty());
    m.let_all_go();
    assert_eq!(computed.numbers(), [1, 2]);
    assert_eq!(m.readiness(T, held)?.0, Readiness::Now);
    Ok(())
}

#[test]
fn a_captured_operator_computes_at_each_launch_of_its_graph() -> Result<()> {
    let ((mut m, _), computed) = (in_primary(), Computed::default());
    let stream = m.non_blocking();
    m.capture_begin(T, stream, CaptureMode::Global)?;
    assert_eq!(m.readiness(T, stream)?.0, Readiness::Captured);
    computed.launch(&mut m, stream, 7)?;
    let graph = m.capture_end(T, stream)?;
    let executable = m.graph_instantiate(T, graph)?;
    for launches in 0..3 {
        m.let_all_go();
        assert_eq!(computed.numbers(), vec![7; launches]);
        m.graph_launch(T, executable, stream)?;
    }
    Ok(())
}
