//! Joins the units of a text, so that each name has one meaning in each.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::OnceLock;

use crate::execute::window;
use crate::parse::{self, Linkage};
use crate::syntax::{Declaration, Function, Space, Statement};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Symbol {
    Function(usize),
    /// A `.global` or `.const` variable.
    Variable(usize),
    Shared(usize),
}

#[derive(Debug)]
pub(crate) struct Unit {
    pub target: u32,
    pub files: HashMap<u32, String>,
    internal: HashMap<String, Symbol>,
}

/// Each item comes with the index of its unit.
#[derive(Debug, Default)]
pub(crate) struct Linked {
    pub text: String,
    pub units: Vec<Unit>,
    pub functions: Vec<(usize, Function)>,
    pub variables: Vec<(usize, Declaration)>,
    pub shared: Vec<Declaration>,
    external: HashMap<String, (Linkage, Symbol)>,
    address_taken: OnceLock<Vec<usize>>,
}

/// A function that a kernel may reach.
pub(crate) struct Body<'a> {
    pub index: usize,
    pub unit: usize,
    pub function: &'a Function,
    pub statements: Vec<Statement<'a>>,
}

impl Linked {
    pub fn new(mut text: String) -> Self {
        let syncs_grid = text.contains("cudaCGGetIntrinsicHandle");
        if syncs_grid {
            text += include_str!("grid_sync.ptx");
        }
        let units = parse::units(&text);
        let own_unit = units.len().checked_sub(1).filter(|_| syncs_grid);
        let mut linked = Self {
            text,
            ..Self::default()
        };
        for (index, unit) in units.into_iter().enumerate() {
            linked.units.push(Unit {
                target: unit.target,
                files: unit.files,
                internal: HashMap::new(),
            });
            for (linkage, function) in unit.functions {
                if own_unit == Some(index) {
                    linked.external.remove(&function.name);
                }
                let next = Symbol::Function(linked.functions.len());
                if let Some(Symbol::Function(at)) = linked.define(&function.name, linkage, next) {
                    put(&mut linked.functions, at, (index, function));
                }
            }
            for (linkage, variable) in unit.variables {
                let next = match variable.space {
                    Space::Global | Space::Const => Symbol::Variable(linked.variables.len()),
                    Space::Shared => Symbol::Shared(linked.shared.len()),
                    _ => continue,
                };
                match linked.define(&variable.name, linkage, next) {
                    Some(Symbol::Variable(at)) => put(&mut linked.variables, at, (index, variable)),
                    Some(Symbol::Shared(at)) => put(&mut linked.shared, at, variable),
                    _ => {}
                }
            }
        }
        linked
    }

    /// Where a definition in the last unit goes: to `next`, over a weaker one, or nowhere.
    fn define(&mut self, name: &str, linkage: Linkage, next: Symbol) -> Option<Symbol> {
        if linkage == Linkage::Internal {
            self.units.last_mut()?.internal.insert(name.into(), next);
            return Some(next);
        }
        let (known, symbol) = self.external.entry(name.into()).or_insert((linkage, next));
        let is_same_kind = std::mem::discriminant(symbol) == std::mem::discriminant(&next);
        (*symbol == next || (is_same_kind && linkage > *known)).then(|| {
            *known = linkage;
            *symbol
        })
    }

    pub fn resolve(&self, unit: usize, name: &str) -> Option<Symbol> {
        let internal = self.units[unit].internal.get(name).copied();
        internal.or_else(|| Some(self.external.get(name)?.1))
    }

    /// It comes from the name, so that a pointer to another module's function calls no wrong one.
    pub fn function_address(&self, index: usize) -> u64 {
        let (unit, function) = &self.functions[index];
        let mut hasher = DefaultHasher::new();
        (unit, &function.name).hash(&mut hasher);
        window::FUNCTIONS + (hasher.finish() >> 28 << 4)
    }

    fn body(&self, index: usize) -> Body<'_> {
        let (unit, function) = &self.functions[index];
        Body {
            index,
            unit: *unit,
            function,
            statements: parse::body(&self.text[function.body.clone()]),
        }
    }

    /// A kernel, and then every device function that it may call.
    pub fn reachable(&self, kernel: usize) -> Vec<Body<'_>> {
        let (mut bodies, mut seen) = (Vec::new(), HashSet::new());
        let (mut pending, mut calls_by_pointer) = (vec![kernel], false);
        while let Some(index) = pending.pop() {
            let body = self.body(index);
            let mut callees = Vec::new();
            for (_, name, _) in body.instructions().filter_map(|it| it.call()) {
                match self.resolve(body.unit, name) {
                    Some(Symbol::Function(callee)) => callees.push(callee),
                    _ if name.starts_with('%') && !calls_by_pointer => {
                        calls_by_pointer = true;
                        callees.extend(self.address_taken());
                    }
                    _ => {}
                }
            }
            callees.retain(|it| !self.functions[*it].1.is_kernel && seen.insert(*it));
            pending.extend(callees);
            bodies.push(body);
        }
        bodies
    }

    /// The functions that a pointer may point to. Any kernel may have stored it.
    fn address_taken(&self) -> &[usize] {
        self.address_taken.get_or_init(|| {
            let mut taken = Vec::new();
            let mut note = |unit, name: &str| {
                if let Some(Symbol::Function(index)) = self.resolve(unit, name) {
                    taken.push(index);
                }
            };
            for (unit, variable) in &self.variables {
                let text = &self.text[variable.initializer.clone().unwrap_or_default()];
                parse::words(text).for_each(|name| note(*unit, name));
            }
            for body in (0..self.functions.len()).map(|index| self.body(index)) {
                let others = body.instructions().filter(|it| it.name() != "call");
                for operand in others.flat_map(|it| &it.operands) {
                    operand.names(&mut |name| note(body.unit, name));
                }
            }
            taken
        })
    }
}

impl<'a> Body<'a> {
    pub fn instructions(&self) -> impl Iterator<Item = &crate::syntax::Instruction<'a>> {
        self.statements.iter().filter_map(|it| match it {
            Statement::Instruction(instruction) => Some(instruction),
            _ => None,
        })
    }

    pub fn declarations(&self) -> impl Iterator<Item = &Declaration> {
        self.statements.iter().filter_map(|it| match it {
            Statement::Declare(declaration) => Some(declaration),
            _ => None,
        })
    }
}

fn put<T>(items: &mut Vec<T>, at: usize, item: T) {
    match items.get_mut(at) {
        Some(weaker) => *weaker = item,
        None => items.push(item),
    }
}
