//! Kernels and variables that were compiled into a program, which names each by a host address.
//!
//! A program registers tens of thousands before `main`, and uses few. Each is read and loaded when
//! it is first named.

use std::collections::BTreeMap;

use super::{Release, errors};
use crate::memory::Purpose;
use crate::variable::Registered;
use crate::{
    Allocation, Context, Function, Image, Model, Module, Result, Status, ThreadId, require,
};

/// Reads something that the program keeps for as long as its image is registered.
pub type Lazy<T> = Box<dyn Fn() -> T + Send>;

#[derive(Default)]
pub(super) struct Registry {
    /// By the handle that their owner got.
    images: BTreeMap<u64, RegisteredImage>,
    /// By their host addresses.
    symbols: BTreeMap<u64, Symbol>,
}

struct RegisteredImage {
    read: Lazy<Image>,
    library: Option<Module>,
    symbols: Vec<u64>,
    /// The pointers through which the host reaches its managed variables.
    managed: Vec<u64>,
}

struct Symbol {
    image: u64,
    name: Lazy<Result<String>>,
    kind: Kind,
}

#[derive(Clone, Copy)]
enum Kind {
    Kernel { loaded: Option<Function> },
    Variable(Registered),
}

impl Model {
    /// `__cudaRegisterFatBinary`.
    pub fn register_image(&mut self, handle: u64, read: Lazy<Image>) {
        self.runtime
            .registry
            .images
            .entry(handle)
            .or_insert(RegisteredImage {
                read,
                library: None,
                symbols: Vec::new(),
                managed: Vec::new(),
            });
    }

    /// `__cudaRegisterFunction`.
    pub fn register_kernel(&mut self, image: u64, host: u64, name: Lazy<Result<String>>) {
        let kind = Kind::Kernel { loaded: None };
        self.register(host, Symbol { image, name, kind });
    }

    /// `__cudaRegisterVar`.
    pub fn register_variable(
        &mut self,
        image: u64,
        host: u64,
        name: Lazy<Result<String>>,
        size: u64,
    ) {
        let kind = Kind::Variable(Registered {
            size,
            is_managed: false,
        });
        self.register(host, Symbol { image, name, kind });
    }

    /// `__cudaRegisterManagedVar`. The host reaches the variable through the pointer at `pointer`.
    pub fn register_managed_variable(
        &mut self,
        image: u64,
        pointer: u64,
        name: Lazy<Result<String>>,
        size: u64,
    ) {
        let kind = Kind::Variable(Registered {
            size,
            is_managed: true,
        });
        self.register(pointer, Symbol { image, name, kind });
        if let Some(image) = self.runtime.registry.images.get_mut(&image) {
            image.managed.push(pointer);
        }
    }

    /// `__cudaInitModule`: each of those pointers, and the address that belongs in it.
    pub fn managed_variables(&mut self, thread: ThreadId, image: u64) -> Result<Vec<(u64, u64)>> {
        let image = self.runtime.registry.images.get(&image);
        let pointers = image.ok_or(Status::INVALID_HANDLE)?.managed.clone();
        let with_address = |pointer| Ok((pointer, self.runtime_variable(thread, pointer)?.base));
        pointers.into_iter().map(with_address).collect()
    }

    fn register(&mut self, host: u64, symbol: Symbol) {
        let Registry { images, symbols } = &mut self.runtime.registry;
        if let Some(image) = images.get_mut(&symbol.image) {
            // Several images may hold one template's kernel. The first stands.
            symbols.entry(host).or_insert_with(|| {
                image.symbols.push(host);
                symbol
            });
        }
    }

    /// `__cudaUnregisterFatBinary`.
    pub fn unregister_image(&mut self, handle: u64) {
        let Some(image) = self.runtime.registry.images.remove(&handle) else {
            return;
        };
        for host in &image.symbols {
            self.runtime.registry.symbols.remove(host);
        }
        // This fails only in a forked child, which has no driver to tell.
        let _ = image.library.map(|library| self.module_unload(library));
    }

    /// The library and the name of a symbol that is registered.
    fn load_symbol(&mut self, host: u64) -> Result<(Module, String)> {
        let Registry { images, symbols } = &self.runtime.registry;
        let (handle, name) = (symbols[&host].image, (symbols[&host].name)()?);
        let library = match images[&handle].library {
            Some(library) => library,
            None => self.load_registered((images[&handle].read)())?,
        };
        self.runtime
            .registry
            .images
            .entry(handle)
            .and_modify(|it| it.library = Some(library));
        Ok((library, name))
    }

    fn kind_of(&self, host: u64) -> Option<Kind> {
        Some(self.runtime.registry.symbols.get(&host)?.kind)
    }

    /// What a call is to use for a kernel. Measured: release 13 gives the driver the kernel, and
    /// release 12 its function in the current context, which streams of other contexts refuse.
    pub fn runtime_function(
        &mut self,
        thread: ThreadId,
        release: Release,
        named: Function,
    ) -> Result<Function> {
        let kernel = self.runtime_kernel(named)?;
        let of_library = (self.functions.get(kernel)).filter(|it| it.kernel.context.is_none());
        let (Release::V12, Some(state)) = (release, of_library) else {
            return self.permit_after_failure().map(|()| kernel);
        };
        let (library, name) = (state.kernel.module, state.kernel.name.clone());
        // It remembers the functions of those that are registered, and asks the driver for others.
        let context = match kernel == named {
            true => self.context_in_use(thread)?,
            false => self.live_top(thread)?,
        };
        Ok(self.function_in(library, name, Some(context)))
    }

