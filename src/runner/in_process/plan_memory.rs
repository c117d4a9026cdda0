//! The device memory in which a plan's operations do real work, one byte for each thing.
//!
//! An operation copies each buffer that it reads to a byte of its own, and its own number to each
//! buffer that it writes. Copies need no peer access, so one allocation serves every device.

use super::recorder::Recorder;
use crate::driver::{Address, ContextHandle, Device, Driver, DriverError, StreamHandle};
use crate::program::{Name, Op, Verb};
use crate::runner::seen::SeenStream;

type Result<T = ()> = std::result::Result<T, DriverError>;

/// One byte to copy, by its places in the memory.
#[derive(Clone, Copy)]
struct ByteCopy {
    to: usize,
    from: usize,
}

pub(super) struct PlanMemory<'a> {
    driver: &'a Recorder,
    /// For each run and each operation.
    copies: Vec<Vec<Vec<ByteCopy>>>,
    first_bytes: Vec<u8>,
    /// What has been made so far. A plan that is all on the host needs none of it.
    device: Option<Device>,
    /// For host operations, and for the first and last bytes.
    stream: Option<StreamHandle>,
    memory: Option<Address>,
    busy_contexts: Vec<ContextHandle>,
}

fn lay_out(ops: &[Op], runs: usize) -> (Vec<Vec<Vec<ByteCopy>>>, Vec<u8>) {
    let buffers: Vec<Name> = ops
        .iter()
        .flat_map(|op| op.names(Verb::Reads).chain(op.names(Verb::Writes)))
        .collect();
    let place = |name| buffers.iter().take_while(|&&known| known != name).count();
    let mut bytes = vec![0; buffers.len()];
    let mut add = |byte| {
        bytes.push(byte);
        bytes.len() - 1
    };
    let mut number = 0;
    let mut copies_of = |op: &Op| {
        number += 1;
        let own = add(number);
        // It always copies something, so that it can always be missed.
        let sources = op.names(Verb::Reads).map(place).chain([own]);
        let reads = sources.map(|from| ByteCopy { to: add(0), from });
        let writes = op.names(Verb::Writes).map(|name| ByteCopy {
            to: place(name),
            from: own,
        });
        reads.chain(writes).collect()
    };
    let copies = (0..runs)
        .map(|_| ops.iter().map(&mut copies_of).collect())
        .collect();
    (copies, bytes)
}

impl<'a> PlanMemory<'a> {
    pub(super) fn new(driver: &'a Recorder, ops: &[Op], runs: usize) -> Result<Self> {
        let (copies, first_bytes) = lay_out(ops, runs);
        let mut made = Self {
            driver,
            copies,
            first_bytes,
            device: None,
            stream: None,
            memory: None,
            busy_contexts: Vec::new(),
        };
        let Some(device) = ops.iter().find_map(|op| Some(Device(op.gpu?.0))) else {
            return Ok(made);
        };
        let context = driver.retain_primary(device)?;
        made.device = Some(device);
        driver.push_context(context)?;
        let stream = driver.create_stream(Default::default());
        let memory = driver.allocate(2 * made.first_bytes.len());
        (made.stream, made.memory) = (stream.ok(), memory.ok());
        driver.pop_context()?;
        let source = Address(made.first_bytes.as_ptr() as u64);
        // SAFETY: both sides have this length, and the copy is over before the bytes can go.
        unsafe { driver.copy(memory?, source, made.first_bytes.len(), stream?) }?;
        driver.synchronize_stream(stream?)?;
        Ok(made)
    }

    /// Queues an operation's copies on a stream. The host makes them and waits for them.
    pub(super) fn launch(&mut self, run: usize, op: usize, stream: Option<SeenStream>) -> Result {
        let (Some(memory), Some(own_stream)) = (self.memory, self.stream) else {
            return Ok(());
        };
        let context = stream.and_then(|stream| ContextHandle::from_raw(stream.context?.handle));
        self.busy_contexts
            .extend(context.filter(|it| !self.busy_contexts.contains(it)));
        let handle = stream.map_or(own_stream, |stream| stream.handle);
        let at = |place: usize| Address(memory.0 + place as u64);
        for copy in &self.copies[run][op] {
            // SAFETY: both bytes are in the memory.
            unsafe { self.driver.copy(at(copy.to), at(copy.from), 1, handle) }?;
        }
        stream.map_or_else(|| self.driver.synchronize_stream(own_stream), |_| Ok(()))
    }

    /// Whether the bytes are now what the operations give when taken one by one, as listed.
    pub(super) fn holds_the_right_bytes(&self) -> Result<bool> {
        let (Some(memory), Some(stream)) = (self.memory, self.stream) else {
            return Ok(true);
        };
        let mut seen = vec![0_u8; self.first_bytes.len()];
        // By way of the memory's second half, where a race that is being confirmed can be seen.
        let snapshot = Address(memory.0 + seen.len() as u64);
        for (to, from) in [
            (snapshot, memory),
            (Address(seen.as_mut_ptr() as u64), snapshot),
        ] {
            // SAFETY: as in `new`.
            unsafe { self.driver.copy(to, from, seen.len(), stream) }?;
        }
        self.driver.synchronize_stream(stream)?;
        let mut expected = self.first_bytes.clone();
        for copy in self.copies.iter().flatten().flatten() {
            expected[copy.to] = expected[copy.from];
        }
        Ok(seen == expected)
    }
}

impl Drop for PlanMemory<'_> {
    /// What fails here is cleared away with the rest when the program ends.
    fn drop(&mut self) {
        let driver = self.driver;
        // Freeing waits only for the memory's own context.
        for &context in &self.busy_contexts {
            let is_alive = driver.live_context(context).is_some();
            if is_alive && driver.push_context(context).is_ok() {
                let _ = driver.synchronize_context();
                let _ = driver.pop_context();
            }
        }
        let _ = self.memory.map(|memory| driver.free(memory));
        let _ = self.stream.map(|stream| driver.destroy_stream(stream));
        let _ = self.device.map(|device| driver.release_primary(device));
    }
}
