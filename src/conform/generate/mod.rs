//! Generates programs.
//!
//! The generator only guesses which names are alive, to keep most steps useful. Safety does not
//! rest on it: the worker skips any step that could be undefined.

mod runtime;
mod themes;

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

use super::calls::{Api, BUFFER, CallSpec, Group, Object, Param, Side, Space};
use super::step::{Argument, Program, Step, THREADS};
use runtime::CRASH_ON_NULL;

/// What a program dwells on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Theme {
    Everything,
    Bytes,
    Capture,
    BlockedStreams,
    /// Any call, often wrong, in a state that lasts: no context, or a capture.
    Sweep,
    /// Start-up, and contexts that come and go.
    Lifetimes,
    /// Calls with no context current. This and the rest are the runtime's alone.
    Unbound,
    Launches,
    Pools,
    /// The runtime's lazy start, and resets.
    Resets,
    /// A process in which it cannot start.
    NoDevice,
    /// What follows a kernel that fails.
    StickyError,
    /// Settings of the process, also during captures.
    Settings,
}

/// One program in this many has a process of its own, where contexts are made. 4,000 driver
/// programs make fewer than 300.
fn own_process_every(api: Api) -> u64 {
    match api {
        Api::Driver => 75,
        Api::Runtime => 35,
    }
}

pub(super) fn has_own_process(api: Api, index: u64) -> bool {
    (index + 1).is_multiple_of(own_process_every(api))
}

/// The program at `index` of a run.
pub(super) fn program(api: Api, seed: u64, index: u64) -> Program {
    let key = [seed, index, api as u64, 0].map(u64::to_le_bytes);
    let rng = TestRng::from_seed(RngAlgorithm::ChaCha, key.as_flattened());
    let mut runner = TestRunner::new_with_rng(Config::default(), rng);
    let tree = programs(api, has_own_process(api, index)).new_tree(&mut runner);
    tree.expect("nothing is filtered").current()
}

fn programs(api: Api, own_process: bool) -> impl Strategy<Value = Program> {
    let themes = prop_oneof![
        3 => Just(Theme::Everything),
        1 => Just(Theme::Bytes),
        4 => Just(Theme::Capture),
        2 => Just(Theme::BlockedStreams),
        2 => Just(Theme::Sweep),
    ];
    let moves = prop::collection::vec(any::<u64>(), if own_process { 150..250 } else { 20..50 });
    let mistakes = prop::sample::select(&[0, 3, 15][..]);
    (themes, 1..=THREADS, mistakes, moves).prop_map(move |(theme, threads, mistakes, moves)| {
        let theme = if own_process { Theme::Lifetimes } else { theme };
        let mut writer = Writer {
            theme,
            threads,
            mistakes,
            entropy: !moves[0],
            ..Writer::EMPTY
        };
        if api == Api::Runtime {
            writer.turn_to_runtime();
        }
        writer.write(&moves)
    })
}

struct Writer {
    theme: Theme,
    threads: usize,
    /// The percentage of calls that go to the runtime, where it has one for the purpose.
    runtime_share: u64,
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
        runtime_share: 0,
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
                Theme::BlockedStreams => self.blocking_move(),
                Theme::Sweep => self.sweep_move(),
                Theme::Lifetimes => self.lifetimes_move(),
                Theme::Unbound => self.unbound_move(),
                Theme::Launches => self.call_of(&[Group::Launch, Group::Launch, Group::Code]),
                Theme::Pools => self.pool_move(),
                Theme::Resets => self.resets_move(),
                Theme::NoDevice => self.call_that_keeps_contexts(),
                Theme::StickyError => self.sticky_move(),
                Theme::Settings => self.settings_move(),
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

    fn makes_mistake(&mut self) -> bool {
        self.chance(self.mistakes)
    }

