//! The driver that subjects and foreign code get. It notes who does what, makes chosen calls
//! fail, and switches threads at others. It has no rule of CUDA: every other call goes to the backend, which answers it.

mod calls;
mod overlap;
mod ownership;
mod state;

pub(super) use overlap::Pair;
pub(super) use state::Recorder;
