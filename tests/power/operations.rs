//! A subject whose scopes are right, and whose own operations are what is under test.

use ctxcheck::Check;
use ctxcheck::driver::{Device, StreamHandle};
use ctxcheck::finding::Kind;
use ctxcheck::subject::{Body, Object, Operation, Result, Stream, Subject, Target};

use crate::scopes::Scopes;
use crate::verdict::{assert_clean, assert_finds};

/// One `call` step.
pub struct CallStep<'a> {
    pub scopes: &'a Scopes,
    /// All that tells a fix from its bug.
    pub fixed: bool,
    pub operation: &'a str,
    pub arguments: &'a [&'a Object],
}

pub type Made = Result<Option<Object>>;

pub fn made(value: impl Send + Sync + 'static) -> Made {
    Ok(Some(Object::new((), value)))
}

pub trait Operations: Default + Send + Sync + 'static {
    fn list() -> Vec<Operation>;

    fn call(&self, call: CallStep<'_>) -> Made;

    fn settle(&self) {}

    fn check(fixed: bool) -> Check {
        Check::new(std::any::type_name::<Self>(), move |driver| {
            let (operations, scopes) = (Self::default(), Scopes::fixed(driver)?);
            Ok(Library {
                operations,
                scopes,
                fixed,
            })
        })
    }

    /// The bug draws this kind, and its fix draws nothing.
    #[track_caller]
    fn assert_caught(kind: Kind) {
        assert_finds(Self::check(false), kind);
        assert_clean(Self::check(true));
    }
}

struct Library<O> {
    /// Dropped first, while its contexts are still retained.
    operations: O,
    scopes: Scopes,
    fixed: bool,
}

impl<O: Operations> Subject for Library<O> {
    fn make_stream(&self, device: Device) -> Result<Stream> {
        self.scopes.make_stream(device)
    }

    fn use_(&self, target: Target<'_>) -> Result {
        self.scopes.use_(target)
    }

    fn with(&self, target: Target<'_>, body: Body<'_>) -> Result {
        self.scopes.with(target, body)
    }

    fn current_stream(&self) -> Result<Option<StreamHandle>> {
        self.scopes.current_stream()
    }

    fn operations(&self) -> Vec<Operation> {
        O::list()
    }

    fn call(&self, operation: &str, arguments: &[&Object]) -> Made {
        let (scopes, fixed) = (&self.scopes, self.fixed);
        self.operations.call(CallStep {
            scopes,
            fixed,
            operation,
            arguments,
        })
    }

    fn settle(&self) {
        self.operations.settle();
    }

    fn take_reported_error(&self) -> Option<String> {
        self.scopes.take_reported_error()
    }
}
