//! One test's body on the mock.

use std::process::Command;

use driver_mock::abi::MAX_DEVICES;

use super::{OwnTest, RunSettings, exit_code, report};
use crate::finding::{Kind, Policy, Severity};
use crate::report::Report;
use crate::runner::Error;

const BODY_STARTS: &str = "ctxcheck: the body starts on the mock";

/// `ctxcheck run` for the body of one `#[test]`, with nothing installed.
///
/// ```
/// use ctxcheck::OnMock;
/// use cudarc::driver::CudaContext;
///
/// let report = OnMock::new().run(|| {
///     let stream = CudaContext::new(0).unwrap().default_stream();
///     let numbers = stream.clone_htod(&[1, 2, 3]).unwrap();
///     assert_eq!(stream.clone_dtoh(&numbers).unwrap(), [1, 2, 3]);
/// })?;
/// report.assert_passed();
/// # Ok::<(), ctxcheck::Error>(())
/// ```
#[derive(Debug, Default)]
#[must_use]
pub struct OnMock {
    settings: RunSettings,
    policy: Policy,
}

impl OnMock {
    /// Four devices, on which kernels are not executed.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many devices the body sees.
    pub fn devices(mut self, devices: u32) -> Self {
        self.settings.devices = devices;
        self
    }

    /// Whether kernels run on the CPU, for real values and exact accesses.
    pub fn execute(mut self, execute: bool) -> Self {
        self.settings.execute = execute;
        self
    }

    /// Makes this kind of finding a note.
    pub fn allow(mut self, kind: Kind) -> Self {
        self.policy.set(kind, Severity::Note);
        self
    }

    /// Makes this kind of finding an error.
    pub fn deny(mut self, kind: Kind) -> Self {
        self.policy.set(kind, Severity::Error);
        self
    }

    /// Runs `body` in another process, and prints what that prints. A report does not pass if the
    /// body panics or never calls CUDA.
    ///
    /// Call it on the test's own thread. The test is started again as far as this call, so what
    /// comes before it runs twice.
    pub fn run(self, body: impl FnOnce()) -> Result<Report, Error> {
        let test = OwnTest::next_part();
        if test.is_this_process() {
            println!("{BODY_STARTS}");
            body();
            std::process::exit(0);
        }
        if self.settings.devices as usize > MAX_DEVICES {
            return Err(Error(format!("the mock has at most {MAX_DEVICES} devices")));
        }
        let (program, arguments) = test.command().map_err(Error)?;
        let mut command = Command::new(program);
        command.args(arguments).envs([test.variable()]);
        let mock = self.settings.apply_to(&mut command).map_err(Error::new)?;
        let output = command.output();
        let output =
            output.map_err(|error| Error(format!("cannot start the test again: {error}")))?;
        let printed = String::from_utf8_lossy(&output.stdout);
        let of_body = printed
            .split_once(BODY_STARTS)
            .map(|(_, after)| after.trim_start());
        print!("{}", of_body.unwrap_or(&printed));
        eprint!("{}", String::from_utf8_lossy(&output.stderr));
        if of_body.is_none() {
            return Err(Error::new(
                "started again on the mock, the test ended before it reached this body",
            ));
        }
        let records = mock.records().map_err(Error::new)?;
        let code = exit_code(output.status);
        let mut report = report(
            test.name().into(),
            &self.settings,
            self.policy,
            &records,
            code,
        );
        // These advise flags of the command.
        report.details.retain(|it| it.label != "more");
        if let Some(why) = &mut report.unchecked {
            let advice = why.find("if that is expected").unwrap_or(why.len());
            *why = why[..advice].trim_end_matches([';', ' ', '\n']).into();
        }
        Ok(report)
    }
}