    /// `cudaGetFuncBySymbol`.
    pub fn runtime_function_by_symbol(
        &mut self,
        thread: ThreadId,
        release: Release,
        named: Function,
    ) -> Result<Function> {
        let found = self.runtime_function(thread, release, named)?;
        match release {
            Release::V12 => Ok(found),
            Release::V13 => self.kernel_function(thread, found),
        }
    }

    /// `cudaFuncSetCacheConfig`. Measured: release 12 takes only a kernel that is registered.
    pub fn runtime_set_cache_preference(
        &mut self,
        thread: ThreadId,
        release: Release,
        named: Function,
        preference: u32,
    ) -> Result<()> {
        let is_taken = release == Release::V13 || self.kind_of(named.0).is_some();
        require(is_taken, errors::INVALID_FUNCTION)?;
        let function = self.runtime_function(thread, release, named)?;
        self.function_set_cache_preference(function, preference)
    }

    /// The host function by which the program names a kernel, if it is registered.
    pub fn runtime_name_of(&self, function: Function) -> Function {
        let kernel = self
            .functions
            .get(function)
            .and_then(|it| it.library_kernel)
            .unwrap_or(function);
        let mut symbols = self.runtime.registry.symbols.iter();
        let found = symbols
            .find(|(_, it)| matches!(it.kind, Kind::Kernel { loaded } if loaded == Some(kernel)));
        found.map_or(function, |(host, _)| Function(*host))
    }

    /// `cudaGetKernel`. The runtime takes a host function or a driver's handle.
    pub fn runtime_kernel(&mut self, named: Function) -> Result<Function> {
        match self.kind_of(named.0) {
            None if named != Function::NULL => Ok(named),
            None | Some(Kind::Variable(_)) => Err(errors::INVALID_FUNCTION),
            Some(Kind::Kernel { loaded: Some(it) }) => Ok(it),
            Some(Kind::Kernel { loaded: None }) => {
                let (library, name) = self.load_symbol(named.0)?;
                let it = self.module_function(library, &name)?;
                let symbol = self.runtime.registry.symbols.entry(named.0);
                symbol.and_modify(|symbol| symbol.kind = Kind::Kernel { loaded: Some(it) });
                Ok(it)
            }
        }
    }

    /// `cudaGetSymbolSize`: a variable in the current context.
    pub fn runtime_variable(&mut self, thread: ThreadId, host: u64) -> Result<Allocation> {
        let found = self.registered_variable(thread, host)?;
        self.permit_after_failure().map(|()| found)
    }

    /// `cudaGetSymbolAddress`. Measured: release 12 remembers it, so a kernel's failure is no bar.
    pub fn runtime_locate_variable(
        &mut self,
        thread: ThreadId,
        release: Release,
        host: u64,
    ) -> Result<Allocation> {
        match release {
            Release::V12 => self.registered_variable(thread, host),
            Release::V13 => self.runtime_variable(thread, host),
        }
    }

    /// As `context_in_use`, whether or not a kernel has failed.
    fn live_top(&self, thread: ThreadId) -> Result<Context> {
        let top = self
            .context_current(thread)?
            .ok_or(Status::INVALID_CONTEXT)?;
        self.live(top).map(|_| self.primary_behind(top))
    }

    fn registered_variable(&mut self, thread: ThreadId, host: u64) -> Result<Allocation> {
        let Some(Kind::Variable(registered)) = self.kind_of(host) else {
            // The host names a managed variable by the address that it really has.
            let managed = self.allocation_at(host).filter(|it| it.kind.is_on_host());
            let managed = managed.filter(|it| it.base == host && it.purpose == Purpose::Variable);
            return managed.ok_or(errors::INVALID_SYMBOL);
        };
        let (library, name) = self.load_symbol(host)?;
        self.find_variable(self.live_top(thread)?, library, &name, Some(registered))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Config, Device, Machine};

    #[test]
    fn under_a_green_context_a_kernel_is_the_primary_contexts() {
        let found = Machine::new(Config::with_devices(1)).call(|model, thread| {
            let ptx = ".version 8.0\n.target sm_80\n.address_size 64\n.entry k() { ret; }";
            model.register_image(1, Box::new(|| Image::of_compiled(ptx.into())));
            model.register_kernel(1, 2, Box::new(|| Ok("k".into())));
            model.init(0)?;
            let all = model.device_resource(Device(0), 1)?;
            let resources = model.describe_resources(&[all])?;
            let green = model.green_create(resources, Device(0), 1)?;
            let contexts = [model.primary_retain(Device(0))?, green];
            Ok::<_, Status>(contexts.map(|context| {
                model.context_set(thread, context).unwrap();
                model
                    .runtime_function(thread, Release::V12, Function(2))
                    .unwrap()
            }))
        });
        let [in_primary, in_green] = found.unwrap();
        assert_eq!(in_green, in_primary);
    }
}
