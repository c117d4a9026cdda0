//! How a command runs on the mock.

use std::process::Command;

use driver_mock::abi::faults::{self, Fault};
use driver_mock::abi::{
    BACKTRACE_VARIABLE, EXECUTE_VARIABLE, HOOKS_VARIABLE, PROTECT_VARIABLE, SLOW_VARIABLE,
    TIMEOUT_VARIABLE,
};

use super::hooks::unpack_hooks;
use super::{DropIn, Error};

#[derive(Clone, Debug)]
pub(crate) struct RunSettings {
    pub(crate) devices: u32,
    pub(crate) allow_unused: bool,
    pub(crate) fail: Vec<Fault>,
    pub(crate) backtrace: bool,
    pub(crate) execute: bool,
    /// In seconds, or 0 for no limit.
    pub(crate) kernel_timeout: f64,
    pub(crate) hooks: bool,
    pub(crate) page_protection: bool,
}

impl Default for RunSettings {
    fn default() -> Self {
        Self {
            devices: 4,
            allow_unused: false,
            fail: Vec::new(),
            backtrace: false,
            execute: false,
            kernel_timeout: 60.0,
            hooks: true,
            page_protection: true,
        }
    }
}

impl RunSettings {
    /// Puts a command on a fresh mock, which will hold its records.
    pub(crate) fn apply_to(&self, command: &mut Command) -> Result<DropIn, Error> {
        let mock = DropIn::new(self.devices)?;
        command
            .envs(mock.environment())
            .envs(mock.compiler_settings());
        let faults: Vec<_> = self.fail.iter().map(Fault::to_string).collect();
        command.env(faults::VARIABLE, faults.join(" "));
        let timeout = Some(self.kernel_timeout).filter(|it| *it > 0.0);
        let flag = |is_on: bool| is_on.then(|| "1".into());
        for (name, value) in [
            (BACKTRACE_VARIABLE, flag(self.backtrace)),
            (EXECUTE_VARIABLE, flag(self.execute)),
            (TIMEOUT_VARIABLE, timeout.map(|it| it.to_string().into())),
            (HOOKS_VARIABLE, self.hooks.then(unpack_hooks).transpose()?),
            (SLOW_VARIABLE, flag(true)),
            (PROTECT_VARIABLE, flag(self.page_protection)),
        ] {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        mock.keep_settings(command)?;
        Ok(mock)
    }
}
