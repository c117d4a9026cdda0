//! The current context and stream of each thread, with scopes that put them back.
//!
//! [`Ambient`] has the scopes and getters. It also builds an [`NppStreamContext`], routes an
//! [`Operation`] to its stream, orders operations in a [`Plan`], and lets a future
//! [`carry`](Ambient::carry) a stream. `docs/ambient.md` is an overview.
//!
//! ```
//! # #[cfg(feature = "model")] {
//! use ctxcheck::ambient::Ambient;
//! use ctxcheck::driver::{Device, Model};
//!
//! // `Ambient::cuda()?` on a machine with a GPU.
//! let ambient = Ambient::new(Model::new(2))?;
//! let a = ambient.make_stream(Device(0), Default::default())?;
//! let b = ambient.make_stream(Device(1), Default::default())?;
//!
//! ambient.use_(&a)?;
//! {
//!     let _scope = ambient.enter(&b)?;
//!     assert_eq!(ambient.current_device()?, Some(Device(1)));
//! }
//! assert_eq!(ambient.current_stream()?, Some(a));
//! # }
//! # Ok::<(), ctxcheck::ambient::Error>(())
//! ```

mod adopt;
mod barrier;
mod context;
mod error;
mod event;
mod future;
mod instance;
mod keep_alive;
mod npp;
mod operation;
mod plan;
mod route;
mod scope;
mod stream;
mod sync;
#[cfg(test)]
mod tests;
mod thread_local;
mod thread_state;
mod to_cudarc;

pub use context::Context;
pub use error::Error;
pub use future::Carry;
pub use instance::{Ambient, Builder};
pub use npp::NppStreamContext;
pub use operation::{Buffer, Kind, Operation, Place, Ring};
pub use plan::{Plan, Wait};
pub use route::{Launch, Route, Routed};
pub use scope::{Scope, Target};
pub use stream::Stream;
