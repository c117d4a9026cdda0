//! User objects.

use model::{Graph, HostFunction, Status, UserObject};

use crate::native::Result;
use crate::native::call::Call;
use crate::native::pointers::Out;

pub fn create(
    call: &Call,
    out: Out<UserObject>,
    data: usize,
    destroy: Option<extern "C" fn(usize)>,
    count: u32,
    flags: u32,
) -> Result {
    let destroy = destroy.ok_or(Status::INVALID_VALUE)?;
    let destructor = HostFunction::new(move || destroy(data));
    out.fill(|| call.model(|m, _| m.user_object_create(destructor, count, flags)))
}

pub fn retain(call: &Call, object: UserObject, count: u32) -> Result {
    call.model(|m, _| m.user_object_retain(object, count))
}

pub fn release(call: &Call, object: UserObject, count: u32) -> Result {
    call.model(|m, _| m.user_object_release(object, count))
}

pub fn retain_for(call: &Call, graph: Graph, object: UserObject, count: u32, flags: u32) -> Result {
    call.model(|m, _| m.graph_retain_user_object(graph, object, count, flags))
}

pub fn release_for(call: &Call, graph: Graph, object: UserObject, count: u32) -> Result {
    call.model(|m, _| m.graph_release_user_object(graph, object, count))
}
