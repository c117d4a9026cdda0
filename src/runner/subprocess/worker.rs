//! An adapter process between cases, and what the mock under it has recorded.

use std::collections::BTreeMap;

use driver_mock::abi::records::Records;

use crate::dropin::DropIn;
use crate::finding::Finding;
use crate::runner::error::Error;
use crate::runner::observation::Outcome;
use crate::subject::process::AdapterProcess;

/// Libraries ask for NVIDIA's private tables and do without them. A static runtime cannot, and the
/// mock records that apart.
const EXPORT_TABLE: &str = "cuGetExportTable";

/// Something that the mock cannot do. A step that meets it and fails shows no bug of the subject's.
#[derive(Clone, Copy)]
pub(super) enum Limitation {
    StaticRuntime,
    /// The mock answered this call with not-supported.
    NotModelled(&'static str),
}

impl Limitation {
    /// The outcome of a step that failed with `error`.
    pub(super) fn explain(self, error: &str) -> Outcome {
        let cause = match self {
            Self::StaticRuntime => {
                "the subject links the CUDA runtime statically, which cannot run on the mock".into()
            }
            Self::NotModelled(call) => format!("the mock does not model {call}"),
        };
        Outcome::Broken(format!(
            "{cause} ({error}); check it on a GPU with --backend cuda"
        ))
    }
}

/// What the mock recorded during one step.
#[derive(Default)]
pub(super) struct StepRecords {
    /// Errors only.
    pub(super) violations: Vec<Finding>,
    pub(super) limitation: Option<Limitation>,
}

pub(super) struct Worker {
    /// `None` once it has ended.
    pub(super) process: Option<AdapterProcess>,
    pub(super) mock: Option<DropIn>,
    pub(super) devices: u32,
    /// A static runtime keeps its error, and gives it to later calls that never reach the mock.
    met_static_runtime: bool,
    /// How often each symbol had been answered with not-supported, when last asked.
    refusals: BTreeMap<&'static str, u64>,
}

impl Worker {
    pub(super) fn new(on_mock: bool, devices: u32) -> Result<Self, Error> {
        let mock = on_mock.then(|| DropIn::new(devices)).transpose();
        Ok(Self {
            process: None,
            mock: mock.map_err(Error::new)?,
            devices,
            met_static_runtime: false,
            refusals: BTreeMap::new(),
        })
    }

    /// What the mock has recorded since it was last asked.
    pub(super) fn take_records(&mut self) -> Result<StepRecords, Outcome> {
        let Some(mock) = &self.mock else {
            return Ok(StepRecords::default());
        };
        let taken = mock.take_new().transpose();
        let records = taken.unwrap_or_else(|| mock.records());
        let records = records.map_err(|error| Outcome::Broken(error.to_string()))?;
        self.met_static_runtime |= !records.static_runtimes.is_empty();
        let refused = self.newly_refused(&records);
        if let Some(cause) = records.panics.first() {
            let cause = format!("the mock failed, which is a bug in ctxcheck: {cause}");
            return Err(Outcome::Broken(cause));
        }
        if records.lost > 0 {
            let cause = "the mock could not write down what it saw; is the disk of TMPDIR full?";
            return Err(Outcome::Broken(cause.into()));
        }
        let findings = records
            .violations
            .iter()
            .map(|one| Finding::from(&one.violation));
        Ok(StepRecords {
            violations: findings.filter(Finding::is_error).collect(),
            limitation: match self.met_static_runtime {
                true => Some(Limitation::StaticRuntime),
                false => refused.map(Limitation::NotModelled),
            },
        })
    }

    /// A call that has been answered with not-supported since the last time.
    fn newly_refused(&mut self, records: &Records) -> Option<&'static str> {
        let mut refused = None;
        for usage in records.usage.iter().filter(|usage| usage.refusals > 0) {
            let before = self.refusals.insert(usage.symbol.name, usage.refusals);
            if before != Some(usage.refusals) && usage.symbol.call() != EXPORT_TABLE {
                refused.get_or_insert(usage.symbol.call());
            }
        }
        refused
    }
}
