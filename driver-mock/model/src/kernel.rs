//! Modules, libraries and launches. Kernels are ordered and checked, not executed.

use std::collections::HashMap;
use std::sync::Arc;

use super::attributes::{
    MAX_BLOCK_DIM_X, MAX_GRID_DIM_X, MAX_SHARED_MEMORY_PER_BLOCK,
    MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, MAX_THREADS_PER_BLOCK,
};
use super::checking::Launched;
use super::image::{Image, Ptx};
use super::queue::{Wait, Work};
use super::variable::Variable;
use super::{
    Context, Function, InCapture, Model, Module, Result, Status, Stream, ThreadId, require,
};
use crate::check::ObjectKind;

pub(super) struct ModuleState {
    /// None for a library.
    pub context: Option<Context>,
    pub ptx: Option<Arc<Ptx>>,
    pub variables: Vec<Variable>,
    functions: HashMap<(Arc<str>, Option<Context>), Function>,
}

impl ModuleState {
    fn signature(&self, name: &str) -> Option<Arc<ptx::Kernel>> {
        self.ptx.as_ref()?.parsed().kernels.get(name)?.clone()
    }

    fn has_kernel(&self, name: &str) -> bool {
        self.ptx
            .as_ref()
            .is_none_or(|ptx| ptx.parsed().kernels.contains_key(name))
    }
}

/// What is known of a kernel.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Kernel {
    /// Its name, as mangled.
    pub name: Arc<str>,
    /// Its parameters, and what it may do with them, if its PTX could be read.
    pub signature: Option<Arc<ptx::Kernel>>,
    /// Its module or library.
    pub module: Module,
    /// The context that it belongs to. A library's kernel has none.
    pub context: Option<Context>,
}

pub(super) struct FunctionState {
    kernel: Kernel,
    /// The `CUfunction_attribute`s that have been set, oldest first.
    attributes: Vec<(u32, i32)>,
}

/// One launch of a kernel.
#[derive(Clone, Debug)]
pub struct Launch {
    /// The kernel.
    pub function: Function,
    /// Blocks in each dimension.
    pub grid: [u32; 3],
    /// Threads of a block in each dimension.
    pub block: [u32; 3],
    /// Bytes of dynamic shared memory.
    pub shared_bytes: u32,
    /// The packed parameter bytes, or nothing if their sizes are unknown.
    pub parameters: Vec<u8>,
}

impl Launch {
    /// A launch of one thread, with no parameters.
    pub fn new(function: Function) -> Self {
        Self {
            function,
            grid: [1; 3],
            block: [1; 3],
            shared_bytes: 0,
            parameters: Vec::new(),
        }
    }
}

const MAX_DYNAMIC_SHARED_BYTES: u32 = 8;
const CARVEOUT_PERCENT: u32 = 9;
const CLUSTER_WIDTH: u32 = 11;
const CLUSTER_DEPTH: u32 = 13;
const NON_PORTABLE_CLUSTERS: u32 = 14;
const CLUSTER_POLICY: u32 = 15;
/// Each `CUfunction_attribute` of a small kernel. Measured.
const FUNCTION_ATTRIBUTES: [i32; 16] = [1024, 0, 0, 0, 4, 90, 90, 0, 49152, -1, 0, 0, 0, 0, 0, 0];

/// Measured: some calls refuse a null handle even before `cuInit`.
fn refuse_null_handle(handle: u64) -> Result<()> {
    require(handle != 0, Status::INVALID_HANDLE)
}

impl Model {
    fn load(&mut self, context: Option<Context>, ptx: Option<Arc<Ptx>>) -> Module {
        let module = self.modules.insert(ModuleState {
            context,
            ptx,
            variables: Vec::new(),
            functions: HashMap::new(),
        });
        if let Some(context) = context {
            self.note_made(ObjectKind::Module, module.0, context);
        }
        module
    }

    /// `cuModuleLoadData`.
    pub fn module_load(&mut self, thread: ThreadId, image: impl Into<Image>) -> Result<Module> {
        let context = self.context_in_use(thread)?;
        Ok(self.load(Some(context), image.into().0?))
    }

    /// `cuLibraryLoadData`. It needs no context.
    pub fn library_load(&mut self, image: impl Into<Image>) -> Result<Module> {
        let ptx = image.into().0?;
        self.ready()?;
        Ok(self.load(None, ptx))
    }

