//! Calls that are made to fail.

use std::fmt;
use std::str::FromStr;

use super::{Api, SYMBOLS, Symbol};
use model::Status;

/// Names the faults, separated by spaces.
pub const VARIABLE: &str = "CTXCHECK_MOCK_FAULTS";

/// Makes the nth call of one function in each process fail, and have no effect.
///
/// It is written `CALL@N` or `CALL@N=ERROR`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fault {
    /// The function, as source code names it. All its forms count together.
    pub call: &'static str,
    /// Which call fails, from 1.
    pub nth: u64,
    /// What it returns.
    pub status: Status,
}

impl Fault {
    /// The functions that can be made to fail: those whose result is their own status.
    pub fn calls() -> impl Iterator<Item = (&'static str, &'static str)> {
        let symbols = SYMBOLS.iter().filter(|symbol| Self::can_strike(symbol));
        symbols.map(|symbol| (symbol.name, symbol.call()))
    }

    pub(crate) fn can_strike(symbol: &Symbol) -> bool {
        let others = [
            "cudaGetErrorName",
            "cudaGetErrorString",
            "cudaGetLastError",
            "cudaPeekAtLastError",
        ];
        let call = symbol.call();
        symbol.api != Api::Nvml && !others.contains(&call) && !call.starts_with("__")
    }
}

impl FromStr for Fault {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, rest) = text
            .split_once('@')
            .ok_or("expected CALL@N or CALL@N=ERROR, as in cuMemAlloc@2=OUT_OF_MEMORY")?;
        let (nth, error) = rest.split_once(['=', ':']).unwrap_or((rest, "UNKNOWN"));
        let is_named = |(symbol, call): &(&str, &str)| {
            [symbol, call]
                .iter()
                .any(|known| known.eq_ignore_ascii_case(name))
        };
        let (_, call) = Self::calls()
            .find(is_named)
            .ok_or_else(|| format!("`{name}` is not a call that can fail"))?;
        let nth = nth
            .parse()
            .ok()
            .filter(|nth| *nth > 0)
            .ok_or_else(|| format!("`{nth}` is not a count; the first call is 1"))?;
        let status = error.parse().ok().map(Status).or(Status::from_name(error));
        let status = status.filter(|status| *status != Status::SUCCESS);
        let status = status.ok_or_else(|| {
            format!(
                "`{error}` is not an error; give a driver's name such as OUT_OF_MEMORY, or a number"
            )
        })?;
        Ok(Self { call, nth, status })
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let error = self
            .status
            .short_name()
            .map_or(self.status.0.to_string(), String::from);
        write!(f, "{}@{}={error}", self.call, self.nth)
    }
}
