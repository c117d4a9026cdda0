//! Turns a body, a safe Rust function, into the C function that a jump stub lands on.

use super::Result;
use super::argument::Argument;
use super::call::{Call, Reply, enter};

/// The address of a C function that takes the stub's two extra registers, then a body's arguments.
#[repr(transparent)]
pub struct Shim(*const ());

// SAFETY: it points to code.
unsafe impl Sync for Shim {}

impl Shim {
    /// The C function for `body`.
    pub const fn of<F: Body<Arguments>, Arguments>(_: &F) -> Self {
        assert!(size_of::<F>() == 0, "a body is a plain function");
        F::SHIM
    }
}

pub trait Body<Arguments> {
    const SHIM: Shim;
}

/// Implements `Body` for functions of these arguments, and of each shorter list.
macro_rules! bodies {
    (@one $($argument:ident)*) => {
        impl<F: Fn(&Call $(, $argument)*) -> R, R: Reply $(, $argument: Argument)*> Body<($($argument,)*)> for F {
            const SHIM: Shim = {
                #[allow(non_snake_case)]
                extern "C" fn shim<F: Fn(&Call $(, $argument)*) -> R, R: Reply $(, $argument)*>(
                    caller: f64,
                    symbol: f64
                    $(, $argument: $argument)*
                ) -> R::Raw {
                    // SAFETY: `Shim::of` has seen a value of this type, and that it has no bytes.
                    let body: F = unsafe { std::mem::zeroed() };
                    let (index, caller) = (symbol.to_bits() as usize, caller.to_bits() as usize);
                    enter(index, caller, |call| body(call $(, $argument)*))
                }
                Shim(shim::<F, R $(, $argument)*> as *const ())
            };
        }
    };
    () => { bodies!(@one); };
    ($first:ident $($rest:ident)*) => {
        bodies!(@one $first $($rest)*);
        bodies!($($rest)*);
    };
}
bodies!(A1 A2 A3 A4 A5 A6 A7 A8 A9 A10 A11);

fn not_modelled(call: &Call) -> Result {
    Err(call.not_supported())
}

const NOT_MODELLED: Shim = Shim::of(&not_modelled);

/// One for each of `SYMBOLS`, in that order.
pub const SHIMS: [Shim; crate::SYMBOLS.len()] = include!(concat!(env!("OUT_DIR"), "/shims.rs"));
