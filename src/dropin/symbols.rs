//! Names the frames that other processes recorded, from the files that they ran.

use std::collections::HashMap;

use addr2line::Loader;
use driver_mock::check::{self, CallSite};

use crate::finding::Frame;

/// Each file's symbols and debug information, read when first needed.
#[derive(Default)]
pub(super) struct Symbols(HashMap<String, Option<Loader>>);

impl Symbols {
    pub(super) fn stack(&mut self, call: &CallSite) -> Vec<Frame> {
        let frames = call.stack.iter().flat_map(|stack| stack.iter());
        frames.flat_map(|frame| self.named(frame)).collect()
    }

    /// One address gives several frames where functions were inlined.
    fn named(&mut self, frame: &check::Frame) -> Vec<Frame> {
        let (library, address) = match frame.clone() {
            check::Frame::Python {
                function,
                file,
                line,
            } => {
                return vec![Frame {
                    function: Some(function),
                    file: Some(file),
                    line: Some(line),
                    ..Frame::default()
                }];
            }
            check::Frame::Native { library, address } => (library, address),
        };
        let loader = self
            .0
            .entry(library.clone())
            .or_insert_with(|| Loader::new(&library).ok());
        let bare = Frame {
            library: Some(library).filter(|path| !path.is_empty()),
            address: Some(address),
            ..Frame::default()
        };
        let Some(loader) = loader else {
            return vec![bare];
        };
        // A return address can belong to the line after the call.
        let call = address.saturating_sub(1);
        let mut frames = Vec::new();
        if let Ok(mut inlined) = loader.find_frames(call) {
            while let Ok(Some(addr2line::Frame {
                function, location, ..
            })) = inlined.next()
            {
                frames.push(Frame {
                    function: function.and_then(|name| Some(name.demangle().ok()?.into_owned())),
                    file: location.as_ref().and_then(|at| at.file).map(String::from),
                    line: location.and_then(|at| at.line).map(u64::from),
                    ..bare.clone()
                });
            }
        }
        // Line tables alone name functions without their modules; a symbol has the whole name.
        let mut outermost = frames.pop().unwrap_or(bare);
        outermost.function = loader
            .find_symbol(call)
            .map(demangled)
            .or(outermost.function);
        frames.push(outermost);
        frames
    }
}

/// Without the prefix, a C function called `f` would pass for the mangled type `float`.
pub(crate) fn demangled(name: &str) -> String {
    match name.starts_with("_Z") || name.starts_with("_R") {
        true => without_abi_tags(&addr2line::demangle_auto(name.into(), None)),
        false => name.into(),
    }
}

/// numba puts a hundred characters of its compiler's flags in one.
fn without_abi_tags(name: &str) -> String {
    let mut pieces = name.split("[abi:");
    let first = pieces.next();
    let rest = pieces.map(|it| it.split_once(']').map_or(it, |(_, after)| after));
    first.into_iter().chain(rest).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_kernels_name_loses_its_abi_tags() {
        assert_eq!(super::demangled("_ZN2my4axpyB2v1B3cw5Ei"), "my::axpy(int)");
    }
}
