//! Subjects in an adapter process, which loads the library and speaks the [`protocol`].

mod child;
#[cfg(feature = "cli")]
pub(crate) mod cudarc;
pub(crate) mod direct;
pub(crate) mod protocol;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::time::Duration;
use std::{fs, io};

use tempfile::TempDir;

pub(crate) use child::{AdapterProcess, POLL_INTERVAL, ReceiveError, deadline, describe_exit};
use protocol::Hello;

use crate::dropin::{DropIn, OwnTest};

/// On a GPU, names the library that switches between threads. On the model, the mock does.
const OVERLAP_VARIABLE: &str = "CTXCHECK_OVERLAP_LIBRARY";

macro_rules! python_file {
    ($path:literal) => {
        ($path, include_str!(concat!("../../../python/", $path)))
    };
}

const PYTHON_PACKAGE: &[(&str, &str)] = &[
    python_file!("__main__.py"),
    python_file!("ctxcheck_host.py"),
    python_file!("ctxcheck/__init__.py"),
    python_file!("ctxcheck/adapter_process/__init__.py"),
    python_file!("ctxcheck/adapter_process/adapter.py"),
    python_file!("ctxcheck/adapter_process/bindings.py"),
    python_file!("ctxcheck/adapter_process/case.py"),
    python_file!("ctxcheck/adapter_process/overlap.py"),
    python_file!("ctxcheck/adapter_process/raw.py"),
    python_file!("ctxcheck/adapter_process/script.py"),
    python_file!("ctxcheck/adapter_process/server.py"),
    python_file!("ctxcheck/adapter_process/source.py"),
    python_file!("ctxcheck/adapter_process/steps.py"),
    python_file!("ctxcheck/adapter_process/driver_state.py"),
    python_file!("ctxcheck/hooks/__init__.py"),
    python_file!("ctxcheck/hooks/cuda_bindings.py"),
];

/// A library whose adapter is built into the binary.
pub(crate) struct Library {
    pub(crate) name: &'static str,
    #[cfg_attr(
        not(feature = "cli"),
        allow(dead_code, reason = "`ctxcheck list` shows it")
    )]
    pub(crate) summary: &'static str,
    /// What `pip install` takes, and the adapter's path and text. `None` for cudarc.
    python: Option<(&'static str, (&'static str, &'static str))>,
}

pub(crate) const LIBRARIES: &[Library] = &[
    Library {
        name: "cupy",
        summary: "CuPy, as installed for --python",
        python: Some((
            "cupy-cuda12x",
            python_file!("ctxcheck/adapters/cupy_adapter.py"),
        )),
    },
    Library {
        name: "torch",
        summary: "PyTorch, as installed for --python",
        python: Some(("torch", python_file!("ctxcheck/adapters/torch_adapter.py"))),
    },
    Library {
        name: "numba",
        summary: "numba-cuda, as installed for --python",
        python: Some((
            "'numba-cuda[cu13]'",
            python_file!("ctxcheck/adapters/numba_adapter.py"),
        )),
    },
    Library {
        name: "cuda-core",
        summary: "cuda.core, as installed for --python",
        python: Some((
            "'cuda-core[cu13]'",
            python_file!("ctxcheck/adapters/cuda_core_adapter.py"),
        )),
    },
    Library {
        name: "taichi",
        summary: "Taichi, as installed for --python",
        python: Some((
            "taichi",
            python_file!("ctxcheck/adapters/taichi_adapter.py"),
        )),
    },
    Library {
        name: "cudarc",
        summary: "The safe API of the cudarc that ctxcheck was built with",
        python: None,
    },
];

