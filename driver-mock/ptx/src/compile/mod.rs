//! Decodes a kernel once, into closures that each do one instruction for a whole warp.

mod blocks;
mod decoder;
mod operands;
mod registers;
mod scopes;
mod vectorize;

use std::collections::HashMap;
use std::sync::Arc;

pub(crate) use decoder::{Decoded, Decoder, Unsupported};
pub(crate) use operands::Callee;
pub(crate) use registers::Constant;
pub(crate) use scopes::MAX_LOCAL_BYTES;
pub(crate) use vectorize::{Lane, Source, Sources, Target, Targets};

use self::blocks::Next;
use self::registers::{Registers, Rows};
use self::scopes::{Line, Scopes};
use crate::execute::{Context, Outcome, Stop};
use crate::fault::{FaultKind, Location};
use crate::kernel::SharedLayout;
use crate::link::{self, Linked};
use crate::module::Error;
use crate::syntax::Position;

/// A warp's registers take at most 32 MiB.
const MAX_ROWS: u32 = 1 << 18;

pub(crate) type Op = Box<dyn Fn(&mut Context<'_>) -> Outcome + Send + Sync>;

/// A kernel and all that it calls. Every function's registers have rows of their own.
#[derive(Default)]
pub(crate) struct Program {
    pub code: Vec<Op>,
    /// The place in `code` of each basic block.
    pub labels: Vec<u32>,
    /// The kernel comes first.
    pub functions: Vec<Function>,
    pub calls: Vec<Signature>,
    pub rows: Rows,
    /// The rows that may be read before they are written.
    pub undefined: Vec<u32>,
    /// Where dynamic shared memory starts, past the static.
    pub dynamic_shared: u64,
    pub may_signal_host: bool,
    pub unsupported: Vec<String>,
    /// Each holds from its place in `code` on.
    locations: Vec<(u32, Option<Location>)>,
}

pub(crate) struct Function {
    pub name: String,
    pub entry: u32,
    pub signature: Signature,
    pub frame_bytes: u64,
    pub frame_align: u64,
    /// The rows whose values outlive a basic block.
    pub rows: Vec<u32>,
}

#[derive(Default)]
pub(crate) struct Signature {
    pub arguments: Vec<Slot>,
    pub results: Vec<Slot>,
}

/// The words that hold an argument or a result.
#[derive(Clone, Copy)]
pub(crate) struct Slot {
    /// Whether they are in the function's frame, rather than in registers.
    pub in_frame: bool,
    pub first: u32,
    pub words: u32,
}

impl Program {
    pub fn function_at(&self, pc: u32) -> &Function {
        &self.functions[self.functions.partition_point(|it| it.entry <= pc) - 1]
    }

    pub fn location_at(&self, pc: u32) -> Option<&Location> {
        let after = self.locations.partition_point(|it| it.0 <= pc);
        self.locations[..after].last()?.1.as_ref()
    }
}

/// What the decoding of each function shares.
struct Builder<'a> {
    linked: &'a Linked,
    shared: SharedLayout,
    /// The place in `Program::functions` of each of the module's functions.
    indices: HashMap<usize, u32>,
    /// The same, by a device function's address.
    addresses: Arc<HashMap<u64, u32>>,
    program: Program,
}

pub(crate) fn program(linked: &Linked, kernel: usize) -> Result<Program, Error> {
    let bodies = linked.reachable(kernel);
    let addresses = bodies.iter().map(|it| linked.function_address(it.index));
    let mut builder = Builder {
        linked,
        shared: SharedLayout::of(linked, &bodies),
        indices: bodies.iter().map(|it| it.index).zip(0..).collect(),
        addresses: Arc::new(addresses.zip(0..).skip(1).collect()),
        program: Program::default(),
    };
    builder.program.dynamic_shared = builder.shared.dynamic_start;
    for body in &bodies {
        let name = &body.function.name;
        (builder.function(body)).map_err(|why| Error(format!("{name} has {}", why.0)))?;
    }
    Ok(builder.program)
}

impl<'a> Builder<'a> {
    fn function(&mut self, body: &'a link::Body<'a>) -> Result<(), Unsupported> {
        if !body.function.is_readable {
            return Err(Unsupported("parameters that cannot be read"));
        }
        let (scopes, blocks) = Scopes::of(body, &self.linked.units[body.unit].files)?;
        let mut registers = Registers::of(&scopes, &blocks, body.function);
        let signature = registers.signature(&scopes, body.function, &mut self.program.rows);
        let layout = blocks::Layout::of(&scopes, &blocks, self.program.labels.len() as u32);
        let entry = self.program.code.len() as u32;
        let labels = &mut self.program.labels;
        labels.resize(labels.len() + layout.labels(), 0);
        let mut position = None;
        for (at, &block) in layout.order.iter().enumerate() {
            let pc = self.program.code.len() as u32;
            self.program.labels[layout.label(block) as usize] = pc;
            for line in blocks.get(block).into_iter().flatten() {
                if position.replace(line.position) != Some(line.position) {
                    self.locate(body.unit, line.position);
                }
                Decoder::new(self, body, &scopes, &mut registers, &layout, line).decode();
                if self.program.rows.count > MAX_ROWS {
                    return Err(Unsupported("more than 262,144 registers"));
                }
            }
            let stop = match layout.next(at) {
                Next::Adjacent => continue,
                Next::Jump(label) => Stop::Jump(label),
                Next::Return => Stop::Return,
            };
            self.program.code.push(Box::new(move |_| Err(stop)));
        }
        self.program.functions.push(Function {
            name: body.function.name.clone(),
            entry,
            signature,
            frame_bytes: scopes.frame_bytes,
            frame_align: scopes.frame_align,
            rows: registers.persistent,
        });
        self.program.undefined.extend(registers.undefined);
        Ok(())
    }

    fn locate(&mut self, unit: usize, position: Option<Position>) {
        let location = position.and_then(|[file, line, _]| {
            let file = self.linked.units[unit].files.get(&file)?.clone();
            (line > 0).then_some(Location { file, line })
        });
        let pc = self.program.code.len() as u32;
        self.program.locations.push((pc, location));
    }

    /// Code that is never reached may use anything.
    fn refusal(&mut self, line: &Line<'_>, why: Unsupported) -> Op {
        let words: Vec<_> = line.instruction.text.split_whitespace().collect();
        let mut text = words.join(" ");
        if let Some((end, _)) = text.char_indices().nth(160) {
            text.replace_range(end.., "...");
        }
        let text = format!("`{text}` ({})", why.0);
        self.program.unsupported.push(text.clone());
        Box::new(move |context| Err(context.fault(FaultKind::Unsupported(text.clone()))))
    }
}
