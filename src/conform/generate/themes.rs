//! The moves of the themes that both interfaces have.

use super::{Theme, Writer, name};
use crate::conform::calls::{Api, BUFFER, CallSpec, Group, Object, Space};
use crate::conform::step::Argument;

/// The most contexts that one program sets out to make.
const MAX_CONTEXTS: usize = 3;

impl Writer {
    pub(super) fn any_call(&mut self) {
        use Group::*;
        if self.runtime_share > 0 && self.chance(5) {
            return self.call_of(&[Managed]);
        }
        self.call_of(&[
            Device, Device, Stack, Stack, Stream, Event, Event, Wait, Allocation, Allocation,
            Pointer, Pointer, Pool, Move, Move, Move, Code, Launch, Capture,
        ]);
    }

    pub(super) fn begin(&mut self) {
        if self.theme.starts_runtime() {
            return self.begin_fresh_process();
        }
        if self.theme == Theme::Lifetimes {
            self.emit("malloc", &[]);
            self.emit("malloc", &[]);
            self.every_call();
            self.known.truncate(2);
            self.emit("cuInit", &[Argument::Number(1)]);
            self.emit("cuInit", &[]);
            self.refused_lifetime_calls();
            return self.new_context();
        }
        self.known
            .extend(["primary", "spare"].map(|text| (Object::Context, text.into())));
        self.known.push((Object::Pool, "default-pool".into()));
        // How two contexts wait for each other is the driver's business.
        let has_one =
            self.runtime_share > 0 && (self.theme == Theme::BlockedStreams || self.chance(40));
        let contexts = if has_one || self.chance(60) {
            &["primary"][..]
        } else {
            &["primary", "spare"]
        };
        for thread in (0..self.threads).rev() {
            self.thread = thread;
            if thread == 0 || self.chance(85 - self.runtime_share / 2) {
                let context = name(self.one_of(contexts));
                self.emit("cuCtxPushCurrent_v2", &[context]);
            }
        }
        for context in contexts {
            self.emit("cuCtxSetCurrent", &[name(context)]);
            self.make_objects();
        }
    }

    /// Makes some of each object in the current context.
    pub(super) fn make_objects(&mut self) {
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

    pub(super) fn bytes_move(&mut self) {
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

    pub(super) fn capture_move(&mut self) {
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
            7 if self.chance(25) => {
                let (event, call) = (
                    self.handle(Object::Event),
                    self.one_of(&["cuEventQuery", "cuEventSynchronize"]),
                );
                self.emit("cuEventRecord", &[event.clone(), origin]);
                self.emit(call, &[event]);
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
        // Most ways to invalidate a capture are silent until it ends.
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

    pub(super) fn blocking_move(&mut self) {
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
                let call = self.one_of(&[
                    "cuStreamQuery",
                    "cuStreamQuery",
                    "cuEventQuery",
                    "cuEventQuery",
                    "cuEventElapsedTime",
                ]);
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
        self.make_objects();
        // A destroyed context stays current only where it is on a stack twice, or on another.
        for _ in 0..2 {
            self.emit("cuCtxPushCurrent_v2", std::slice::from_ref(&context));
            self.thread = self.below(self.threads as u64) as usize;
        }
    }

    /// Makes each call that cannot bring a context to life, once.
    fn every_call(&mut self) {
        let started = self.contexts_made > 0;
        let revives = |call: &CallSpec| {
            matches!(call.name, "cuCtxCreate_v2" | "cuDevicePrimaryCtxRetain")
                || call.group == Group::Stack
        };
        for call in Api::Driver
            .calls()
            .iter()
            .filter(|call| call.name != "cuInit" && !(started && revives(call)))
        {
            // A buffer of the host's is all that outlives a context.
            self.known.retain(|(object, _)| {
                matches!(object, Object::Memory(Space::Pageable) | Object::Context)
            });
            self.emit(call.name, &[]);
        }
        self.emit("cuStreamDestroy_v2", &[name("legacy")]);
        self.emit("cuCtxGetApiVersion", &[Argument::Null]);
        self.emit("cuMemcpyPeer", &vec![Argument::Null; 4]);
        self.emit("cuMemcpyPeerAsync", &vec![Argument::Null; 4]);
        for call in [
            "cuLibraryLoadData",
            "cuLibraryGetKernel",
            "cuKernelGetFunction",
        ] {
            self.emit(call, &[]);
        }
    }

    /// Ends the current context, and tries everything under it.
    pub(super) fn outlive_a_context(&mut self) {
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
            self.emit(
                call,
                &std::slice::from_ref(&context)[..usize::from(takes_it)],
            );
        }
        self.every_call();
    }

    fn refused_lifetime_calls(&mut self) {
        let (slot, bad, zero) = (name("never"), Argument::Number(99), Argument::Number(0));
        self.emit("cuDevicePrimaryCtxRetain", &[slot.clone(), bad.clone()]);
        self.emit("cuCtxDestroy_v2", &[Argument::Null]);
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

    pub(super) fn enter_lasting_state(&mut self) {
        if self.theme != Theme::Sweep {
            return;
        }
        let (state, blocking) = (self.below(5), Argument::Number(0));
        if state == 0 {
            self.emit("cuCtxSetCurrent", &[Argument::Null]);
        } else if state > 1 {
            // It forbids the legacy stream and unsafe calls, and the first of those invalidates it.
            let stream = self.one_of(&[name("capturing"), name("per-thread")]);
            self.emit("cuStreamCreate", &[name("capturing"), blocking.clone()]);
            self.emit("cuStreamBeginCapture_v2", &[stream.clone(), blocking]);
            self.capturing.extend([(0, stream), (0, name("legacy"))]);
        }
    }

    pub(super) fn sweep_move(&mut self) {
        for _ in 0..4 {
            let calls = self.api().calls();
            let call = &calls[self.below(calls.len() as u64) as usize];
            let holds = matches!(call.like, "cuLaunchHostFunc" | "cuStreamAddCallback");
            let ends_state = call.group == Group::Stack || call.like == "cuStreamEndCapture";
            if holds || call.group != Group::Placed && (!ends_state || self.chance(30)) {
                self.emit_exactly(call, &[]);
            }
            if holds {
                self.emit("release", &[]);
            }
        }
    }

    pub(super) fn lifetimes_move(&mut self) {
        match self.below(100) {
            0 if self.contexts_made < MAX_CONTEXTS => self.new_context(),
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
