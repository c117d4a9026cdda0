//! Generates driver programs.
//!
//! The generator only guesses which names are alive, to keep most steps useful. Safety does not
//! rest on it: the worker skips any step that could be undefined.

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

use super::calls::{BUFFER, CALLS, Call, Group, Object, Param, Side, Space};
use super::step::{Argument, Program, Step, THREADS};

/// What a program dwells on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Theme {
    Everything,
    Bytes,
    Capture,
    HeldStreams,
    /// Any call, often wrong, in a state that lasts: no context, or a capture.
    Sweep,
    /// Start-up, and contexts that come and go.
    Lifetimes,
}

/// One program in this many makes contexts, so that 4,000 programs make fewer than 300.
const LIFETIMES_EVERY: u64 = 75;
const MOST_CONTEXTS: usize = 3;

pub(super) fn has_own_process(index: u64) -> bool {
    index % LIFETIMES_EVERY == LIFETIMES_EVERY - 1
}

/// The program at `index` of a run.
pub(super) fn program(seed: u64, index: u64) -> Program {
    let key = [seed, index, 0, 0].map(u64::to_le_bytes);
    let rng = TestRng::from_seed(RngAlgorithm::ChaCha, key.as_flattened());
    let mut runner = TestRunner::new_with_rng(Config::default(), rng);
    let tree = programs(has_own_process(index)).new_tree(&mut runner);
    tree.expect("nothing is filtered").current()
}

fn programs(lifetimes: bool) -> impl Strategy<Value = Program> {
    let themes = prop_oneof![
        3 => Just(Theme::Everything),
        1 => Just(Theme::Bytes),
        4 => Just(Theme::Capture),
        2 => Just(Theme::HeldStreams),
        2 => Just(Theme::Sweep),
    ];
    let moves = prop::collection::vec(any::<u64>(), if lifetimes { 150..250 } else { 20..50 });
    let mistakes = prop::sample::select(&[0, 3, 15][..]);
    (themes, 1..=THREADS, mistakes, moves).prop_map(move |(theme, threads, mistakes, moves)| {
        let theme = if lifetimes { Theme::Lifetimes } else { theme };
        Writer {
            theme,
            threads,
            mistakes,
            ..Writer::EMPTY
        }
        .write(&moves)
    })
}

struct Writer {
    theme: Theme,
    threads: usize,
    /// The percentage of arguments that are wrong.
    mistakes: u64,
    /// The drawn number of the current move, from which its choices are taken.
    entropy: u64,
    thread: usize,
    steps: Program,
    known: Vec<(Object, String)>,
    freed: Vec<String>,
    /// The streams that were told to capture, first the origin, with the thread that told them.
    capturing: Vec<(usize, Argument)>,
    contexts_made: usize,
}

fn name(text: &str) -> Argument {
    Argument::Name(text.into(), 0)
}

impl Writer {
    const EMPTY: Self = Self {
        theme: Theme::Everything,
        threads: 1,
        mistakes: 0,
        entropy: 0,
        thread: 0,
        steps: Vec::new(),
        known: Vec::new(),
        freed: Vec::new(),
        capturing: Vec::new(),
        contexts_made: 0,
    };

    fn write(mut self, moves: &[u64]) -> Program {
        self.entropy = !moves[0];
        let mistakes = std::mem::take(&mut self.mistakes);
        self.begin();
        self.mistakes = if self.theme == Theme::Sweep {
            30
        } else {
            mistakes
        };
        self.enter_lasting_state();
        for &drawn in moves {
            self.entropy = drawn;
            if self.chance(30) {
                self.thread = self.below(self.threads as u64) as usize;
            }
            match self.theme {
                Theme::Everything => self.any_call(),
                Theme::Bytes => self.bytes_move(),
                Theme::Capture => self.capture_move(),
                Theme::HeldStreams => self.held_move(),
                Theme::Sweep => self.sweep_move(),
                Theme::Lifetimes => self.lifetimes_move(),
            }
        }
        if self.theme == Theme::Lifetimes {
            self.outlive_a_context();
        }
        for thread in 0..self.threads {
            self.thread = thread;
            self.emit("cuCtxPopCurrent_v2", &[]);
            self.emit("cuCtxGetCurrent", &[]);
        }
        self.steps
    }

    /// SplitMix64.
    fn below(&mut self, bound: u64) -> u64 {
        self.entropy = self.entropy.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.entropy ^ (self.entropy >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ (mixed >> 31)) % bound
    }

    fn chance(&mut self, percent: u64) -> bool {
        self.below(100) < percent
    }

