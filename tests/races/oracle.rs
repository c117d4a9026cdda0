//! Finds races the naive way: a graph of every ordering, and every pair of accesses tried.
//!
//! It reads only the program, and knows nothing of the model or the checker.

use std::ops::Range;

use crate::program::{
    At, BUFFER_SIZE, EVENTS, MemoryAccess, Op, PINNED, Program, Stream, StreamKind, Work,
};

/// Two operations, by index, that touch `bytes` of one buffer with nothing to order them.
#[derive(Debug)]
pub struct Race {
    pub first: usize,
    pub second: usize,
    pub bytes: Range<usize>,
}

struct Node {
    op: usize,
    /// Whether each earlier node has a path to this one.
    reached_from: Vec<bool>,
    /// The stream whose work it is, and how often that had been renewed.
    queued_on: Option<(usize, usize)>,
    /// With how often the buffer had been reallocated.
    accesses: Vec<(MemoryAccess, usize)>,
}

struct Graph<'a> {
    streams: &'a [Stream],
    nodes: Vec<Node>,
    op: usize,
    host: Vec<usize>,
    renewals: Vec<usize>,
    reallocations: Vec<usize>,
}

impl Graph<'_> {
    fn add(
        &mut self,
        after: Vec<usize>,
        queued_on: Option<usize>,
        accesses: Vec<MemoryAccess>,
    ) -> usize {
        let mut reached_from = vec![false; self.nodes.len()];
        for &earlier in after.iter().chain(self.host.last()) {
            reached_from[earlier] = true;
            for (own, &theirs) in reached_from
                .iter_mut()
                .zip(&self.nodes[earlier].reached_from)
            {
                *own |= theirs;
            }
        }
        let with_generation = |touched: MemoryAccess| {
            let generation = self.reallocations[touched.buffer];
            (touched, generation)
        };
        self.nodes.push(Node {
            op: self.op,
            reached_from,
            queued_on: queued_on.map(|stream| (stream, self.renewals[stream])),
            accesses: accesses.into_iter().map(with_generation).collect(),
        });
        self.nodes.len() - 1
    }

    fn work_where(&self, picked: impl Fn(usize, usize) -> bool) -> Vec<usize> {
        let is_picked = |node: &usize| {
            self.nodes[*node]
                .queued_on
                .is_some_and(|(stream, renewals)| picked(stream, renewals))
        };
        (0..self.nodes.len()).filter(is_picked).collect()
    }

    fn own_work(&self, stream: usize) -> Vec<usize> {
        self.work_where(|other, renewals| (other, renewals) == (stream, self.renewals[stream]))
    }

    /// The stream's own work, and that of the streams with which it synchronizes implicitly.
    fn all_before(&self, stream: usize) -> Vec<usize> {
        let own = self.streams[stream];
        let mut before = self.work_where(|other, _| {
            let kinds = [own.kind, self.streams[other].kind];
            self.streams[other].device == own.device
                && kinds.contains(&StreamKind::Legacy)
                && !kinds.contains(&StreamKind::NonBlocking)
        });
        before.extend(self.own_work(stream));
        before
    }

    fn queue(
        &mut self,
        stream: usize,
        also_after: Vec<usize>,
        accesses: Vec<MemoryAccess>,
    ) -> usize {
        self.add(
            [self.all_before(stream), also_after].concat(),
            Some(stream),
            accesses,
        )
    }

    fn on_host(&mut self, after: Vec<usize>, accesses: Vec<MemoryAccess>) {
        let node = self.add(after, None, accesses);
        self.host.push(node);
    }
}

fn graph_of(program: &Program) -> Vec<Node> {
    let mut graph = Graph {
        streams: &program.streams,
        nodes: Vec::new(),
        op: 0,
        host: Vec::new(),
        renewals: vec![0; program.streams.len()],
        reallocations: vec![0; program.buffers],
    };
    let mut records: [Option<usize>; EVENTS] = [None; EVENTS];
    let is_legacy = |stream: usize| program.streams[stream].kind == StreamKind::Legacy;
    let written = |buffer, bytes| {
        vec![MemoryAccess {
            buffer,
            bytes,
            writes: true,
        }]
    };
    for (index, op) in program.ops.iter().enumerate() {
        graph.op = index;
        match *op {
            // Only its own stream holds back a small copy's reading of pinned memory.
            Op::Queue(
                stream,
                work @ Work::Copy {
                    from: At(PINNED, _),
                    ..
                },
            ) => {
                let reads = work
                    .accesses()
                    .into_iter()
                    .filter(|touched| !touched.writes)
                    .collect();
                let read = graph.add(graph.own_work(stream), None, reads);
                graph.queue(stream, vec![read], work.accesses());
            }
            Op::Queue(stream, work) => _ = graph.queue(stream, vec![], work.accesses()),
            // Off the legacy stream, a record is the stream's work only if it notes the time.
            Op::Record { event, stream } => {
                let queued_on = (is_legacy(stream) || program.timed_events).then_some(stream);
                records[event] = Some(graph.add(graph.all_before(stream), queued_on, vec![]));
            }
            // Off the legacy stream, a wait can be relied on for nothing but its event.
            Op::Wait { stream, event } => {
                let mut after = match is_legacy(stream) {
                    true => graph.all_before(stream),
                    false => graph.own_work(stream),
                };
                if let Some(record) = records[event] {
                    after.push(record);
                    graph.add(after, Some(stream), vec![]);
                }
            }
            Op::SyncStream(stream) if is_legacy(stream) => {
                graph.on_host(graph.all_before(stream), vec![])
            }
            Op::SyncStream(stream) => graph.on_host(graph.own_work(stream), vec![]),
            Op::SyncEvent(event) => graph.on_host(Vec::from_iter(records[event]), vec![]),
            Op::SyncDevice(device) => {
                graph.on_host(
                    graph.work_where(|stream, _| program.streams[stream].device == device),
                    vec![],
                );
            }
            Op::HostWrite { ref bytes, .. } => {
                graph.on_host(vec![], written(PINNED, bytes.clone()))
            }
            Op::Renew(stream) => graph.renewals[stream] += 1,
            Op::Reallocate {
                buffer,
                free_on,
                allocate_on,
            } => {
                graph.queue(free_on, vec![], written(buffer, 0..BUFFER_SIZE));
                graph.reallocations[buffer] += 1;
                graph.queue(allocate_on, vec![], written(buffer, 0..BUFFER_SIZE));
            }
            Op::Graph(stream, ref branches) => {
                let start = graph.queue(stream, vec![], vec![]);
                let ends = branches.iter().map(|branch| {
                    branch.iter().fold(start, |previous, work| {
                        graph.add(vec![previous], None, work.accesses())
                    })
                });
                let ends = ends.collect();
                graph.queue(stream, ends, vec![]);
            }
        }
    }
    graph.nodes
}

pub fn races(program: &Program) -> Vec<Race> {
    let nodes = graph_of(program);
    let mut races = Vec::new();
    for second in &nodes {
        for (first, _) in nodes
            .iter()
            .zip(&second.reached_from)
            .filter(|(_, reached)| !**reached)
        {
            for (one, one_generation) in &first.accesses {
                for (other, other_generation) in &second.accesses {
                    let bytes =
                        one.bytes.start.max(other.bytes.start)..one.bytes.end.min(other.bytes.end);
                    let same_memory =
                        (one.buffer, one_generation) == (other.buffer, other_generation);
                    if same_memory && !bytes.is_empty() && (one.writes || other.writes) {
                        races.push(Race {
                            first: first.op,
                            second: second.op,
                            bytes,
                        });
                    }
                }
            }
        }
    }
    races
}
