//! The driver that subjects and foreign code get. It notes who does what, and makes chosen calls
//! fail. It has no rule of CUDA: every other call goes to the backend, which answers it.

mod calls;
mod ownership;
mod state;

pub(super) use state::Recorder;
