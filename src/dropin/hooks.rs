//! The hooks that `run` puts into Python libraries.

use std::path::PathBuf;

use super::{Error, cache};

macro_rules! hook_files {
    ($($path:literal)*) => {
        &[$((
            concat!("ctxcheck/hooks/", $path),
            include_bytes!(concat!("../../python/ctxcheck/hooks/", $path)),
        )),*]
    };
}

const FILES: &[(&str, &[u8])] = hook_files!(
    "__init__.py"
    "mock.py"
    "pytorch/__init__.py"
    "pytorch/accesses.py"
    "pytorch/attention.py"
    "pytorch/callers.py"
    "pytorch/collectives.py"
    "pytorch/copies.py"
    "pytorch/cuda_only.py"
    "pytorch/deferred.py"
    "pytorch/dispatcher.py"
    "pytorch/generators.py"
    "pytorch/host.py"
    "pytorch/indexing.py"
    "pytorch/kernels.py"
    "pytorch/memory.py"
    "pytorch/nccl.py"
    "pytorch/normalization.py"
    "pytorch/operators.py"
    "pytorch/other_layouts.py"
    "pytorch/process_group.py"
    "pytorch/rnn.py"
    "pytorch/setup.py"
    "pytorch/shapes.py"
    "pytorch/streams.py"
    "pytorch/waits.py"
    "startup/sitecustomize.py"
);

/// Gives the folder that belongs on `PYTHONPATH`.
pub(crate) fn unpack_hooks() -> Result<PathBuf, Error> {
    let folder = cache::unpack(FILES).map_err(Error::Unpack)?;
    Ok(folder.join("ctxcheck/hooks/startup"))
}
