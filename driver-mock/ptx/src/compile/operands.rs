//! Finds the rows that an instruction's operands are in.

use std::collections::HashMap;
use std::sync::Arc;

use super::registers::Key;
use super::scopes::Meaning;
use super::vectorize::widest;
use super::{Constant, Decoded, Decoder, Lane, Slot, Source, Target, Unsupported};
use crate::execute::{Address, Row, Special, window};
use crate::link::Symbol;
use crate::syntax::{Literal, Operand, Space, Type};

const UNDECLARED: Unsupported = Unsupported("a name that is not declared");
const TOO_NARROW: Unsupported = Unsupported("a register that is too narrow");

/// An operand, or the index of one.
pub(crate) trait AsOperand<'a> {
    fn get(self, decoder: &mut Decoder<'a, '_>) -> Decoded<Operand<'a>>;
}

impl<'a> AsOperand<'a> for usize {
    fn get(self, decoder: &mut Decoder<'a, '_>) -> Decoded<Operand<'a>> {
        decoder.operand(self).cloned()
    }
}

impl<'a> AsOperand<'a> for &Operand<'a> {
    fn get(self, _: &mut Decoder<'a, '_>) -> Decoded<Operand<'a>> {
        Ok(self.clone())
    }
}

pub(crate) enum Callee<'a> {
    /// Its index in `Program::functions`.
    Direct(u32),
    /// With the function at each address.
    Pointer(Source<u64>, Arc<HashMap<u64, u32>>),
    /// The module does not define it.
    External(&'a str),
}

