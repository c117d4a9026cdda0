//! Modules, libraries and their kernels.

use std::collections::HashMap;
use std::ffi::CString;
use std::sync::Arc;

use super::image::{Image, Ptx};
use super::queue::Wait;
use super::variable::Variables;
use super::{Context, Device, Function, Model, Module, Result, Status, ThreadId, require};
use crate::check::ObjectKind;

pub(super) struct ModuleState {
    /// None for a library.
    pub context: Option<Context>,
    pub ptx: Option<Arc<Ptx>>,
    /// The library whose code it is, in one context.
    pub library: Option<Module>,
    pub variables: Variables,
    functions: HashMap<(Arc<str>, Option<Context>), Function>,
}

impl ModuleState {
    fn code(&self, name: &str) -> Code {
        match &self.ptx {
            Some(ptx) if ptx.module.has_kernel(name) => ptx
                .module
                .kernel(name)
                .map_err(|error| error.to_string().into()),
            _ => Err("it came as machine code, with no PTX".into()),
        }
    }

    fn has_kernel(&self, name: &str) -> bool {
        (self.ptx.as_ref()).is_none_or(|ptx| ptx.is_partial || ptx.module.has_kernel(name))
    }
}

type Code = std::result::Result<Arc<ptx::Kernel>, Arc<str>>;

/// What is known of a kernel.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Kernel {
    /// Its name, as mangled.
    pub name: Arc<str>,
    /// Its PTX, or why there is none that can be read.
    pub code: Code,
    /// Its module or library.
    pub module: Module,
    /// The context that it belongs to. A library's kernel has none.
    pub context: Option<Context>,
}

pub(super) struct FunctionState {
    pub kernel: Kernel,
    pub c_name: CString,
    /// The kernel of no context that it was made from.
    pub library_kernel: Option<Function>,
    /// The `CUfunction_attribute`s that have been set on each device.
    pub attributes: Vec<((Device, u32), i32)>,
    /// A `CUfunc_cache`.
    pub cache_preference: u32,
}

/// Measured: some calls refuse a null handle even before `cuInit`.
pub(super) fn refuse_null_handle(handle: u64) -> Result<()> {
    require(handle != 0, Status::INVALID_HANDLE)
}

impl Model {
    fn load(&mut self, context: Option<Context>, ptx: Option<Arc<Ptx>>) -> Module {
        let module = self.modules.insert(ModuleState {
            context,
            ptx,
            library: None,
            variables: Variables::default(),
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
        Ok(self.load(Some(context), image.into().into_ptx()?))
    }

    /// `cuLibraryLoadData`. It needs no context.
    pub fn library_load(&mut self, image: impl Into<Image>) -> Result<Module> {
        // Measured with eager loading, which puts it into each context.
        if !self.live_contexts().is_empty() {
            self.permit_after_failure()?;
        }
        self.load_registered(image.into())
    }

    pub(crate) fn load_registered(&mut self, image: Image) -> Result<Module> {
        let ptx = image.into_ptx()?;
        self.ready()?;
        Ok(self.load(None, ptx))
    }

    /// `cuLibraryGetModule`: a library's code, as a module of the current context. Measured: each
    /// context has one.
    pub fn library_module(&mut self, thread: ThreadId, library: Module) -> Result<Module> {
        let context = self.context_in_use(thread)?;
        let ptx = self.module(library)?.ptx.clone();
        let is_it = |it: &ModuleState| (it.library, it.context) == (Some(library), Some(context));
        let known = self.modules.iter().find(|(_, it)| is_it(it)).map(|it| it.0);
        let module = known.unwrap_or_else(|| self.load(Some(context), ptx));
        self.modules[module].library = Some(library);
        Ok(module)
    }

    pub(super) fn module(&self, module: Module) -> Result<&ModuleState> {
        self.ready()?;
        let known = self.modules.get(module);
        if known.is_some_and(|it| it.context.is_some()) {
            self.permit_after_failure()?;
        }
        known.ok_or_else(|| self.unknown_handle(module.0, Status::INVALID_HANDLE))
    }

    /// Measured: unloading code waits for all the work of each context that has it.
    pub fn module_drain(&self, module: Module) -> Result<Wait> {
        let state = self.module(module)?;
        // Measured: a library's module goes only with the library.
        require(state.library.is_none(), Status::NOT_PERMITTED)?;
        let owner = state.context;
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
        let parts = self
            .modules
            .iter()
            .filter(|(_, it)| it.library == Some(module));
        for part in Vec::from_iter(parts.map(|it| it.0)) {
            self.module_unload(part)?;
        }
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

    pub(crate) fn function_in(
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
            code: state.code(&name),
            name,
            module,
            context,
        };
        let library_kernel = state.functions.get(&(Arc::clone(&key.0), None)).copied();
        let function = self.functions.insert(FunctionState {
            c_name: CString::new(&*key.0).unwrap_or_default(),
            library_kernel,
            kernel,
            attributes: Vec::new(),
            cache_preference: 0,
        });
        state.functions.insert(key, function);
        function
    }

    /// Measured: where a library's kernel has a function, that is what runs, with its attributes.
    pub(crate) fn as_run_in(&self, context: Context, function: Function) -> Function {
        let own = self
            .functions
            .get(function)
            .filter(|it| it.kernel.context.is_none())
            .and_then(|it| {
                let key = (Arc::clone(&it.kernel.name), Some(context));
                self.modules[it.kernel.module].functions.get(&key).copied()
            });
        own.filter(|it| self.functions.get(*it).is_some())
            .unwrap_or(function)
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

    pub(super) fn function(&self, function: Function) -> Result<&FunctionState> {
        self.ready()?;
        let known = self.functions.get(function);
        if known.is_some_and(|it| it.kernel.context.is_some()) {
            self.permit_after_failure()?;
        }
        known.ok_or_else(|| self.unknown_handle(function.0, Status::INVALID_HANDLE))
    }

    /// What is known of a function or kernel.
    pub fn kernel(&self, function: Function) -> Result<&Kernel> {
        Ok(&self.function(function)?.kernel)
    }

    /// A function's parameters, if it is alive and its PTX could be read. This is no call.
    pub fn signature_of(&self, function: Function) -> Option<&ptx::Kernel> {
        self.functions.get(function)?.kernel.code.as_deref().ok()
    }
}
