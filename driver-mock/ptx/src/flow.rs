//! Which values can end up in the address of a load or a store.
//!
//! One graph covers a kernel and what it calls, with an edge wherever one value feeds another. It
//! ignores the order of instructions and which branches run, so it errs only towards "may".

use std::collections::{HashMap, HashSet};

use crate::link::{Body, Linked, Symbol};
use crate::parse::words;
use crate::syntax::{Instruction, Operand, Type};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Node<'a> {
    /// A register or variable of the function with this index.
    Name(usize, &'a str),
    /// What callers pass to a function at this position. Names can be long, and are slow to hash.
    Argument(usize, usize),
    /// What a function returns at this position.
    Result(usize, usize),
    /// The nth eight bytes of the kernel's parameter at this position, as a struct can hold several
    /// pointers. The parameter's name stands for all of them.
    Word(usize, usize),
    /// The address of one of the module's variables.
    Variable(usize),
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
    linked: &'a Linked,
    /// The position of each of the kernel's parameters.
    kernel_parameters: HashMap<Node<'a>, usize>,
    sources: HashMap<Node<'a>, Vec<Node<'a>>>,
}

impl<'a> Flow<'a> {
    pub fn of(linked: &'a Linked, bodies: &[Body<'a>]) -> Self {
        let mut flow = Flow {
            linked,
            kernel_parameters: HashMap::new(),
            sources: HashMap::new(),
        };
        for body in bodies {
            let (index, function) = (body.index, body.function);
            for (position, parameter) in function.parameters.iter().enumerate() {
                let name = Node::Name(index, &parameter.name);
                match function.is_kernel {
                    true => _ = flow.kernel_parameters.insert(name, position),
                    false => flow.feed([Node::Argument(index, position)], name),
                }
            }
            for (position, result) in function.results.iter().enumerate() {
                flow.feed(
                    [Node::Name(index, &result.name)],
                    Node::Result(index, position),
                );
            }
            for instruction in body.instructions() {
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
        let (opcode, operands) = (instruction.opcode, &instruction.operands);
        let has = |part| opcode.split(['.', ':']).any(|own| own == part);
        if opcode.is_empty() {
            let named = words(instruction.text).map(|name| self.node(function, name));
            return self.escape(named.collect());
        }
        let Some((first, others)) = operands.split_first() else {
            return;
        };
        match opcode.split('.').next().unwrap_or_default() {
            "call" => self.call(function, instruction),
            "ld" if has("param") => self.load_parameter(function, opcode, first, others),
            "st" if has("param") => {
                self.feed_all(self.nodes(function, others), &self.nodes(function, [first]))
            }
            // A comparison gives a predicate, and a prefetch touches nothing.
            "setp" | "isspacep" | "prefetch" | "prefetchu" => {}
            _ if operands.iter().any(Operand::is_address) => self.access(function, instruction),
            _ => {
                let sources = self.nodes(function, others);
                // Taking a parameter's address lets all of it be loaded from anywhere.
                if sources
                    .iter()
                    .any(|source| self.kernel_parameters.contains_key(source))
                {
                    self.feed(sources.clone(), Node::Memory);
                }
                self.feed_all(sources, &self.nodes(function, [first]));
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
        let (sources, targets) = (self.nodes(function, from), self.nodes(function, [into]));
        let width = opcode.rsplit('.').find_map(Type::named).map(Type::bytes);
        let place = match from.first() {
            Some(Operand::Address(_, offset)) => usize::try_from(*offset).ok().zip(width),
            _ => None,
        };
        let position = match &sources[..] {
            [name] => self.kernel_parameters.get(name).copied(),
            _ => None,
        };
        match (position, place) {
            (Some(position), Some((offset, size @ ..=8)))
                if targets.len() == components(opcode) =>
            {
                for (component, target) in targets.into_iter().enumerate() {
                    let word = offset.saturating_add(component * size as usize) / 8;
                    self.feed([Node::Word(position, word)], target);
                }
            }
            _ => self.feed_all(sources, &targets),
        }
    }

    fn access(&mut self, function: usize, instruction: &Instruction<'a>) {
        let (opcode, operands) = (instruction.opcode, &instruction.operands);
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
        let off_global = !has("global") && ["shared", "local"].into_iter().any(has);
        let is_copy = has("cp");
        for (position, address) in addresses.into_iter().enumerate().filter(|_| !off_global) {
            let is_copy_source = is_copy && position > 0;
            if !only_stores {
                self.feed(self.nodes(function, [address]), Node::Read);
            }
            if !only_loads && !is_copy_source {
                self.feed(self.nodes(function, [address]), Node::Write);
            }
        }
        // A pointer can pass through memory, unless as a floating-point number.
        if !["f16", "f32", "f64"].into_iter().any(has) {
            let values = self.nodes(function, values);
            if !only_loads {
                self.feed(values.clone(), Node::Memory);
            }
            if !only_stores {
                self.feed_all(vec![Node::Memory], &values);
            }
        }
    }

    fn call(&mut self, caller: usize, instruction: &Instruction<'a>) {
        let Some((results, name, arguments)) = instruction.call() else {
            return;
        };
        match self.linked.resolve(self.linked.functions[caller].0, name) {
            Some(Symbol::Function(callee)) => {
                for (position, argument) in arguments.iter().enumerate() {
                    self.feed(
                        self.nodes(caller, [argument]),
                        Node::Argument(callee, position),
                    );
                }
                for (position, result) in self.nodes(caller, results).into_iter().enumerate() {
                    self.feed([Node::Result(callee, position)], result);
                }
            }
            // These two read only their messages.
            _ if matches!(name, "vprintf" | "__assertfail") => {}
            _ => self.escape(self.nodes(caller, arguments)),
        }
    }

    /// Code that we cannot see may do anything with what it can reach.
    fn escape(&mut self, values: Vec<Node<'a>>) {
        self.feed(values, Node::Memory);
        self.feed([Node::Memory], Node::Read);
        self.feed([Node::Memory], Node::Write);
    }

    fn node(&self, function: usize, name: &'a str) -> Node<'a> {
        match self.linked.resolve(self.linked.functions[function].0, name) {
            Some(Symbol::Variable(index)) => Node::Variable(index),
            _ => Node::Name(function, name),
        }
    }

    fn nodes<'b>(
        &self,
        function: usize,
        operands: impl IntoIterator<Item = &'b Operand<'a>>,
    ) -> Vec<Node<'a>>
    where
        'a: 'b,
    {
        let mut nodes = Vec::new();
        for operand in operands {
            operand.names(&mut |name| nodes.push(self.node(function, name)));
        }
        nodes
    }
}

/// How many values a load gives: 2 for `.v2`.
fn components(opcode: &str) -> usize {
    opcode
        .split('.')
        .find_map(|part| part.strip_prefix('v')?.parse().ok())
        .unwrap_or(1)
}
