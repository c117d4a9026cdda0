//! User objects: a program's own data, kept alive by the graphs that need it.

use std::collections::BTreeMap;

use crate::native::call::Call;
use crate::native::pointers::Out;
use crate::native::process::{BesideModel, MACHINE};
use crate::native::{Result, valid};
use model::{Graph, Model, Status};

/// Who holds a reference: a graph or an executable, by its handle, or the program.
type Holder = u64;
const PROGRAM: Holder = 0;

/// Far from the model's handles.
const FIRST_HANDLE: u64 = 1 << 47;

struct Object {
    destroy: extern "C" fn(usize),
    data: usize,
    references: BTreeMap<Holder, u64>,
}

struct Objects {
    made: u64,
    live: BTreeMap<u64, Object>,
}

static OBJECTS: BesideModel<Objects> = BesideModel::new(Objects {
    made: 0,
    live: BTreeMap::new(),
});

/// Docs: the destructor runs on a thread of the driver's, once no work can still need the data.
fn destroy_unreferenced(model: &Model, objects: &mut Objects) {
    objects.live.retain(|_, object| {
        object.references.retain(|_, count| *count > 0);
        if object.references.is_empty() {
            let (wait, destroy, data) = (model.unfinished_work(), object.destroy, object.data);
            std::thread::spawn(move || {
                MACHINE.finish(wait);
                destroy(data);
            });
        }
        !object.references.is_empty()
    });
}

/// Takes references from one holder, gives them to another, or both.
fn shift(
    model: &Model,
    object: u64,
    count: u32,
    from: Option<Holder>,
    to: Option<Holder>,
) -> Result {
    let objects = &mut *OBJECTS.get(model);
    let object = objects.live.get_mut(&object).filter(|_| count > 0);
    let references = &mut object.ok_or(Status::INVALID_VALUE)?.references;
    if let Some(from) = from {
        let held = references.get(&from).copied().unwrap_or(0);
        let left = held.checked_sub(count.into());
        references.insert(from, left.ok_or(Status::INVALID_VALUE)?);
    }
    if let Some(to) = to {
        *references.entry(to).or_default() += u64::from(count);
    }
    destroy_unreferenced(model, objects);
    Ok(())
}

/// Docs: an executable holds what its graph held when it was made.
pub fn inherit(model: &Model, heir: Holder, from: Holder) {
    for object in OBJECTS.get(model).live.values_mut() {
        if object.references.contains_key(&from) {
            object.references.insert(heir, 1);
        }
    }
}

/// For a graph or an executable that has been destroyed.
pub fn let_go(model: &Model, holder: Holder) {
    let objects = &mut *OBJECTS.get(model);
    for object in objects.live.values_mut() {
        object.references.remove(&holder);
    }
    destroy_unreferenced(model, objects);
}

pub fn create(
    call: &Call,
    out: Out<u64>,
    data: usize,
    destroy: Option<extern "C" fn(usize)>,
    count: u32,
    flags: u32,
) -> Result {
    const UNSYNCHRONIZED_DESTRUCTOR: u32 = 1;
    valid(count > 0 && flags == UNSYNCHRONIZED_DESTRUCTOR)?;
    let object = Object {
        destroy: destroy.ok_or(Status::INVALID_VALUE)?,
        data,
        references: [(PROGRAM, count.into())].into(),
    };
    call.model(|m, _| {
        m.ready()?;
        let mut objects = OBJECTS.get(m);
        objects.made += 1;
        let handle = FIRST_HANDLE + 16 * objects.made;
        out.set(handle)?;
        objects.live.insert(handle, object);
        Ok(())
    })
}

pub fn retain(call: &Call, object: u64, count: u32) -> Result {
    call.model(|m, _| {
        m.ready()
            .and_then(|()| shift(m, object, count, None, Some(PROGRAM)))
    })
}

pub fn release(call: &Call, object: u64, count: u32) -> Result {
    call.model(|m, _| {
        m.ready()
            .and_then(|()| shift(m, object, count, Some(PROGRAM), None))
    })
}

/// The only flag moves the program's references instead of making new ones.
pub fn retain_for(call: &Call, graph: Graph, object: u64, count: u32, flags: u32) -> Result {
    valid(flags <= 1)?;
    call.model(|m, _| {
        m.graph_node_count(graph)?;
        shift(
            m,
            object,
            count,
            (flags == 1).then_some(PROGRAM),
            Some(graph.0),
        )
    })
}

pub fn release_for(call: &Call, graph: Graph, object: u64, count: u32) -> Result {
    call.model(|m, _| {
        m.graph_node_count(graph)?;
        shift(m, object, count, Some(graph.0), None)
    })
}
