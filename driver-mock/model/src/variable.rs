//! A module's global variables. Each context has its own copy, which starts as zeros.

use super::{Allocation, MemoryKind, Model, Module, Result, Status, ThreadId, require};

pub(super) struct Variable {
    name: String,
    memory: Allocation,
}

fn declared_size(ptx: &ptx::Module, name: &str) -> Result<u64> {
    let declared = ptx.variables.get(name).ok_or(Status::NOT_FOUND)?;
    // First values are not modelled, and zeros in their place would be wrong.
    require(
        declared.size > 0 && !declared.has_initializer,
        Status::NOT_SUPPORTED,
    )?;
    Ok(declared.size)
}

impl Model {
    /// `cuModuleGetGlobal`: the address and size of a variable. Unless the caller knows the size,
    /// the module's PTX must declare it.
    pub fn module_variable(
        &mut self,
        thread: ThreadId,
        module: Module,
        name: &str,
        size: Option<u64>,
    ) -> Result<(u64, u64)> {
        let current = self.context_in_use(thread)?;
        let state = self.module(module)?;
        let context = state.context.unwrap_or(current);
        let mut known = state.variables.iter().filter(|it| self.is_still_there(it));
        if let Some(it) = known.find(|it| it.name == name && it.memory.context == Some(context)) {
            return Ok((it.memory.base, it.memory.size));
        }
        let size = match size {
            Some(size) => size.max(1),
            None => declared_size(
                state.ptx.as_ref().ok_or(Status::NOT_SUPPORTED)?.parsed(),
                name,
            )?,
        };
        let device = self.contexts[context].device;
        let base = self.allocate_on(device, context, MemoryKind::Device, size)?;
        self.checker.ledger.set_must_free(base, false);
        let variable = Variable {
            name: name.into(),
            memory: self.pointer_attributes(base)?,
        };
        self.modules[module].variables.push(variable);
        Ok((base, size))
    }

    /// A library's variable goes with the context that it was made for.
    fn is_still_there(&self, variable: &Variable) -> bool {
        self.allocation_at(variable.memory.base) == Some(variable.memory)
    }

    pub(super) fn free_variables(&mut self, module: Module) {
        for variable in std::mem::take(&mut self.modules[module].variables) {
            if let Some(context) = variable.memory.context
                && self.is_still_there(&variable)
            {
                self.free_after_all(context, variable.memory.base);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_come_from_declarations() {
        let ptx = ".global .u32 word;\n.visible .const .align 4 .f64 grid[2][3];\n\
            .global .u32 set = 1;\n.global .v2 .u32 pair;\nld.global.u32 %r1, [other];";
        let size = |name| declared_size(&ptx::Module::parse(ptx), name);
        assert_eq!(size("word"), Ok(4));
        assert_eq!(size("grid"), Ok(48));
        assert_eq!(size("set"), Err(Status::NOT_SUPPORTED));
        assert_eq!(size("pair"), Ok(8));
        assert_eq!(size("other"), Err(Status::NOT_FOUND));
    }
}
