//! A text's kernels and variables.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

use crate::kernel::Kernel;
use crate::link::{Linked, Symbol};
use crate::parse::{self, Value};
use crate::syntax::Space;

/// No initial value reaches further into its variable than this.
const MAX_INITIAL_BYTES: u64 = 1 << 30;

/// Why a kernel or an initial value cannot be had.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(pub(crate) String);

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

/// A `.global` or `.const` variable of a module.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Variable {
    /// Its name. Several units may each have one of their own by the same name.
    pub name: String,
    /// Its size in bytes, or 0 if the declaration does not say.
    pub size: u64,
    /// Its alignment in bytes.
    pub align: u64,
    /// Whether it is `.const`.
    pub is_constant: bool,
    /// Whether it is `__managed__`.
    pub is_managed: bool,
    /// Whether it starts with values of its own, rather than zeros.
    pub has_initializer: bool,
}

type LazyKernel = OnceLock<Result<Arc<Kernel>, Error>>;

/// What one PTX text holds.
#[derive(Debug)]
pub struct Module {
    linked: Arc<Linked>,
    kernels: HashMap<String, (usize, LazyKernel)>,
    variables: Vec<Variable>,
}

impl Module {
    /// Any text is accepted: what is not PTX holds nothing. Each `.version` starts a unit, and the
    /// units are linked by name. A function's body is read when a kernel first needs it.
    pub fn parse(text: String) -> Self {
        let linked = Linked::new(text);
        let functions = linked.functions.iter().enumerate();
        let kernels = functions
            .filter(|(_, (_, function))| function.is_kernel)
            .map(|(index, (_, kernel))| (kernel.name.clone(), (index, OnceLock::new())));
        let variables = linked.variables.iter().map(|(_, variable)| Variable {
            name: variable.name.clone(),
            size: variable.size,
            align: variable.align,
            is_constant: variable.space == Space::Const,
            is_managed: variable.is_managed,
            has_initializer: variable.initializer.is_some(),
        });
        Self {
            kernels: kernels.collect(),
            variables: variables.collect(),
            linked: Arc::new(linked),
        }
    }

    /// The names of the kernels, in the order of the text.
    pub fn kernel_names(&self) -> impl Iterator<Item = &str> {
        let functions = self.linked.functions.iter().map(|(_, function)| function);
        functions.filter(|it| it.is_kernel).map(|it| &*it.name)
    }

    /// Whether an `.entry` has this name, even one that cannot be read.
    pub fn has_kernel(&self, name: &str) -> bool {
        self.kernels.contains_key(name)
    }

    /// The kernel of this name.
    pub fn kernel(&self, name: &str) -> Result<Arc<Kernel>, Error> {
        let absent = || Error("the PTX has no kernel of that name".into());
        let (index, kernel) = self.kernels.get(name).ok_or_else(absent)?;
        let read = || Kernel::new(self.linked.clone(), *index).map(Arc::new);
        kernel.get_or_init(read).clone()
    }

    /// The variables outside any function.
    pub fn variables(&self) -> &[Variable] {
        &self.variables
    }

    /// The first bytes of a variable; the rest are zeros. It may hold the address of another, so
    /// `addresses` has one for each of [`Self::variables`].
    pub fn initial_value(&self, index: usize, addresses: &[u64]) -> Result<Vec<u8>, Error> {
        let (unit, variable) = &self.linked.variables[index];
        let mut bytes = Vec::new();
        let Some(text) = variable.initializer.clone() else {
            return Ok(bytes);
        };
        let width = variable.ty.bytes().min(8) as usize;
        let mut store = |offset: u64, value: Value<'_>| {
            let bits = match value {
                Value::Literal(literal) => literal.bits(variable.ty),
                Value::Address(name, offset, shift) => {
                    let address = match self.linked.resolve(*unit, name) {
                        Some(Symbol::Variable(other)) => *addresses.get(other)?,
                        Some(Symbol::Function(other)) => self.linked.function_address(other),
                        Some(Symbol::Shared(_)) => return None,
                        // A table may name a function that is only declared, such as
                        // `__cxa_pure_virtual`. Calling it is the error.
                        None => crate::execute::window::FUNCTIONS,
                    };
                    address.wrapping_add_signed(offset) >> shift
                }
            };
            (offset < MAX_INITIAL_BYTES).then(|| {
                bytes.resize(offset as usize, 0);
                bytes.extend(&bits.to_le_bytes()[..width]);
            })
        };
        match parse::initializer(&self.linked.text[text], variable, &mut store) {
            Some(()) => Ok(bytes),
            None => Err(Error(format!(
                "the initial value of {} cannot be read",
                variable.name
            ))),
        }
    }
}
