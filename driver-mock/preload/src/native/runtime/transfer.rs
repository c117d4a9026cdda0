//! The runtime's copies and fills.

use model::runtime::SymbolCopy;
use model::{Context, Device, Fill, Stream, Transfer};

use super::release;
use crate::native::Result;
use crate::native::call::Call;
use crate::native::driver::transfer::{self, both_forms};

pub fn copy(call: &Call, copy: Option<Transfer>, stream: Option<Stream>) -> Result {
    copy.map_or(Ok(()), |it| transfer::copy(call, it, stream))
}

pub fn copy_between(
    call: &Call,
    copy: Option<([Context; 2], Transfer)>,
    stream: Option<Stream>,
) -> Result {
    copy.map_or(Ok(()), |it| transfer::copy_between(call, it, stream))
}

/// The variable and the offset in it, the other end, the size and the direction.
type SymbolArguments = ((u64, u64), u64, u64, u32);

pub fn symbol_copy(
    call: &Call,
    given: SymbolArguments,
    writes_symbol: bool,
    is_async: bool,
) -> Result<Option<Transfer>> {
    let ((symbol, offset), address, size, direction) = given;
    let asked = SymbolCopy {
        symbol,
        offset,
        address,
        size,
        direction,
        writes_symbol,
        is_async,
    };
    call.model(|m, t| m.runtime_symbol_copy(t, release(call), asked))
}

fn copy_symbol<const WRITES_SYMBOL: bool>(
    call: &Call,
    given: SymbolArguments,
    stream: Option<Stream>,
) -> Result {
    copy(
        call,
        symbol_copy(call, given, WRITES_SYMBOL, stream.is_some())?,
        stream,
    )
}

fn fill(call: &Call, fill: Fill, stream: Option<Stream>) -> Result {
    (fill.unless_empty()).map_or(Ok(()), |it| transfer::fill(call, it, stream))
}

both_forms! {
    bytes, bytes_async(call, to: u64, from: u64, size: u64, direction: u32)
        => copy, Transfer::directed(to, from, size, direction)?;
    rows, rows_async(call, to: u64, to_pitch: u64, from: u64, from_pitch: u64, width: u64, height: u64, direction: u32)
        => copy, Transfer::directed_rows((to, to_pitch), (from, from_pitch), (width, height), direction)?;
    to_variable, to_variable_async(call, symbol: u64, from: u64, size: u64, offset: u64, direction: u32)
        => copy_symbol::<true>, ((symbol, offset), from, size, direction);
    from_variable, from_variable_async(call, to: u64, symbol: u64, size: u64, offset: u64, direction: u32)
        => copy_symbol::<false>, ((symbol, offset), to, size, direction);
    peer, peer_async(call, to: u64, to_device: Device, from: u64, from_device: Device, size: u64)
        => copy_between, call.model(|m, _| m.runtime_peer_copy((to, to_device), (from, from_device), size))?;

    fill_bytes, fill_bytes_async(call, to: u64, value: u32, count: u64)
        => fill, Fill::u8(to, value as u8, count);
    fill_rows, fill_rows_async(call, to: u64, pitch: u64, value: u32, count: u64, height: u64)
        => fill, Fill::u8(to, value as u8, count).with_rows(pitch, height);
}
