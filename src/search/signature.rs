//! What makes a finding distinct.

use crate::finding::{Finding, Kind};

/// Its kind, and the operation to blame.
pub(super) type Signature = (Kind, Option<String>);

pub(super) fn signature(finding: &Finding) -> Signature {
    (finding.kind, finding.operation.clone())
}
