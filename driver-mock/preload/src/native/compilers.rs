//! Learns the PTX of each cubin that NVRTC or nvJitLink makes in this process.
//!
//! A few of their functions are exported here, and call the real ones. The program gets the very
//! cubin that it would get otherwise, so what it caches is fit for a GPU.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use model::Image;
use ptx::cubin;
use ptx::image::{self, Linker};

use super::driver::module::read_file;
use super::machine::{BesideModel, MACHINE, guard};
use super::pointers::{In, Out};
use super::system;

type Handle = usize;
type Size = extern "C" fn(Handle, &mut usize) -> u32;
type Contents = extern "C" fn(Handle, *mut u8) -> u32;
type Create = extern "C" fn(*mut Handle, u32, In<In<u8>>) -> u32;
type AddData = extern "C" fn(Handle, u32, *const u8, usize, *const c_char) -> u32;
type Destroy = extern "C" fn(*mut Handle) -> u32;

const NVRTC_INTERNAL_ERROR: u32 = 11;
const LINK_INTERNAL_ERROR: u32 = 6;
const CUBIN: u32 = 1;
const PTX: u32 = 2;
const LTO_IR: u32 = 3;
const FAT_BINARY: u32 = 4;

/// By the hash of the cubin.
static COMPILED: BesideModel<BTreeMap<u64, String>> = BesideModel::new(BTreeMap::new());
static LINKS: BesideModel<BTreeMap<Handle, Link>> = BesideModel::new(BTreeMap::new());

#[derive(Clone, Default)]
struct Link {
    options: Vec<CString>,
    /// Each with its `nvJitLinkInputType`.
    inputs: Vec<(u32, Vec<u8>)>,
}

/// The function of this name that the caller would have reached, were it not for ours.
macro_rules! real {
    ($name:literal as $signature:ty) => {
        system::hidden_function($name).map(|it| {
            // SAFETY: NVIDIA's headers give the function this signature.
            unsafe { std::mem::transmute::<usize, $signature>(it) }
        })
    };
}

fn key_of(image: &[u8]) -> Option<u64> {
    let whole = image.get(..cubin::size(image)?)?;
    Some(BuildHasherDefault::<DefaultHasher>::default().hash_one(whole))
}

fn compiled_ptx(image: &[u8]) -> Option<String> {
    let key = key_of(image)?;
    COMPILED.get(&MACHINE.lock()).get(&key).cloned()
}

/// Any image. What a compiler had is better than what a cubin carries, as it has source lines.
pub fn image_of(bytes: &[u8]) -> Image {
    compiled_ptx(bytes).map_or_else(|| Image::new(bytes), Image::of_compiled)
}

fn output(handle: Handle, size: Option<Size>, contents: Option<Contents>) -> Option<Vec<u8>> {
    let mut length = 0;
    (size?(handle, &mut length) == 0 && length > 0).then_some(())?;
    let mut bytes = vec![0; length];
    (contents?(handle, bytes.as_mut_ptr()) == 0).then_some(bytes)
}

fn remember(cubin: &[u8], ptx: String) -> Option<()> {
    let key = key_of(cubin)?;
    COMPILED.get(&MACHINE.lock()).insert(key, ptx);
    Some(())
}

pub fn nvrtc_cubin(program: Handle, out: *mut u8) -> u32 {
    let contents = real!(c"nvrtcGetCUBIN" as Contents);
    let _ = guard(|| {
        let cubin = output(program, real!(c"nvrtcGetCUBINSize" as Size), contents)?;
        let ptx = output(
            program,
            real!(c"nvrtcGetPTXSize" as Size),
            real!(c"nvrtcGetPTX" as Contents),
        )?;
        remember(&cubin, image::text(&ptx).ok()??)
    });
    contents.map_or(NVRTC_INTERNAL_ERROR, |real| real(program, out))
}

/// Does our part of a call, if the real one succeeded.
fn after<T>(status: Option<u32>, act: impl FnOnce() -> Option<T>) -> u32 {
    if status == Some(0) {
        let _ = guard(act);
    }
    status.unwrap_or(LINK_INTERNAL_ERROR)
}

fn with_links<R>(act: impl FnOnce(&mut BTreeMap<Handle, Link>) -> R) -> R {
    act(&mut LINKS.get(&MACHINE.lock()))
}

