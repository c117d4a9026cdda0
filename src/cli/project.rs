//! A project's settings, from `ctxcheck.toml` or from `[tool.ctxcheck]` of `pyproject.toml`.

use std::path::{Path, PathBuf};

use driver_mock::abi::MAX_DEVICES;
use serde::de::DeserializeOwned;
use toml::{Table, Value};

use crate::finding::{Kind, Policy};
use crate::program::text::{self, quoted, suggestion};
use crate::report::Report;

const KEYS: [&str; 7] = [
    "devices",
    "execute",
    "kernel-timeout",
    "skip-unsupported",
    "suppressions",
    "allow",
    "deny",
];

#[derive(Default)]
pub(super) struct Project {
    /// The file that they came from.
    file: Option<PathBuf>,
    pub(super) devices: Option<u32>,
    pub(super) execute: bool,
    pub(super) kernel_timeout: Option<f64>,
    pub(super) skip_unsupported: bool,
    pub(super) suppressions: Vec<PathBuf>,
    pub(super) allow: Vec<Kind>,
    pub(super) deny: Vec<Kind>,
}

impl Project {
    pub(super) fn find() -> Result<Self, String> {
        Self::find_from(&std::env::current_dir().unwrap_or_default())
    }

    /// Reads the nearest settings at or above a folder, within its repository.
    pub(super) fn find_from(start: &Path) -> Result<Self, String> {
        for folder in start.ancestors() {
            let files = ["ctxcheck.toml", "pyproject.toml"].map(|name| folder.join(name));
            let in_file = |file: &Path, cause| format!("{}: {cause}", file.display());
            let [own, shared] = files
                .each_ref()
                .map(|it| table_in(it).map_err(|cause| in_file(it, cause)));
            let (file, table) = match (own?, shared?) {
                (Some(_), Some(_)) => {
                    return Err(in_file(
                        &files[0],
                        "pyproject.toml has settings too; keep one".into(),
                    ));
                }
                (Some(table), None) => (&files[0], table),
                (None, Some(table)) => (&files[1], table),
                (None, None) if folder.join(".git").exists() => break,
                (None, None) => continue,
            };
            return Self::read(file, table).map_err(|cause| in_file(file, cause));
        }
        Ok(Self::default())
    }

    pub(super) fn describe(&self, report: &mut Report) {
        if let Some(file) = &self.file {
            report.add("settings", file.display().to_string());
        }
    }

    fn read(file: &Path, table: Table) -> Result<Self, String> {
        let mut project = Self {
            file: Some(file.into()),
            ..Self::default()
        };
        for (key, value) in table {
            project.set(&key, value, file)?;
        }
        Policy::new(&project.allow, &project.deny)
            .map_err(|kind| format!("`{kind}` is in both `deny` and `allow`"))?;
        Ok(project)
    }

    fn set(&mut self, key: &str, value: Value, file: &Path) -> Result<(), String> {
        match key.to_lowercase().replace('_', "-").as_str() {
            "devices" => match typed(key, value)? {
                count if count as usize <= MAX_DEVICES => self.devices = Some(count),
                _ => return Err(format!("`{key}` is at most {MAX_DEVICES}")),
            },
            "execute" => self.execute = typed(key, value)?,
            "kernel-timeout" => match typed(key, value)? {
                seconds @ 0.0..f64::INFINITY => self.kernel_timeout = Some(seconds),
                _ => {
                    return Err(format!(
                        "`{key}` is a number of seconds that is not negative"
                    ));
                }
            },
            "skip-unsupported" => self.skip_unsupported = typed(key, value)?,
            "suppressions" => {
                let paths: Vec<PathBuf> = one_or_more(key, value)?;
                self.suppressions = paths
                    .iter()
                    .map(|it| file.with_file_name("").join(it))
                    .collect();
            }
            "allow" => self.allow = one_or_more(key, value)?,
            "deny" => self.deny = one_or_more(key, value)?,
            _ => {
                let hint = Some(suggestion(key, KEYS)).filter(|it| !it.is_empty());
                let hint =
                    hint.unwrap_or_else(|| format!("; the settings are {}", KEYS.join(", ")));
                return Err(format!("{} is not a setting{hint}", quoted(key)));
            }
        }
        Ok(())
    }
}

/// `ctxcheck.toml` may have its keys under either heading, as when they were moved there.
fn table_in(file: &Path) -> Result<Option<Table>, String> {
    if !file.is_file() {
        return Ok(None);
    }
    let text = text::read(file).map_err(|error| error.to_string())?;
    let is_own = file.ends_with("ctxcheck.toml");
    let whole: Table = match toml::from_str(&text) {
        Ok(table) => table,
        // Another tool's mistake is none of our business.
        Err(_) if !is_own && !text.contains("ctxcheck") => return Ok(None),
        Err(error) => return Err(error.to_string().trim_end().to_owned()),
    };
    let under_tool = whole.get("tool").and_then(|tool| tool.get("ctxcheck"));
    let under_name = whole.get("ctxcheck").filter(|_| is_own);
    match under_tool.or(under_name) {
        Some(_) if is_own && whole.len() > 1 => {
            Err("put all settings under one heading, or use none".into())
        }
        Some(value) => typed("ctxcheck", value.clone()).map(Some),
        None if is_own => Ok(Some(whole)),
        None => match misspelt_heading(&whole) {
            Some(it) => Err(format!(
                "`[{it}]` is not read; did you mean `[tool.ctxcheck]`?"
            )),
            None => Ok(None),
        },
    }
}

/// One edit at most, as two give `cppcheck`.
fn misspelt_heading(whole: &Table) -> Option<String> {
    let near = |table: &Table| {
        let mut headings = table.iter().filter(|(_, value)| value.is_table());
        let is_near = |key: &str| strsim::osa_distance(&key.to_lowercase(), "ctxcheck") <= 1;
        headings.find_map(|(key, _)| is_near(key).then(|| key.clone()))
    };
    let under = |parent| {
        Some(format!(
            "{parent}.{}",
            near(whole.get(parent)?.as_table()?)?
        ))
    };
    near(whole).or_else(|| ["tool", "tools"].into_iter().find_map(under))
}

fn typed<T: DeserializeOwned>(key: &str, value: Value) -> Result<T, String> {
    value
        .try_into()
        .map_err(|error: toml::de::Error| format!("`{key}`: {}", error.message()))
}

fn one_or_more<T: DeserializeOwned>(key: &str, value: Value) -> Result<Vec<T>, String> {
    match value {
        Value::Array(_) => typed(key, value),
        one => typed(key, Value::Array(vec![one])),
    }
}
