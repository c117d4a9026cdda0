//! What runtime programs add: the runtime's calls in place of the driver's, and themes of their own.

use std::mem::discriminant;

use super::{Theme, Writer, name};
use crate::conform::calls::{
    Api, CallSpec, Group, KERNELS, Object, Param, Side, Space, TRAP, VARIABLE,
};
use crate::conform::step::Argument;

/// The most times that one program sets out to make or end a context.
const MAX_RESETS: usize = 3;

/// These write their result without looking where.
pub(super) const CRASH_ON_NULL: [&str; 6] = [
    "cudaGetDriverEntryPointByVersion",
    "cudaGetFuncBySymbol",
    "cudaGetSymbolAddress",
    "cudaGetSymbolSize",
    "cudaMemPoolGetAccess",
    "cudaStreamGetDevice",
];

impl Theme {
    pub(super) fn starts_runtime(self) -> bool {
        matches!(
            self,
            Self::Resets | Self::NoDevice | Self::StickyError | Self::Settings
        )
    }
}

impl Writer {
    /// Makes a runtime program of one that is yet to be written.
    pub(super) fn turn_to_runtime(&mut self) {
        use Theme::*;
        self.runtime_share = self.one_of(&[100, 90, 70]);
        let has_own_theme = self.chance(30);
        self.theme = match self.theme {
            Lifetimes => self.one_of(&[
                Resets,
                Resets,
                Resets,
                Resets,
                NoDevice,
                StickyError,
                Settings,
            ]),
            _ if has_own_theme => self.one_of(&[Unbound, Unbound, Launches, Pools]),
            shared => shared,
        };
        let kernels = KERNELS
            .iter()
            .map(|kernel| (Object::RegisteredKernel, kernel));
        let symbols = kernels.chain([(Object::Variable, &VARIABLE)]);
        self.known
            .extend(symbols.map(|(object, name)| (object, name.to_string_lossy().into())));
    }

    /// Which interface the next call is of.
    pub(super) fn api(&mut self) -> Api {
        // A driver program draws nothing here, so that a seed gives the programs that it always has.
        match self.runtime_share > 0 && self.chance(self.runtime_share) {
            true => Api::Runtime,
            false => Api::Driver,
        }
    }

