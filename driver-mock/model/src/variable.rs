//! A module's global variables. Each context has its own copy, which starts as zeros.

use super::{Allocation, MemoryKind, Model, Module, Result, Status, ThreadId};

pub(super) struct Variable {
    name: String,
    memory: Allocation,
}

/// The size of a variable, from a line such as `.visible .const .align 4 .b8 table[64];`.
fn declared_size(ptx: &str, name: &str) -> Result<u64> {
    let is_named = |line: &&str| {
        let declaration = line.split(['=', ';', '[']).next().unwrap_or_default();
        let mut words = declaration.split_whitespace();
        words.next_back() == Some(name) && words.any(|word| matches!(word, ".global" | ".const"))
    };
    let line = ptx.lines().find(is_named).ok_or(Status::NOT_FOUND)?;
    let bits = |word: &str| word.strip_prefix('.')?.get(1..)?.parse::<u64>().ok();
    let lengths = line.split('[').skip(1);
    let mut lengths = lengths.map(|rest| rest.split(']').next()?.trim().parse::<u64>().ok());
    let element = line.split_whitespace().find_map(bits).map(|bits| bits / 8);
    let size = element.and_then(|it| lengths.try_fold(it, |size, n| size.checked_mul(n?)));
    // First values are not modelled, and zeros in their place would be wrong.
    let size = size.filter(|size| *size > 0 && !line.contains('=') && !line.contains(".v2"));
    size.filter(|_| !line.contains(".v4"))
        .ok_or(Status::NOT_SUPPORTED)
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
            None => declared_size(state.ptx.as_ref().ok_or(Status::NOT_SUPPORTED)?, name)?,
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
        let size = |name| declared_size(ptx, name);
        assert_eq!(size("word"), Ok(4));
        assert_eq!(size("grid"), Ok(48));
        assert_eq!(size("set"), Err(Status::NOT_SUPPORTED));
        assert_eq!(size("pair"), Err(Status::NOT_SUPPORTED));
        assert_eq!(size("other"), Err(Status::NOT_FOUND));
    }
}
