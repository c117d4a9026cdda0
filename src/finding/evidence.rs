//! Where a finding about driver calls happened, and how its streams stood.

use std::fmt;
use std::ops::Range;

use serde::Serialize;

/// A driver call that has a part in a finding.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Site {
    /// Its part: `first` or `second` in a race, or else `call`, `made` or `ended`.
    pub(crate) role: &'static str,
    /// The driver's function.
    pub(crate) call: String,
    /// The calling thread, numbered in the order of first calls.
    pub(crate) thread: u64,
    /// As much of its stack as was taken, innermost first, and Python's frames before native ones.
    pub(crate) stack: Vec<Frame>,
}

impl Site {
    /// The innermost frame outside the bindings to CUDA, standard libraries and Python packages.
    pub(crate) fn caller(&self) -> Option<&Frame> {
        // Under Python, the interpreter's native frames say nothing.
        let is_python = |frame: &Frame| frame.address.is_none();
        let innermost = self.stack.first()?;
        let mut alike = self
            .stack
            .iter()
            .filter(|frame| is_python(frame) == is_python(innermost));
        let is_own = |frame: &&Frame| !frame.is_binding() && !self.is_kernel_stub(frame);
        alike.find(is_own).or(Some(innermost))
    }

    /// The caller, after the line of an installed Python package that made the call for it.
    pub(crate) fn callers(&self) -> Vec<&Frame> {
        let caller = self.caller();
        let mut inner = self.stack.iter().take_while(|&it| Some(it) != caller);
        let package = inner.find(|frame| frame.is_in_client_package());
        package.into_iter().chain(caller).collect()
    }

    /// nvcc turns `<<<>>>` into a call of a host function with the kernel's name, which calls a
    /// stub that has that name within its own.
    fn is_kernel_stub(&self, frame: &Frame) -> bool {
        let function = without_parameters(frame.function.as_deref().unwrap_or_default());
        let path = function.split('<').next().unwrap_or_default();
        let name = path.rsplit([' ', ':']).next().filter(|it| !it.is_empty());
        let mut functions = self.stack.iter().filter_map(|it| it.function.as_deref());
        let stub = functions.find_map(|it| it.split_once("__device_stub_"));
        let mangled = name.map(|name| format!("{}{name}", name.len()));
        function.contains("__device_stub_")
            || stub
                .zip(mangled)
                .is_some_and(|((_, rest), name)| rest.contains(&name))
    }
}

/// One frame of a stack, with as much as is known of it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub(crate) struct Frame {
    /// The function, demangled.
    pub(crate) function: Option<String>,
    /// The source file.
    pub(crate) file: Option<String>,
    /// The line in that file.
    pub(crate) line: Option<u64>,
    /// The executable or shared library. Python's frames have none.
    pub(crate) library: Option<String>,
    /// The return address within that library.
    pub(crate) address: Option<u64>,
}

impl Frame {
    /// Whether it is part of ctxcheck's own Python.
    pub(crate) fn is_hook(&self) -> bool {
        let file = self.file.as_deref().unwrap_or_default();
        file.contains("/ctxcheck/hooks/")
    }

    /// Whether it is in an installed Python package that uses a GPU library, rather than in one.
    fn is_in_client_package(&self) -> bool {
        #[rustfmt::skip]
        const LIBRARIES: [&str; 10] = [
            "torch", "triton", "cupy", "cupyx", "cupy_backends", "cuda", "numba", "numba_cuda", "numpy", "taichi",
        ];
        let path = self
            .file
            .as_deref()
            .and_then(|it| it.split_once("-packages/"));
        let package = path.and_then(|(_, path)| path.split('/').next());
        // A native frame there is in a header, as of the nvcc that pip installs.
        self.address.is_none() && package.is_some_and(|it| !LIBRARIES.contains(&it))
    }

