//! A module's variables. Each context has its own copy, but all share a library's managed ones.

use std::sync::Arc;

use crate::memory::{Owner, Purpose};
use crate::{
    Allocation, Context, Map, MemoryKind, Model, Module, Result, Status, ThreadId, require,
};

/// The id of a context, or none for all contexts.
type Scope = Option<u64>;

#[derive(Default)]
pub(crate) struct Variables {
    memory: Map<(Scope, Name), Allocation>,
    /// By the id of their context.
    declared: Map<u64, Arc<Declared>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Name {
    /// Its place among those that the PTX declares.
    Declared(usize),
    /// The runtime registered it, and there is no PTX for it. It starts as zeros.
    Registered(String),
}

/// The variables that a module's PTX declares, in one context.
#[derive(Default)]
pub(crate) struct Declared {
    pub addresses: Vec<u64>,
    /// Those whose initial values could not be read.
    pub unreadable: Vec<(usize, ptx::Error)>,
}

/// What the runtime says of a variable.
#[derive(Clone, Copy)]
pub(crate) struct Registered {
    pub size: u64,
    pub is_managed: bool,
}

impl Model {
    /// Measured: a library's module has the library's variables.
    fn holder_of_variables(&self, module: Module) -> Module {
        self.modules[module].library.unwrap_or(module)
    }

    /// The memory of a variable, and whether it is new.
    fn variable_memory(
        &mut self,
        module: Module,
        context: Context,
        name: Name,
        Registered { size, is_managed }: Registered,
    ) -> Result<(Allocation, bool)> {
        let is_shared = is_managed && self.modules[module].context.is_none();
        let key = (Some(self.live(context)?.id).filter(|_| !is_shared), name);
        if let Some(known) = self.modules[module].variables.memory.get(&key) {
            return Ok((*known, false));
        }
        let owner = Owner {
            context: Some(context).filter(|_| !is_shared),
            device: self.contexts[context].device,
            purpose: Purpose::Variable,
        };
        let base = match is_managed {
            true => self.allocate_on_host(owner, MemoryKind::Managed, size.max(1), 1)?,
            false => self.allocate_on_device(owner, MemoryKind::Device, size.max(1))?,
        };
        let memory = self.pointer_attributes(base)?;
        self.modules[module].variables.memory.insert(key, memory);
        Ok((memory, true))
    }

    /// Makes all of them at once, as one's initial value may be the address of another.
    pub(crate) fn declared_variables(
        &mut self,
        module: Module,
        context: Context,
    ) -> Result<Arc<Declared>> {
        let (module, id) = (self.holder_of_variables(module), self.live(context)?.id);
        let state = &self.modules[module];
        let (Some(ptx), None) = (state.ptx.clone(), state.variables.declared.get(&id)) else {
            return Ok(state
                .variables
                .declared
                .get(&id)
                .cloned()
                .unwrap_or_default());
        };
        let (mut declared, mut unset) = (Declared::default(), Vec::new());
        for (
            index,
            &ptx::Variable {
                size, is_managed, ..
            },
        ) in ptx.module.variables().iter().enumerate()
        {
            let (memory, is_new) = self.variable_memory(
                module,
                context,
                Name::Declared(index),
                Registered { size, is_managed },
            )?;
            declared.addresses.push(memory.base);
            // An earlier try may have run out of memory, but then no kernel has run.
            let is_first = self.modules[module].variables.declared.is_empty();
            unset.extend(
                (is_new || is_first || memory.context.is_some()).then_some((index, memory)),
            );
        }
        for (index, Allocation { base, size, .. }) in unset {
            match ptx.module.initial_value(index, &declared.addresses) {
                Ok(bytes) => self.poke(base, &bytes[..bytes.len().min(size as usize)]),
                Err(error) => declared.unreadable.push((index, error)),
            }
        }
        let declared = Arc::new(declared);
        self.modules[module]
            .variables
            .declared
            .insert(id, Arc::clone(&declared));
        Ok(declared)
    }

    /// The memory of a variable. Unless the runtime has registered it, the PTX must declare it.
    pub(crate) fn find_variable(
        &mut self,
        current: Context,
        module: Module,
        name: &str,
        registered: Option<Registered>,
    ) -> Result<Allocation> {
        let state = self.module(module)?;
        let (context, ptx) = (state.context.unwrap_or(current), state.ptx.as_deref());
        let index = ptx.and_then(|ptx| {
            let mut all = ptx.module.variables().iter();
            all.position(|it| it.name == name && it.size > 0)
        });
        match (index, registered) {
            (Some(index), _) => {
                let declared = self.declared_variables(module, context)?;
                // Zeros in place of its values would be wrong.
                require(
                    declared.unreadable.iter().all(|it| it.0 != index),
                    Status::NOT_SUPPORTED,
                )?;
                self.pointer_attributes(declared.addresses[index])
            }
            (None, Some(registered)) => Ok(self
                .variable_memory(module, context, Name::Registered(name.into()), registered)?
                .0),
            (None, None) if ptx.is_some_and(|it| !it.is_partial) => Err(Status::NOT_FOUND),
            (None, None) => Err(Status::NOT_SUPPORTED),
        }
    }

    /// `cuModuleGetGlobal` and `cuLibraryGetGlobal`.
    pub fn module_variable(
        &mut self,
        thread: ThreadId,
        module: Module,
        name: &str,
    ) -> Result<Allocation> {
        self.find_variable(self.context_in_use(thread)?, module, name, None)
    }

    /// `cuLibraryGetManaged`. Measured: it finds no other variable.
    pub fn managed_variable(
        &mut self,
        thread: ThreadId,
        library: Module,
        name: &str,
    ) -> Result<Allocation> {
        let found = self.module_variable(thread, library, name)?;
        require(found.kind == MemoryKind::Managed, Status::NOT_FOUND).map(|()| found)
    }

    pub(super) fn free_variables(&mut self, module: Module) {
        let all = std::mem::take(&mut self.modules[module].variables).memory;
        let mut all = Vec::from_iter(all.into_values());
        all.sort_by_key(|it| it.id);
        for memory in all {
            match memory.context {
                // It went with the context that it was made for.
                _ if self.allocation_at(memory.base) != Some(memory) => {}
                Some(context) => self.free_after_all(context, memory.base),
                None => self.release(memory.base),
            }
        }
    }
}
