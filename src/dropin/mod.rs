//! The mock as drop-in libraries, for other processes.
//!
//! This is public only for ctxcheck's own tests, benches and fuzz targets, and is not part of the API.

mod cache;
mod children;
mod findings;
mod hooks;
mod incomplete;
mod on_mock;
mod own_test;
mod pytest;
mod report;
mod settings;
#[cfg(feature = "cli")]
mod signals;
mod symbols;

use std::env;
use std::ffi::{OsStr, OsString};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use driver_mock::abi::records::{self, Records};
use driver_mock::abi::{
    DEVICES_VARIABLE, EXECUTE_VARIABLE, HOOKS_VARIABLE, LIBRARIES, LIBRARIES_HASH,
};
use tempfile::TempDir;

#[cfg(feature = "cli")]
pub(crate) use findings::findings;
pub use on_mock::OnMock;
pub(crate) use own_test::OwnTest;
#[cfg(feature = "cli")]
pub(crate) use pytest::apply_markers;
pub(crate) use report::report;
pub(crate) use settings::RunSettings;
#[cfg(feature = "cli")]
pub(crate) use signals::{allow_ctrl_c, run_forwarding_signals};

/// Why the drop-in libraries cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// This build carries no libraries.
    #[error("the drop-in CUDA libraries exist only for Linux with glibc, on x86-64 and AArch64")]
    Unsupported,
    /// No folder would take the libraries.
    #[error("cannot unpack the mock CUDA libraries; set XDG_CACHE_HOME to a folder of yours:{0}")]
    Unpack(String),
    /// The temporary folder for the mock's records failed.
    #[error("cannot keep the mock's records in a temporary folder (see TMPDIR): {0}")]
    Records(#[from] io::Error),
}

/// A mock machine for child processes, and the records that they leave.
#[derive(Debug)]
pub struct DropIn {
    libraries: PathBuf,
    devices: u32,
    records: PathBuf,
    _holds_records: TempDir,
}

impl DropIn {
    /// Unpacks the libraries, unless the user's cache has them already.
    pub fn new(devices: u32) -> Result<Self, Error> {
        if LIBRARIES.is_empty() {
            return Err(Error::Unsupported);
        }
        let libraries = cache::unpack(LIBRARIES, LIBRARIES_HASH).map_err(Error::Unpack)?;
        let temporary = std::path::absolute(env::temp_dir())?;
        let outer = TempDir::with_prefix_in("ctxcheck-records-", temporary)?;
        let secret = RandomState::new().hash_one(());
        let records = outer.path().join(format!("{secret:016x}"));
        std::fs::create_dir(&records)?;
        records::prepare(&records)?;
        // A child that drops root must still report. Other users cannot learn the folder's name.
        if cache::is_root() {
            for file in std::fs::read_dir(&records)? {
                cache::set_mode(&file?.path(), 0o666)?;
            }
            cache::set_mode(outer.path(), 0o711)?;
            cache::set_mode(&records, 0o711)?;
        }
        Ok(Self {
            libraries,
            devices,
            records,
            _holds_records: outer,
        })
    }

    /// The folder that holds `libcuda.so.1`, `libcudart.so.12` and the rest.
    pub fn libraries(&self) -> &Path {
        &self.libraries
    }

