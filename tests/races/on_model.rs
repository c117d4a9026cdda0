//! Runs generated programs on the model, and holds its checker to the oracle.

use std::collections::BTreeSet;

use driver_mock::check::{Action, MisuseKind, Race, Violation};
use driver_mock::{
    CaptureMode, Config, Context, Device, Event, Fill, Function, Launch, Model, Place, Result,
    SimulatedMemory, Stream, ThreadId, Transfer,
};

use crate::program::{At, BUFFER_SIZE, EVENTS, Op, PINNED, PITCH, Program, StreamKind, Work};
use crate::{generate, oracle};

const SIZE: u64 = BUFFER_SIZE as u64;

/// Each device has a thread of its own, with its context current.
fn thread_of(device: usize) -> ThreadId {
    ThreadId(device as u64)
}

struct Run<'a> {
    program: &'a Program,
    model: Model,
    streams: Vec<Stream>,
    events: Vec<Event>,
    buffers: Vec<u64>,
    kernel: Function,
}

impl<'a> Run<'a> {
    fn start(program: &'a Program) -> Result<Self> {
        let mut model = Model::new(
            Config::with_devices(program.devices),
            Box::new(SimulatedMemory::default()),
        );
        model.init(0)?;
        for device in 0..program.devices {
            let context: Context = model.primary_retain(Device(device as i32))?;
            model.context_set(thread_of(device), context)?;
        }
        let owner = |index| thread_of(index % program.devices);
        let events = (0..EVENTS)
            .map(|event| model.event_create(owner(event), program.event_flags()))
            .collect::<Result<_>>()?;
        let allocate = |buffer| match buffer {
            PINNED => model.alloc_pinned(owner(buffer), SIZE, 0),
            _ => model.alloc(owner(buffer), SIZE),
        };
        let buffers = (0..program.buffers).map(allocate).collect::<Result<_>>()?;
        let library = model.library_load(None)?;
        let kernel = model.module_function(library, "copy")?;
        let mut run = Run {
            program,
            model,
            streams: Vec::new(),
            events,
            buffers,
            kernel,
        };
        run.streams = (0..program.streams.len())
            .map(|stream| run.make_stream(stream))
            .collect::<Result<_>>()?;
        Ok(run)
    }

    fn make_stream(&mut self, index: usize) -> Result<Stream> {
        let stream = self.program.streams[index];
        match stream.kind {
            StreamKind::Legacy => Ok(Stream::NULL),
            StreamKind::PerThread => Ok(Stream::PER_THREAD),
            StreamKind::Blocking => self.model.stream_create(thread_of(stream.device), 0, 0),
            StreamKind::NonBlocking => {
                self.model
                    .stream_create(thread_of(stream.device), Stream::NON_BLOCKING, 0)
            }
        }
    }

    fn on(&self, stream: usize) -> (ThreadId, Stream) {
        (
            thread_of(self.program.streams[stream].device),
            self.streams[stream],
        )
    }

    fn queue(&mut self, (thread, stream): (ThreadId, Stream), work: Work) -> Result<()> {
        let address = |At(buffer, offset)| self.buffers[buffer] + offset as u64;
        match work {
            Work::Fill {
                to,
                width,
                rows,
                value,
            } => {
                let fill =
                    Fill::u8(address(to), value, width as u64).with_rows(PITCH as u64, rows as u64);
                self.model.fill_async(thread, fill, stream)
            }
            Work::Copy { to, from, size } => {
                let mut copy = Transfer::new(
                    Place::any(address(to)),
                    Place::any(address(from)),
                    size as u64,
                );
                // No other copy takes the pool memory of another device.
                copy.is_peer = true;
                self.model.copy_async(thread, copy, stream).map(drop)
            }
            Work::Kernel { to, from, size } => {
                self.model
                    .declare_kernel_read(thread, address(from), size as u64);
                self.model
                    .declare_kernel_write(thread, address(to), size as u64);
                self.model.launch(thread, stream, Launch::new(self.kernel))
            }
        }
    }

    fn launch_graph(
        &mut self,
        (thread, stream): (ThreadId, Stream),
        branches: &[Vec<Work>],
    ) -> Result<()> {
        let [origin, side] =
            [(); 2].map(|()| self.model.stream_create(thread, Stream::NON_BLOCKING, 0));
        let [fork, join] = [(); 2].map(|()| self.model.event_create(thread, 0));
        let (origin, side, fork, join) = (origin?, side?, fork?, join?);
        self.model
            .capture_begin(thread, origin, CaptureMode::Global)?;
        self.model.event_record(thread, fork, origin)?;
        self.model.stream_wait_event(thread, side, fork)?;
        for (branch, captured) in branches.iter().zip([origin, side]) {
            branch
                .iter()
                .try_for_each(|work| self.queue((thread, captured), *work))?;
        }
        self.model.event_record(thread, join, side)?;
        self.model.stream_wait_event(thread, origin, join)?;
        let graph = self.model.capture_end(thread, origin)?;
        let executable = self.model.graph_instantiate(thread, graph)?;
        self.model.graph_launch(thread, executable, stream)
    }

