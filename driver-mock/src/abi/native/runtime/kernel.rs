//! Kernels that were compiled into a program, which names each by the address of a host function.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::mem::ManuallyDrop;

use super::errors;
use crate::abi::Api;
use crate::abi::native::Result;
use crate::abi::native::call::{Call, Plain};
use crate::abi::native::driver::launch::{self, Arguments, Configuration, Dimensions};
use crate::abi::native::driver::module::ptx_in_memory;
use crate::abi::native::pointers::{In, Out};
use crate::abi::native::process::BesideModel;
use crate::{Function, Model, Module, Stream};

/// A program registers tens of thousands of kernels before `main`, and uses few. Each is loaded
/// when it is first named.
struct Registry {
    /// By the address of the image, which is also the handle that its owner gets.
    images: BTreeMap<usize, Image>,
    /// By the address of the host function.
    kernels: BTreeMap<Function, Registered>,
}

#[derive(Default)]
struct Image {
    library: Option<Module>,
    kernels: Vec<Function>,
}

struct Registered {
    image: In<u8>,
    name: In<u8>,
    loaded: Option<Function>,
}

static REGISTRY: BesideModel<Registry> = BesideModel::new(Registry {
    images: BTreeMap::new(),
    kernels: BTreeMap::new(),
});

thread_local! {
    /// What stood between `<<<` and `>>>`. An argument may launch a kernel too, so they nest.
    static PENDING: RefCell<ManuallyDrop<Vec<Configuration>>> =
        const { RefCell::new(ManuallyDrop::new(Vec::new())) };
}

/// `cudaLaunchConfig_t` up to its attributes, which are not read.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct WideConfiguration {
    grid: Dimensions,
    block: Dimensions,
    shared_bytes: u64,
    stream: Stream,
}

/// The fields that `cudaFuncAttributes` has in every release.
#[repr(C)]
pub struct Attributes {
    sizes: [i64; 3],
    rest: [i32; 7],
}

/// The kernel that an argument names. The runtime takes a host function or a driver's handle.
pub fn resolve(call: &Call, model: &mut Model, named: Function) -> Result<Function> {
    if call.symbol.api != Api::Runtime {
        return Ok(named);
    }
    let Registry { images, kernels } = &mut *REGISTRY.get(model);
    let Some(kernel) = kernels.get_mut(&named) else {
        return match named {
            Function::NULL => Err(errors::INVALID_FUNCTION),
            handle => Ok(handle),
        };
    };
    if let Some(loaded) = kernel.loaded {
        return Ok(loaded);
    }
    let image = images.entry(kernel.image.address()).or_default();
    let library = match image.library {
        Some(library) => library,
        None => model.library_load(ptx_in_memory(kernel.image)?.as_deref())?,
    };
    image.library = Some(library);
    let loaded = model.module_function(library, kernel.name.text()?)?;
    Ok(*kernel.loaded.insert(loaded))
}

pub fn register_image(_: &Call, image: usize) -> Plain<usize> {
    Plain(image)
}

/// There is nothing to keep: each call that would use a variable is not modelled.
pub fn register_other(_: &Call) -> Plain<()> {
    Plain(())
}

pub fn register(call: &Call, image: In<u8>, host: Function, _: usize, name: In<u8>) -> Plain<()> {
    call.model(|m, _| {
        let Registry { images, kernels } = &mut *REGISTRY.get(m);
        // Several images may hold one template's kernel. The first stands.
        kernels.entry(host).or_insert_with(|| {
            images
                .entry(image.address())
                .or_default()
                .kernels
                .push(host);
            let loaded = None;
            Registered {
                image,
                name,
                loaded,
            }
        });
    });
    Plain(())
}

pub fn unregister_image(call: &Call, image: usize) -> Plain<()> {
    call.model(|m, t| {
        let Registry { images, kernels } = &mut *REGISTRY.get(m);
        let image = images.remove(&image).unwrap_or_default();
        for host in &image.kernels {
            kernels.remove(host);
        }
        // This fails only in a forked child, which has no driver to tell.
        let _ = image.library.map(|library| m.module_unload(t, library));
    });
    Plain(())
}

pub fn get(call: &Call, out: Out<Function>, host: Function) -> Result {
    out.fill(|| call.model(|m, _| resolve(call, m, host)))
}

pub fn attributes(call: &Call, out: Out<Attributes>, function: Function) -> Result {
    call.model(|m, _| {
        let function = resolve(call, m, function)?;
        m.kernel(function)?;
        let get = |attribute| m.function_attribute(function, attribute).unwrap_or(0);
        out.set(Attributes {
            sizes: [1, 2, 3].map(get).map(i64::from),
            rest: [0, 4, 5, 6, 7, 8, 9].map(get),
        })
    })
}

fn configuration(
    grid: Dimensions,
    block: Dimensions,
    shared: u64,
    stream: Stream,
) -> Configuration {
    Configuration {
        grid,
        block,
        shared_bytes: shared.try_into().unwrap_or(u32::MAX),
        stream,
    }
}

pub fn push_configuration(
    _: &Call,
    grid: Dimensions,
    block: Dimensions,
    shared_bytes: u64,
    stream: Stream,
) -> Result {
    PENDING
        .with_borrow_mut(|pending| pending.push(configuration(grid, block, shared_bytes, stream)));
    Ok(())
}

pub fn pop_configuration(
    _: &Call,
    grid: Out<Dimensions>,
    block: Out<Dimensions>,
    shared_bytes: Out<u64>,
    stream: Out<Stream>,
) -> Result {
    let how = PENDING.with_borrow_mut(|pending| {
        let top = pending.pop();
        // Nothing frees it when the thread ends.
        pending.shrink_to_fit();
        top.ok_or(errors::MISSING_CONFIGURATION)
    })?;
    grid.set(how.grid)?;
    block.set(how.block)?;
    shared_bytes.set(how.shared_bytes.into())?;
    stream.set(how.stream)
}

pub fn launch(
    call: &Call,
    function: Function,
    grid: Dimensions,
    block: Dimensions,
    each: In<In<u8>>,
    shared_bytes: u64,
    stream: Stream,
) -> Result {
    let how = configuration(grid, block, shared_bytes, stream);
    let extra = In::NULL;
    launch::run(call, function, how, Arguments { each, extra })
}

pub fn launch_configured(
    call: &Call,
    how: In<WideConfiguration>,
    function: Function,
    each: In<In<u8>>,
) -> Result {
    let how = how.get()?;
    launch(
        call,
        function,
        how.grid,
        how.block,
        each,
        how.shared_bytes,
        how.stream,
    )
}
