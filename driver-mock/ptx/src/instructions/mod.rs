//! What each instruction does.
//!
//! A function here takes a [`Decoder`], takes from it each modifier and operand that it understands,
//! and adds operations. Whatever is left over makes the instruction unsupported. Most are a closure
//! over one thread's values, whose types say how the registers are read:
//!
//! ```text
//! Type::S32 if d.has("sat") => d.binary(i32::saturating_add),
//! ```
//!
//! `unary`, `binary` and `ternary` write operand 0 and read the others. For another shape, get each
//! `source` and `target`, and hand them (singly or as tuples) to `vectorized`. Each such closure is
//! compiled three times, so one that is long or rare goes to `per_lane`. An instruction may add
//! several operations, and pass values between them in `scratch` rows.

mod atomic;
mod barrier;
mod bits;
mod compare;
mod control;
mod convert;
mod data;
mod float;
mod half;
mod integer;
mod matrix;
mod mbarrier;
mod memory;
mod printf;
mod system;
mod video;
mod warp;

use crate::compile::{Decoded, Decoder, Unsupported};
use crate::syntax::Type;

pub(crate) fn decode(d: &mut Decoder<'_, '_>) -> Decoded {
    match d.name() {
        "add" | "sub" | "mul" | "mad" | "fma" | "div" | "rem" | "abs" | "neg" | "min" | "max" => {
            arithmetic(d)
        }
        "addc" | "subc" | "madc" | "mul24" | "mad24" | "sad" | "dp4a" | "dp2a" => arithmetic(d),
        "rcp" | "sqrt" | "rsqrt" | "sin" | "cos" | "lg2" | "ex2" | "tanh" => arithmetic(d),
        "testp" | "copysign" => arithmetic(d),
        "and" | "or" | "xor" | "not" | "cnot" | "lop3" | "shl" | "shr" | "shf" => bits::decode(d),
        "popc" | "clz" | "brev" | "bfind" | "fns" | "bfe" | "bfi" => bits::decode(d),
        "szext" | "bmsk" | "prmt" => bits::decode(d),
        "set" => compare::set(d),
        "setp" => compare::setp(d),
        "selp" => compare::selp(d),
        "slct" => compare::slct(d),
        "cvt" => convert::decode(d),
        "vadd" | "vsub" | "vabsdiff" | "vmin" | "vmax" | "vset" | "vshl" | "vshr" | "vmad" => {
            video::scalar(d)
        }
        "vadd2" | "vsub2" | "vavrg2" | "vabsdiff2" | "vmin2" | "vmax2" | "vset2" => video::simd(d),
        "vadd4" | "vsub4" | "vavrg4" | "vabsdiff4" | "vmin4" | "vmax4" | "vset4" => video::simd(d),

        "mov" => data::mov(d),
        "cvta" => data::cvta(d),
        "isspacep" => data::isspacep(d),
        "mapa" => data::mapa(d),
        "getctarank" => data::getctarank(d),

        "ld" | "ldu" => memory::ld(d),
        "st" => memory::st(d),
        "cp" => memory::cp(d),
        "prefetch" | "prefetchu" | "applypriority" | "discard" => memory::hint(d),
        "createpolicy" => memory::createpolicy(d),
        "membar" | "fence" => memory::fence(d),
        "atom" | "red" => atomic::decode(d),

        "bra" => control::bra(d),
        "brx" => control::brx(d),
        "call" => control::call(d),
        "ret" | "exit" => control::leave(d),
        "alloca" | "stacksave" => control::alloca(d),
        "stackrestore" => control::stackrestore(d),
        "trap" | "brkpt" => control::trap(d),
        "nanosleep" => control::nanosleep(d),
        "griddepcontrol" | "setmaxnreg" | "pmevent" => control::hint(d),

        "bar" | "barrier" => barrier::decode(d),
        "mbarrier" => mbarrier::decode(d),

        "activemask" => warp::activemask(d),
        "shfl" => warp::shfl(d),
        "vote" => warp::vote(d),
        "match" => warp::matching(d),
        "redux" => warp::redux(d),
        "elect" => warp::elect(d),

        "ldmatrix" | "stmatrix" => matrix::ldmatrix(d),
        "movmatrix" => matrix::movmatrix(d),
        "mma" => matrix::mma(d),
        "wmma" => matrix::wmma(d),
        "wgmma" => matrix::wgmma(d),

        "" => Err(Unsupported("a statement that cannot be read")),
        _ => Err(Unsupported::OPCODE),
    }
}

fn arithmetic(d: &mut Decoder<'_, '_>) -> Decoded {
    match d.ty()? {
        Type::F32 => float::single(d),
        Type::F64 => float::double(d),
        ty @ (Type::F16 | Type::F16x2 | Type::BF16 | Type::BF16x2) => half::decode(d, ty),
        ty => integer::decode(d, ty),
    }
}
