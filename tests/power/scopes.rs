//! A small library of device and stream scopes, into which one bug at a time is built.
//! With none, it is the fixed version of each.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, ThreadId};

use ctxcheck::Check;
use ctxcheck::driver::{ContextHandle, Device, Driver, DriverError, StreamHandle};
use ctxcheck::subject::{self, Body, Error, Result, Subject, Target, Work};

use crate::parts::{Called, Context, Stream, lock, retry};
use crate::verdict::assert_clean;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bug {
    /// A scope goes back to the enclosing scope's device, or to device 0, not to what it found.
    RestoresFromItsOwnList,
    /// A scope remembers the device's number, not the context.
    RemembersTheNumber,
    /// Starting on a device binds its context, before the scope has saved what it found.
    StartBindsFirst,
    /// A thread has one current stream, whatever its device.
    OneStreamForAllDevices,
    /// There is one set of current streams for all threads.
    OneStateForAllThreads,
    /// The getter gives the stream that any thread last chose.
    GetterReadsAGlobal,
    /// A stream has one slot for what its scope saved, and refuses a second.
    OneSlotInTheStream,
    /// A scope that is left by an error keeps its stream current.
    ErrorKeepsTheStream,
    /// A stream goes with the user's last reference, even if a thread has it current.
    CurrentStreamIsNotHeld,
    /// Shutting down releases device 0, whether or not it was retained.
    ReleasesWhatItNeverRetained,
}

/// The current stream of each context.
type Chosen = HashMap<Option<ContextHandle>, Stream>;

#[derive(Clone, Default)]
struct ThreadState {
    chosen: Chosen,
    innermost_scope: Option<ContextHandle>,
}

struct UsersStream {
    stream: Stream,
    is_entered: AtomicBool,
}

pub struct Scopes {
    pub driver: Arc<dyn Driver>,
    bug: Option<Bug>,
    primaries: Mutex<BTreeMap<Device, ContextHandle>>,
    threads: Mutex<HashMap<Option<ThreadId>, ThreadState>>,
    last_chosen: Mutex<HashMap<ContextHandle, StreamHandle>>,
    reported: Mutex<Option<DriverError>>,
}

pub fn with_bug(bug: Bug) -> Check {
    Check::new(&format!("{bug:?}"), move |driver| {
        Scopes::start(driver, Some(bug))
    })
}

#[test]
fn with_no_bug_the_library_draws_nothing() {
    assert_clean(Check::new("fixed", Scopes::fixed));
}

impl Scopes {
    pub fn fixed(driver: Arc<dyn Driver>) -> Result<Self> {
        Self::start(driver, None)
    }

    fn start(driver: Arc<dyn Driver>, bug: Option<Bug>) -> Result<Self> {
        driver.init()?;
        Ok(Self {
            driver,
            bug,
            primaries: Mutex::default(),
            threads: Mutex::default(),
            last_chosen: Mutex::default(),
            reported: Mutex::default(),
        })
    }

    fn has(&self, bug: Bug) -> bool {
        self.bug == Some(bug)
    }

    pub fn context(&self, handle: ContextHandle) -> Context {
        let driver = self.driver.clone();
        Context { driver, handle }
    }

    pub fn primary(&self, device: Device) -> Called<Context> {
        let mut primaries = lock(&self.primaries);
        let handle = match primaries.get(&device) {
            Some(&handle) => handle,
            None => self.driver.retain_primary(device)?,
        };
        primaries.insert(device, handle);
        Ok(self.context(handle))
    }

    fn on_thread<T>(&self, act: impl FnOnce(&mut ThreadState) -> T) -> T {
        let thread = (!self.has(Bug::OneStateForAllThreads)).then(|| thread::current().id());
        act(lock(&self.threads).entry(thread).or_default())
    }

    fn key(&self, context: ContextHandle) -> Option<ContextHandle> {
        (!self.has(Bug::OneStreamForAllDevices)).then_some(context)
    }

    fn stream_in(&self, context: ContextHandle) -> Stream {
        let chosen = self.on_thread(|state| state.chosen.get(&self.key(context)).cloned());
        chosen.unwrap_or_else(|| self.context(context).default_stream())
    }

    /// The current stream, on a thread that has a context.
    pub fn current(&self) -> Result<Stream> {
        let context = self.driver.current_context()?;
        Ok(self.stream_in(context.ok_or(Error::Failed("no context".into()))?))
    }

