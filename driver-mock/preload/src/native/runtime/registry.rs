//! Kernels and variables that were compiled into a program, which names each by a host address.
//!
//! A program registers tens of thousands before `main`, and uses few. Each is loaded when it is
//! first named.

use std::collections::BTreeMap;

use super::errors;
use crate::Api;
use crate::native::Result;
use crate::native::call::{Call, Plain};
use crate::native::driver::module::ptx_in_memory;
use crate::native::pointers::In;
use crate::native::process::BesideModel;
use model::{Function, Model, Module, ThreadId};

struct Registry {
    /// By the address of the image, which is also the handle that its owner gets.
    images: BTreeMap<usize, Image>,
    /// By their host addresses.
    members: BTreeMap<u64, Member>,
}

#[derive(Default)]
struct Image {
    library: Option<Module>,
    members: Vec<u64>,
}

#[derive(Clone, Copy)]
struct Member {
    image: In<u8>,
    name: In<u8>,
    kind: Kind,
}

#[derive(Clone, Copy)]
enum Kind {
    Kernel { loaded: Option<Function> },
    Variable { size: u64 },
}

static REGISTRY: BesideModel<Registry> = BesideModel::new(Registry {
    images: BTreeMap::new(),
    members: BTreeMap::new(),
});

impl Registry {
    fn library(&mut self, model: &mut Model, image: In<u8>) -> Result<Module> {
        let known = &mut self.images.entry(image.address()).or_default().library;
        match *known {
            Some(library) => Ok(library),
            None => Ok(*known.insert(model.library_load(ptx_in_memory(image)?.as_deref())?)),
        }
    }
}

/// The kernel that an argument names. The runtime takes a host function or a driver's handle.
pub fn resolve(call: &Call, model: &mut Model, named: Function) -> Result<Function> {
    if call.symbol.api != Api::Runtime {
        return Ok(named);
    }
    let mut registry = REGISTRY.get(model);
    let Some(member) = registry.members.get(&named.0).copied() else {
        let handle = Some(named).filter(|named| *named != Function::NULL);
        return handle.ok_or(errors::INVALID_FUNCTION);
    };
    match member.kind {
        Kind::Variable { .. } => Err(errors::INVALID_FUNCTION),
        Kind::Kernel { loaded: Some(it) } => Ok(it),
        Kind::Kernel { loaded: None } => {
            let library = registry.library(model, member.image)?;
            let it = model.module_function(library, member.name.text()?)?;
            let kind = Kind::Kernel { loaded: Some(it) };
            registry.members.insert(named.0, Member { kind, ..member });
            Ok(it)
        }
    }
}

/// The address and size of a variable in the current context.
pub fn variable(model: &mut Model, thread: ThreadId, host: u64) -> Result<(u64, u64)> {
    let mut registry = REGISTRY.get(model);
    let member = *registry.members.get(&host).ok_or(errors::INVALID_SYMBOL)?;
    let Kind::Variable { size } = member.kind else {
        return Err(errors::INVALID_SYMBOL);
    };
    let library = registry.library(model, member.image)?;
    model.module_variable(thread, library, member.name.text()?, Some(size))
}

fn add(call: &Call, host: u64, member: Member) -> Plain<()> {
    call.model(|m, _| {
        let Registry { images, members } = &mut *REGISTRY.get(m);
        // Several images may hold one template's kernel. The first stands.
        members.entry(host).or_insert_with(|| {
            let image = images.entry(member.image.address()).or_default();
            image.members.push(host);
            member
        });
    });
    Plain(())
}

pub fn add_image(_: &Call, image: usize) -> Plain<usize> {
    Plain(image)
}

/// For the end of an image's members, and for variables that only the host has.
pub fn add_nothing(_: &Call) -> Plain<()> {
    Plain(())
}

pub fn add_kernel(call: &Call, image: In<u8>, host: u64, _: usize, name: In<u8>) -> Plain<()> {
    let kind = Kind::Kernel { loaded: None };
    add(call, host, Member { image, name, kind })
}

pub fn add_variable(
    call: &Call,
    image: In<u8>,
    host: u64,
    _: usize,
    name: In<u8>,
    _external: i32,
    size: u64,
) -> Plain<()> {
    let kind = Kind::Variable { size };
    add(call, host, Member { image, name, kind })
}

pub fn remove_image(call: &Call, image: usize) -> Plain<()> {
    call.model(|m, _| {
        let Registry { images, members } = &mut *REGISTRY.get(m);
        let image = images.remove(&image).unwrap_or_default();
        for host in &image.members {
            members.remove(host);
        }
        // This fails only in a forked child, which has no driver to tell.
        let _ = image.library.map(|library| m.module_unload(library));
    });
    Plain(())
}