    /// Whether it only passes a call on to the driver, or started the thread.
    fn is_binding(&self) -> bool {
        #[rustfmt::skip]
        const FUNCTIONS: [&str; 12] = [
            "cudarc::", "core::", "alloc::", "std::", "test::", "thrust::", "cub::", "cuda::", "at::", "c10::",
            "torch::", "__gnu_cxx::",
        ];
        #[rustfmt::skip]
        const FILES: [&str; 15] = [
            "/cudarc-", "/rustc/", "-packages/", "/lib/python3", "/lib64/python3", "<frozen ",
            "/include/cuda_", "/include/crt/", ".stub.c", "/include/thrust/", "/include/cub/", "/include/cuda/",
            "/include/cccl/", "/include/c++/", "/bits/string_fortified.h",
        ];
        let [function, file, library] = [&self.function, &self.file, &self.library]
            .map(|text| text.as_deref().unwrap_or_default());
        let path = path_of(function).trim_start_matches('<');
        // Without debug information, only its name shows an overload from cuda_runtime.h.
        let overloads = [
            "cudaMalloc",
            "cudaHostAlloc",
            "cudaLaunch",
            "__cudaLaunch",
            "cudaMemcpy",
            "cudaEventCreate",
        ];
        self.is_hook()
            || FUNCTIONS.iter().any(|prefix| path.starts_with(prefix))
            || file.is_empty() && overloads.iter().any(|prefix| path.starts_with(prefix))
            || FILES.iter().any(|part| file.contains(part))
            || library.contains("/libc.so")
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let library = self
            .library
            .as_deref()
            .and_then(|path| path.rsplit('/').next());
        let place = match (&self.file, self.line, library) {
            (Some(file), Some(line), _) => format!("{file}:{line}"),
            (_, _, Some(library)) if self.function.is_some() => library.to_owned(),
            _ => format!(
                "{}+{:#x}",
                library.unwrap_or("?"),
                self.address.unwrap_or(0)
            ),
        };
        match &self.function {
            Some(function) => write!(f, "{} ({place})", short_name(function)),
            None => f.write_str(&place),
        }
    }
}

/// The demangled name of a C++ template starts with its return type.
fn path_of(function: &str) -> &str {
    let (function, mut depth) = (without_parameters(function), 0);
    let is_template = function.ends_with('>') && !function.contains("operator");
    let space = function.rfind(|letter| {
        depth += i32::from(matches!(letter, '>' | ')')) - i32::from(matches!(letter, '<' | '('));
        depth == 0 && letter == ' '
    });
    space
        .filter(|_| is_template)
        .map_or(function, |at| &function[at + 1..])
}

/// A function's name for a headline: no parameters, no return type and no long template arguments.
pub(super) fn short_name(function: &str) -> String {
    const LONGEST_KEPT: usize = 24;
    let (mut name, mut starts) = (String::new(), Vec::new());
    for letter in path_of(function).chars() {
        let opened = (letter == '>').then(|| starts.pop()).flatten();
        // Rust's `<T as Trait>` is no list of arguments.
        if let Some(start) = opened.filter(|it| *it > 1 && name.len() - it > LONGEST_KEPT) {
            name.replace_range(start.., "...");
        }
        name.push(letter);
        starts.extend((letter == '<').then_some(name.len()));
    }
    name
}

/// A C++ function's parameters can run to many lines.
pub(super) fn without_parameters(function: &str) -> &str {
    let signature = function
        .split(" [clone")
        .next()
        .unwrap_or_default()
        .trim_end_matches(" const");
    let mut depth = 0;
    let opening = signature.rfind(|c| {
        depth += i32::from(c == ')') - i32::from(c == '(');
        depth == 0
    });
    opening
        .filter(|_| signature.ends_with(')'))
        .map_or(function, |at| &function[..at])
}

