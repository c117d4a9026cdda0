//! The subject of one program, and the objects that the program has named.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use crate::driver::{ContextHandle, StreamHandle};
use crate::program::{Gpu, Name};
use crate::subject::{self, Error, Subject};
use crate::sync::lock;

/// The subject's side of a named object.
pub(super) enum SubjectObject {
    Stream(subject::Stream),
    Context(subject::Context),
    Object(subject::Object),
}

impl SubjectObject {
    pub(super) fn stream(&self) -> subject::Result<&subject::Stream> {
        match self {
            Self::Stream(stream) => Ok(stream),
            _ => Err(Error::Unsupported),
        }
    }
}

/// Foreign code's side of a named object.
#[derive(Clone, Copy)]
pub(super) enum ForeignObject {
    Stream(StreamHandle),
    Context(ContextHandle),
}

#[derive(Default)]
pub(super) struct Table {
    pub(super) subject: Option<Arc<dyn Subject>>,
    pub(super) held: BTreeMap<Name, Arc<SubjectObject>>,
    pub(super) raw: BTreeMap<Name, ForeignObject>,
    pub(super) primaries: BTreeMap<Gpu, ContextHandle>,
    pub(super) green: Vec<ContextHandle>,
    /// Names in the order of their making, to drop them in reverse.
    pub(super) order: Vec<Name>,
}

/// The lock is never held while the subject's code runs.
#[derive(Default)]
pub(super) struct Objects(Mutex<Table>);

impl Objects {
    pub(super) fn table(&self) -> MutexGuard<'_, Table> {
        lock(&self.0)
    }

    pub(super) fn subject(&self) -> subject::Result<Arc<dyn Subject>> {
        self.table().subject.clone().ok_or(Error::Unsupported)
    }

    /// A foreign object that the subject could not adopt has no side of the subject's.
    pub(super) fn held(&self, name: Name) -> subject::Result<Arc<SubjectObject>> {
        self.table()
            .held
            .get(&name)
            .cloned()
            .ok_or(Error::Unsupported)
    }

    pub(super) fn keep(&self, name: Name, held: SubjectObject) {
        let mut table = self.table();
        table.held.insert(name, Arc::new(held));
        table.order.push(name);
    }
}
