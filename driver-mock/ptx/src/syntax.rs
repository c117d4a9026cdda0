//! What PTX is made of. The analysis and the interpreter both read this.

use std::ops::Range;

macro_rules! types {
    ($($variant:ident $name:literal $bits:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub(crate) enum Type { $($variant,)* }

        impl Type {
            pub fn named(name: &str) -> Option<Self> {
                match name {
                    $($name => Some(Self::$variant),)*
                    _ => None,
                }
            }

            pub fn bits(self) -> u32 {
                match self { $(Self::$variant => $bits,)* }
            }
        }
    };
}

types! {
    Pred "pred" 1,
    B1 "b1" 1, B8 "b8" 8, B16 "b16" 16, B32 "b32" 32, B64 "b64" 64, B128 "b128" 128,
    U2 "u2" 2, U4 "u4" 4, U8 "u8" 8, U16 "u16" 16, U32 "u32" 32, U64 "u64" 64, U16x2 "u16x2" 32,
    S2 "s2" 2, S4 "s4" 4, S8 "s8" 8, S16 "s16" 16, S32 "s32" 32, S64 "s64" 64, S16x2 "s16x2" 32,
    F16 "f16" 16, F16x2 "f16x2" 32, BF16 "bf16" 16, BF16x2 "bf16x2" 32,
    TF32 "tf32" 32, F32 "f32" 32, F64 "f64" 64,
    E4m3 "e4m3" 8, E5m2 "e5m2" 8, E4m3x2 "e4m3x2" 16, E5m2x2 "e5m2x2" 16,
    TexRef "texref" 64, SamplerRef "samplerref" 64, SurfRef "surfref" 64,
}

impl Type {
    pub fn bytes(self) -> u32 {
        self.bits().div_ceil(8)
    }

    /// Whether it is one signed integer.
    pub fn is_signed(self) -> bool {
        use Type::*;
        matches!(self, S2 | S4 | S8 | S16 | S32 | S64)
    }
}

/// A state space.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Space {
    /// `.reg`
    Register,
    /// `.global`
    Global,
    /// `.const`
    Const,
    /// `.shared`
    Shared,
    /// `.local`
    Local,
    /// `.param`
    Param,
}

impl Space {
    pub(crate) fn named(name: &str) -> Option<Self> {
        Some(match name {
            "reg" => Self::Register,
            "global" => Self::Global,
            "const" => Self::Const,
            "shared" | "shared::cta" | "shared::cluster" => Self::Shared,
            "local" => Self::Local,
            "param" | "param::entry" | "param::func" => Self::Param,
            _ => return None,
        })
    }
}

/// A variable, a parameter, or a run of registers.
#[derive(Clone, Debug)]
pub(crate) struct Declaration {
    pub name: String,
    pub space: Space,
    pub ty: Type,
    /// 2 for `.v2`.
    pub components: u32,
    pub align: u64,
    /// The lengths of an array. One that is left out is 0.
    pub dimensions: Vec<u64>,
    /// In bytes.
    pub size: u64,
    /// 8 for `%r<8>`.
    pub count: Option<u64>,
    pub is_managed: bool,
    /// Where its initial value stands in the text that was parsed.
    pub initializer: Option<Range<usize>>,
}

/// A kernel or a device function, whose body is parsed when it is needed.
#[derive(Debug, Default)]
pub(crate) struct Function {
    pub name: String,
    pub is_kernel: bool,
    pub results: Vec<Declaration>,
    pub parameters: Vec<Declaration>,
    pub max_threads: Option<[u32; 3]>,
    pub required_threads: Option<[u32; 3]>,
    pub cluster: Option<[u32; 3]>,
    /// Where the body stands in the module's text.
    pub body: Range<usize>,
    /// Whether all that stands before the body could be read.
    pub is_readable: bool,
}

/// A file's number, a line and a column.
pub(crate) type Position = [u32; 3];