    /// Every other wait by the host is made as a query, which must order just as much.
    fn apply(&mut self, op: &Op, by_query: bool) -> Result<()> {
        match *op {
            Op::Queue(stream, work) => self.queue(self.on(stream), work),
            Op::Record { event, stream } => {
                let (thread, stream) = self.on(stream);
                self.model.event_record(thread, self.events[event], stream)
            }
            Op::Wait { stream, event } => {
                let (thread, stream) = self.on(stream);
                self.model
                    .stream_wait_event(thread, stream, self.events[event])
            }
            Op::SyncStream(stream) => match self.on(stream) {
                (thread, stream) if by_query => self.model.stream_query(thread, stream),
                (thread, stream) => self.model.stream_synchronize(thread, stream).map(drop),
            },
            Op::SyncEvent(event) if by_query => {
                self.model.event_query(thread_of(0), self.events[event])
            }
            Op::SyncEvent(event) => self
                .model
                .event_synchronize(thread_of(0), self.events[event])
                .map(drop),
            Op::SyncDevice(device) => self.model.context_synchronize(thread_of(device)).map(drop),
            Op::HostWrite { ref bytes, value } => {
                let address = self.buffers[PINNED] + bytes.start as u64;
                self.model.declare_host_write(address, bytes.len() as u64);
                self.model.poke(address, &vec![value; bytes.len()]);
                Ok(())
            }
            Op::Renew(index) => {
                let (thread, stream) = self.on(index);
                drop(self.model.stream_destroy(thread, stream)?);
                self.make_stream(index).map(|new| self.streams[index] = new)
            }
            Op::Reallocate {
                buffer,
                free_on,
                allocate_on,
            } => {
                let (thread, stream) = self.on(free_on);
                self.model
                    .free_async(thread, self.buffers[buffer], stream)?;
                let (thread, stream) = self.on(allocate_on);
                self.model
                    .alloc_async(thread, SIZE, None, stream)
                    .map(|new| self.buffers[buffer] = new)
            }
            Op::Graph(stream, ref branches) => self.launch_graph(self.on(stream), branches),
        }
    }
}

/// What the checker reports, with each call tagged by the index of its operation.
pub fn races(program: &Program) -> Vec<Race> {
    let mut run = Run::start(program).unwrap();
    for (index, op) in program.ops.iter().enumerate() {
        run.model.call_mut().tag = index as u64;
        run.apply(op, index % 2 == 0)
            .unwrap_or_else(|status| panic!("{status:?} at {index} of {program:#?}"));
        run.model.run_tasks();
    }
    let race = |violation| match violation {
        Violation::Race(race) => Some(*race),
        // Kernels use the buffers of every device, which orders nothing.
        Violation::Misuse(it) if it.kind == MisuseKind::IllegalAddress => None,
        other => panic!("{other:?} in {program:#?}"),
    };
    run.model
        .take_violations()
        .into_iter()
        .filter_map(race)
        .collect()
}

/// Both must blame the same operations, and each pair that the checker names must be a race.
fn compare(programs: u64) {
    let mut racy = 0;
    for seed in 0..programs {
        let program = generate::any(seed);
        let (reported, expected) = (races(&program), oracle::races(&program));
        let pair = |race: &Race| (race.first.call.tag as usize, race.second.call.tag as usize);
        let blamed: BTreeSet<_> = reported.iter().map(|race| pair(race).1).collect();
        assert_eq!(
            blamed,
            expected.iter().map(|race| race.second).collect(),
            "seed {seed}: {program:#?}"
        );
        for race in &reported {
            assert_ne!(
                race.second.action,
                Action::Change,
                "seed {seed}: every host write was declared"
            );
            let same = || {
                expected
                    .iter()
                    .filter(|other| (other.first, other.second) == pair(race))
            };
            let races_at = |byte: u64| same().any(|other| other.bytes.contains(&(byte as usize)));
            assert!(
                races_at(race.bytes.start) && races_at(race.bytes.end - 1),
                "seed {seed}: {race:#?}"
            );
        }
        racy += u64::from(!expected.is_empty());
    }
    println!("{programs} programs agree; {racy} have a race");
    assert!(
        (programs / 4..programs * 3 / 4).contains(&racy),
        "{racy} racy programs are no fair mix"
    );
}

#[test]
fn checker_agrees_with_the_oracle() {
    compare(3_000);
}

#[test]
#[ignore = "takes minutes in a debug build"]
fn checker_agrees_with_the_oracle_at_length() {
    compare(100_000);
}
