//! Gets the hooks for Python libraries into any Python that the process starts.

use super::environment;
use crate::HOOKS_VARIABLE;

/// Each process does this for itself, as scripts and test runners set `PYTHONPATH` afresh. The
/// hooks' `sitecustomize` takes the folder out again.
pub fn put_on_path() {
    let Some(mut path) = environment::get(HOOKS_VARIABLE) else {
        return;
    };
    if let Some(own) = environment::get("PYTHONPATH").filter(|own| !own.is_empty()) {
        if std::env::split_paths(&own).any(|folder| folder == path) {
            return;
        }
        path.extend([":".as_ref(), own.as_os_str()]);
    }
    // SAFETY: a preloaded library starts before the program can have a second thread.
    unsafe { std::env::set_var("PYTHONPATH", path) };
}
