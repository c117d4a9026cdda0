//! One instruction while it is decoded: its modifiers, and the operations that it becomes.

use super::blocks::Layout;
use super::registers::{Key, Registers};
use super::scopes::{Line, Scopes};
use super::vectorize::{Body, all_lanes, widest};
use super::{Builder, Lane, Op, Signature, Source, Sources, Target, Targets};
use crate::execute::lanes;
use crate::syntax::{Operand, Space, Type};
use crate::{instructions, link};

/// Why an instruction cannot be decoded.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Unsupported(pub &'static str);

impl Unsupported {
    pub const OPCODE: Self = Self("an instruction that is not implemented");
    pub const MODIFIER: Self = Self("a modifier that is not implemented");
    pub const TYPE: Self = Self("a type that is not implemented");
    pub const OPERAND: Self = Self("an operand that is not implemented");
}

pub(crate) type Decoded<T = ()> = Result<T, Unsupported>;

pub(crate) struct Decoder<'a, 'b> {
    pub(super) builder: &'b mut Builder<'a>,
    pub(super) body: &'a link::Body<'a>,
    pub(super) scopes: &'b Scopes<'a>,
    pub(super) registers: &'b mut Registers<'a>,
    pub(super) layout: &'b Layout,
    pub(super) line: &'b Line<'a>,
    /// Those that have not been taken yet.
    modifiers: Vec<&'a str>,
    /// A bit for each operand that has been taken.
    pub(super) taken: u64,
    pub(super) ops: Vec<Op>,
    /// They fill the upper rows of registers that are wider than their values.
    pub(super) extensions: Vec<Op>,
    pub(super) used: Vec<Key<'a>>,
    scratch: Vec<(u32, u32)>,
}

