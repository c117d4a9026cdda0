//! Runs a case on the interpreter, and compares its result with the GPU's.

use std::fmt::Write;
use std::time::{Duration, Instant};

use ctxcheck_ptx::{Execution, Launch, Module, Progress};

use crate::case::{Case, Column, DYNAMIC_SHARED, KERNEL, Tolerance};
use crate::recording::{Answer, digest};
use crate::support::{TestDevice, pointers};
use crate::values::Element;

/// How many of a kernel's wrong values are shown.
const SHOWN: usize = 6;

pub fn run(case: &Case) -> Result<Vec<u8>, String> {
    let device = TestDevice::new();
    let module = Module::parse(case.ptx.clone());
    let kernel = module.kernel(KERNEL).map_err(|error| error.to_string())?;
    let memory = device.upload(&case.memory);
    let mut launch = Launch::new(case.grid, case.block, pointers(&[&memory]));
    launch.shared_bytes = DYNAMIC_SHARED;
    launch.variables = device.load(&module);
    let deadline = Instant::now() + Duration::from_secs(60);
    match Execution::new(kernel, launch, device).run(Some(deadline)) {
        Ok(Progress::Finished) => Ok(memory.read().split_off(case.results)),
        other => Err(format!("{other:?}")),
    }
}

pub fn compare(case: &Case, result: &[u8], answer: &Answer) -> Result<(), String> {
    if digest(result) == answer.digest {
        return Ok(());
    }
    if answer.result.is_empty() {
        return Err("differs; a recording with HARDWARE_RESULTS=true would show where".into());
    }
    let [ours, theirs] =
        [result, &answer.result].map(|it| [&case.memory[..case.results], it].concat());
    let mut wrong = Vec::new();
    for column in &case.columns {
        let rows = 0..column.bytes.len() / column.of.bytes();
        let differs = |row: &usize| {
            !agree(
                column,
                case.tolerance,
                [&ours, &theirs].map(|it| value(it, column, *row)),
            )
        };
        wrong.extend(rows.filter(differs).map(|row| (column, row)));
    }
    let mut report = format!("{} values differ", wrong.len());
    for &(column, row) in wrong.iter().step_by(wrong.len().div_ceil(SHOWN).max(1)) {
        let [ours, theirs] = [&ours, &theirs].map(|it| value(it, column, row));
        write!(
            report,
            "\n  {}[{row}] is {ours:#x}, and {theirs:#x} on the GPU:",
            column.name
        )
        .unwrap();
        let is_operand = |it: &&Column| it.name.starts_with('%') && it.bytes.end <= case.results;
        for input in case.columns.iter().filter(is_operand).take(4) {
            if column.name.starts_with('%') {
                write!(
                    report,
                    " {}={:#x}",
                    input.name,
                    value(&case.memory, input, row)
                )
                .unwrap();
            }
        }
    }
    if wrong.is_empty() {
        Ok(())
    } else {
        Err(report)
    }
}

fn value(memory: &[u8], column: &Column, row: usize) -> u64 {
    let size = column.of.bytes();
    let bytes = &memory[column.bytes.start + row * size..][..size];
    bytes
        .iter()
        .rfold(0, |value, byte| value << 8 | u64::from(*byte))
}

fn agree(column: &Column, tolerance: Option<Tolerance>, [ours, theirs]: [u64; 2]) -> bool {
    let (Some(tolerance), Element::Float(float)) = (tolerance, column.of.element) else {
        return ours == theirs;
    };
    let bits = column.of.element_bits();
    (0..column.of.count).all(|index| {
        let [ours, theirs] =
            [ours, theirs].map(|it| it << (64 - bits * (index + 1)) >> (64 - bits));
        let (value, ulp) = (float.value(ours), float.ulp(ours));
        // A subnormal result is no more precise than the least normal one.
        let allowed = (tolerance.ulps * ulp)
            .max(tolerance.relative * value.abs().max(float.least_normal()))
            .max(tolerance.absolute);
        // The documented error is from the exact result, from which ours is half a unit away.
        let error = (value - float.value(theirs)).abs();
        ours == theirs || (error > 0.0 && error.is_finite() && error <= allowed + ulp / 2.0)
    })
}
