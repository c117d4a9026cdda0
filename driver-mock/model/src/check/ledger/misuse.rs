//! Reports what is wrong with the current call.

use std::sync::Arc;

use super::{Ended, Ledger, MAX_ENDED};
use crate::check::{Access, CallSite, Misuse, MisuseKind, Object};

impl Ledger {
    /// Reports the current call, as in "cuMemFree `did`".
    fn blame(&self, kind: MisuseKind, object: Option<&Object>, did: impl std::fmt::Display) {
        self.report(Misuse::new(
            kind,
            &self.call,
            object,
            format!("{} {did}", self.call.name_or_default()),
        ));
    }

    fn blame_for_ended(
        &self,
        kind: MisuseKind,
        verb: &str,
        Ended {
            object,
            with_context,
        }: &Ended,
    ) {
        let (kind, after) = match (with_context, object.name.what.is_memory()) {
            (true, _) if kind != MisuseKind::PossibleUseAfterFree => {
                (MisuseKind::UseAfterDestroy, "its context was destroyed")
            }
            (_, true) => (kind, "it was freed"),
            (_, false) => (kind, "it was destroyed"),
        };
        self.blame(
            kind,
            Some(object),
            format_args!("{verb} {} after {after}", object.name),
        );
    }

    /// The current call was given a handle that was valid once.
    pub fn stale_handle(&self, handle: u64) {
        match self
            .ended
            .iter()
            .rfind(|ended| ended.object.name.handle == handle)
        {
            Some(ended) => self.blame_for_ended(MisuseKind::UseAfterDestroy, "uses", ended),
            None => self.blame(
                MisuseKind::UseAfterDestroy,
                None,
                "uses a handle after its object was destroyed",
            ),
        }
    }

    /// The current call would access `address`, which is in no live allocation.
    pub fn stale_address(&self, address: u64, certain: bool) {
        match self.find_freed(address) {
            Some(ended) if certain => self.blame_for_ended(MisuseKind::UseAfterFree, "uses", ended),
            Some(ended) => self.blame_for_ended(MisuseKind::PossibleUseAfterFree, "may use", ended),
            None => {}
        }
    }

    pub(in crate::check) fn used_after_free_node(&self, access: &Access, object: &Object) {
        let (kind, verb) = match access.certain {
            true => (MisuseKind::UseAfterFree, "uses"),
            false => (MisuseKind::PossibleUseAfterFree, "may use"),
        };
        let call = access.call.name_or_default();
        let summary = format!("{call} {verb} {} after its graph has freed it", object.name);
        self.report(Misuse::new(kind, &access.call, Some(object), summary));
    }

    /// The current call would free `address`, at which no live allocation starts.
    pub fn stale_free(&self, address: u64) {
        let found = self.find_freed(address);
        if let Some(ended) = found.filter(|ended| ended.object.name.handle == address) {
            self.blame_for_ended(MisuseKind::DoubleFree, "frees", ended);
        }
    }

    /// The host has faulted on `address`, which is a device's.
    pub fn host_dereferenced(&self, address: u64, writes: bool) {
        let Some(object) = self.memory_near(address, u64::MAX) else {
            return;
        };
        let verb = if writes { "writes" } else { "reads" };
        let summary = format!(
            "the host {verb} through a pointer to {}, which only a device can reach",
            object.name
        );
        self.report(Misuse::new(
            MisuseKind::IllegalAddress,
            &self.call,
            Some(object),
            summary,
        ));
    }

    /// The current call would access reserved addresses that have no memory for it.
    pub fn unmapped(&self, address: u64) {
        if let Some(object) = self.memory_near(address, 0) {
            let did = format_args!(
                "uses a part of {} that is not mapped with access",
                object.name
            );
            self.blame(MisuseKind::IllegalAddress, Some(object), did);
        }
    }

    /// There were too many of `what` to remember. Says so once.
    pub fn forgot(&mut self, what: &'static str) {
        if !self.forgotten.contains(&what) {
            self.forgotten.push(what);
            let summary = format!("there were too many {what}, so the oldest were forgotten");
            self.report(Misuse::new(
                MisuseKind::Forgotten,
                &self.call,
                None,
                summary,
            ));
        }
    }

    /// A kernel was given a device address that is in no live allocation.
    pub fn may_have_forgotten_free(&mut self, address: u64) {
        if self.freed.len() == MAX_ENDED && self.find_freed(address).is_none() {
            self.forgot("freed allocations");
        }
    }

    pub fn unmatched_release(&self, device: u64) {
        let did =
            format_args!("releases the primary context of gpu{device}, which nobody has retained");
        self.blame(MisuseKind::UnmatchedRelease, None, did);
    }

    /// The current call uses `what`, which `owner` owns, with a stream of the context `other`.
    pub fn wrong_context(&self, what: &str, handle: u64, owner: u64, other: u64) {
        let object = |handle| self.handles.get(&handle).map(|live| &live.object);
        let name =
            |context| object(context).map_or("a context".into(), |object| object.name.to_string());
        let did = format_args!(
            "uses {what} of {} with a stream of {}",
            name(owner),
            name(other)
        );
        self.blame(MisuseKind::WrongContext, object(handle), did);
    }

    pub fn call_failed(&self, error: &str) {
        self.blame(
            MisuseKind::DriverError,
            None,
            format_args!("returned {error}"),
        );
    }

    pub fn no_context(&self) {
        self.blame(
            MisuseKind::NoContext,
            None,
            "fails, as its thread has no current context",
        );
    }

    /// The current call invalidates the capture that `began` started.
    pub fn broke_capture(&self, began: &CallSite) {
        let summary = format!(
            "{} invalidates a stream capture",
            self.call.name_or_default()
        );
        self.report(Misuse {
            began: Some(began.clone()),
            ..Misuse::new(MisuseKind::BrokenCapture, &self.call, None, summary)
        });
    }

    /// The current call launches `kernel`, which `does` something wrong.
    pub fn blame_kernel(
        &self,
        kind: MisuseKind,
        kernel: &Arc<str>,
        object: Option<&Object>,
        does: String,
    ) {
        self.report(Misuse {
            kernel: Some(Arc::clone(kernel)),
            ..Misuse::new(kind, &self.call, object, does)
        });
    }

    /// The current call queues work on `device`, outside its thread's capture on `capturing`.
    pub fn uncaptured_work(&self, device: u64, capturing: u64) {
        let did = format_args!(
            "queues work on gpu{device}, outside the capture that its thread began on gpu{capturing}"
        );
        self.blame(MisuseKind::UncapturedWork, None, did);
    }

    pub fn failed_after_fork(&self) {
        let starter = self.started_by.name_or_default();
        let did =
            format_args!("fails, as the process was forked after {starter} had started the driver");
        self.blame(MisuseKind::ForkAfterInit, None, did);
    }
}
