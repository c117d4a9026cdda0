//! A GPU's answers, saved as text. A name that ends in `.gz` is compressed.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;

use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;

use super::step::{BLOCKED, LOST, Program, Step};
use crate::program::text::lines;

const FORMAT: &str = "ctxcheck-recording";
/// The second added the runtime. A recording without it is written in the first.
const VERSION: u32 = 2;
const MAX_BYTES: u64 = 1 << 30;

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Recording {
    /// The card and the driver that answered.
    pub driver: String,
    /// The `cudaRuntimeGetVersion` of the libcudart that answered, if one did.
    pub runtime: Option<u32>,
    /// Each with the name that reports give it.
    pub programs: Vec<(String, Program)>,
}

/// A call and one of its outcomes, such as `("cuStreamQuery", "NOT_READY")`.
pub(super) fn outcome(step: &Step) -> (&'static str, String) {
    let blocked = if step.answer.starts_with(BLOCKED) {
        BLOCKED
    } else {
        ""
    };
    (step.call.name, format!("{blocked}{}", step.status()))
}

impl Recording {
    pub(super) fn load(path: &Path) -> Result<Self, String> {
        let read = || {
            let mut bytes = Vec::new();
            File::open(path)?.take(MAX_BYTES).read_to_end(&mut bytes)?;
            if bytes.starts_with(&[0x1f, 0x8b]) {
                let packed = std::mem::take(&mut bytes);
                MultiGzDecoder::new(&packed[..])
                    .take(MAX_BYTES)
                    .read_to_end(&mut bytes)?;
            }
            match bytes.len() as u64 {
                MAX_BYTES => Err(io::Error::other("larger than the limit of 1 GiB")),
                _ => Ok(bytes),
            }
        };
        let bytes = read().map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        Self::parse(&String::from_utf8_lossy(&bytes))
            .map_err(|(line, cause)| format!("{}:{line}: {cause}", path.display()))
    }

    pub(super) fn parse(text: &str) -> Result<Self, (usize, String)> {
        let mut lines = lines(text).map(|(number, line)| {
            let (word, rest) = line
                .trim()
                .split_once(char::is_whitespace)
                .unwrap_or((line.trim(), ""));
            (number, line, word.to_ascii_lowercase(), rest.trim())
        });
        let (number, _, word, version) = lines.next().unwrap_or((1, "", String::new(), ""));
        match version.parse::<u32>() {
            Ok(1..=VERSION) if word == FORMAT => {}
            Ok(newer) if word == FORMAT && newer > VERSION => {
                return Err((
                    number,
                    format!("this recording is of version {newer}, and needs a newer ctxcheck"),
                ));
            }
            _ => {
                return Err((
                    number,
                    format!("not a recording: expected `{FORMAT} {VERSION}`"),
                ));
            }
        }
        let mut recording = Self::default();
        for (number, line, word, rest) in lines {
            match (word.as_str(), recording.programs.last_mut()) {
                ("driver", None) => recording.driver = rest.into(),
                ("runtime", None) => match rest.parse() {
                    Ok(version @ 12_000..14_000) => recording.runtime = Some(version),
                    _ => {
                        return Err((
                            number,
                            "expected a version of release 12 or 13, such as `runtime 13000`"
                                .into(),
                        ));
                    }
                },
                ("program", _) => recording.programs.push((rest.into(), Vec::new())),
                (_, None) => return Err((number, "expected `driver` or `program`".into())),
                (_, Some((_, program))) => match line.parse::<Step>() {
                    Ok(step) if step.answer.eq_ignore_ascii_case(LOST) => {
                        return Err((number, format!("`{LOST}` is no answer; delete the step")));
                    }
                    Ok(step) if step.call.is_runtimes() && recording.runtime.is_none() => {
                        return Err((
                            number,
                            "a runtime call needs a `runtime` line before the first program".into(),
                        ));
                    }
                    Ok(step) if !step.answer.is_empty() => program.push(step),
                    Ok(_) => return Err((number, "the step has no `-> ANSWER`".into())),
                    Err(cause) => return Err((number, cause)),
                },
            }
        }
        Ok(recording)
    }

    /// Replaces the file only once the new one is whole.
    pub(super) fn save(&self, path: &Path) -> Result<(), String> {
        let write = || {
            let mut bytes = self.to_string().into_bytes();
            if path.extension().is_some_and(|extension| extension == "gz") {
                let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
                encoder.write_all(&bytes)?;
                bytes = encoder.finish()?;
            }
            if fs::symlink_metadata(path).is_ok_and(|found| !found.is_file()) {
                return fs::write(path, bytes);
            }
            let partial = partial(path);
            fs::write(&partial, bytes)?;
            fs::rename(partial, path)
        };
        write().map_err(|error| cannot_write(path, &error))
    }

    /// Fails now if `save` would, before any GPU time is spent.
    pub(super) fn check_writable(path: &Path) -> Result<(), String> {
        let tried = match fs::metadata(path) {
            Ok(found) if found.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
            Ok(found) if !found.is_file() => Ok(()),
            _ => fs::write(partial(path), "").and_then(|()| fs::remove_file(partial(path))),
        };
        tried.map_err(|error| cannot_write(path, &error))
    }

    /// Drops every program that it can while each outcome still occurs `times` times, or as often
    /// as it did.
    pub(super) fn thin(&mut self, times: u64) {
        let mut counts = self.outcomes();
        // Those with the fewest rare outcomes for their length go first.
        self.programs.sort_by_cached_key(|(_, program)| {
            let rarity = program
                .iter()
                .map(|step| 1_000_000 / counts[&outcome(step)]);
            rarity.sum::<u64>() / program.len().max(1) as u64
        });
        self.programs.retain(|(_, program)| {
            let own = count_outcomes(program.iter());
            let needed = own
                .iter()
                .any(|(outcome, count)| counts[outcome] - count < times);
            for (outcome, count) in own.into_iter().filter(|_| !needed) {
                *counts.entry(outcome).or_default() -= count;
            }
            needed
        });
    }

    pub(super) fn outcomes(&self) -> BTreeMap<(&'static str, String), u64> {
        count_outcomes(self.programs.iter().flat_map(|(_, program)| program))
    }
}

fn count_outcomes<'a>(
    steps: impl Iterator<Item = &'a Step>,
) -> BTreeMap<(&'static str, String), u64> {
    let mut counts = BTreeMap::new();
    for step in steps {
        *counts.entry(outcome(step)).or_default() += 1;
    }
    counts
}

fn partial(path: &Path) -> std::path::PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(format!(".{}.partial", std::process::id()));
    name.into()
}

fn cannot_write(path: &Path, error: &io::Error) -> String {
    format!("cannot write {}: {error}", path.display())
}

impl fmt::Display for Recording {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let version = self.runtime.map_or(1, |_| VERSION);
        writeln!(f, "{FORMAT} {version}\ndriver {}", self.driver)?;
        if let Some(runtime) = self.runtime {
            writeln!(f, "runtime {runtime}")?;
        }
        for (name, program) in &self.programs {
            writeln!(f, "\nprogram {name}")?;
            program.iter().try_for_each(|step| writeln!(f, "{step}"))?;
        }
        Ok(())
    }
}
