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
    "cuda_bindings.py"
    "cupy.py"
    "forked_workers.py"
    "jax.py"
    "mock.py"
    "numba_cuda.py"
    "pytest_plugin.py"
    "triton.py"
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
    "pytorch/sharing.py"
    "pytorch/streams.py"
    "pytorch/waits.py"
    "startup/sitecustomize.py"
);

/// Gives the folder that belongs on `PYTHONPATH`.
pub(crate) fn unpack_hooks() -> Result<PathBuf, Error> {
    let folder = cache::unpack(FILES, FILES).map_err(Error::Unpack)?;
    Ok(folder.join("ctxcheck/hooks/startup"))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::path::Path;

    use super::FILES;

    #[test]
    fn every_file_of_the_hooks_is_carried() {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("python");
        let all = walkdir::WalkDir::new(root.join("ctxcheck/hooks")).into_iter();
        let paths = all.map(|entry| entry.unwrap().into_path());
        let sources = paths.filter(|path| path.extension().is_some_and(|it| it == "py"));
        let carried = FILES.iter().map(|(name, _)| root.join(name));
        assert_eq!(BTreeSet::from_iter(carried), sources.collect());
    }
}
