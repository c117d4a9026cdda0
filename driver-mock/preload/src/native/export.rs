//! What the shared library exports. It is a macro, so that a program which links this crate only to
//! read records gets neither the symbols nor the constructor.

pub use model::{Context, Stream};

pub use super::declare::declare;
pub use super::injector::fail_call;
pub use super::observer::{look, stream_owner, version};
pub use super::pointers::{In, Out};
pub use super::process::on_load;
pub use super::shim::{SHIMS, Shim};
pub use super::{compilers, cupti, libc_calls, operator, preemption};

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

        #[unsafe(export_name = "ctxcheck_libc_shims")]
        static EXPORTED_LIBC_SHIMS: libc_calls::Shims = libc_calls::SHIMS;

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

        #[unsafe(no_mangle)]
        extern "C" fn ctxcheck_mock_fail(nth: u32) {
            fail_call(nth)
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn ctxcheck_overlap_begin(second: u32, points: *const u32, count: usize) {
            // SAFETY: the protocol asks this of the caller.
            unsafe { preemption::begin(second != 0, points, count) }
        }

        #[unsafe(no_mangle)]
        extern "C" fn ctxcheck_overlap_end(second: u32) -> u32 {
            preemption::end(second != 0)
        }

        #[unsafe(no_mangle)]
        extern "C" fn ctxcheck_overlap_subscribe() -> u32 {
            cupti::subscribe().into()
        }

        #[unsafe(export_name = "nvrtcGetCUBIN")]
        extern "C" fn nvrtc_cubin(program: usize, out: *mut u8) -> u32 {
            compilers::nvrtc_cubin(program, out)
        }

        #[unsafe(export_name = "nvJitLinkCreate")]
        extern "C" fn link_create(out: Out<usize>, count: u32, options: In<In<u8>>) -> u32 {
            compilers::link_create(out, count, options)
        }

        #[unsafe(export_name = "nvJitLinkAddData")]
        extern "C" fn link_add(to: usize, kind: u32, at: In<u8>, size: usize, name: In<u8>) -> u32 {
            compilers::link_add_data(to, kind, at, size, name)
        }

        #[unsafe(export_name = "nvJitLinkAddFile")]
        extern "C" fn link_add_file(link: usize, kind: u32, path: In<u8>) -> u32 {
            compilers::link_add_file(link, kind, path)
        }

        #[unsafe(export_name = "nvJitLinkGetLinkedCubin")]
        extern "C" fn link_cubin(link: usize, out: *mut u8) -> u32 {
            compilers::link_cubin(link, out)
        }

        #[unsafe(export_name = "nvJitLinkDestroy")]
        extern "C" fn link_destroy(link: Out<usize>) -> u32 {
            compilers::link_destroy(link)
        }
    };
}
