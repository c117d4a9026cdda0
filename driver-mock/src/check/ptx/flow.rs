//! Which values can end up in the address of a load or a store.
//!
//! One graph covers a module, with an edge wherever one value feeds another. It ignores the order
//! of instructions and which branches run, so it errs only towards "may".

use std::collections::{HashMap, HashSet};

use super::lexer::width;
use super::syntax::{Function, Instruction, Operand};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Node<'a> {
    /// A register or variable of the function with this index.
    Name(usize, &'a str),
    /// The nth eight bytes of a kernel's parameter, as a struct can hold several pointers.
    Word(usize, &'a str, usize),
    /// Everything that was stored anywhere, and so can be loaded again.
    Memory,
    /// The address of any load.
    Read,
    /// The address of any store.
    Write,
}

pub(super) struct Flow<'a> {
    functions: &'a [Function<'a>],
    defined: HashMap<&'a str, usize>,
    parameter_sizes: HashMap<Node<'a>, usize>,
    sources: HashMap<Node<'a>, Vec<Node<'a>>>,
}

impl<'a> Flow<'a> {
    pub fn of(functions: &'a [Function<'a>]) -> Self {
        let defined = functions
            .iter()
            .enumerate()
            .filter(|(_, function)| function.body.is_some());
        let mut flow = Flow {
            functions,
            defined: defined
                .map(|(index, function)| (function.name, index))
                .collect(),
            parameter_sizes: HashMap::new(),
            sources: HashMap::new(),
        };
        for (index, function) in functions.iter().enumerate() {
            for parameter in function.parameters.iter().filter(|_| function.is_kernel) {
                // Taking a parameter's address lets all of it be loaded from anywhere.
                let whole = Node::Name(index, parameter.name);
                flow.parameter_sizes.insert(whole, parameter.size);
                let words = (0..parameter.size / 8).map(|n| Node::Word(index, parameter.name, n));
                flow.feed(words, whole);
            }
            for instruction in function.body.iter().flatten() {
                flow.instruction(index, instruction);
            }
        }
        flow
    }

    /// Every node whose value can reach `end`.
    pub fn reaching(&self, end: Node<'a>) -> HashSet<Node<'a>> {
        let mut reached = HashSet::new();
        let mut pending = vec![end];
        while let Some(node) = pending.pop() {
            if reached.insert(node) {
                pending.extend(self.sources.get(&node).into_iter().flatten());
            }
        }
        reached
    }

    fn feed(&mut self, sources: impl IntoIterator<Item = Node<'a>>, target: Node<'a>) {
        self.sources.entry(target).or_default().extend(sources);
    }

    /// Feeds every source to every target by way of the first, to keep the graph linear in size.
    fn feed_all(&mut self, sources: Vec<Node<'a>>, targets: &[Node<'a>]) {
        if let [first, others @ ..] = targets {
            self.feed(sources, *first);
            others.iter().for_each(|other| self.feed([*first], *other));
        }
    }

    fn instruction(&mut self, function: usize, instruction: &Instruction<'a>) {
        let Instruction { opcode, operands } = instruction;
        let has = |part| opcode.split(['.', ':']).any(|own| own == part);
        let Some((first, others)) = operands.split_first() else {
            return;
        };
        match opcode.split('.').next().unwrap_or_default() {
            "call" => self.call(function, operands),
            "ld" if has("param") => self.load_parameter(function, opcode, first, others),
            "st" if has("param") => {
                self.feed_all(nodes(function, others), &nodes(function, [first]))
            }
            // A comparison gives a predicate, and a prefetch touches nothing.
            "setp" | "isspacep" | "prefetch" | "prefetchu" => {}
            _ if operands.iter().any(Operand::is_address) => self.access(function, instruction),
            _ => {
                let sources = nodes(function, others);
                if sources
                    .iter()
                    .any(|source| self.parameter_sizes.contains_key(source))
                {
                    self.feed(sources.clone(), Node::Memory);
                }
                self.feed_all(sources, &nodes(function, [first]));
            }
        }
    }

    fn load_parameter(
        &mut self,
        function: usize,
        opcode: &str,
        into: &Operand<'a>,
        from: &[Operand<'a>],
    ) {
        let (sources, targets) = (nodes(function, from), nodes(function, [into]));
        let place = from
            .first()
            .and_then(Operand::offset)
            .zip(opcode.rsplit('.').find_map(width));
        match (&sources[..], place) {
            (&[whole @ Node::Name(_, name)], Some((offset, size @ ..=8)))
                if self.parameter_sizes.contains_key(&whole) && targets.len() == lanes(opcode) =>
            {
                for (lane, target) in targets.into_iter().enumerate() {
                    let word = offset.saturating_add(lane * size) / 8;
                    self.feed([Node::Word(function, name, word)], target);
                }
            }
            _ => self.feed_all(sources, &targets),
        }
    }

    fn access(&mut self, function: usize, Instruction { opcode, operands }: &Instruction<'a>) {
        let has = |part| opcode.split(['.', ':']).any(|own| own == part);
        let (addresses, values): (Vec<_>, Vec<_>) =
            operands.iter().partition(|operand| operand.is_address());
        let only_loads = [
            "ld",
            "ldu",
            "ldmatrix",
            "load",
            "ld_reduce",
            "tex",
            "tld4",
            "suld",
            "prefetch",
        ]
        .into_iter()
        .any(has);
        let only_stores = ["st", "stmatrix", "store", "sust"].into_iter().any(has);
        let off_global = !has("global") && ["shared", "local", "const"].into_iter().any(has);
        for (position, address) in addresses.into_iter().enumerate().filter(|_| !off_global) {
            let is_copy_source = has("cp") && position > 0;
            if !only_stores {
                self.feed(nodes(function, [address]), Node::Read);
            }
            if !only_loads && !is_copy_source {
                self.feed(nodes(function, [address]), Node::Write);
            }
        }
        // A pointer can pass through memory, unless as a floating-point number.
        if !["f16", "f32", "f64"].into_iter().any(has) {
            let values = nodes(function, values);
            if !only_loads {
                self.feed(values.clone(), Node::Memory);
            }
            if !only_stores {
                self.feed_all(vec![Node::Memory], &values);
            }
        }
    }

    fn call(&mut self, caller: usize, operands: &[Operand<'a>]) {
        let (results, operands) = operands.split_at(usize::from(operands[0].is_list()));
        let results = nodes(caller, results);
        let arguments = nodes(caller, operands.iter().find(|operand| operand.is_list()));
        let name = operands.first().and_then(|operand| operand.names().next());
        match name.and_then(|name| self.defined.get(name).copied()) {
            Some(index) => {
                let callee = &self.functions[index];
                for (argument, parameter) in arguments.into_iter().zip(&callee.parameters) {
                    self.feed([argument], Node::Name(index, parameter.name));
                }
                for (result, own) in results.into_iter().zip(&callee.results) {
                    self.feed([Node::Name(index, own.name)], result);
                }
            }
            // Code that we cannot see may do anything with what it can reach.
            None => {
                self.feed(arguments, Node::Memory);
                self.feed([Node::Memory], Node::Read);
                self.feed([Node::Memory], Node::Write);
            }
        }
    }
}

fn nodes<'a: 'b, 'b>(
    function: usize,
    operands: impl IntoIterator<Item = &'b Operand<'a>>,
) -> Vec<Node<'a>> {
    operands
        .into_iter()
        .flat_map(Operand::names)
        .map(|name| Node::Name(function, name))
        .collect()
}

/// How many values a load gives: 2 for `.v2`.
fn lanes(opcode: &str) -> usize {
    opcode
        .split('.')
        .find_map(|part| part.strip_prefix('v')?.parse().ok())
        .unwrap_or(1)
}
