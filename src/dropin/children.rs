//! Which of the programs that were started out of the mock's reach are worth a word.

use std::path::{Path, PathBuf};

/// A build tool or `ldconfig` is often given a bare environment, and has no use for a GPU.
pub(crate) fn may_use_cuda(program: &str) -> bool {
    let Some(path) = located(program) else {
        return false;
    };
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    if name.starts_with("python") || ["sh", "bash", "dash", "zsh"].contains(&&*name) {
        return true;
    }
    // A test's own program may be gone by now.
    let Ok(bytes) = std::fs::read(&path) else {
        return true;
    };
    let has = |bytes: &[u8], word: &[u8]| bytes.windows(word.len()).any(|it| it == word);
    match bytes.strip_prefix(b"#!") {
        Some(script) => script
            .split(|it| *it == b'\n')
            .next()
            .is_some_and(|it| has(it, b"python")),
        None => has(&bytes, b"libcuda"),
    }
}

fn located(program: &str) -> Option<PathBuf> {
    if Path::new(program).is_absolute() {
        return Some(program.into());
    }
    let folders = std::env::var_os("PATH")?;
    std::env::split_paths(&folders)
        .map(|it| it.join(program))
        .find(|it| it.is_file())
}