pub fn link_create(out: Out<Handle>, count: u32, options: In<In<u8>>) -> u32 {
    let status = real!(c"nvJitLinkCreate" as Create).map(|real| real(out.as_ptr(), count, options));
    after(status, || {
        let option = |index| CString::new(options.at(index).ok()?.c_bytes().ok()?).ok();
        let (handle, options) = (
            out.get().ok()?,
            (0..count as usize).filter_map(option).collect(),
        );
        with_links(|links| {
            links.insert(
                handle,
                Link {
                    options,
                    inputs: Vec::new(),
                },
            )
        })
    })
}

fn add_input(link: Handle, kind: u32, bytes: Vec<u8>) -> Option<()> {
    with_links(|links| links.get_mut(&link).map(|it| it.inputs.push((kind, bytes))))
}

pub fn link_add_data(link: Handle, kind: u32, data: In<u8>, size: usize, name: In<u8>) -> u32 {
    let add = real!(c"nvJitLinkAddData" as AddData);
    let status = add.map(|real| real(link, kind, data.address() as _, size, name.address() as _));
    after(status, || {
        add_input(link, kind, data.bytes(size).ok()?.into())
    })
}

pub fn link_add_file(link: Handle, kind: u32, path: In<u8>) -> u32 {
    let add = real!(c"nvJitLinkAddFile" as extern "C" fn(Handle, u32, In<u8>) -> u32);
    after(add.map(|real| real(link, kind, path)), || {
        add_input(link, kind, read_file(path).ok()?)
    })
}

pub fn link_cubin(link: Handle, out: *mut u8) -> u32 {
    let contents = real!(c"nvJitLinkGetLinkedCubin" as Contents);
    after(contents.map(|real| real(link, out)), || {
        let cubin = output(
            link,
            real!(c"nvJitLinkGetLinkedCubinSize" as Size),
            contents,
        )?;
        remember(&cubin, with_links(|links| links.get(&link).cloned())?.ptx())
    })
}

pub fn link_destroy(link: Out<Handle>) -> u32 {
    // Once it is destroyed, another thread may get the same handle.
    let _ = guard(|| {
        link.get()
            .map(|handle| with_links(|links| links.remove(&handle)))
    });
    real!(c"nvJitLinkDestroy" as Destroy).map_or(LINK_INTERNAL_ERROR, |real| real(link.as_ptr()))
}

impl Link {
    fn ptx(&self) -> String {
        let mut linker = Linker::default();
        if self.options.iter().any(|it| **it == *c"-lto") {
            // Fat binaries and object files may hold LTO IR, and spoil this link if they do not.
            let optimized = (self.optimized(|kind| kind != CUBIN && kind != PTX))
                .or_else(|| self.optimized(|kind| kind == LTO_IR));
            linker.add_text(optimized.as_deref());
        }
        for (kind, bytes) in self.inputs.iter().filter(|(kind, _)| *kind != LTO_IR) {
            let text = || compiled_ptx(bytes).or_else(|| image::text(bytes).ok()?);
            match (*kind <= FAT_BINARY).then(text) {
                Some(text) => linker.add_text(text.as_deref()),
                None => linker.add_host_file(bytes),
            }
        }
        linker.text()
    }

    /// Links some of the inputs again, and stops at the PTX that link-time optimization makes.
    fn optimized(&self, takes: impl Fn(u32) -> bool) -> Option<String> {
        let options = self.options.iter().map(|it| &**it).chain([c"-ptx"]);
        let options = Vec::from_iter(options.map(CStr::as_ptr));
        let add = real!(c"nvJitLinkAddData" as AddData)?;
        let complete = real!(c"nvJitLinkComplete" as extern "C" fn(Handle) -> u32)?;
        let create = real!(
            c"nvJitLinkCreate" as extern "C" fn(&mut Handle, u32, *const *const c_char) -> u32
        )?;
        let (destroy, mut link) = (real!(c"nvJitLinkDestroy" as Destroy)?, 0);
        let mut inputs = self.inputs.iter().filter(|(kind, _)| takes(*kind));
        let is_linked = create(&mut link, options.len() as u32, options.as_ptr()) == 0
            && inputs
                .all(|(kind, it)| add(link, *kind, it.as_ptr(), it.len(), c"input".as_ptr()) == 0)
            && complete(link) == 0;
        let size = real!(c"nvJitLinkGetLinkedPtxSize" as Size).filter(|_| is_linked);
        let ptx = output(link, size, real!(c"nvJitLinkGetLinkedPtx" as Contents));
        destroy(&mut link);
        image::text(&ptx?).ok()?
    }
}
