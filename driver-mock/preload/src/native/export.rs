//! What the shared library exports. It is a macro, so that a program which links this crate only to
//! read records gets neither the symbols nor the constructor.

pub use model::{Context, Stream};

pub use super::declare::declare;
pub use super::observer::{look, stream_owner, version};
pub use super::operator;
pub use super::pointers::Out;
pub use super::process::on_load;
pub use super::shim::{SHIMS, Shim};

/// Defines the symbols of `libctxcheck_mock.so`. It is the whole of that library's crate.
#[macro_export]
macro_rules! export {
    () => {
        use $crate::native::export::*;

        #[used]
        #[unsafe(link_section = ".init_array")]
        static ON_LOAD: extern "C" fn() = on_load;

        #[unsafe(export_name = "ctxcheck_mock_shims")]
        static EXPORTED_SHIMS: [Shim; SHIMS.len()] = SHIMS;

        #[unsafe(no_mangle)]
        extern "C" fn ctxcheck_declare(what: u32, address: u64, bytes: u64, on: Stream) -> u32 {
            declare(what, address, bytes, on)
        }

        #[unsafe(no_mangle)]
        static ctxcheck_hook_functions: operator::Functions = operator::FUNCTIONS;

        #[unsafe(no_mangle)]
        extern "C" fn ctxcheck_mock_version() -> *const std::ffi::c_char {
            version()
        }

        #[unsafe(no_mangle)]
        extern "C" fn ctxcheck_mock_look(buffer: Out<u8>, room: usize) -> usize {
            look(buffer, room)
        }

        #[unsafe(no_mangle)]
        extern "C" fn ctxcheck_mock_stream_owner(stream: Stream) -> Context {
            stream_owner(stream)
        }
    };
}
