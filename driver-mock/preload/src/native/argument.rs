//! The types that a body may take.

use model::{
    Context, Device, Event, Function, Graph, GraphExec, IpcHandle, Link, Module, Node, Physical,
    Pool, ResourceDescription, Stream, UserObject,
};

use super::pointers::{AnyOut, In, Out};

/// A type that C passes in integer registers or on the stack.
///
/// The stubs put two values of their own in the first floating-point registers, so a float, alone
/// or in a struct, would arrive overwritten:
///
/// ```compile_fail,E0277
/// # use ctxcheck_preload::native::export::Shim;
/// const SHIM: Shim = Shim::of(&|_: &_, _: f32| Ok(()));
/// ```
///
/// ```
/// # use ctxcheck_preload::native::export::Shim;
/// const SHIM: Shim = Shim::of(&|_: &_, _: u32| Ok(()));
/// ```
#[diagnostic::on_unimplemented(note = "the jump stubs overwrite floating-point arguments")]
pub trait Argument {}

macro_rules! arguments {
    ($($type:ty),*) => { $(impl Argument for $type {})* };
}
arguments!(i32, u32, u64, usize, [u32; 3], [u64; 3], AnyOut, Device);
arguments!(IpcHandle, Node, Physical, ResourceDescription);
arguments!(
    Context, Event, Function, Graph, GraphExec, Link, Module, Pool, Stream, UserObject
);
arguments!(
    Option<extern "C" fn(usize)>,
    Option<extern "C" fn(i32) -> u64>,
    Option<extern "C" fn(Stream, u32, usize)>
);
impl<T> Argument for In<T> {}
impl<T> Argument for Out<T> {}

/// Defines a struct that C passes by value. Each of its fields must be an [`Argument`] too.
macro_rules! by_value {
    ($(#[$doc:meta])* pub struct $name:ident { $($visible:vis $field:ident: $type:ty,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy)]
        #[repr(C)]
        pub struct $name { $($visible $field: $type,)* }

        impl Argument for $name where $($type: Argument,)* {}
    };
}

by_value! {
    /// `dim3`.
    pub struct Dimensions {
        pub sizes: [u32; 3],
    }
}

by_value! {
    /// `CUmemLocation`.
    pub struct Location {
        pub kind: u32,
        pub id: i32,
    }
}

by_value! {
    /// `cudaPitchedPtr`.
    pub struct PitchedPointer {
        pub address: u64,
        pub pitch: u64,
        pub width: u64,
        pub height: u64,
    }
}

by_value! {
    /// `cudaExtent`.
    pub struct Extent {
        pub sizes: [u64; 3],
    }
}
