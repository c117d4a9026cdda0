//! Memory and events that processes share. Each process has a model of its own, so what they share
//! lies in files that both map. The rules are measured.

use std::fs::File;
use std::sync::Arc;

use crate::buffer::{PIECE, pieces};
use crate::event::Record;
use crate::memory::{LARGE_PAGE, Owner, Purpose};
use crate::queue::{After, Work};
use crate::stream_memory::Kind;
use crate::{
    Allocation, Buffer, Context, Event, FileName, Map, MemOp, MemoryKind, Model, Result, Status,
    ThreadId, Wait, require,
};

const MEMORY: u64 = u64::from_le_bytes(*b"ctxc mem");
const EVENT: u64 = u64::from_le_bytes(*b"ctxc evt");
const LAZY_PEER_ACCESS: u32 = 1;
/// An event is two counts: of its records, and of those that have happened.
const EVENT_SIZE: u64 = 16;
/// Events share a file, as PyTorch makes one for each tensor and descriptors are few.
const EVENT_FILE_SIZE: u64 = 1 << 16;

/// A `CUipcMemHandle` or a `CUipcEventHandle`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct IpcHandle {
    kind: u64,
    process: u64,
    file: FileName,
    /// The size of the memory, or where the event lies in its file.
    extent: u64,
    /// The device's place in the machine.
    slot: u64,
    /// The id of the allocation.
    id: u64,
}

#[derive(Default)]
pub(crate) struct Ipc {
    /// By the address of the allocation.
    pub exported: Map<u64, Exported>,
    /// With how often each is open.
    opened: Map<(IpcHandle, Context), (Allocation, u32)>,
    /// The file for new events, and how much of it is used.
    events: Option<(Arc<EventFile>, u64)>,
}

pub(crate) struct Exported {
    handle: IpcHandle,
    _file: File,
    /// A hook may still have addresses of these.
    _earlier_bytes: Arc<dyn Buffer>,
}

struct EventFile {
    bytes: Arc<dyn Buffer>,
    /// None if it is another process's.
    own: Option<(File, FileName)>,
}

pub(crate) struct SharedEvent {
    file: Arc<EventFile>,
    offset: u64,
    /// The number of this process's latest record.
    own_record: u64,
}

impl SharedEvent {
    fn records(&self) -> u64 {
        let mut count = [0; 8];
        _ = self.file.bytes.read(self.offset, &mut count);
        u64::from_le_bytes(count)
    }

    fn on_happened(&self, kind: Kind, value: u64) -> MemOp {
        MemOp {
            kind,
            address: self.offset + 8,
            size: 8,
            value,
        }
    }

    /// The wait for its latest record, if another process made that.
    fn their_record(&self) -> Option<MemOp> {
        let latest = self.records();
        (latest != self.own_record).then(|| self.on_happened(Kind::AtLeast, latest))
    }
}

impl IpcHandle {
    fn new(kind: u64, file: FileName, extent: u64) -> Self {
        let process = std::process::id().into();
        Self {
            kind,
            process,
            file,
            extent,
            slot: 0,
            id: 0,
        }
    }
}

impl Model {
    fn attached(&mut self, base: u64, size: u64, file: &File) -> Result<Arc<dyn Buffer>> {
        let bytes = self.backing.reserve(base, size)?;
        bytes.attach(base, size, Some(file)).map(|()| bytes)
    }

    fn open_handle(&mut self, handle: &IpcHandle, if_gone: Status) -> Result<File> {
        require(
            handle.process != u64::from(std::process::id()),
            Status::INVALID_CONTEXT,
        )?;
        self.backing.open_file(handle.file).ok_or(if_gone)
    }

    /// `cuIpcGetMemHandle`. The bytes move into a file, so it gives none while work is using them.
    pub fn ipc_memory_handle(
        &mut self,
        thread: ThreadId,
        address: u64,
    ) -> Result<Option<IpcHandle>> {
        self.context_in_use(thread)?;
        let Allocation {
            base,
            size,
            kind,
            device,
            id,
            purpose,
            ..
        } = self.pointer_attributes(address)?;
        require(
            kind == MemoryKind::Device && purpose == Purpose::Program,
            Status::INVALID_VALUE,
        )?;
        if let Some(exported) = self.ipc.exported.get(&base) {
            return Ok(Some(exported.handle));
        }
        if Arc::strong_count(&self.memory.blocks[&base].bytes) > 1 {
            return Ok(None);
        }
        let (file, name) = self
            .backing
            .create_file(size.next_multiple_of(LARGE_PAGE))?;
        let shared = self.attached(base, size, &file)?;
        let block = self.memory.block_mut(base).expect("it is live");
        let (mut piece, zeros) = (vec![0; PIECE as usize], vec![0; PIECE as usize]);
        for (start, len) in pieces(size) {
            if block.bytes.read(base + start, &mut piece[..len]) && piece[..len] != zeros[..len] {
                shared.write(base + start, &piece[..len]);
            }
        }
        let earlier = std::mem::replace(&mut block.bytes, shared);
        self.memory.releases += 1;
        let slot = self.device(device)?.slot as u64;
        let handle = IpcHandle {
            slot,
            id,
            ..IpcHandle::new(MEMORY, name, size)
        };
        self.ipc.exported.insert(
            base,
            Exported {
                handle,
                _file: file,
                _earlier_bytes: earlier,
            },
        );
        Ok(Some(handle))
    }