    /// A command that runs on the mock, children included, and sees all of its devices.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.envs(self.environment());
        for name in ["CUDA_VISIBLE_DEVICES", EXECUTE_VARIABLE, HOOKS_VARIABLE] {
            command.env_remove(name);
        }
        command
    }

    /// The variables that put a process on the mock, on top of this process's own.
    pub(crate) fn environment(&self) -> Vec<(&'static str, OsString)> {
        let before_inherited = |name, ours: &OsStr| (name, joined([ours, &inherited(name)]));
        vec![
            // A search path alone loses to RPATH and to loaders that look in site-packages.
            ("LD_PRELOAD", self.preload()),
            before_inherited("LD_LIBRARY_PATH", self.libraries.as_ref()),
            // AddressSanitizer otherwise refuses to start behind a preloaded library.
            before_inherited("ASAN_OPTIONS", "verify_asan_link_order=0".as_ref()),
            (DEVICES_VARIABLE, self.devices.to_string().into()),
            (records::VARIABLE, self.records.clone().into()),
        ]
    }

    /// Lets a child that keeps only `LD_LIBRARY_PATH` find the rest of the command's settings.
    fn keep_settings(&self, command: &mut Command) -> Result<(), Error> {
        let variables = command.get_envs().filter_map(|(name, value)| {
            let name = name
                .to_str()
                .filter(|it| it.starts_with("CTXCHECK_MOCK_"))?;
            Some((name.to_owned(), value?.to_owned()))
        });
        let file = records::write_settings(&self.records, &variables.collect())?;
        cache::set_mode(&file, 0o644)?;
        if cache::fits_a_search_path(&self.records) {
            let folders = [
                self.libraries.clone(),
                self.records.clone(),
                inherited("LD_LIBRARY_PATH").into(),
            ];
            command.env("LD_LIBRARY_PATH", joined(folders));
        }
        Ok(())
    }

    /// The variables that get PTX out of Python's compilers, and keep them out of the user's caches.
    /// They also cache the results of autotuning, which on the mock mean nothing.
    fn compiler_settings(&self) -> [(&'static str, OsString); 5] {
        let cache = |name| self.libraries.with_file_name("kernels").join(name).into();
        [
            ("CUPY_CACHE_DIR", cache("cupy")),
            ("CUPY_COMPILE_WITH_PTX", "1".into()),
            ("TORCHINDUCTOR_CACHE_DIR", cache("inductor")),
            ("TRITON_CACHE_DIR", cache("triton")),
            ("TRITON_DISABLE_LINE_INFO", "0".into()),
        ]
    }

    /// What the children have recorded so far.
    pub fn records(&self) -> Result<Records, Error> {
        Ok(records::read(&self.records)?)
    }

    /// The records, if any are new since the last time or [`Records::lost`] is not 0.
    pub(crate) fn take_new(&self) -> Result<Option<Records>, Error> {
        Ok(records::take_new(&self.records)?)
    }

    /// Ours come first, to win over a real driver that is preloaded too. Those of an outer run go,
    /// as two mocks in front of libc would call each other for ever.
    fn preload(&self) -> OsString {
        let ours = LIBRARIES.iter().map(|(file, _)| self.libraries.join(file));
        let is_a_mock = |path: &PathBuf| path.ends_with("libctxcheck_libc.so");
        let inherited = inherited("LD_PRELOAD");
        joined(ours.chain(env::split_paths(&inherited).filter(|it| !is_a_mock(it))))
    }
}

/// Has the kernel kill the command when the thread that starts it ends, however that happens.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub(crate) fn end_with_this_thread(command: &mut Command) {
    #[cfg(target_os = "linux")]
    // SAFETY: the closure makes one system call, which is allowed between fork and exec.
    unsafe {
        std::os::unix::process::CommandExt::pre_exec(command, || {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            Ok(())
        });
    }
}

/// As a shell gives it.
fn exit_code(status: ExitStatus) -> u8 {
    let by_signal = status.signal().map(|signal| 128 + signal);
    status.code().or(by_signal).unwrap_or(1) as u8
}

fn inherited(name: &str) -> OsString {
    env::var_os(name).unwrap_or_default()
}

/// Leaves out empty parts, which in a search path would mean the current folder.
fn joined(parts: impl IntoIterator<Item = impl AsRef<OsStr>>) -> OsString {
    let parts = parts.into_iter().map(|part| part.as_ref().to_owned());
    let parts: Vec<_> = parts.filter(|part| !part.is_empty()).collect();
    parts.join(OsStr::new(":"))
}