    /// `cuLibraryGetModule`: a library's code, as a module of the current context.
    pub fn library_module(&mut self, thread: ThreadId, library: Module) -> Result<Module> {
        let context = self.context_in_use(thread)?;
        let ptx = self.module(library)?.ptx.clone();
        Ok(self.load(Some(context), ptx))
    }

    pub(super) fn module(&self, module: Module) -> Result<&ModuleState> {
        self.ready()?;
        self.modules
            .get(module)
            .ok_or_else(|| self.unknown_handle(module.0, Status::INVALID_HANDLE))
    }

    /// Measured: unloading code waits for all the work of each context that has it.
    pub fn module_drain(&self, module: Module) -> Result<Wait> {
        let owner = self.module(module)?.context;
        let contexts = owner.map_or_else(|| self.live_contexts(), |context| vec![context]);
        Ok(self.stall(
            &contexts
                .into_iter()
                .flat_map(|context| self.all_work_of(context))
                .collect::<Vec<_>>(),
        ))
    }

    /// The same, for `cuLibraryUnload`.
    pub fn library_drain(&self, library: Module) -> Result<Wait> {
        refuse_null_handle(library.0).and_then(|()| self.module_drain(library))
    }

    /// `cuModuleUnload` and `cuLibraryUnload`.
    pub fn module_unload(&mut self, module: Module) -> Result<()> {
        self.module(module)?;
        self.free_variables(module);
        self.checker.ledger.destroyed(module.0);
        for function in self
            .modules
            .remove(module)
            .into_iter()
            .flat_map(|m| m.functions.into_values())
        {
            self.functions.remove(function);
        }
        Ok(())
    }

    pub(super) fn unload_all_of(&mut self, context: Context) {
        self.modules
            .remove_where(|module| module.context == Some(context));
        self.functions
            .remove_where(|function| function.kernel.context == Some(context));
    }

    fn function_in(
        &mut self,
        module: Module,
        name: Arc<str>,
        context: Option<Context>,
    ) -> Function {
        let state = &mut self.modules[module];
        let key = (Arc::clone(&name), context);
        if let Some(&known) = state.functions.get(&key)
            && self.functions.get(known).is_some()
        {
            return known;
        }
        let kernel = Kernel {
            signature: state.signature(&name),
            name,
            module,
            context,
        };
        let function = self.functions.insert(FunctionState {
            kernel,
            attributes: Vec::new(),
        });
        state.functions.insert(key, function);
        function
    }

    /// `cuModuleGetFunction`.
    pub fn module_function(&mut self, module: Module, name: &str) -> Result<Function> {
        let state = self.module(module)?;
        require(state.has_kernel(name), Status::NOT_FOUND)?;
        Ok(self.function_in(module, name.into(), state.context))
    }

    /// `cuLibraryGetKernel`.
    pub fn library_kernel(&mut self, library: Module, name: Result<&str>) -> Result<Function> {
        refuse_null_handle(library.0).and_then(|()| self.module_function(library, name?))
    }

    /// `cuKernelGetFunction`: a library's kernel, as a function of the current context.
    pub fn kernel_function(&mut self, thread: ThreadId, kernel: Function) -> Result<Function> {
        refuse_null_handle(kernel.0)?;
        let Kernel { module, name, .. } = self.kernel(kernel)?.clone();
        let context = self.context_in_use(thread)?;
        Ok(self.function_in(module, name, Some(context)))
    }

    fn function(&self, function: Function) -> Result<&FunctionState> {
        self.ready()?;
        self.functions
            .get(function)
            .ok_or_else(|| self.unknown_handle(function.0, Status::INVALID_HANDLE))
    }

    /// What is known of a function or kernel.
    pub fn kernel(&self, function: Function) -> Result<&Kernel> {
        Ok(&self.function(function)?.kernel)
    }

    /// A function's parameters, if it is alive and its PTX could be read. This is no call.
    pub fn signature_of(&self, function: Function) -> Option<&ptx::Kernel> {
        self.functions.get(function)?.kernel.signature.as_deref()
    }

