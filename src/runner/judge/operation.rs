//! A finding's `operation`: the kind of step to blame, and perhaps a qualifier after a space.

use crate::finding::Finding;
use crate::program::{Action, Exit};

pub(super) fn operation_of(action: &Action) -> String {
    match action {
        Action::Call { operation, .. } => operation.to_string(),
        other => other.kind().into(),
    }
}

/// The operation of a finding that blames the end of a scope.
pub(crate) struct EndOperation<'a> {
    pub(crate) exit: Exit,
    /// Empty, or with its leading space.
    qualifier: &'a str,
}

impl<'a> EndOperation<'a> {
    pub(crate) fn of(finding: &'a Finding) -> Option<Self> {
        let operation = finding.operation.as_deref()?;
        // The plain kind is last, as the others start with it.
        let mut exits = [Exit::Error, Exit::Panic, Exit::Normal].into_iter();
        exits.find_map(|exit| {
            let qualifier = operation.strip_prefix(Action::End(exit).kind())?;
            (qualifier.is_empty() || qualifier.starts_with(' ')).then_some(Self { exit, qualifier })
        })
    }

    /// The operation of the same scope, when it is left normally.
    pub(crate) fn with_normal_exit(&self) -> String {
        format!("{}{}", Action::End(Exit::Normal).kind(), self.qualifier)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::finding::Kind;

    #[test]
    fn an_operation_of_the_subjects_is_no_end_whatever_its_name() {
        let read = |operation: &str| {
            let mut finding = Finding::new(Kind::ContextChanged, "");
            finding.operation = Some(operation.into());
            EndOperation::of(&finding).map(|end| (end.exit, end.with_normal_exit()))
        };
        assert_eq!(read("end"), Some((Exit::Normal, "end".into())));
        assert_eq!(
            read("end by panic stream-scope"),
            Some((Exit::Panic, "end stream-scope".into()))
        );
        assert_eq!(read("end-capture"), None);
    }
}
