//! Our `NppStreamContext` against NVIDIA's NPP libraries, which must be on the loader's path.

use std::ffi::c_int;

use ctxcheck::ambient::NppStreamContext;
use libloading::Library;

use super::support::{GPU0, Gpu};

const WIDTH: usize = 640;
const HEIGHT: usize = 360;

#[repr(C)]
struct Size(c_int, c_int);

type Nv12ToRgb =
    unsafe extern "C" fn(*const [u64; 2], c_int, u64, c_int, Size, NppStreamContext) -> c_int;
type GetStreamContext = unsafe extern "C" fn(*mut NppStreamContext) -> c_int;

/// Looks up a function of type `F`, in a library that then stays loaded.
unsafe fn function<F: Copy>(library: &str, name: &str) -> F {
    let mut files = [".13", ".12", ""]
        .map(|end| format!("lib{library}.so{end}"))
        .into_iter();
    // SAFETY: NPP's initialisers are safe to run at any time.
    let loaded = files.find_map(|file| unsafe { Library::new(file) }.ok());
    let loaded = Box::leak(Box::new(
        loaded.unwrap_or_else(|| panic!("no lib{library}")),
    ));
    // SAFETY: the caller vouches for the type.
    *unsafe { loaded.get(name) }.unwrap()
}

/// The conversion that NPP documents for YUV, for one pixel of an NV12 frame.
fn rgb(frame: &[u8], pixel: usize) -> [u8; 3] {
    let chroma = WIDTH * HEIGHT + pixel / WIDTH / 2 * WIDTH + pixel % WIDTH / 2 * 2;
    let y = f32::from(frame[pixel]);
    let [u, v] = [frame[chroma], frame[chroma + 1]].map(|it| f32::from(it) - 128.0);
    [y + 1.140 * v, y - 0.394 * u - 0.581 * v, y + 2.032 * u].map(|it| it.round() as u8)
}

#[test]
#[ignore = "needs a GPU and NPP"]
fn nv12_becomes_rgb_on_the_current_stream() {
    let gpu = Gpu::take();
    // SAFETY: this is the documented signature.
    let convert = unsafe { function::<Nv12ToRgb>("nppicc", "nppiNV12ToRGB_8u_P2C3R_Ctx") };
    let (nv12_bytes, rgb_bytes) = (WIDTH * HEIGHT * 3 / 2, WIDTH * HEIGHT * 3);
    let (nv12, converted) = (gpu.device_memory(nv12_bytes), gpu.device_memory(rgb_bytes));
    let stream = gpu.ambient.make_stream(GPU0, Default::default()).unwrap();
    let _scope = gpu.ambient.enter(&stream).unwrap();

    // The first frame loads the kernel. On any other stream, the second would be converted
    // before its upload.
    for seed in [2_654_435_761_usize, 2_246_822_519] {
        let frame: Vec<_> = (0..nv12_bytes)
            .map(|i| (i.wrapping_mul(seed) >> 13) as u8)
            .collect();
        let (source, result) = (
            gpu.pinned_memory(&frame),
            gpu.pinned_memory(&vec![0; rgb_bytes]),
        );
        gpu.delay(&stream);
        gpu.copy(&nv12, &source, &stream);
        let planes = [nv12.start.0, nv12.start.0 + (WIDTH * HEIGHT) as u64];
        let (width, npp) = (WIDTH as c_int, gpu.ambient.npp_context().unwrap());
        let size = Size(width, HEIGHT as c_int);
        // SAFETY: both buffers hold a frame of this size, without padding.
        let status = unsafe { convert(&planes, width, converted.start.0, 3 * width, size, npp) };
        assert_eq!(status, 0);
        gpu.copy(&result, &converted, &stream);
        gpu.ambient.synchronize(&stream).unwrap();

        let expected = (0..WIDTH * HEIGHT).flat_map(|pixel| rgb(&frame, pixel));
        let errors = expected
            .zip(result.read())
            .map(|(ours, npps)| ours.abs_diff(npps));
        let worst = errors.max().unwrap();
        println!("largest difference in a channel: {worst}");
        assert!(worst <= 2);
    }
}

#[test]
#[ignore = "needs a GPU and NPP"]
fn the_fields_equal_npps_own() {
    let gpu = Gpu::take();
    // SAFETY: this is the documented signature.
    let get = unsafe { function::<GetStreamContext>("nppc", "nppGetStreamContext") };
    let ours = gpu.ambient.npp_context_on(GPU0).unwrap();
    let _scope = gpu.ambient.enter(GPU0).unwrap();
    // SAFETY: every field is a number.
    let mut npps: NppStreamContext = unsafe { std::mem::zeroed() };
    // SAFETY: it fills in the struct.
    assert_eq!(unsafe { get(&mut npps) }, 0);
    // NPP writes null for the legacy stream.
    npps.stream = ours.stream;
    println!("{npps:?}");
    assert_eq!(ours, npps);
}