impl<'a> Decoder<'a, '_> {
    /// Takes an operand. An instruction is refused if one is left over.
    pub fn operand(&mut self, index: usize) -> Decoded<&'a Operand<'a>> {
        let operand = self.line.instruction.operands.get(index);
        self.taken |= 1 << (index % 64);
        operand.ok_or(Unsupported::OPERAND)
    }

    /// An operand that is a whole number.
    pub fn integer(&mut self, operand: impl AsOperand<'a>) -> Decoded<i64> {
        match operand.get(self)? {
            Operand::Literal(Literal::Integer(value)) => Ok(value),
            _ => Err(Unsupported::OPERAND),
        }
    }

    /// The two parts of `d|p`. If the second is absent, it is the sink.
    pub fn pair(&mut self, index: usize) -> Decoded<[Operand<'a>; 2]> {
        Ok(match self.operand(index)? {
            Operand::Pair(pair) => (**pair).clone(),
            single => [single.clone(), Operand::Sink],
        })
    }

    /// The elements of `{a, b}`, or a lone operand.
    pub fn elements(&mut self, index: usize) -> Decoded<&'a [Operand<'a>]> {
        Ok(match self.operand(index)? {
            Operand::Vector(elements) => elements,
            single => std::slice::from_ref(single),
        })
    }

    pub fn source<T: Lane>(&mut self, operand: impl AsOperand<'a>) -> Decoded<Source<T>> {
        Ok(Source::at(self.source_row(operand, T::TYPE)?))
    }

    /// A register that is wider than `T` is filled with zeros, or with the sign if `T` has one.
    pub fn target<T: Lane>(&mut self, operand: impl AsOperand<'a>) -> Decoded<Target<T>> {
        Ok(Target::at(self.target_row(operand, T::TYPE)?))
    }

    pub fn constant(&mut self, constant: Constant) -> u32 {
        self.builder.program.rows.constant(constant)
    }

    /// The first row of a value of this type.
    pub fn source_row(&mut self, operand: impl AsOperand<'a>, ty: Type) -> Decoded<u32> {
        let operand = operand.get(self)?;
        if let Some(constant) = self.as_constant(&operand, ty) {
            return Ok(self.constant(constant));
        }
        let (name, offset) = match operand {
            Operand::Name(name) => (name, 0),
            Operand::Offset(name, offset) if ty.bits() <= 64 => (name, offset),
            Operand::Not(name) if ty == Type::Pred => {
                let (source, (target, result)) =
                    (self.source(&Operand::Name(name))?, self.scratch());
                self.vectorized(target, source, |it: bool| !it)?;
                return Ok(result.0);
            }
            _ => return Err(Unsupported::OPERAND),
        };
        if let Some((row, words)) = self.register(name) {
            if words * 32 < ty.bits() {
                return Err(TOO_NARROW);
            }
            // Measured: a GPU converts its value, where the manual cuts its bits.
            if ty == Type::F32 && words > 1 {
                return Err(Unsupported("a 64-bit register as an f32"));
            }
            let (low, high) = (Source::at(row), Source::at(row + words.min(2) - 1));
            if offset == 0 {
                return Ok(row);
            }
            let (target, result) = self.scratch();
            self.per_lane(target, (low, high), move |(low, high)| {
                u64::from_words(low, high).wrapping_add_signed(offset)
            })?;
            return Ok(result.0);
        }
        let row = self.scratch_rows(4);
        let (first, part) = (row as usize, Special::clock(name));
        match (self.meaning(name), part) {
            (Some(Meaning::Frame(bytes)), _) => {
                let offset = bytes.start.wrapping_add_signed(offset);
                self.op(move |context| {
                    context.splat(first, offset.wrapping_add(context.frame.into()));
                    Ok(())
                })?
            }
            (None, Some(shift)) => self.op(move |context| {
                let now = context.clock();
                context.splat(first, now >> shift);
                Ok(())
            })?,
            _ => return Err(UNDECLARED),
        }
        Ok(row)
    }

    /// The first row that a value of this type is written to.
    pub fn target_row(&mut self, operand: impl AsOperand<'a>, ty: Type) -> Decoded<u32> {
        let needed = ty.bits().div_ceil(32);
        let name = match operand.get(self)? {
            Operand::Sink => return Ok(self.scratch_rows(needed)),
            Operand::Name(name) => name,
            _ => return Err(Unsupported::OPERAND),
        };
        let (row, words) = self.register(name).ok_or(UNDECLARED)?;
        if words < needed {
            return Err(TOO_NARROW);
        }
        let (last, is_signed) = ((row + needed - 1) as usize, ty.is_signed());
        for upper in row + needed..row + words {
            self.extensions.push(widest(
                #[inline(always)]
                move |context| {
                    let value = &context.rows[last];
                    let fill =
                        Row::from_fn(|it| (value.0[it] as i32 >> 31) as u32 * u32::from(is_signed));
                    context.rows[upper as usize].assign(&fill, context.mask);
                    Ok(())
                },
            ));
        }
        Ok(row)
    }

    /// The rows of a vector's elements, written as `{a, b}` or as one `.v2` register.
    pub fn vector_rows(
        &mut self,
        index: usize,
        (count, ty): (usize, Type),
        is_target: bool,
    ) -> Decoded<Vec<u32>> {
        let elements = self.elements(index)?;
        if let [Operand::Name(name)] = elements
            && let Some(key) = self.key(name).filter(|_| count > 1)
        {
            let register = self.registers.get(key);
            let words = register.words;
            if register.components as usize != count || words != ty.bits().div_ceil(32) {
                return Err(Unsupported::OPERAND);
            }
            let row = self.registers.row(key, &mut self.builder.program.rows);
            return Ok((0..count as u32).map(|it| row + it * words).collect());
        }
        if elements.len() != count {
            return Err(Unsupported::OPERAND);
        }
        let row = |element| match is_target {
            true => self.target_row(element, ty),
            false => self.source_row(element, ty),
        };
        elements.iter().map(row).collect()
    }

    /// Moves a value. A register that only ever holds a constant costs no operation.
    pub fn copy(&mut self, target: &Operand<'a>, source: &Operand<'a>, ty: Type) -> Decoded {
        let key = self.key(source.name().unwrap_or_default());
        let is_alias = key.is_some_and(|it| self.registers.get(it).is_constant);
        let is_constant = is_alias || self.as_constant(source, ty).is_some();
        let from = self.source_row(source, ty)?;
        self.copy_row(target, from, ty, is_constant)
    }

    pub fn copy_row(
        &mut self,
        to: &Operand<'a>,
        from: u32,
        ty: Type,
        is_constant: bool,
    ) -> Decoded {
        let words = ty.bits().div_ceil(32);
        if let Operand::Name(name) = *to
            && is_constant
            && self.line.instruction.guard.is_none()
            && let Some(key) = self.key(name)
            && self.registers.get(key).words == words
            && self.registers.alias(key, from)
        {
            return Ok(());
        }
        let to = self.target_row(to, ty)?;
        self.copy_rows((0..words).map(|word| (to + word, from + word)))
    }

    /// Copies the second row of each pair to the first, all at once.
    pub fn copy_rows(&mut self, pairs: impl Iterator<Item = (u32, u32)>) -> Decoded {
        let word = Source::<u32>::at;
        match pairs.collect::<Vec<_>>()[..] {
            [(to, from)] => self.vectorized(Target::at(to), word(from), |it| it),
            [(a, from_a), (b, from_b)] => {
                let targets = (Target::at(a), Target::at(b));
                self.vectorized(targets, (word(from_a), word(from_b)), |it| it)
            }
            ref pairs => {
                let pairs = pairs.to_vec();
                self.op(move |context| {
                    let values = pairs.iter().map(|it| context.rows[it.1 as usize]);
                    for (pair, value) in pairs.iter().zip(values.collect::<Vec<_>>()) {
                        context.rows[pair.0 as usize].assign(&value, context.mask);
                    }
                    Ok(())
                })
            }
        }
    }

    pub fn is_predicate(&self, index: usize) -> bool {
        let mut is_predicate = false;
        self.line.instruction.operands[index].names(&mut |name| {
            let meaning = self.meaning(name);
            is_predicate |= matches!(meaning, Some(Meaning::Register(it)) if it.ty == Type::Pred);
        });
        is_predicate
    }

    /// Whether any instruction reads this register.
    pub fn is_read(&self, operand: &Operand<'a>) -> bool {
        let mut is_read = false;
        operand.names(&mut |name| {
            is_read |= self
                .key(name)
                .is_some_and(|it| self.registers.get(it).is_read)
        });
        is_read
    }

    /// `[base+offset]`, in this space or generic.
    pub fn address(&mut self, index: usize, space: Option<Space>) -> Decoded<Address> {
        let Operand::Address(base, offset) = *self.operand(index)? else {
            return Err(Unsupported::OPERAND);
        };
        let zero = self.constant(Constant::Literal(0));
        let mut address = Address::new(zero, offset, space, (self.line.index + index) as u32);
        // A device function's parameters are in its frame.
        if space == Some(Space::Param) && !self.body.function.is_kernel {
            address.space = Some(Space::Local);
        }
        let Some(name) = base else {
            return Ok(address);
        };
        if let Some((row, words)) = self.register(name) {
            (address.low, address.high) = (row, if words > 1 { row + 1 } else { zero });
        } else if let Some(Meaning::Frame(bytes)) = self.meaning(name) {
            address.offset = offset.wrapping_add_unsigned(bytes.start);
            (address.space, address.in_frame) = (Some(Space::Local), true);
        } else {
            let (constant, own) = self.symbol(name, 0).ok_or(UNDECLARED)?;
            let row = self.constant(constant);
            (address.low, address.high, address.space) = (row, row + 1, own);
        }
        Ok(address)
    }

    /// Where `[parameter+offset]` lies in the kernel's parameters, if all `size` bytes do.
    pub fn kernel_parameter(&self, operand: &Operand<'a>, size: usize) -> Option<usize> {
        let Operand::Address(Some(name), offset) = *operand else {
            return None;
        };
        let Some(Meaning::KernelParameter(bytes)) = self.meaning(name) else {
            return None;
        };
        let start = bytes.start.checked_add(offset.try_into().ok()?)?;
        (start.checked_add(size)? <= bytes.end).then_some(start)
    }

    /// The labels that a branch's operand stands for.
    pub fn labels(&mut self, index: usize) -> Decoded<Vec<u32>> {
        let Operand::Name(name) = self.operand(index)? else {
            return Err(Unsupported::OPERAND);
        };
        let blocks = self.scopes.targets(self.line.scope, name);
        let blocks = blocks.filter(|_| index + 1 == self.operand_count());
        let label = |block| self.layout.edge(self.line.block, block);
        Ok(blocks.ok_or(UNDECLARED)?.into_iter().map(label).collect())
    }

    /// Takes all the operands of a call.
    pub fn call(&mut self) -> Decoded<(Callee<'a>, super::Signature)> {
        let (results, name, arguments) =
            self.line.instruction.call().ok_or(Unsupported::OPERAND)?;
        (0..self.operand_count()).try_for_each(|it| self.operand(it).map(drop))?;
        let mut slots = |operands: &'a [Operand<'a>], is_result| {
            let slots = operands.iter().map(|it| self.slot(it, is_result));
            slots.collect::<Decoded<_>>()
        };
        let (arguments, results) = (slots(arguments, false)?, slots(results, true)?);
        let callee = match self.builder.linked.resolve(self.body.unit, name) {
            _ if self.key(name).is_some() => Callee::Pointer(
                self.source(&Operand::Name(name))?,
                self.builder.addresses.clone(),
            ),
            Some(Symbol::Function(index)) => {
                let index = self.builder.indices.get(&index).filter(|it| **it > 0);
                Callee::Direct(*index.ok_or(Unsupported("a call to a kernel"))?)
            }
            _ => Callee::External(name),
        };
        Ok((callee, super::Signature { arguments, results }))
    }

    fn slot(&mut self, operand: &Operand<'a>, is_result: bool) -> Decoded<Slot> {
        let name = operand.name().unwrap_or_default();
        if let Some(Meaning::Frame(bytes)) = self.meaning(name) {
            return Ok(Slot::in_frame(bytes));
        }
        let (first, words) = match (self.register(name), operand) {
            (Some(register), _) => register,
            _ if is_result => return Err(Unsupported::OPERAND),
            (_, Operand::Literal(Literal::Single(_))) => (self.source_row(operand, Type::F32)?, 1),
            _ => (self.source_row(operand, Type::B64)?, 2),
        };
        Ok(Slot {
            in_frame: false,
            first,
            words,
        })
    }

    fn meaning(&self, name: &str) -> Option<&Meaning<'a>> {
        Some(self.scopes.find(self.line.scope, name)?.1)
    }

    fn key(&self, name: &'a str) -> Option<Key<'a>> {
        match self.scopes.find(self.line.scope, name)? {
            // A dot selects a component, whatever a declaration says.
            (scope, Meaning::Register(_)) if !name.contains('.') => Some((scope, name)),
            _ => None,
        }
    }

    /// The first row of a register or of `vector.x`, and how many it has.
    fn register(&mut self, name: &'a str) -> Option<(u32, u32)> {
        let (name, component) = match name.split_once('.') {
            Some((name, it)) if it.len() == 1 => (name, Some("xyzwrgba".find(it)? as u32 % 4)),
            _ => (name, None),
        };
        let key = self.key(name)?;
        let register = self.registers.get(key);
        let words = register.words;
        let component = match component {
            None if register.components == 1 => 0,
            Some(component) if register.components > component.max(1) => component,
            _ => return None,
        };
        self.used.push(key);
        let row = self.registers.row(key, &mut self.builder.program.rows);
        Some((row + component * words, words))
    }

    fn as_constant(&self, operand: &Operand<'a>, ty: Type) -> Option<Constant> {
        let (name, offset) = match *operand {
            _ if ty.bits() > 64 => return None,
            Operand::Literal(literal) => return Some(Constant::Literal(literal.bits(ty))),
            Operand::Name(name) => (name, 0),
            Operand::Offset(name, offset) => (name, offset),
            _ => return None,
        };
        let (constant, space) = self.symbol(name, offset)?;
        // Constant memory has global addresses here.
        (ty.bits() == 64 || space != Some(Space::Global)).then_some(constant)
    }

    /// The value of a special register, or an address within the space that it comes with.
    fn symbol(&self, name: &str, offset: i64) -> Option<(Constant, Option<Space>)> {
        let at = |start: u64| Constant::Literal(start.wrapping_add_signed(offset));
        let linked = self.builder.linked;
        let shared = |variable| at(window::SHARED_START + self.builder.shared.offset(variable));
        Some(match self.meaning(name) {
            Some(Meaning::Shared(variable)) => (shared(variable), Some(Space::Shared)),
            Some(Meaning::KernelParameter(it)) => (at(it.start as u64), Some(Space::Param)),
            Some(_) => return None,
            None => match linked.resolve(self.body.unit, name) {
                Some(Symbol::Shared(index)) => (shared(&linked.shared[index]), Some(Space::Shared)),
                Some(Symbol::Variable(it)) => (Constant::Variable(it, offset), Some(Space::Global)),
                Some(Symbol::Function(index)) => (at(linked.function_address(index)), None),
                None if offset == 0 => (Constant::Special(Special::named(name)?), None),
                None => return None,
            },
        })
    }
}
