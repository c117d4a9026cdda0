//! The functions that the driver gives to every module.

use super::printf;
use crate::compile::{Decoded, Decoder, Lane, Signature, Unsupported};
use crate::execute::{Context, Outcome, lanes};
use crate::fault::FaultKind;

/// One thread's call, from its arguments to its result.
type Function = fn(&mut Context<'_>, usize, &[u64]) -> Outcome<u64>;

pub(super) fn call(d: &mut Decoder<'_, '_>, name: &str, signature: Signature) -> Decoded {
    let (function, arguments): (Function, _) = match name {
        "vprintf" => (printf::vprintf, 2),
        "__assertfail" => (assert_fail, 5),
        "malloc" => (malloc, 1),
        "free" => (free, 1),
        _ => return Err(Unsupported("a function that the PTX does not define")),
    };
    if signature.arguments.len() != arguments {
        return Err(Unsupported::OPERAND);
    }
    d.op(move |context| {
        context.in_order()?;
        for lane in lanes(context.mask) {
            let mut values = [0; 5];
            for (value, slot) in values.iter_mut().zip(&signature.arguments) {
                let rows = context.slot(context.frame, *slot);
                let word = |index| {
                    rows.get(index)
                        .map_or(0, |row: &crate::execute::Row| row.0[lane])
                };
                *value = u64::from_words(word(0), word(1));
            }
            let result = function(context, lane, &values)?;
            if let Some(slot) = signature.results.first() {
                let rows = context.slot(context.frame, *slot).iter_mut();
                rows.zip(result.to_words())
                    .for_each(|(row, it)| row.0[lane] = it);
            }
        }
        Ok(())
    })
}

fn assert_fail(context: &mut Context<'_>, lane: usize, arguments: &[u64]) -> Outcome<u64> {
    let mut text = |index: usize| {
        let bytes = printf::string(context, lane, arguments[index])?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    };
    let kind = FaultKind::Assert {
        message: text(0)?,
        file: text(1)?,
        line: arguments[2] as u32,
        function: text(3)?,
    };
    Err(context.fault_in(lane, kind))
}

fn malloc(context: &mut Context<'_>, _: usize, arguments: &[u64]) -> Outcome<u64> {
    Ok(context.grid.device.malloc(arguments[0]).unwrap_or(0))
}

fn free(context: &mut Context<'_>, lane: usize, arguments: &[u64]) -> Outcome<u64> {
    let address = arguments[0];
    if address != 0 && !context.grid.device.free(address) {
        return Err(context.fault_in(lane, FaultKind::BadFree));
    }
    context.global.forget(address);
    Ok(0)
}
