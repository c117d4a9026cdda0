//! Makes programs from a number. It has its own generator, since a recording names programs by it.

use crate::oracle;
use crate::program::{At, BUFFER_SIZE, EVENTS, Op, PITCH, Program, Stream, StreamKind, Work};

struct Generator {
    state: u64,
    /// Whether to keep to what is harmless on one real GPU, races included.
    for_gpu: bool,
    program: Program,
}

impl Generator {
    fn new(seed: u64, for_gpu: bool) -> Self {
        let program = Program {
            devices: 1,
            streams: Vec::new(),
            buffers: 0,
            timed_events: seed % 4 >= 2,
            ops: Vec::new(),
        };
        let mut this = Generator {
            state: seed,
            for_gpu,
            program,
        };
        this.program.devices = if for_gpu { 1 } else { 1 + this.below(3) };
        this.program.buffers = 2 + this.below(3);
        for _ in 0..2 + this.below(if for_gpu { 3 } else { 6 }) {
            use StreamKind::*;
            let kind = [
                Legacy,
                PerThread,
                Blocking,
                Blocking,
                NonBlocking,
                NonBlocking,
            ][this.below(6)];
            let device = this.below(this.program.devices);
            let is_default = matches!(kind, Legacy | PerThread);
            let taken = this
                .program
                .streams
                .iter()
                .any(|other| (other.kind, other.device) == (kind, device));
            let kind = if is_default && taken {
                NonBlocking
            } else {
                kind
            };
            this.program.streams.push(Stream { kind, device });
        }
        this
    }

    /// SplitMix64.
    fn below(&mut self, limit: usize) -> usize {
        self.state = self.state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.state ^ (self.state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ (mixed >> 31)) % limit as u64) as usize
    }

    fn stream(&mut self) -> usize {
        self.below(self.program.streams.len())
    }

    fn event_for(&mut self, stream: usize) -> usize {
        self.below(EVENTS / self.program.devices) * self.program.devices
            + self.program.streams[stream].device
    }

    /// Often a multiple of eight, so that ranges meet exactly as well as overlap.
    fn up_to(&mut self, limit: usize) -> usize {
        let value = self.below(limit + 1);
        if self.below(3) == 0 {
            value
        } else {
            value / 8 * 8
        }
    }

    fn device_buffer(&mut self) -> usize {
        1 + self.below(self.program.buffers - 1)
    }

    fn value(&self) -> u8 {
        200 + (self.program.ops.len() % 56) as u8
    }

    fn work(&mut self) -> Work {
        let size = self.up_to(BUFFER_SIZE / 2).max(1);
        let to = At(
            self.below(self.program.buffers),
            self.up_to(BUFFER_SIZE - size),
        );
        let other = (to.0 + self.device_buffer()) % self.program.buffers;
        let from = At(other, self.up_to(BUFFER_SIZE - size));
        match self.below(6) {
            0 => Work::Fill {
                to: At(self.device_buffer(), to.1),
                width: size,
                rows: 1,
                value: self.value(),
            },
            1 => {
                let to = At(self.device_buffer(), self.up_to(PITCH));
                Work::Fill {
                    to,
                    width: size.min(PITCH),
                    rows: 3,
                    value: self.value(),
                }
            }
            2 | 3 => Work::Copy { to, from, size },
            _ => Work::Kernel { to, from, size },
        }
    }

    fn op(&mut self) -> Op {
        let stream = self.stream();
        let is_created = matches!(
            self.program.streams[stream].kind,
            StreamKind::Blocking | StreamKind::NonBlocking
        );
        match self.below(if self.for_gpu { 26 } else { 30 }) {
            0..4 => Op::Record {
                event: self.event_for(stream),
                stream,
            },
            4..8 => Op::Wait {
                stream,
                event: self.below(EVENTS),
            },
            8 => Op::SyncStream(stream),
            9 => Op::SyncEvent(self.below(EVENTS)),
            10 if self.below(3) == 0 => Op::SyncDevice(self.below(self.program.devices)),
            11 => {
                let start = self.up_to(BUFFER_SIZE - 8);
                Op::HostWrite {
                    bytes: start..start + 8,
                    value: self.value(),
                }
            }
            26 | 27 if is_created => Op::Renew(stream),
            28 => Op::Reallocate {
                buffer: self.device_buffer(),
                free_on: stream,
                allocate_on: self.stream(),
            },
            29 => {
                let branches = (0..1 + self.below(2))
                    .map(|_| (0..1 + self.below(2)).map(|_| self.work()).collect());
                Op::Graph(stream, branches.collect())
            }
            _ => Op::Queue(stream, self.work()),
        }
    }

    /// One of the ways to put all that is on `stream` before `next`.
    fn ordering(&mut self, stream: usize, next: &Op) -> Vec<Op> {
        let event = self.event_for(stream);
        let record = Op::Record { event, stream };
        match (self.below(8), next) {
            (0, _) => vec![Op::SyncStream(stream)],
            (2.., &Op::Queue(waiter, _)) => vec![
                record,
                Op::Wait {
                    stream: waiter,
                    event,
                },
            ],
            _ => vec![record, Op::SyncEvent(event)],
        }
    }

    /// Adds operations, with what they need to be free of races. Gives where it added waits.
    fn add_ordered(&mut self, count: usize) -> Vec<usize> {
        let mut waits = Vec::new();
        for _ in 0..count {
            let next = self.op();
            for _ in 0..=self.program.streams.len() {
                self.program.ops.push(next.clone());
                let last = self.program.ops.len() - 1;
                let Some(race) = oracle::races(&self.program)
                    .into_iter()
                    .rfind(|race| race.second == last)
                else {
                    break;
                };
                // Only what is queued on a stream is simple to wait for; any other racer is left out.
                self.program.ops.pop();
                let Some(&Op::Queue(stream, _)) = self.program.ops.get(race.first) else {
                    break;
                };
                let ordering = self.ordering(stream, &next);
                self.program.ops.extend(ordering);
                waits.push(self.program.ops.len() - 1);
            }
        }
        waits
    }

    fn finish(mut self, count: usize, drop_a_wait: bool) -> Program {
        let waits = self.add_ordered(count);
        if drop_a_wait && !waits.is_empty() {
            let dropped = waits[self.below(waits.len())];
            self.program.ops.remove(dropped);
        }
        self.program
    }
}

/// A third are free of races, a third lack one wait, and a third are as they come.
pub fn any(seed: u64) -> Program {
    let mut generator = Generator::new(seed, false);
    let count = 4 + generator.below(24);
    if seed % 3 == 2 {
        for _ in 0..count {
            let op = generator.op();
            generator.program.ops.push(op);
        }
        return generator.program;
    }
    generator.finish(count, seed % 3 == 1)
}

/// A program for one real GPU. With an odd seed, one of its waits is left out.
pub fn for_gpu(seed: u64) -> Program {
    let mut generator = Generator::new(seed, true);
    let count = 8 + generator.below(12);
    generator.finish(count, seed % 2 == 1)
}