macro_rules! arities {
    ($($(#[$doc:meta])* $name:ident($($argument:ident $ty:ident $index:literal),*);)*) => {$(
        $(#[$doc])*
        #[allow(unused_parens)]
        pub fn $name<$($ty: Lane,)* R: Lane>(
            &mut self,
            f: impl Fn($($ty),*) -> R + Send + Sync + 'static,
        ) -> Decoded {
            let sources = ($(self.source::<$ty>($index)?),*);
            let target = self.target::<R>(0)?;
            self.vectorized(target, sources, #[inline(always)] move |($($argument),*)| f($($argument),*))
        }
    )*};
}

impl<'a, 'b> Decoder<'a, 'b> {
    pub(super) fn new(
        builder: &'b mut Builder<'a>,
        body: &'a link::Body<'a>,
        scopes: &'b Scopes<'a>,
        registers: &'b mut Registers<'a>,
        layout: &'b Layout,
        line: &'b Line<'a>,
    ) -> Self {
        Self {
            builder,
            body,
            scopes,
            registers,
            layout,
            line,
            modifiers: line.instruction.opcode.split('.').skip(1).collect(),
            taken: 0,
            ops: Vec::new(),
            extensions: Vec::new(),
            used: Vec::new(),
            scratch: Vec::new(),
        }
    }

    /// Adds the instruction to the program. One that is refused fails only where its guard holds.
    pub(super) fn decode(mut self) {
        let guard = self.guard();
        if let Err(why) = guard.and_then(|_| self.instruction()) {
            self.ops = vec![self.builder.refusal(self.line, why)];
            self.extensions.clear();
        }
        let program = &mut self.builder.program;
        for op in self.ops.into_iter().chain(self.extensions) {
            program.code.push(match guard {
                Ok(Some((predicate, flip))) => guarded(op, predicate, flip),
                _ => op,
            });
        }
        for key in self.used {
            (self.registers).release_if_dead(key, self.line, &mut program.rows);
        }
        for (row, words) in self.scratch {
            program.rows.release(row, words);
        }
    }

    fn instruction(&mut self) -> Decoded {
        instructions::decode(self)?;
        if !self.modifiers.is_empty() {
            return Err(Unsupported::MODIFIER);
        }
        let all_taken = self.taken.count_ones() as usize == self.operand_count();
        all_taken.then_some(()).ok_or(Unsupported::OPERAND)
    }

    /// The guard's predicate, and the bits to flip in its mask.
    pub fn guard(&mut self) -> Decoded<Option<(Source<bool>, u32)>> {
        Ok(match self.line.instruction.guard {
            None => None,
            Some(Operand::Not(name)) => Some((self.source(&Operand::Name(name))?, !0)),
            Some(ref predicate) => Some((self.source(predicate)?, 0)),
        })
    }

    /// The opcode without its modifiers.
    pub fn name(&self) -> &'a str {
        self.line.instruction.name()
    }

    pub fn operand_count(&self) -> usize {
        self.line.instruction.operands.len()
    }

    /// Takes the first modifier that `meaning` knows.
    pub fn take<T>(&mut self, meaning: impl Fn(&'a str) -> Option<T>) -> Option<T> {
        let mut modifiers = self.modifiers.iter().enumerate();
        let (at, value) = modifiers.find_map(|(at, it)| Some((at, meaning(it)?)))?;
        self.modifiers.remove(at);
        Some(value)
    }

    /// Whether this modifier is there. It stays.
    pub fn names(&self, modifier: &str) -> bool {
        self.modifiers.contains(&modifier)
    }

    /// Takes this modifier, if it is there.
    pub fn has(&mut self, modifier: &str) -> bool {
        self.one_of(&[modifier]).is_some()
    }

    /// Takes the first modifier that is among these.
    pub fn one_of(&mut self, choices: &[&str]) -> Option<&'a str> {
        self.take(|it| choices.contains(&it).then_some(it))
    }

    /// Takes the next modifier that is a type.
    pub fn ty(&mut self) -> Decoded<Type> {
        self.take(Type::named).ok_or(Unsupported::TYPE)
    }

    /// Takes the next modifier that is a state space. With none, an address is generic.
    pub fn space(&mut self) -> Option<Space> {
        self.take(Space::named)
    }

    /// Rows that are this instruction's alone, to carry values from one operation to the next.
    pub fn scratch<T: Lane>(&mut self) -> (Target<T>, Source<T>) {
        let row = self.scratch_rows(T::WORDS);
        (Target::at(row), Source::at(row))
    }

    pub fn scratch_rows(&mut self, words: u32) -> u32 {
        let row = self.builder.program.rows.take(words);
        self.scratch.push((row, words));
        row
    }

    /// `CC.CF`, the carry flag.
    pub fn carry(&mut self) -> (Target<bool>, Source<bool>) {
        let row = self.registers.carry(&mut self.builder.program.rows);
        (Target::at(row), Source::at(row))
    }

    /// Adds an operation on the whole warp.
    pub fn op(&mut self, body: impl Body) -> Decoded {
        self.ops.push(Box::new(body));
        Ok(())
    }

    /// As [`Self::op`], compiled for each kind of processor. Mark the closure `#[inline(always)]`.
    pub fn vector_op(&mut self, body: impl Body) -> Decoded {
        self.ops.push(widest(body));
        Ok(())
    }

    /// Adds an operation that computes `f` in vector instructions. Inactive lanes are computed too,
    /// from any values, so `f` must never panic.
    pub fn vectorized<S: Sources, T: Targets>(
        &mut self,
        targets: T,
        sources: S,
        f: impl Fn(S::Values) -> T::Values + Send + Sync + 'static,
    ) -> Decoded {
        self.vector_op(
            #[inline(always)]
            move |context| {
                all_lanes(context, (targets, sources), &f);
                Ok(())
            },
        )
    }

    /// Adds an operation that computes `f` for one active lane after another. It is compiled once,
    /// so it suits what is long or rare.
    pub fn per_lane<S: Sources, T: Targets>(
        &mut self,
        targets: T,
        sources: S,
        f: impl Fn(S::Values) -> T::Values + Send + Sync + 'static,
    ) -> Decoded {
        self.op(move |context| {
            let mut buffer = T::EMPTY;
            {
                let values = sources.read(context.rows);
                lanes(context.mask).for_each(|lane| T::set(&mut buffer, lane, f(values(lane))));
            }
            targets.write(context.rows, &buffer, context.mask);
            Ok(())
        })
    }

    arities! {
        /// [`Self::vectorized`], for `op d, a`.
        unary(a A 1);
        /// [`Self::vectorized`], for `op d, a, b`.
        binary(a A 1, b B 2);
        /// [`Self::vectorized`], for `op d, a, b, c`.
        ternary(a A 1, b B 2, c C 3);
    }

    pub fn may_signal_host(&mut self) {
        self.builder.program.may_signal_host = true;
    }

    /// The size of the function's frame.
    pub fn frame_bytes(&self) -> u64 {
        self.scopes.frame_bytes
    }

    /// Registers a call, and gives its index in `Program::calls`.
    pub fn add_call(&mut self, signature: Signature) -> u32 {
        self.builder.program.calls.push(signature);
        self.builder.program.calls.len() as u32 - 1
    }
}

/// If the operation stops, the mask is left at the lanes that it stopped for.
fn guarded(op: Op, predicate: Source<bool>, flip: u32) -> Op {
    widest(
        #[inline(always)]
        move |context| {
            let active = context.mask;
            let mask = active & (context.rows[predicate.0 as usize].nonzero() ^ flip);
            if mask != 0 {
                context.mask = mask;
                op(context)?;
                context.mask = active;
            }
            Ok(())
        },
    )
}