    /// `cuFuncGetAttribute` and `cuKernelGetAttribute`.
    pub fn function_attribute(&self, function: Function, attribute: u32) -> Result<i32> {
        refuse_null_handle(function.0)?;
        let set = self
            .function(function)?
            .attributes
            .iter()
            .find(|(key, _)| *key == attribute);
        let value = set
            .map(|(_, value)| value)
            .or(FUNCTION_ATTRIBUTES.get(attribute as usize));
        value.copied().ok_or(Status::INVALID_VALUE)
    }

    /// `cuFuncSetCacheConfig`: a hint that nothing reads back, so it is only checked.
    pub fn function_set_cache_preference(&self, function: Function, preference: u32) -> Result<()> {
        self.function(function)?;
        require(preference <= 3, Status::INVALID_VALUE)
    }

    /// `cuFuncSetAttribute` and `cuKernelSetAttribute`.
    pub fn function_set_attribute(
        &mut self,
        function: Function,
        attribute: u32,
        value: i32,
    ) -> Result<()> {
        self.function(function)?;
        // Measured.
        let valid = match attribute {
            MAX_DYNAMIC_SHARED_BYTES | NON_PORTABLE_CLUSTERS => true,
            CARVEOUT_PERCENT => (-1..=100).contains(&value),
            CLUSTER_WIDTH..=CLUSTER_DEPTH => value >= 0,
            CLUSTER_POLICY => (0..=2).contains(&value),
            _ => false,
        };
        require(valid, Status::INVALID_VALUE)?;
        if attribute == MAX_DYNAMIC_SHARED_BYTES {
            let limits = self
                .devices
                .iter()
                .map(|d| d.spec.attribute(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN));
            require(
                value >= 0 && Some(value) <= limits.max().flatten(),
                Status::INVALID_VALUE,
            )?;
        }
        let attributes = &mut self.functions[function].attributes;
        attributes.retain(|(key, _)| *key != attribute);
        attributes.push((attribute, value));
        Ok(())
    }

    /// The kernel for whose sake a launch gave `status`, if it could not be executed.
    pub fn refused_kernel(&self, status: Status) -> Option<&Arc<str>> {
        let is_refusal = status == Status::NO_BINARY_FOR_GPU;
        self.refused_kernel.as_ref().filter(|_| is_refusal)
    }

    /// `cuLaunchKernel`. Measured: the function must belong to the stream's context, or to none.
    pub fn launch(&mut self, thread: ThreadId, stream: Stream, launch: Launch) -> Result<()> {
        let declared = self
            .threads
            .get_mut(&thread)
            .and_then(|state| state.declared.take());
        let stream = self.resolve_stream(thread, stream, InCapture::Allowed)?;
        let context = self.streams[stream].context;
        let function = self.function(launch.function)?;
        let kernel = &function.kernel;
        if let Some(owner) = kernel.context.filter(|owner| *owner != context) {
            let what = format!("the kernel `{}`", kernel.name);
            self.checker
                .ledger
                .wrong_context(&what, kernel.module.0, owner.0, context.0);
            return Err(Status::INVALID_HANDLE);
        }

        let spec = self.device_spec(self.contexts[context].device)?;
        let limit = |attribute| spec.attribute(attribute).unwrap_or(0) as u32;
        let fits = |sizes: [u32; 3], x: u32| {
            (x..)
                .zip(sizes)
                .all(|(axis, n)| (1..=limit(axis)).contains(&n))
        };
        let raised = function
            .attributes
            .iter()
            .find(|(key, _)| *key == MAX_DYNAMIC_SHARED_BYTES);
        let shared_limit = raised.map_or(limit(MAX_SHARED_MEMORY_PER_BLOCK), |(_, bytes)| {
            *bytes as u32
        });
        let valid = fits(launch.grid, MAX_GRID_DIM_X)
            && fits(launch.block, MAX_BLOCK_DIM_X)
            && launch.block.iter().product::<u32>() <= limit(MAX_THREADS_PER_BLOCK)
            && launch.shared_bytes <= shared_limit;
        if !valid {
            // Measured: a bad shape invalidates a capture, though a bad function does not.
            return Err(self.invalidate_capture_on(stream, Status::INVALID_VALUE));
        }
        if self.executes {
            self.refused_kernel = Some(Arc::clone(&kernel.name));
            return Err(Status::NO_BINARY_FOR_GPU);
        }
        let launched = Launched::new(kernel, &launch.parameters, declared);
        self.enqueue(thread, stream, Work::Launch(launched), None)
            .map(drop)
    }
}
