//! Drawing the steps for NPP contexts, routing and ordering.

use super::generator::Generator;
use crate::program::{Action, Name, Op, OpKind, Routing, Verb};

fn name(text: &str) -> Name {
    Name::new(text).expect("the names here are valid")
}

impl Generator<'_> {
    /// A step, if the subject has a router and the objects for the step exist.
    pub(super) fn routing(&mut self) -> Option<Action> {
        if !self.shape.profile.has_router {
            return None;
        }
        Some(Action::Routing(
            match self.one_of(&[0, 0, 1, 1, 2, 2, 3, 4, 5, 5]) {
                0 => Routing::Npp(None),
                1 => Routing::Npp(Some(self.gpu())),
                2 => Routing::Route(Box::new(self.op())),
                3 => Routing::Supply {
                    stream: self.stream()?,
                    ring: self.ring(),
                },
                4 => Routing::Wait {
                    waiter: self.stream()?,
                    other: self.stream()?,
                },
                _ => {
                    let length = self.one_of(&[1, 2, 2, 3, 3, 4, 6]);
                    Routing::Plan(self.ops(length))
                }
            },
        ))
    }

    fn ring(&mut self) -> u32 {
        self.one_of(&[0, 0, 0, 1])
    }

    fn op(&mut self) -> Op {
        let all_reduce = OpKind::AllReduce {
            ring: self.ring(),
            in_place: self.one_in(2),
            on_compute_stream: self.one_in(4),
        };
        let kinds = [
            OpKind::Compute,
            OpKind::Compute,
            OpKind::HostToDevice,
            OpKind::DeviceToHost,
            all_reduce,
            all_reduce,
        ];
        let gpu = (!self.one_in(7)).then(|| self.gpu());
        let mut op = Op::new(self.one_of(&kinds), gpu);
        if self.one_in(5) {
            op.stream = Some(name(self.one_of(&["s", "s", "u"])));
            op.stream_priority = self.one_of(&[None, None, None, Some(-1), Some(-1), Some(0)]);
        }
        op
    }

    pub(super) fn ops(&mut self, length: usize) -> Vec<Op> {
        let buffers = &["x", "y", "z", "w"][..self.one_of(&[1, 2, 3, 4])];
        let (prioritised, has_events) = (self.one_in(2), self.one_in(3));
        let mut recorded = Vec::new();
        let op = |index| {
            let mut op = self.op();
            for _ in 0..self.one_of(&[0, 1, 1, 1, 2, 3]) {
                let verb = self.one_of(&[Verb::Reads, Verb::Reads, Verb::Writes]);
                op.uses.push((verb, name(self.one_of(buffers))));
            }
            if prioritised {
                op.scheduling_priority = self.one_of(&[-1, 0, 0, 1]);
            }
            if !recorded.is_empty() && self.one_in(2) {
                op.uses.push((Verb::Awaits, self.one_of(&recorded)));
            }
            if has_events && self.one_in(2) {
                let event = name(&format!("e{index}"));
                recorded.push(event);
                op.uses.push((Verb::Records, event));
                // Now and then, an event that is recorded twice or awaited too soon.
                if self.one_in(30) {
                    op.uses
                        .push((self.one_of(&[Verb::Records, Verb::Awaits]), event));
                }
            }
            op
        };
        (0..length).map(op).collect()
    }
}