    fn one_of<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.below(items.len() as u64) as usize].clone()
    }

    fn number(&mut self, usual: &[i64], unusual: &[i64]) -> Argument {
        let wrong = !unusual.is_empty() && self.makes_mistake();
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
        } else if self.makes_mistake() {
            return Argument::Null;
        }
        self.any_known(|other| other == object)
            .unwrap_or(Argument::Null)
    }

    fn address(&mut self, suits: impl Fn(Space) -> bool, offsets: &[u64]) -> Argument {
        let anywhere = self.makes_mistake();
        if anywhere && self.chance(30) {
            let freed = self.freed.last().map(|text| name(text));
            return self.one_of(&[freed, None]).unwrap_or(Argument::Null);
        }
        let found =
            self.any_known(|o| matches!(o, Object::Memory(space) if anywhere || suits(space)));
        let offsets = if self.makes_mistake() {
            &[1, 2, 8, 255, BUFFER]
        } else {
            offsets
        };
        match found {
            Some(Argument::Name(text, _)) => Argument::Name(text, self.one_of(offsets)),
            _ => Argument::Null,
        }
    }

    fn argument(&mut self, call: &CallSpec, param: Param, earlier: &[Argument]) -> Argument {
        let rows = call.params.contains(&Param::Rows);
        let peer = call.name.contains("cpyPeer");
        match param {
            Param::Reads(Side::Symbol) | Param::Writes(Side::Symbol) => {
                self.handle(Object::Variable)
            }
            Param::Uses(Object::Context) if peer && self.chance(70) => Argument::Null,
            Param::Reads(_) | Param::Writes(_) if peer => {
                self.address(|space| space == Space::Device, &[0])
            }
            Param::Uses(object) | Param::Ends(object) => self.handle(object),
            Param::Launchable => {
                let own = if call.is_runtimes() {
                    Object::RegisteredKernel
                } else {
                    Object::Function
                };
                let found = self.any_known(|o| o == own || o == Object::Kernel);
                found
                    .filter(|_| !self.makes_mistake())
                    .unwrap_or(Argument::Null)
            }
            Param::Makes(_) | Param::Out | Param::Unseen | Param::Fields(_)
                if self.makes_mistake()
                    && self.chance(25)
                    && !CRASH_ON_NULL.contains(&call.name) =>
            {
                Argument::Null
            }
            Param::Makes(object) => name(&format!("{}{}", initial(object), self.steps.len())),
            Param::Out | Param::Unseen | Param::Fields(_) | Param::Implied(_) => Argument::Slot,
            Param::Text(usual, unusual) => {
                let texts = if self.makes_mistake() { unusual } else { usual };
                Argument::Text(self.one_of(texts))
            }
            Param::Direction => self.direction(call, earlier),
            Param::Number(usual, unusual) | Param::Swapped(usual, unusual) => {
                self.number(usual, unusual)
            }
            Param::Size if call.like == "cuMemAlloc_v2" => {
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
                    Side::Either | Side::Symbol => true,
                };
                self.address(suits, &[0, 0, 0, 0, 0, 64])
            }
            Param::About if call.name.contains("egister") => {
                self.address(|s| s == Space::Pageable, &[0])
            }
            Param::About if call.group == Group::Managed => {
                self.address(|s| s == Space::Managed, &[0, 0, 0, 8])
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
        let call = CallSpec::named(call).expect("the call is in the table");
        let call = self.runtimes_form(call, first.len()).unwrap_or(call);
        self.emit_exactly(call, first)
    }

    /// The same, where the runtime's call is not to stand in for the driver's.
    fn emit_exactly(&mut self, call: &'static CallSpec, first: &[Argument]) -> Argument {
        let mut arguments = first.to_vec();
        for param in call.written().skip(first.len()) {
            // The two ends of a copy must differ.
            let mut tries =
                std::iter::repeat_with(|| self.argument(call, param, &arguments)).take(4);
            let clashes = |drawn: &Argument| match (param, drawn, arguments.first()) {
                (Param::Reads(_), Argument::Name(from, _), Some(Argument::Name(to, _))) => {
                    from == to
                }
                _ => false,
            };
            let drawn = tries.find(|drawn| !clashes(drawn));
            arguments.push(drawn.unwrap_or(Argument::Null));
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
        if call.is_runtimes() && self.chance(10) {
            self.call_of(&[Group::LastError]);
        }
        made
    }

    fn call_of(&mut self, groups: &[Group]) {
        let group = self.one_of(groups);
        let api = match group {
            Group::LastError | Group::Managed => Api::Runtime,
            _ => self.api(),
        };
        let calls = api.calls().iter().filter(|call| call.group == group);
        let call = self.one_of(&Vec::from_iter(calls));
        if self.suits_theme(call) {
            self.emit_exactly(call, &[]);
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
        Object::Kernel | Object::RegisteredKernel => "k",
        Object::Variable => "v",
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