/// Two accesses that nothing orders.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Race {
    /// The accesses, in the order of their calls.
    pub(crate) accesses: [Access; 2],
    /// The memory that they access.
    pub(crate) allocation: String,
    /// The bytes that both access, as offsets into it.
    pub(crate) bytes: Range<u64>,
    /// What was queued and waited for around them, oldest first.
    pub(crate) timeline: Vec<TimelineEntry>,
}

/// One side of a race.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Access {
    /// What it does to the bytes, such as `reads` or `may write`.
    pub(crate) action: &'static str,
    /// Its stream, or `the host`.
    pub(crate) stream: String,
    /// The kernel's name, for a launch.
    pub(crate) kernel: Option<String>,
    /// The operator, if a library's hook has named it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) operator: Option<String>,
    /// The type of its tensor's elements.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) dtype: Option<String>,
    /// Its tensor's shape.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) shape: Option<Vec<u64>>,
    /// Its index in the timeline.
    #[serde(rename = "moment")]
    pub(crate) timeline_index: usize,
}

/// One operation or wait in a timeline.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct TimelineEntry {
    /// Its stream, or `the host`.
    pub(crate) stream: String,
    /// The driver's function.
    pub(crate) call: String,
    /// Whether it is a wait, be it asked for or implied.
    pub(crate) waits: bool,
    /// The index of the entry that it waits for, unless that is too old to be shown.
    pub(crate) waits_for: Option<usize>,
    /// Whether entries before this one are left out.
    pub(crate) after_gap: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_long_template_arguments_are_left_out() {
        for (whole, short) in [
            ("void my::scale<float, 4>(float*)", "my::scale<float, 4>"),
            (
                "void cub::Sweep<cub::Policy<int, unsigned long>::Sm90, thrust::plus<void> >(int*)",
                "cub::Sweep<...>",
            ),
            (
                "<alloc::vec::Vec<u8> as core::ops::Drop>::drop",
                "<alloc::vec::Vec<u8> as core::ops::Drop>::drop",
            ),
            ("a::operator>>(int)", "a::operator>>"),
        ] {
            assert_eq!(short_name(whole), short);
        }
    }

    #[test]
    fn a_package_that_calls_for_the_user_is_named_too() {
        let callers = |files: &[&str]| {
            let frame = |file: &&str| Frame {
                file: Some(file.to_string()),
                address: (!file.ends_with(".py")).then_some(1),
                ..Frame::default()
            };
            let site = Site {
                role: "call",
                call: String::new(),
                thread: 1,
                stack: files.iter().map(frame).collect(),
            };
            let files = site
                .callers()
                .into_iter()
                .map(|it| it.file.clone().unwrap());
            Vec::from_iter(files)
        };
        let [torch, timm, pytest] =
            ["torch", "timm", "_pytest"].map(|it| format!("/site-packages/{it}/a.py"));
        assert_eq!(
            callers(&[&torch, &timm, "my.py", &pytest]),
            [&timm, "my.py"]
        );
        assert_eq!(callers(&[&torch, "my.py", &pytest]), ["my.py"]);
        assert_eq!(callers(&["/site-packages/nvidia/a.h", "my.cu"]), ["my.cu"]);
    }

    #[test]
    fn a_launch_comes_from_the_caller_of_nvccs_stubs() {
        let caller = |functions: &[&str]| {
            let frame = |function: &&str| Frame {
                function: Some(function.to_string()),
                address: Some(1),
                ..Frame::default()
            };
            let stack = functions.iter().map(frame).collect();
            let site = Site {
                role: "call",
                call: String::new(),
                thread: 1,
                stack,
            };
            site.caller().unwrap().function.clone().unwrap()
        };
        let stub = "__device_stub__ZN2my5scaleIfEEvPT_(float*)";
        assert_eq!(
            caller(&[stub, "void my::scale<float>(float*)", "run()", "main"]),
            "run()"
        );
        // With optimization, one jumps to the other.
        assert_eq!(caller(&[stub, "run()", "main"]), "run()");
    }
}
