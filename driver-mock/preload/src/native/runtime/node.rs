//! The runtime's nodes that copy. The other kinds are the driver's.

use model::{Graph, GraphExec, Node, NodeParams, Status, Transfer};

use super::transfer::symbol_copy;
use super::volume::Copy3D;
use crate::native::Result;
use crate::native::call::Call;
use crate::native::driver::node::{add_node, get, node_calls};
use crate::native::pointers::{In, Out};

fn unless_empty(copy: Option<Transfer>) -> Result<NodeParams> {
    copy.map(NodeParams::Copy).ok_or(Status::INVALID_VALUE)
}

pub fn copy_of(call: &Call, given: In<Copy3D>) -> Result<NodeParams> {
    unless_empty(given.get()?.transfer(call)?)
}

node_calls! {
    copy(call, given: In<Copy3D>) => copy_of(call, given)?;
    bytes(call, to: u64, from: u64, size: u64, direction: u32)
        => unless_empty(Transfer::directed(to, from, size, direction)?)?;
    to_variable(call, symbol: u64, from: u64, size: u64, offset: u64, direction: u32)
        => unless_empty(symbol_copy(call, ((symbol, offset), from, size, direction), true, false)?)?;
    from_variable(call, to: u64, symbol: u64, size: u64, offset: u64, direction: u32)
        => unless_empty(symbol_copy(call, ((symbol, offset), to, size, direction), false, false)?)?;
}

pub fn get_copy(call: &Call, node: Node, out: Out<Copy3D>) -> Result {
    get(call, node, out, |it| match it {
        NodeParams::Copy(copy) => Some(Copy3D::of(&copy)),
        _ => None,
    })
}
