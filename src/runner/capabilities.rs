//! What differs between runners, for the judge and the search to go by.

#[derive(Clone, Copy, Debug)]
pub(crate) struct Capabilities {
    /// A chosen driver call can be made to fail.
    pub(crate) injects_faults: bool,
    /// Two steps can be taken at once, switching at their driver calls.
    pub(crate) overlaps: bool,
    /// A scope can be made, kept and entered again. A Rust guard is used up by its one scope.
    pub(crate) has_scope_objects: bool,
    /// A program goes on after an error in the thread's state, so that one bug hides no other.
    pub(crate) continues_after_error: bool,
    /// The `end`s and `pop`s that the judge adds to a program are judged too. Where findings become
    /// scripts they are not, as a script has no line for them.
    pub(crate) judges_implicit_ends: bool,
    /// Setters, device scopes and stream scopes are separate code, with separate findings.
    pub(crate) qualifies_operations: bool,
    /// Each program is costly, so a search runs few and shrinking must save attempts.
    pub(crate) has_costly_programs: bool,
}

impl Capabilities {
    pub(super) const IN_PROCESS: Self = Self {
        injects_faults: true,
        overlaps: true,
        has_scope_objects: false,
        continues_after_error: false,
        judges_implicit_ends: true,
        qualifies_operations: false,
        has_costly_programs: false,
    };

    pub(super) const SUBPROCESS: Self = Self {
        injects_faults: false,
        overlaps: false,
        has_scope_objects: true,
        continues_after_error: true,
        judges_implicit_ends: false,
        qualifies_operations: true,
        has_costly_programs: true,
    };
}