#[derive(Debug)]
pub(crate) enum Statement<'a> {
    Open,
    Close,
    Label(&'a str),
    /// `name: .branchtargets a, b;`
    BranchTargets(&'a str, Vec<&'a str>),
    Declare(Declaration),
    /// `.loc`, and where that code was inlined.
    Location(Position, Option<Position>),
    Instruction(Instruction<'a>),
}

#[derive(Debug)]
pub(crate) struct Instruction<'a> {
    pub text: &'a str,
    pub guard: Option<Operand<'a>>,
    /// With its modifiers, or empty for a statement that could not be read.
    pub opcode: &'a str,
    pub operands: Vec<Operand<'a>>,
}

impl<'a> Instruction<'a> {
    /// The opcode without its modifiers.
    pub fn name(&self) -> &'a str {
        self.opcode.split('.').next().unwrap_or_default()
    }

    /// A call's results, function and arguments.
    pub fn call(&self) -> Option<(&[Operand<'a>], &'a str, &[Operand<'a>])> {
        let (results, rest) = match &self.operands[..] {
            _ if self.name() != "call" => return None,
            [Operand::List(results), rest @ ..] => (&results[..], rest),
            rest => (&[][..], rest),
        };
        match rest {
            [Operand::Name(name), Operand::List(list), ..] => Some((results, name, list)),
            [Operand::Name(name), ..] => Some((results, name, &[])),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Literal {
    Integer(i64),
    /// The bits of `0f3F800000`.
    Single(u32),
    /// The bits of `0d3FF0000000000000` or `1.0`.
    Double(u64),
}

impl Literal {
    /// Its bits, as an operand of this type.
    pub fn bits(self, ty: Type) -> u64 {
        match (self, ty) {
            (Self::Integer(value), Type::Pred) => u64::from(value != 0),
            (Self::Integer(value), Type::F32) => (value as f32).to_bits().into(),
            (Self::Integer(value), Type::F64) => (value as f64).to_bits(),
            (Self::Integer(value), _) => value as u64,
            // Measured: it is not converted, even for `.f64`.
            (Self::Single(bits), _) => bits.into(),
            (Self::Double(bits), _) if ty.bits() == 64 => bits,
            (Self::Double(bits), _) => (f64::from_bits(bits) as f32).to_bits().into(),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Operand<'a> {
    /// A register, variable, label or function, with any `.x` or `.b0`.
    Name(&'a str),
    /// `!%p`
    Not(&'a str),
    /// `-%r`
    Negative(&'a str),
    /// `name+4`
    Offset(&'a str, i64),
    Literal(Literal),
    /// `_`
    Sink,
    /// `%r|%p`
    Pair(Box<[Operand<'a>; 2]>),
    /// `{%a, %b}`
    Vector(Vec<Operand<'a>>),
    /// `(%a, %b)`
    List(Vec<Operand<'a>>),
    /// `[base+4]`
    Address(Option<&'a str>, i64),
    /// `[texture, {%x, %y}]`
    Coordinates(Vec<Operand<'a>>),
}

impl<'a> Operand<'a> {
    pub fn name(&self) -> Option<&'a str> {
        match self {
            Self::Name(name) => Some(name),
            _ => None,
        }
    }

    pub fn is_address(&self) -> bool {
        matches!(self, Self::Address(..) | Self::Coordinates(_))
    }

    /// Calls `visit` with each name that it mentions, without a vector's `.x`.
    pub fn names(&self, visit: &mut impl FnMut(&'a str)) {
        match self {
            Self::Name(name)
            | Self::Not(name)
            | Self::Negative(name)
            | Self::Offset(name, _)
            | Self::Address(Some(name), _) => visit(name.split('.').next().unwrap_or_default()),
            Self::Pair(pair) => pair.iter().for_each(|it| it.names(visit)),
            Self::Vector(items) | Self::List(items) | Self::Coordinates(items) => {
                items.iter().for_each(|it| it.names(visit))
            }
            Self::Literal(_) | Self::Sink | Self::Address(None, _) => {}
        }
    }
}
