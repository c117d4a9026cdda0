//! The subjects that run in this process and have a name on the command line.

use std::sync::Arc;

use super::ambient::{AmbientSubject, Variant};
use super::specimen::{Bug, DecodeNotAwaited, InitLeavesContext, ThreadBug, UseLost};
use super::{Result, Subject};
use crate::driver::Driver;

type StartFn = fn(Arc<dyn Driver>) -> Result<Box<dyn Subject>>;

pub(crate) struct BuiltIn {
    pub(crate) name: &'static str,
    #[cfg_attr(
        not(feature = "cli"),
        allow(dead_code, reason = "`ctxcheck list` shows it")
    )]
    pub(crate) summary: &'static str,
    pub(crate) start: StartFn,
    /// Whether it starts no thread, and its thread-local state belongs to its instance.
    pub(crate) is_self_contained: bool,
}

pub(crate) const BUILT_IN: &[BuiltIn] = &[
    BuiltIn {
        name: "ambient",
        summary: "The library that ships with ctxcheck (the default)",
        start: |driver| Ok(Box::new(AmbientSubject::start(driver, Variant::Plain)?)),
        is_self_contained: true,
    },
    BuiltIn {
        name: "ambient-private",
        summary: "The same, with private contexts of its own",
        start: |driver| {
            Ok(Box::new(AmbientSubject::start(
                driver,
                Variant::PrivateContexts,
            )?))
        },
        is_self_contained: true,
    },
    BuiltIn {
        name: "ambient-api",
        summary: "The same, with futures, misused guards and a second instance as operations",
        start: |driver| {
            Ok(Box::new(AmbientSubject::start(
                driver,
                Variant::WithOperations,
            )?))
        },
        is_self_contained: true,
    },
    BuiltIn {
        name: "specimen:use-lost",
        summary: "Leaving a scope forgets the stream chosen by `use`, as in CuPy before 14.3",
        start: |driver| Ok(Box::new(UseLost::start(driver)?)),
        is_self_contained: false,
    },
    BuiltIn {
        name: "specimen:init-leaves-context",
        summary: "Start-up leaves its private context current, as in Taichi 1.1.2",
        start: |driver| Ok(Box::new(InitLeavesContext::start(driver)?)),
        is_self_contained: false,
    },
    BuiltIn {
        name: "specimen:decode-not-awaited",
        summary: "Conversion does not wait for the decoder's stream, as once in torchcodec",
        start: |driver| Ok(Box::new(DecodeNotAwaited::start(driver)?)),
        is_self_contained: false,
    },
    BuiltIn {
        name: "specimen:npp-shared-across-devices",
        summary: "One cache of NPP's device fields serves every device",
        start: |driver| Bug::NppSharedAcrossDevices.start(driver),
        is_self_contained: false,
    },
    BuiltIn {
        name: "specimen:npp-stale-stream",
        summary: "An NPP context keeps the stream that was current when it was first built",
        start: |driver| Bug::NppStaleStream.start(driver),
        is_self_contained: false,
    },
    BuiltIn {
        name: "specimen:copy-not-routed",
        summary: "Copies stay on the compute stream, as in Paddle before its routing was fixed",
        start: |driver| Bug::CopyNotRouted.start(driver),
        is_self_contained: false,
    },
    BuiltIn {
        name: "specimen:inplace-allreduce-not-routed",
        summary: "An in-place all-reduce misses its communicator's stream, likewise",
        start: |driver| Bug::InPlaceAllReduceNotRouted.start(driver),
        is_self_contained: false,
    },
    BuiltIn {
        name: "specimen:launch-before-routing",
        summary: "Events follow the routed stream while the work runs on the default one, likewise",
        start: |driver| Bug::LaunchBeforeRouting.start(driver),
        is_self_contained: false,
    },
    BuiltIn {
        name: "specimen:npp-breaks-capture",
        summary: "Building an NPP context asks for the stream's flags, which invalidates a capture",
        start: |driver| Bug::NppBreaksCapture.start(driver),
        is_self_contained: false,
    },
    BuiltIn {
        name: "specimen:shared-handle",
        summary: "Threads share a library handle, whose stream is set and then used, as once in PyTorch",
        start: |driver| ThreadBug::SharedHandle.start(driver),
        is_self_contained: false,
    },
    BuiltIn {
        name: "specimen:double-init",
        summary: "Two threads that start a device at once both retain its context",
        start: |driver| ThreadBug::DoubleInit.start(driver),
        is_self_contained: false,
    },
    BuiltIn {
        name: "specimen:lock-order",
        summary: "Two threads take two locks in opposite orders, and deadlock",
        start: |driver| ThreadBug::LockOrder.start(driver),
        is_self_contained: false,
    },
];