    /// A call of the runtime to make in place of `call`, whose first arguments are `chosen`.
    pub(super) fn runtimes_form(
        &mut self,
        call: &CallSpec,
        chosen: usize,
    ) -> Option<&'static CallSpec> {
        let kinds = |call: &CallSpec| {
            Vec::from_iter(call.written().take(chosen).map(|it| discriminant(&it)))
        };
        let fits = |other: &&CallSpec| other.like == call.name && kinds(other) == kinds(call);
        let api = Some(self.api()).filter(|api| *api == Api::Runtime)?;
        let forms = Vec::from_iter(api.calls().iter().filter(fits));
        (!forms.is_empty()).then(|| self.one_of(&forms))
    }

    /// After a capture, the worker would end no context and launch no kernel that fails.
    pub(super) fn suits_theme(&self, call: &CallSpec) -> bool {
        let ends_contexts = matches!(self.theme, Theme::Resets | Theme::StickyError);
        !(ends_contexts && call.name == "cudaStreamBeginCapture")
    }

    /// A `cudaMemcpyKind` for a copy between the first two of these.
    pub(super) fn direction(&mut self, call: &CallSpec, ends: &[Argument]) -> Argument {
        const INFERRED: i64 = 4;
        if self.makes_mistake() {
            return Argument::Number(self.one_of(&[0, 1, 2, 3, 7]));
        }
        let [to, from] = [0, 1].map(|end| {
            let known = self
                .known
                .iter()
                .find(|(_, text)| matches!(&ends[end], Argument::Name(it, _) if it == text));
            let is_symbol = matches!(
                call.params[end],
                Param::Reads(Side::Symbol) | Param::Writes(Side::Symbol)
            );
            match known.map(|it| it.0) {
                Some(Object::Memory(Space::Managed)) => self.chance(50),
                Some(Object::Memory(space)) if !is_symbol => !space.is_on_host(),
                _ => true,
            }
        });
        let stated = i64::from(to) + 2 * i64::from(from);
        Argument::Number(self.one_of(&[stated, stated, INFERRED]))
    }

    fn drivers(&mut self, call: &str, first: &[Argument]) -> Argument {
        self.emit_exactly(
            CallSpec::named(call).expect("the call is in the table"),
            first,
        )
    }

    /// Any call of the runtime but those that reset, or block a stream.
    fn any_runtime_call(&mut self) {
        let calls = Api::Runtime.calls().iter().filter(|call| {
            call.group != Group::Placed && call.name != "cudaDeviceReset" && self.suits_theme(call)
        });
        let call = self.one_of(&Vec::from_iter(calls));
        self.emit_exactly(call, &[]);
    }

    /// Shows whether the driver has started, and which context is current or alive.
    fn look_at_contexts(&mut self) {
        self.drivers("cuCtxGetCurrent", &[Argument::Slot]);
        if self.theme.starts_runtime() {
            let arguments = [Argument::Number(0), Argument::Slot, Argument::Slot];
            self.drivers("cuDevicePrimaryCtxGetState", &arguments);
        }
    }

    pub(super) fn unbound_move(&mut self) {
        self.drivers("cuCtxSetCurrent", &[Argument::Null]);
        if self.chance(3) {
            let call = self.one_of(&["cudaLaunchHostFunc", "cudaStreamAddCallback"]);
            self.emit(call, &[]);
            self.emit("release", &[]);
        } else {
            self.any_runtime_call();
        }
        self.look_at_contexts();
    }

    pub(super) fn pool_move(&mut self) {
        let is_made =
            |(object, text): &&(Object, String)| *object == Object::Pool && text != "default-pool";
        let Some(pool) = self.known.iter().rfind(is_made).map(|it| name(&it.1)) else {
            self.emit("cudaMemPoolCreate", &[]);
            return;
        };
        match self.below(10) {
            0..2 => {
                let slot = name(&format!("pooled{}", self.steps.len()));
                let size = self.argument(self.steps[0].call, Param::Size, &[]);
                self.emit("cudaMallocFromPoolAsync", &[slot, size, pool]);
            }
            2..4 => _ = self.emit("cuMemFreeAsync", &[]),
            4..6 => _ = self.emit("cudaMemPoolGetAttribute", &[pool]),
            6 => self.call_of(&[Group::Wait]),
            _ => self.call_of(&[Group::Pool]),
        }
    }

    pub(super) fn begin_fresh_process(&mut self) {
        self.emit("fresh_process", &[]);
        if self.theme == Theme::NoDevice || self.chance(50) {
            self.mistakes = if self.theme == Theme::NoDevice {
                100
            } else {
                0
            };
            self.emit("visible_devices", &[]);
        }
        self.emit("malloc", &[]);
        self.emit("malloc", &[]);
        // Most of these start no context.
        self.mistakes = 10;
        for _ in 0..self.below(12) {
            self.call_of(&[Group::Device, Group::Device, Group::Pool, Group::LastError]);
            self.look_at_contexts();
        }
        self.mistakes = 0;
        if self.chance(30) {
            self.drivers("cuInit", &[]);
            self.context_from_driver();
        }
        self.known.push((Object::Context, "primary".into()));
        self.make_objects();
        self.look_at_contexts();
        if self.theme == Theme::StickyError {
            self.fail_a_kernel();
        }
    }

    fn context_from_driver(&mut self) {
        self.contexts_made += 1;
        if self.theme != Theme::StickyError && self.chance(50) {
            self.drivers("cuCtxCreate_v2", &[]);
        } else {
            let primary = self.drivers("cuDevicePrimaryCtxRetain", &[]);
            self.drivers("cuCtxPushCurrent_v2", &[primary]);
        }
    }

    fn fail_a_kernel(&mut self) {
        self.emit("cudaDeviceGetDefaultMemPool", &[]);
        let (one, stream) = (Argument::Number(1), self.handle(Object::Stream));
        let kernel = name(&TRAP.to_string_lossy());
        let launch = [
            kernel,
            one.clone(),
            one.clone(),
            one,
            Argument::Number(0),
            stream.clone(),
        ];
        self.emit("cudaLaunchKernel", &launch);
        match self.chance(50) {
            true => self.emit("cuStreamSynchronize", &[stream]),
            false => self.emit("cuCtxSynchronize", &[]),
        };
    }

    pub(super) fn call_that_keeps_contexts(&mut self) {
        match self.api() {
            Api::Runtime => self.any_runtime_call(),
            Api::Driver => self.any_call(),
        }
    }

    /// Forgets what goes with a context.
    fn forget_objects(&mut self) {
        use Object::*;
        self.known.retain(|(object, _)| {
            matches!(
                object,
                Context
                    | Pool
                    | Library
                    | Kernel
                    | RegisteredKernel
                    | Variable
                    | Memory(Space::Pageable)
            )
        });
    }

    pub(super) fn sticky_move(&mut self) {
        if self.steps.len() > 200 && self.contexts_made < MAX_RESETS && self.chance(3) {
            self.contexts_made = MAX_RESETS;
            self.emit("cudaDeviceReset", &[]);
            self.forget_objects();
            return self.look_at_contexts();
        }
        self.call_that_keeps_contexts();
    }

    pub(super) fn resets_move(&mut self) {
        match self.below(100) {
            0..3 if self.contexts_made < MAX_RESETS => self.end_a_context(),
            3 if self.contexts_made < MAX_RESETS => {
                self.context_from_driver();
                self.make_objects();
            }
            4..30 => self.unbound_move(),
            30..40 => self.change_a_setting(),
            _ => self.any_call(),
        }
    }

    fn end_a_context(&mut self) {
        self.contexts_made += 1;
        self.emit("cuCtxSynchronize", &[]);
        let call = self.one_of(&[
            "cudaDeviceReset",
            "cudaDeviceReset",
            "cudaDeviceReset",
            "cuDevicePrimaryCtxReset_v2",
            "cuDevicePrimaryCtxRelease_v2",
            "cuCtxDestroy_v2",
        ]);
        self.drivers(call, &[]);
        self.forget_objects();
        for _ in 0..4 {
            self.look_at_contexts();
            self.any_runtime_call();
        }
        self.make_objects();
    }

    fn change_a_setting(&mut self) {
        let call = self.one_of(&[
            "cudaSetDeviceFlags",
            "cudaInitDevice",
            "cudaDeviceSetLimit",
            "cudaDeviceSetCacheConfig",
        ]);
        self.emit(call, &[]);
        let call = self.one_of(&[
            "cudaGetDeviceFlags",
            "cudaDeviceGetLimit",
            "cuDevicePrimaryCtxGetState",
        ]);
        self.emit(call, &[]);
    }

    pub(super) fn settings_move(&mut self) {
        match self.chance(25) {
            true => self.change_a_setting(),
            false => self.capture_move(),
        }
    }
}
