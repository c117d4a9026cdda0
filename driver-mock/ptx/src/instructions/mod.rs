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
mod control;
mod data;
mod integer;
mod matrix;
mod mbarrier;
mod memory;
mod printf;
mod system;
mod warp;

use crate::compile::{Decoded, Decoder, Unsupported};

pub(crate) fn decode(d: &mut Decoder<'_, '_>) -> Decoded {
    match d.name() {
        "add" => integer::add(d),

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