    fn resolve<'a>(&self, target: Target<'a>) -> Result<(Context, Option<&'a UsersStream>)> {
        match target {
            Target::Device(device) => Ok((self.primary(device)?, None)),
            Target::Stream(stream) => {
                let users = stream.get::<UsersStream>()?;
                Ok((users.stream.context.clone(), Some(users)))
            }
            _ => Err(Error::Unsupported),
        }
    }

    fn choose(&self, context: &Context, users: Option<&UsersStream>) -> Result {
        self.driver.set_context(Some(context.handle))?;
        if let Some(mut stream) = users.map(|users| users.stream.clone()) {
            if self.has(Bug::CurrentStreamIsNotHeld) {
                stream.owner = None;
            }
            lock(&self.last_chosen).insert(context.handle, stream.handle);
            self.on_thread(|state| state.chosen.insert(self.key(context.handle), stream));
        }
        Ok(())
    }

    fn context_to_restore(&self) -> Called<Option<ContextHandle>> {
        let Some(found) = self.driver.current_context()? else {
            return Ok(None);
        };
        Ok(Some(match self.bug {
            Some(Bug::RestoresFromItsOwnList) => {
                match self.on_thread(|state| state.innermost_scope) {
                    Some(enclosing) => enclosing,
                    None => self.primary(Device(0))?.handle,
                }
            }
            Some(Bug::RemembersTheNumber) => self.primary(self.driver.current_device()?)?.handle,
            _ => found,
        }))
    }
}

struct Guard<'a> {
    scopes: &'a Scopes,
    entered: Option<&'a UsersStream>,
    context: Option<ContextHandle>,
    state: Option<ThreadState>,
}

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        if let Some(users) = self.entered {
            users.is_entered.store(false, Ordering::Relaxed);
        }
        if let Some(saved) = self.state.take() {
            self.scopes.on_thread(|state| *state = saved);
        }
        *lock(&self.scopes.reported) = self.scopes.driver.set_context(self.context).err();
    }
}

impl Drop for Scopes {
    fn drop(&mut self) {
        lock(&self.threads).clear();
        let mut devices: Vec<_> = lock(&self.primaries).keys().copied().collect();
        if self.has(Bug::ReleasesWhatItNeverRetained) && !devices.contains(&Device(0)) {
            devices.push(Device(0));
        }
        for device in devices {
            let _ = self.driver.release_primary(device);
        }
    }
}

pub fn hand_out(stream: Stream) -> subject::Stream {
    let is_entered = AtomicBool::new(false);
    subject::Stream::new(stream.handle, UsersStream { stream, is_entered })
}

impl Subject for Scopes {
    fn make_stream(&self, device: Device) -> Result<subject::Stream> {
        Ok(hand_out(self.primary(device)?.stream()?))
    }

    fn use_(&self, target: Target<'_>) -> Result {
        let (context, stream) = self.resolve(target)?;
        self.choose(&context, stream)
    }

    fn with(&self, target: Target<'_>, body: Body<'_>) -> Result {
        let is_first_use = lock(&self.primaries).is_empty();
        let (context, entered) = self.resolve(target)?;
        if self.has(Bug::StartBindsFirst) && is_first_use {
            retry(|| self.driver.set_context(Some(context.handle)))?;
        }
        if self.has(Bug::OneSlotInTheStream)
            && entered.is_some_and(|users| users.is_entered.load(Ordering::Relaxed))
        {
            return Err(Error::Failed("the stream has already been entered".into()));
        }
        let (found, state) = (
            self.context_to_restore()?,
            self.on_thread(|state| state.clone()),
        );
        self.choose(&context, entered)?;
        self.on_thread(|state| state.innermost_scope = Some(context.handle));
        if let Some(users) = entered {
            users.is_entered.store(true, Ordering::Relaxed);
        }
        let mut guard = Guard {
            scopes: self,
            entered,
            context: found,
            state: Some(state),
        };
        let result = body.run();
        guard
            .state
            .take_if(|_| self.has(Bug::ErrorKeepsTheStream) && result.is_err());
        result
    }

    fn current_stream(&self) -> Result<Option<StreamHandle>> {
        Ok(self.driver.current_context()?.map(|context| {
            let global = lock(&self.last_chosen).get(&context).copied();
            let global = global.filter(|_| self.has(Bug::GetterReadsAGlobal));
            global.unwrap_or_else(|| self.stream_in(context).handle)
        }))
    }

    fn current_device(&self) -> Result<Option<Device>> {
        let context = self.driver.current_context()?;
        Ok(context.map(|_| self.driver.current_device()).transpose()?)
    }

    fn work(&self, work: Work<'_>) -> Result {
        work.launch(self.current()?.handle)
    }

    fn take_reported_error(&self) -> Option<String> {
        lock(&self.reported).take().map(|error| error.to_string())
    }
}
