//! Programs in files.

use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use crate::contract::{Contract, Options};
use crate::finding::Finding;
use crate::program::{Program, Source, text};
use crate::runner::{Error, Script};

fn about(path: &Path, error: &io::Error) -> Error {
    Error(format!("{}: {error}", path.display()))
}

/// Reads a program and checks that it makes sense. An error gives file, line, column and cause.
pub(super) fn load(path: &Path) -> Result<Program, Error> {
    let located = |error| Error(format!("{}:{error}", path.display()));
    let text = text::read(path).map_err(|error| about(path, &error))?;
    let source = Source::parse(&text).map_err(located)?;
    match Contract::validate(&source.program, Options::default()) {
        Ok(()) => Ok(source.program),
        Err((line, invalid)) => Err(located(source.error_at(line, invalid.name, invalid.cause))),
    }
}

/// The file itself, or the `.ctx` files anywhere under a folder, in name order.
pub(super) fn find(path: &Path) -> Result<Vec<PathBuf>, Error> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut found = Vec::new();
    for entry in walkdir::WalkDir::new(path).sort_by_file_name() {
        let file = entry.map_err(Error::new)?.into_path();
        let is_program = file
            .extension()
            .is_some_and(|end| end.eq_ignore_ascii_case("ctx"));
        if is_program && !file.is_dir() {
            found.push(file);
        }
    }
    Ok(found)
}

/// Saves as `STEM.ctx`, or `STEM-2.ctx` and so on where that holds a different program. A file
/// appears whole or not at all.
pub(super) fn save(folder: &Path, stem: &str, program: &Program) -> io::Result<PathBuf> {
    std::fs::create_dir_all(folder)?;
    let mut unnamed = tempfile::Builder::new();
    #[cfg(unix)]
    unnamed.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
    let mut file = unnamed.tempfile_in(folder)?;
    file.write_all(program.to_string().as_bytes())?;
    let mut path = folder.join(format!("{stem}.ctx"));
    for number in 2.. {
        match file.persist_noclobber(&path) {
            Ok(_) => break,
            Err(refused) if refused.error.kind() == ErrorKind::AlreadyExists => file = refused.file,
            Err(refused) => return Err(refused.error),
        }
        if load(&path).is_ok_and(|there| there.to_string() == program.to_string()) {
            break;
        }
        path = folder.join(format!("{stem}-{number}.ctx"));
    }
    Ok(path)
}

/// Writes a finding's script, and names it in the finding. One that cannot be written is shown whole.
pub(super) fn attach(finding: &mut Finding, script: Script, file: io::Result<PathBuf>) {
    let file = file.and_then(|file| unclaimed(&file, &script.text));
    let written = file.and_then(|file| std::fs::write(&file, &script.text).map(|()| file));
    let place = written.map_or(script.text, |file| file.display().to_string());
    finding.add(
        if script.confirmed {
            "script"
        } else {
            "script, untried"
        },
        place,
    );
}

/// `NAME.py`, or `NAME-2.py` and so on where that is not an earlier script under the same heading.
fn unclaimed(wanted: &Path, script: &str) -> io::Result<PathBuf> {
    let heading = script.split_inclusive('\n').next().unwrap_or(script);
    let stem = wanted.file_stem().unwrap_or_default().to_string_lossy();
    let mut path = wanted.to_owned();
    for number in 2.. {
        match std::fs::read(&path) {
            Ok(there) if !there.starts_with(heading.as_bytes()) => {}
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            _ => break,
        }
        path = wanted.with_file_name(format!("{stem}-{number}.py"));
    }
    Ok(path)
}
