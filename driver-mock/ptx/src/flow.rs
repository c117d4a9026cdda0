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
    /// What callers pass to a function at this position. Names can be long, and are slow to hash.
    Argument(usize, usize),
    /// What a function returns at this position.
    Result(usize, usize),
    /// The nth eight bytes of a kernel's parameter at this position, as a struct can hold several
    /// pointers. The parameter's name stands for all of them.
    Word(usize, usize, usize),
    /// Joins several sources to several targets, to keep the graph linear in size.
    Junction(usize),
    /// Everything that was stored anywhere, and so can be loaded again.
    Memory,
    /// The address of any load.
    Read,
    /// The address of any store.
    Write,
}

pub(super) struct Flow<'a> {
    defined: HashMap<&'a str, usize>,
    /// The position of each kernel's parameter.
    kernel_parameters: HashMap<Node<'a>, usize>,
    sources: HashMap<Node<'a>, Vec<Node<'a>>>,
}

impl<'a> Flow<'a> {
    pub fn of(functions: &'a [Function<'a>]) -> Self {
        let defined = functions
            .iter()
            .enumerate()
            .filter(|(_, function)| function.body.is_some());
        let mut flow = Flow {
            defined: defined
                .map(|(index, function)| (function.name, index))
                .collect(),
            kernel_parameters: HashMap::new(),
            sources: HashMap::new(),
        };
        for (index, function) in functions.iter().enumerate() {
            for (position, parameter) in function.parameters.iter().enumerate() {
                let name = Node::Name(index, parameter.name);
                match function.is_kernel {
                    true => _ = flow.kernel_parameters.insert(name, position),
                    false => flow.feed([Node::Argument(index, position)], name),
                }
            }
            for (position, result) in function.results.iter().enumerate() {
                flow.feed(
                    [Node::Name(index, result.name)],
                    Node::Result(index, position),
                );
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

    fn feed_all(&mut self, sources: Vec<Node<'a>>, targets: &[Node<'a>]) {
        if let [target] = targets {
            return self.feed(sources, *target);
        }
        // The number is new, as feeding a junction adds it to the map.
        let junction = Node::Junction(self.sources.len());
        self.feed(sources, junction);
        for target in targets {
            self.feed([junction], *target);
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
                // Taking a parameter's address lets all of it be loaded from anywhere.
                if sources
                    .iter()
                    .any(|source| self.kernel_parameters.contains_key(source))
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
        let position = match &sources[..] {
            [name] => self.kernel_parameters.get(name).copied(),
            _ => None,
        };
        match (position, place) {
            (Some(position), Some((offset, size @ ..=8)))
                if targets.len() == components(opcode) =>
            {
                for (component, target) in targets.into_iter().enumerate() {
                    let word = offset.saturating_add(component * size) / 8;
                    self.feed([Node::Word(function, position, word)], target);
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
        let is_copy = has("cp");
        for (position, address) in addresses.into_iter().enumerate().filter(|_| !off_global) {
            let is_copy_source = is_copy && position > 0;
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
        let arguments = operands.iter().find(|operand| operand.is_list());
        let name = operands.first().and_then(|operand| operand.names().next());
        match name.and_then(|name| self.defined.get(name).copied()) {
            Some(callee) => {
                for (position, argument) in
                    arguments.into_iter().flat_map(Operand::items).enumerate()
                {
                    self.feed(nodes(caller, [&argument]), Node::Argument(callee, position));
                }
                for (position, result) in nodes(caller, results).into_iter().enumerate() {
                    self.feed([Node::Result(callee, position)], result);
                }
            }
            // Code that we cannot see may do anything with what it can reach.
            None => {
                self.feed(nodes(caller, arguments), Node::Memory);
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
fn components(opcode: &str) -> usize {
    opcode
        .split('.')
        .find_map(|part| part.strip_prefix('v')?.parse().ok())
        .unwrap_or(1)
}