/// What an adapter process runs to reach its library.
#[derive(Clone)]
pub(crate) enum Adapter {
    BuiltIn(&'static Library),
    /// A Python adapter, or any other program that speaks the protocol.
    File(PathBuf),
    /// The running test, started again.
    Test(OwnTest),
}

impl Adapter {
    /// Whether a subject's name is that of a file, whose code would be run.
    pub(crate) fn is_file(name: &str) -> bool {
        name.contains('/') || is_python(name.as_ref())
    }
}

fn is_python(path: &Path) -> bool {
    path.extension()
        .is_some_and(|it| it.eq_ignore_ascii_case("py"))
}

/// Starts adapter processes for one adapter.
pub(crate) struct Spawner {
    program: PathBuf,
    arguments: Vec<OsString>,
    variables: Vec<(&'static str, String)>,
    /// The package to suggest when an import fails.
    package: Option<&'static str>,
    python_package: Option<TempDir>,
}

impl Spawner {
    pub(crate) fn new(adapter: &Adapter, python: &Path) -> Result<Self, String> {
        let plain = |program, arguments| Self {
            program,
            arguments,
            variables: Vec::new(),
            package: None,
            python_package: None,
        };
        let unpack = |extra| {
            let failed = "cannot unpack the Python package into a temporary folder (see TMPDIR)";
            unpack_python_package(extra).map_err(|error| format!("{failed}: {error}"))
        };
        let (folder, file, package) = match adapter {
            Adapter::Test(test) => {
                let (program, arguments) = test.command()?;
                return Ok(Self {
                    variables: vec![test.variable()],
                    ..plain(program, arguments)
                });
            }
            Adapter::File(path) if !path.is_file() => {
                return Err(format!("there is no adapter file {}", path.display()));
            }
            Adapter::File(path) if is_python(path) => (unpack(None)?, path.clone(), None),
            Adapter::File(path) => return Ok(plain(path.clone(), Vec::new())),
            #[cfg(not(feature = "cli"))]
            Adapter::BuiltIn(Library { python: None, .. }) => {
                return Err(
                    "only the ctxcheck binary can run cudarc: run `ctxcheck check cudarc`".into(),
                );
            }
            #[cfg(feature = "cli")]
            Adapter::BuiltIn(Library { python: None, .. }) => {
                let ourselves = std::env::current_exe().map_err(|error| error.to_string())?;
                return Ok(plain(ourselves, vec![cudarc::COMMAND.into()]));
            }
            Adapter::BuiltIn(Library {
                python: Some((package, file)),
                ..
            }) => {
                let folder = unpack(Some(*file))?;
                let path = folder.path().join(file.0);
                (folder, path, Some(*package))
            }
        };
        Ok(Self {
            program: python.into(),
            arguments: vec![folder.path().into(), file.into()],
            variables: Vec::new(),
            package,
            python_package: Some(folder),
        })
    }

    /// Starts one on the mock, or else on the real driver. The error says what to try next.
    pub(crate) fn spawn(
        &self,
        mock: Option<&DropIn>,
        timeout: Duration,
        interrupted: &AtomicBool,
    ) -> Result<(AdapterProcess, Hello), String> {
        let mut command = match mock {
            Some(mock) => mock.command(&self.program),
            None => Command::new(&self.program),
        };
        // Cases must repeat, and threads that start at import do not survive a fork.
        command
            .env("PYTHONHASHSEED", "0")
            .env("PYTHONUNBUFFERED", "1");
        command
            .env("OPENBLAS_NUM_THREADS", "1")
            .env("OMP_NUM_THREADS", "1");
        command.args(&self.arguments).envs(self.variables.clone());
        if mock.is_none()
            && let Ok(unpacked) = DropIn::new(0)
        {
            command.env(
                OVERLAP_VARIABLE,
                unpacked.libraries().join("libctxcheck_mock.so"),
            );
        }
        let program = self.program.display();
        let mut process =
            AdapterProcess::start(command).map_err(|error| match self.python_package {
                Some(_) => format!("cannot run `{program}`: {error}; name a Python with --python"),
                None => format!("cannot run `{program}`: {error}"),
            })?;
        let cause = match process.receive(Hello::parse, deadline(timeout), interrupted) {
            Ok(hello) if hello.error.is_none() => return Ok((process, hello)),
            Ok(Hello {
                missing: Some(module),
                ..
            }) => {
                let package = self.package.unwrap_or(&module);
                return Err(format!(
                    "`{program}` has no module `{module}`; run `{program} -m pip install {package}`, \
                     or name the library's own Python with --python"
                ));
            }
            Ok(Hello {
                error: Some(cause),
                in_adapter: true,
                ..
            }) => return Err(format!("the adapter is wrong: {cause}")),
            Ok(hello) => hello.error.unwrap_or_default(),
            Err(ReceiveError::Exited(code)) => format!("its process {}", describe_exit(code)),
            Err(ReceiveError::TimedOut) => {
                format!("it had not loaded in {timeout:?}; see --timeout")
            }
            Err(ReceiveError::Interrupted) => return Err("interrupted".into()),
            Err(ReceiveError::Malformed(cause)) => {
                return Err(format!("the subject would not start: {cause}"));
            }
        };
        let mut lines = vec![format!("the subject would not start: {}", cause.trim())];
        let printed = process.output_tail();
        // A traceback's last lines only repeat a long cause.
        if !printed.is_empty() && !cause.contains('\n') {
            lines.push(printed);
        }
        if mock.is_some() {
            lines.push("if it starts on a GPU, check it there with --backend cuda".into());
        }
        Err(lines.join("\n"))
    }
}

fn unpack_python_package(adapter: Option<(&str, &str)>) -> io::Result<TempDir> {
    let temporary = std::path::absolute(std::env::temp_dir())?;
    let folder = TempDir::with_prefix_in("ctxcheck-python-", temporary)?;
    for (name, text) in PYTHON_PACKAGE.iter().copied().chain(adapter) {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap_or(folder.path()))?;
        fs::write(path, text)?;
    }
    Ok(folder)
}