    /// `cuIpcOpenMemHandle`. A context has one address for a handle, however often it opens that.
    pub fn ipc_open_memory(
        &mut self,
        thread: ThreadId,
        handle: IpcHandle,
        flags: u32,
    ) -> Result<u64> {
        let context = self.context_in_use(thread)?;
        require(
            flags == LAZY_PEER_ACCESS && handle.kind == MEMORY,
            Status::INVALID_VALUE,
        )?;
        if let Some(&(known, count)) = self.ipc.opened.get(&(handle, context))
            && self.allocation_at(known.base) == Some(known)
        {
            self.ipc
                .opened
                .insert((handle, context), (known, count + 1));
            return Ok(known.base);
        }
        let (file, size) = (
            self.open_handle(&handle, Status::INVALID_HANDLE)?,
            handle.extent,
        );
        let owner = Owner {
            context: Some(context),
            device: self
                .device_in_slot(handle.slot)
                .unwrap_or(self.contexts[context].device),
            purpose: Purpose::Imported,
        };
        let base = self.memory.reserve(size).ok_or(Status::OUT_OF_MEMORY)?;
        let bytes = self.attached(base, size, &file)?;
        let allocation = self.add_block(owner, MemoryKind::Device, base..base + size, 0, bytes);
        self.ipc.opened.insert((handle, context), (allocation, 1));
        Ok(base)
    }

    /// `cuIpcCloseMemHandle`. The last one waits like a free.
    pub fn ipc_close_memory(&mut self, thread: ThreadId, address: u64) -> Result<Wait> {
        self.context_in_use(thread)?;
        let allocation = self.allocation_at(address).filter(|it| it.base == address);
        let found = self
            .ipc
            .opened
            .iter_mut()
            .find(|(_, it)| Some(it.0) == allocation);
        let Some((&key, (allocation, count))) = found else {
            self.checker.ledger.stale_free(address);
            return Err(Status::INVALID_VALUE);
        };
        *count -= 1;
        if *count > 0 {
            return Ok(Wait::NONE);
        }
        let allocation = *allocation;
        self.ipc.opened.remove(&key);
        Ok(self.free_now(thread, allocation))
    }

    /// `cuIpcGetEventHandle`.
    pub fn ipc_event_handle(&mut self, event: Event) -> Result<IpcHandle> {
        require(event != Event::NULL, Status::INVALID_VALUE)?;
        let state = self.event(event)?;
        require(
            state.flags & Event::INTERPROCESS != 0,
            Status::INVALID_HANDLE,
        )?;
        if state.shared.is_none() {
            self.events[event].shared = Some(self.new_shared_event()?);
            self.publish_record(event);
        }
        let shared = self.events[event]
            .shared
            .as_ref()
            .expect("it was just made");
        let (_, name) = shared.file.own.as_ref().ok_or(Status::INVALID_HANDLE)?;
        Ok(IpcHandle::new(EVENT, *name, shared.offset))
    }

    fn new_shared_event(&mut self) -> Result<SharedEvent> {
        let (file, offset) = match self
            .ipc
            .events
            .take()
            .filter(|(_, used)| *used < EVENT_FILE_SIZE)
        {
            Some(current) => current,
            None => {
                let own = self.backing.create_file(EVENT_FILE_SIZE)?;
                let bytes = self.attached(0, EVENT_FILE_SIZE, &own.0)?;
                (
                    Arc::new(EventFile {
                        bytes,
                        own: Some(own),
                    }),
                    0,
                )
            }
        };
        self.ipc.events = Some((Arc::clone(&file), offset + EVENT_SIZE));
        Ok(SharedEvent {
            file,
            offset,
            own_record: 0,
        })
    }

    /// `cuIpcOpenEventHandle`.
    pub fn ipc_open_event(&mut self, thread: ThreadId, handle: IpcHandle) -> Result<Event> {
        self.context_in_use(thread)?;
        let is_event = handle.kind == EVENT && handle.extent <= EVENT_FILE_SIZE - EVENT_SIZE;
        require(is_event, Status::MAP_FAILED)?;
        let file = self.open_handle(&handle, Status::MAP_FAILED)?;
        let bytes = self.attached(0, EVENT_FILE_SIZE, &file)?;
        let event = self.event_create(thread, Event::INTERPROCESS | Event::DISABLE_TIMING)?;
        self.events[event].shared = Some(SharedEvent {
            file: Arc::new(EventFile { bytes, own: None }),
            offset: handle.extent,
            own_record: 0,
        });
        Ok(event)
    }

    /// Tells other processes of an event's latest record, now and when it has happened. They may
    /// pass that on to this one, in any way.
    pub(crate) fn publish_record(&mut self, event: Event) {
        let Some(state) = self.events.get_mut(event) else {
            return;
        };
        let (Some(shared), Record::Queued(op, ..)) = (&mut state.shared, &state.record) else {
            return;
        };
        shared.own_record = shared.records() + 1;
        let (op, bytes) = (*op, Arc::clone(&shared.file.bytes));
        bytes.write(shared.offset, &shared.own_record.to_le_bytes());
        let raise = Work::Value(
            shared.on_happened(Kind::Raise, shared.own_record),
            Some(bytes),
        );
        let blocker = Some(op).filter(|op| !self.is_finished(*op));
        self.schedule_aside(raise, blocker.as_slice());
        self.may_become_known(After::Event(event));
    }

    /// None unless another process made the event's latest record.
    pub(crate) fn await_other_process(&mut self, event: Event) -> Option<After> {
        let shared = self.events[event].shared.as_ref()?;
        let wait = Work::Value(shared.their_record()?, Some(Arc::clone(&shared.file.bytes)));
        Some(After::Op(self.schedule_aside(wait, &[])))
    }

    /// Likewise.
    pub(crate) fn query_other_process(&self, event: Event) -> Option<Result<()>> {
        let shared = self.events[event].shared.as_ref()?;
        let has_happened = shared.their_record()?.is_met_in(&*shared.file.bytes);
        Some(require(has_happened, Status::NOT_READY))
    }
}