    fn errs(&mut self) -> bool {
        self.chance(self.mistakes)
    }

    fn one_of<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.below(items.len() as u64) as usize].clone()
    }

    fn number(&mut self, usual: &[i64], unusual: &[i64]) -> Argument {
        let wrong = !unusual.is_empty() && self.errs();
        Argument::Number(self.one_of(if wrong { unusual } else { usual }))
    }

    fn any_known(&mut self, wanted: impl Fn(Object) -> bool) -> Option<Argument> {
        let names = self.known.iter().filter(|(object, _)| wanted(*object));
        let names: Vec<_> = names.map(|(_, text)| name(text)).collect();
        (!names.is_empty()).then(|| self.one_of(&names))
    }

    fn handle(&mut self, object: Object) -> Argument {
        if object == Object::Stream {
            if !self.capturing.is_empty() && self.chance(60) {
                return self.one_of(&self.capturing.clone()).1;
            }
            if self.chance(30) {
                return self.one_of(&[Argument::Null, name("legacy"), name("per-thread")]);
            }
        } else if self.errs() {
            return Argument::Null;
        }
        self.any_known(|other| other == object)
            .unwrap_or(Argument::Null)
    }

    fn address(&mut self, suits: impl Fn(Space) -> bool, offsets: &[u64]) -> Argument {
        let anywhere = self.errs();
        if anywhere && self.chance(30) {
            let freed = self.freed.last().map(|text| name(text));
            return self.one_of(&[freed, None]).unwrap_or(Argument::Null);
        }
        let found =
            self.any_known(|o| matches!(o, Object::Memory(space) if anywhere || suits(space)));
        let offsets = if self.errs() {
            &[1, 2, 8, 255, BUFFER]
        } else {
            offsets
        };
        match found {
            Some(Argument::Name(text, _)) => Argument::Name(text, self.one_of(offsets)),
            _ => Argument::Null,
        }
    }

    fn argument(&mut self, call: &Call, param: Param) -> Argument {
        let rows = call.params.contains(&Param::Rows);
        match param {
            Param::Uses(object) | Param::Ends(object) => self.handle(object),
            Param::Launchable => {
                let found = self.any_known(|o| matches!(o, Object::Function | Object::Kernel));
                found.filter(|_| !self.errs()).unwrap_or(Argument::Null)
            }
            Param::Makes(_) | Param::Out | Param::Unseen if self.errs() && self.chance(25) => {
                Argument::Null
            }
            Param::Makes(object) => name(&format!("{}{}", initial(object), self.steps.len())),
            Param::Out | Param::Unseen | Param::Implied(_) => Argument::Slot,
            Param::Number(usual, unusual) | Param::Swapped(usual, unusual) => {
                self.number(usual, unusual)
            }
            Param::Size if call.name == "cuMemAlloc_v2" => {
                self.number(&[BUFFER as i64], &[0, 1 << 50])
            }
            Param::Size => self.number(&[BUFFER as i64], &[0]),
            Param::Count(size) if rows => {
                self.number(&[8 / size as i64, 16 / size as i64], &[0, 40])
            }
            Param::Count(size) => {
                let whole = (BUFFER / size) as i64;
                self.number(&[whole, whole / 4, whole / 2, 3], &[0, whole + 1])
            }
            Param::Pitch => self.number(&[16, 32], &[0, 18, 128]),
            Param::Rows => self.number(&[1, 2, 4], &[0, 9]),
            Param::Reads(side) | Param::Writes(side) => {
                let strict = self.chance(75);
                let suits = |space: Space| match side {
                    Side::Device => space != Space::Pageable && !(strict && space.is_on_host()),
                    Side::Host => space.is_on_host(),
                    Side::Either => true,
                };
                self.address(suits, &[0, 0, 0, 0, 0, 64])
            }
            Param::About if call.name.contains("egister") => {
                self.address(|s| s == Space::Pageable, &[0])
            }
            Param::About => self.address(|_| true, &[0, 0, 8]),
            Param::Frees(usual) => {
                let strict = self.chance(60);
                self.address(
                    |space| space == usual || !strict && space != Space::Pageable,
                    &[0],
                )
            }
        }
    }

    /// Writes a step, choosing the arguments after `first`. Gives the name that it makes, if any.
    fn emit(&mut self, call: &str, first: &[Argument]) -> Argument {
        let call = Call::named(call).expect("the call is in the table");
        let mut arguments = first.to_vec();
        for param in call.written().skip(first.len()) {
            arguments.push(self.argument(call, param));
        }
        let mut made = Argument::Null;
        for (param, argument) in call.written().zip(&arguments) {
            let Argument::Name(text, 0) = argument else {
                continue;
            };
            match param {
                Param::Makes(object) => {
                    self.known.push((object, text.clone()));
                    made = argument.clone();
                }
                Param::Ends(Object::Context) => {}
                Param::Ends(_) => self.known.retain(|(_, other)| other != text),
                Param::Frees(_) => {
                    self.known.retain(|(_, other)| other != text);
                    self.freed.push(text.clone());
                }
                _ => {}
            }
        }
        self.steps.push(Step {
            thread: self.thread,
            call,
            arguments,
            answer: String::new(),
        });
        made
    }

    fn call_of(&mut self, groups: &[Group]) {
        let group = self.one_of(groups);
        let calls: Vec<_> = CALLS.iter().filter(|call| call.group == group).collect();
        let call = self.one_of(&calls);
        self.emit(call.name, &[]);
    }

    fn any_call(&mut self) {
        use Group::*;
        self.call_of(&[
            Device, Device, Stack, Stack, Stream, Event, Event, Wait, Allocation, Allocation,
            Pointer, Pointer, Pool, Move, Move, Move, Code, Launch, Capture,
        ]);
    }

    fn begin(&mut self) {
        if self.theme == Theme::Lifetimes {
            self.emit("malloc", &[]);
            self.every_call();
            self.known.truncate(1);
            self.emit("cuInit", &[Argument::Number(1)]);
            self.emit("cuInit", &[]);
            self.refused_lifetime_calls();
            return self.new_context();
        }
        self.known
            .extend(["primary", "spare"].map(|text| (Object::Context, text.into())));
        self.known.push((Object::Pool, "default-pool".into()));
        let contexts = if self.chance(60) {
            &["primary"][..]
        } else {
            &["primary", "spare"]
        };
        for thread in (0..self.threads).rev() {
            self.thread = thread;
            if thread == 0 || self.chance(85) {
                let context = name(self.one_of(contexts));
                self.emit("cuCtxPushCurrent_v2", &[context]);
            }
        }
        for context in contexts {
            self.emit("cuCtxSetCurrent", &[name(context)]);
            self.furnish();
        }
    }

    /// Makes some of each object in the current context.
    fn furnish(&mut self) {
        for call in [
            "cuStreamCreate",
            "cuStreamCreate",
            "cuEventCreate",
            "cuEventCreate",
            "cuMemAlloc_v2",
            "malloc",
        ] {
            self.emit(call, &[]);
        }
        for call in [
            "cuStreamCreate",
            "cuMemAlloc_v2",
            "cuMemAllocHost_v2",
            "cuMemAllocManaged",
            "cuMemAllocAsync",
        ] {
            if self.chance(50) {
                self.emit(call, &[]);
            }
        }
        if self.theme != Theme::Bytes && self.chance(80) {
            let calls = [
                ["cuModuleLoadData", "cuModuleGetFunction"],
                ["cuLibraryLoadData", "cuLibraryGetKernel"],
            ];
            for call in self.one_of(&calls) {
                self.emit(call, &[]);
            }
        }
        self.emit("cuCtxSynchronize", &[]);
    }

    fn bytes_move(&mut self) {
        let buffer = self.address(|space| space != Space::Pageable, &[0]);
        let whole = Argument::Number(BUFFER as i64);
        match self.below(10) {
            0..3 => {
                let value = self.number(&[4, 5, 6, 7], &[]);
                self.emit("cuMemsetD8_v2", &[buffer, value, whole]);
            }
            3..8 => self.call_of(&[Group::Move]),
            8 => _ = self.emit("poke", &[]),
            _ => _ = self.emit("look", &[]),
        }
        self.emit("cuCtxSynchronize", &[]);
        if self.chance(30) {
            self.look_at_a_buffer();
        }
    }

    fn look_at_a_buffer(&mut self) {
        let from = self.address(|space| space != Space::Pageable, &[0]);
        let to = self.address(|space| space == Space::Pageable, &[0]);
        self.emit(
            "cuMemcpy",
            &[to.clone(), from, Argument::Number(BUFFER as i64)],
        );
        self.emit("cuCtxSynchronize", &[]);
        self.emit("look", &[to]);
    }

    /// Makes `waiter` wait for what `source` has queued.
    fn order(&mut self, source: Argument, waiter: Argument) {
        let event = self.handle(Object::Event);
        self.emit("cuEventRecord", &[event.clone(), source]);
        self.emit("cuStreamWaitEvent", &[waiter, event]);
    }

    fn capture_move(&mut self) {
        let created = self.any_known(|object| object == Object::Stream);
        let stream = created
            .filter(|_| self.chance(90))
            .unwrap_or(name("per-thread"));
        let Some((owner, origin)) = self.capturing.first().cloned() else {
            if self.chance(50) {
                return self.call_of(&[Group::Capture, Group::Event, Group::Wait, Group::Move]);
            }
            self.emit("cuStreamBeginCapture_v2", std::slice::from_ref(&stream));
            return self.capturing.push((self.thread, stream));
        };
        match self.below(20) {
            0..5 => {
                let call = self.one_of(&[
                    "cuMemsetD8Async",
                    "cuMemcpyAsync",
                    "cuLaunchKernel",
                    "cuMemAllocAsync",
                ]);
                self.emit(call, &[]);
            }
            5..7 => {
                self.order(origin, stream.clone());
                self.capturing.push((self.thread, stream));
            }
            7 => self.call_of(&[Group::Event, Group::Wait]),
            8..10 => self.call_of(&[Group::Capture]),
            10..15 => self.any_call(),
            15 => {
                self.emit("cuStreamBeginCapture_v2", std::slice::from_ref(&stream));
                self.order(origin, stream.clone());
                self.emit("cuStreamEndCapture", &[stream]);
            }
            _ => return self.finish_capture(owner, origin),
        }
        // Most ways to spoil a capture are silent until it ends.
        if self.chance(50) {
            let origin = self.capturing[0].1.clone();
            self.emit("cuStreamIsCapturing", &[origin]);
        }
    }

    fn finish_capture(&mut self, owner: usize, origin: Argument) {
        if self.chance(85) {
            self.thread = owner;
        }
        for (_, side) in std::mem::take(&mut self.capturing).into_iter().skip(1) {
            if self.chance(75) {
                self.order(side, origin.clone());
            }
        }
        let graph = self.emit("cuStreamEndCapture", &[origin]);
        self.emit("cuGraphGetNodes", std::slice::from_ref(&graph));
        let slot = name(&format!("x{}", self.steps.len()));
        let executable = self.emit("cuGraphInstantiateWithFlags", &[slot, graph]);
        self.emit("cuGraphLaunch", &[executable]);
        if self.chance(40) {
            self.emit("cuCtxSynchronize", &[]);
            self.look_at_a_buffer();
        }
    }

    fn held_move(&mut self) {
        use Group::*;
        match self.below(20) {
            0..4 => _ = self.emit("cuLaunchHostFunc", &[]),
            4 => {
                let call = self.one_of(&["cuStreamAddCallback", "release", "cuLaunchKernel"]);
                self.emit(call, &[]);
            }
            5..7 => {
                let (source, waiter) = (self.handle(Object::Stream), self.handle(Object::Stream));
                self.order(source, waiter);
            }
            7..10 => {
                let call = self.one_of(&["cuStreamQuery", "cuEventQuery"]);
                self.emit(call, &[]);
            }
            10..18 => self.call_of(&[
                Move, Move, Move, Wait, Wait, Event, Event, Allocation, Stream,
            ]),
            _ => self.any_call(),
        }
    }

    fn new_context(&mut self) {
        self.contexts_made += 1;
        let context = if self.chance(55) {
            let primary = self.emit("cuDevicePrimaryCtxRetain", &[]);
            self.emit("cuCtxPushCurrent_v2", std::slice::from_ref(&primary));
            primary
        } else {
            self.emit("cuCtxCreate_v2", &[])
        };
        self.furnish();
        // A destroyed context stays current only where it is on a stack twice, or on another.
        for _ in 0..2 {
            self.emit("cuCtxPushCurrent_v2", std::slice::from_ref(&context));
            self.thread = self.below(self.threads as u64) as usize;
        }
    }

    /// Makes each call that cannot bring a context to life, once.
    fn every_call(&mut self) {
        let started = self.contexts_made > 0;
        let revives = |call: &Call| {
            matches!(call.name, "cuCtxCreate_v2" | "cuDevicePrimaryCtxRetain")
                || call.group == Group::Stack
        };
        for call in CALLS
            .iter()
            .filter(|call| call.name != "cuInit" && !(started && revives(call)))
        {
            // A buffer of the host's is all that outlives a context.
            self.known.retain(|(object, _)| {
                matches!(object, Object::Memory(Space::Pageable) | Object::Context)
            });
            self.emit(call.name, &[]);
        }
    }

    /// Ends the current context, and tries everything under it.
    fn outlive_a_context(&mut self) {
        self.thread = 0;
        let last = self
            .known
            .iter()
            .rfind(|(object, _)| *object == Object::Context);
        let context = last.map_or(Argument::Null, |(_, text)| name(text));
        self.mistakes = 0;
        for call in [
            "cuCtxPushCurrent_v2",
            "cuCtxPushCurrent_v2",
            "cuCtxSynchronize",
            "cuCtxDestroy_v2",
            "cuDevicePrimaryCtxReset_v2",
        ] {
            let takes_it = matches!(call, "cuCtxPushCurrent_v2" | "cuCtxDestroy_v2");
            self.emit(call, &[context.clone()][..usize::from(takes_it)]);
        }
        self.every_call();
    }

    fn refused_lifetime_calls(&mut self) {
        let (slot, bad, zero) = (name("never"), Argument::Number(99), Argument::Number(0));
        self.emit("cuDevicePrimaryCtxRetain", &[slot.clone(), bad.clone()]);
        self.emit("cuDevicePrimaryCtxRetain", &[Argument::Null, zero.clone()]);
        self.emit("cuCtxCreate_v2", &[slot.clone(), zero, bad.clone()]);
        self.emit("cuCtxCreate_v2", &[slot, Argument::Number(4096)]);
        self.known.retain(|(_, text)| text != "never");
        for call in [
            "cuDevicePrimaryCtxRelease_v2",
            "cuDevicePrimaryCtxReset_v2",
            "cuDevicePrimaryCtxSetFlags_v2",
            "cuCtxSetFlags",
            "cuCtxSetLimit",
        ] {
            let wrong = if call == "cuCtxSetFlags" {
                Argument::Number(4096)
            } else {
                bad.clone()
            };
            self.emit(call, &[wrong]);
        }
    }

    fn enter_lasting_state(&mut self) {
        if self.theme != Theme::Sweep {
            return;
        }
        let (state, blocking) = (self.below(5), Argument::Number(0));
        if state == 0 {
            self.emit("cuCtxSetCurrent", &[Argument::Null]);
        } else if state > 1 {
            // It forbids the legacy stream and unsafe calls, and the first of those spoils it.
            let stream = self.one_of(&[name("capturing"), name("per-thread")]);
            self.emit("cuStreamCreate", &[name("capturing"), blocking.clone()]);
            self.emit("cuStreamBeginCapture_v2", &[stream.clone(), blocking]);
            self.capturing.extend([(0, stream), (0, name("legacy"))]);
        }
    }

    fn sweep_move(&mut self) {
        for _ in 0..4 {
            let call = &CALLS[self.below(CALLS.len() as u64) as usize];
            let holds = matches!(call.name, "cuLaunchHostFunc" | "cuStreamAddCallback");
            let ends_state = call.group == Group::Stack || call.name == "cuStreamEndCapture";
            if holds || call.group != Group::Placed && (!ends_state || self.chance(30)) {
                self.emit(call.name, &[]);
            }
            if holds {
                self.emit("release", &[]);
            }
        }
    }

    fn lifetimes_move(&mut self) {
        match self.below(100) {
            0 if self.contexts_made < MOST_CONTEXTS => self.new_context(),
            1..3 => {
                let call = self.one_of(&[
                    "cuCtxDestroy_v2",
                    "cuDevicePrimaryCtxRelease_v2",
                    "cuDevicePrimaryCtxReset_v2",
                ]);
                self.emit("cuCtxSynchronize", &[]);
                self.emit(call, &[]);
                self.emit("cuDevicePrimaryCtxGetState", &[]);
            }
            3..8 => {
                let call = self.one_of(&[
                    "cuDevicePrimaryCtxSetFlags_v2",
                    "cuCtxSetFlags",
                    "cuCtxSetLimit",
                    "cuCtxGetFlags",
                ]);
                self.emit(call, &[]);
            }
            8 => self.refused_lifetime_calls(),
            9..11 => {
                let call = self.one_of(&["cuLaunchHostFunc", "cuStreamAddCallback"]);
                self.emit(call, &[]);
                self.emit("release", &[]);
            }
            _ => self.any_call(),
        }
    }
}

fn initial(object: Object) -> &'static str {
    match object {
        Object::Context => "c",
        Object::Stream => "s",
        Object::Event => "e",
        Object::Module => "module",
        Object::Library => "library",
        Object::Function => "f",
        Object::Kernel => "k",
        Object::Graph => "g",
        Object::Executable => "x",
        Object::Pool => "pool",
        Object::Memory(Space::Device) => "device",
        Object::Memory(Space::Pooled) => "pooled",
        Object::Memory(Space::Managed) => "managed",
        Object::Memory(Space::Pinned) => "pinned",
        Object::Memory(Space::Pageable) => "pageable",
    }
}
