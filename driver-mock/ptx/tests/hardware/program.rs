//! Random programs whose results are defined, and the same in every schedule.
//!
//! Each thread folds every value that it computes into a sum, so that a wrong one is not lost when
//! its register is written again.

use std::fmt::Write;
use std::sync::LazyLock;

use fastrand::Rng;

use crate::case::registers;
use crate::table;

static OPERATIONS: LazyLock<Vec<String>> =
    LazyLock::new(|| table::expand(include_str!("forms/programs.txt")));

/// How many registers of each type a thread has.
const POOL: [(&str, u32); 7] = [
    ("b16", 2),
    ("b32", 4),
    ("b64", 2),
    ("f32", 3),
    ("f64", 2),
    ("f16x2", 2),
    ("pred", 3),
];
const SUM: &str = "%x9_u32";

/// Where a statement stands.
#[derive(Clone, Copy)]
struct Scope {
    depth: u32,
    /// Whether every thread of the block gets here, so that it may hold a barrier.
    is_uniform: bool,
    /// The label of the innermost loop or function that a lane may leave alone.
    leave: Option<u32>,
    in_kernel: bool,
}

struct Generator {
    rng: Rng,
    text: String,
    labels: u32,
    threads: u32,
    functions: u32,
    recurses: bool,
    /// Registers that are written once, as a compiler's are, on every path to here.
    temporaries: Vec<String>,
}

/// Program number `index` of `seed`, as a template.
pub fn generate(seed: u64, index: u64) -> String {
    let mut rng = Rng::with_seed(seed << 32 | index).fork();
    let [x, y] = [[32, 1], [64, 1], [16, 6], [128, 1], [45, 1], [7, 11]][rng.usize(..6)];
    let blocks = rng.u32(1..=2);
    let floats = ["", "#floats moderate\n"][rng.usize(..2)];
    let text = format!(
        "// Program {index} of seed {seed}\n#block {x} {y}\n#grid {blocks}\n{floats}\
         #global b32 8\n#shared b32 8 readonly\n#local b32 32 readonly\n"
    );
    let mut generator = Generator {
        rng,
        text,
        labels: 1,
        threads: x * y,
        functions: 0,
        recurses: false,
        temporaries: Vec::new(),
    };
    for _ in 0..generator.rng.u32(..3) {
        generator.function();
    }
    generator.line("---");
    let scope = Scope {
        depth: 0,
        // Measured: after lanes have recursed to different depths, code from ptxas 13.0 can pass a
        // barrier before they have all come to it.
        is_uniform: !generator.recurses,
        leave: None,
        in_kernel: true,
    };
    for _ in 0..14 {
        generator.statement(scope);
    }
    generator.text
}

impl Generator {
    fn line(&mut self, line: impl AsRef<str>) {
        writeln!(self.text, "{}", line.as_ref()).unwrap();
    }

    fn label(&mut self) -> u32 {
        self.labels += 1;
        self.labels
    }

    fn pick<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        choices[self.rng.usize(..choices.len())]
    }

    fn register(&mut self, of: &str) -> String {
        let (_, count) = POOL
            .iter()
            .find(|pool| pool.0 == of)
            .expect("a type of the pool");
        format!("%x{}_{of}", self.rng.u32(..count))
    }

    fn temporary(&mut self, of: &str) -> String {
        format!("%t{}_{of}", self.label())
    }

    /// A register of the pool, or a temporary.
    fn source(&mut self, of: &str) -> String {
        let suffix = format!("_{of}");
        let earlier = Vec::from_iter(self.temporaries.iter().filter(|it| it.ends_with(&suffix)));
        match self.rng.choice(earlier) {
            Some(temporary) if self.rng.u8(..3) > 0 => temporary.clone(),
            _ => self.register(of),
        }
    }

    /// As [`Self::source`], or a literal, or a copy of any of those.
    fn operand(&mut self, of: &str) -> String {
        let operand = match (of, self.rng.u8(..4)) {
            ("b16" | "b32" | "b64", 0) => self.rng.i32(-4..40).to_string(),
            ("b32", 1) if self.rng.bool() => {
                let copy = self.temporary(of);
                let special = self.pick(&["%tid.x", "%tid.y", "%ctaid.x", "%ntid.x", "%laneid"]);
                self.line(format!("mov.u32 {copy}, {special};"));
                copy
            }
            ("f32", 0) => format!("0f{:08X}", (self.rng.f32() * 8.0 - 4.0).to_bits()),
            ("f64", 0) => format!("0d{:016X}", (self.rng.f64() * 8.0 - 4.0).to_bits()),
            _ => self.source(of),
        };
        if self.rng.u8(..3) > 0 {
            return operand;
        }
        let copy = self.temporary(of);
        self.line(format!(
            "mov.{} {copy}, {operand};",
            of.replace("f16x2", "b32")
        ));
        self.temporaries.push(copy.clone());
        copy
    }

    fn guard(&mut self) -> String {
        format!("@{}{}", self.pick(&["", "!"]), self.source("pred"))
    }

    /// Leaves a number below `limit` in `%t_b32`.
    fn below(&mut self, limit: u32) {
        let value = self.register("b32");
        self.line(format!(
            "xor.b32 %t_b32, {value}, {SUM}; rem.u32 %t_b32, %t_b32, {limit};"
        ));
    }

    fn fold(&mut self, register: &str, of: &str) {
        self.line(match of {
            "pred" => format!("selp.b32 %t_b32, 1, 2, {register};"),
            "b16" => format!("cvt.u32.u16 %t_b32, {register};"),
            "b64" | "f64" => {
                format!("mov.b64 {{%t_b32, %t1_b32}}, {register}; add.u32 %t_b32, %t_b32, %t1_b32;")
            }
            _ => format!("mov.b32 %t_b32, {register};"),
        });
        self.line(format!("mad.lo.u32 {SUM}, {SUM}, 69069, %t_b32;"));
    }

    fn operation(&mut self) {
        let template = &OPERATIONS[self.rng.usize(..OPERATIONS.len())];
        let mut text = template.clone();
        let mut result = (String::new(), "");
        let is_guarded = self.rng.u8(..5) == 0;
        for register in registers(template) {
            let of = register.type_name;
            let replacement = match register.role {
                't' => continue,
                'd' if !is_guarded && self.rng.bool() => self.temporary(of),
                'd' => self.register(of),
                'b' => self.operand(of),
                _ => self.source(of),
            };
            text = text.replace(register.name, &replacement);
            if register.role == 'd' {
                result = (replacement, of);
            }
        }
        if is_guarded {
            let last = text.rfind("; ").map_or(0, |at| at + 2);
            text.insert_str(last, &(self.guard() + " "));
        }
        self.line(text);
        let (result, of) = result;
        if of == "f32" || of == "f64" {
            self.line(format!("setp.nan.{of} %t_pred, {result}, {result};"));
            self.line(format!("@%t_pred cvt.rn.{of}.s32 {result}, {SUM};"));
        }
        self.fold(&result, of);
        if result.starts_with("%t") {
            self.temporaries.push(result);
        }
    }

    fn statements(&mut self, scope: Scope) {
        let (depth, outside) = (scope.depth + 1, self.temporaries.len());
        for _ in 0..self.rng.u32(1..=3) {
            self.statement(Scope { depth, ..scope });
        }
        self.temporaries.truncate(outside);
    }

    fn statement(&mut self, scope: Scope) {
        let divergent = Scope {
            is_uniform: false,
            ..scope
        };
        let may_nest = scope.depth < 3;
        match (self.rng.u8(..24), scope.leave) {
            (0 | 1, _) if may_nest => self.branch(divergent),
            (2, _) if may_nest => self.repeat(divergent),
            (3, _) if may_nest && scope.is_uniform => self.repeat(scope),
            (4, _) if may_nest && self.rng.bool() => self.switch(divergent),
            (5 | 6, Some(label)) => {
                let guard = self.guard();
                self.line(format!("{guard} bra end{label};"));
            }
            (7, _) if self.functions > 0 => {
                let callee = self.rng.u32(..self.functions);
                self.below(3);
                self.call(callee);
            }
            (8 | 9, _) if scope.in_kernel => self.memory(),
            (10, _) if scope.is_uniform => self.exchange(),
            (11 | 12, _) if scope.is_uniform => self.warp(),
            _ => self.operation(),
        }
    }

    fn branch(&mut self, scope: Scope) {
        let (label, guard) = (self.label(), self.guard());
        self.line(format!("{guard} bra else{label};"));
        self.statements(scope);
        self.line(format!("bra end{label};\nelse{label}:"));
        if self.rng.bool() {
            self.statements(scope);
        }
        self.line(format!("end{label}:"));
    }

    fn repeat(&mut self, scope: Scope) {
        let label = self.label();
        let counter = format!("%t{label}_s32");
        if scope.is_uniform {
            self.line(format!("add.s32 {counter}, %block, 2;"));
        } else {
            self.below(5);
            self.line(format!("mov.b32 {counter}, %t_b32;"));
        }
        self.line(format!("loop{label}: .pragma \"nounroll\";"));
        let leave = (!scope.is_uniform).then_some(label);
        self.statements(Scope { leave, ..scope });
        self.line(format!(
            "sub.s32 {counter}, {counter}, 1; setp.gt.s32 %t_pred, {counter}, 0;"
        ));
        self.line(format!("@%t_pred bra loop{label};\nend{label}:"));
    }

    fn switch(&mut self, scope: Scope) {
        let label = self.label();
        let arms = ["a", "b", "c"].map(|arm| format!("arm{label}{arm}"));
        self.below(3);
        self.line(format!("arms{label}: .branchtargets {};", arms.join(", ")));
        self.line(format!("brx.idx %t_b32, arms{label};"));
        for arm in arms {
            self.line(format!("{arm}:"));
            self.statements(scope);
            if self.rng.bool() {
                self.line(format!("bra end{label};"));
            }
        }
        self.line(format!("end{label}:"));
    }

    /// Touches the thread's own memory, or adds to a word that the block shares and never reads.
    fn memory(&mut self) {
        let value = self.register("b32");
        let (of, size) = [("u8", 1), ("s8", 1), ("s16", 2), ("u32", 4)][self.rng.usize(..4)];
        let (space, bytes) = [("local", 32), ("global", 4)][self.rng.usize(..2)];
        if self.rng.u8(..4) == 0 {
            self.below(4);
            self.line("mad.wide.u32 %t_b64, %t_b32, 8, %global_base;");
            return self.line(format!("red.global.add.u32 [%t_b64+4], {value};"));
        }
        self.below(bytes / size);
        self.line(format!("mad.wide.u32 %t_b64, %t_b32, {size}, %{space};"));
        let mut space = format!(".{space}");
        if self.rng.bool() {
            self.line(format!("cvta{space}.u64 %t_b64, %t_b64;"));
            space.clear();
        }
        if self.rng.bool() {
            self.line(format!("st{space}.{of} [%t_b64], {value};"));
        } else {
            self.line(format!("ld{space}.{of} {value}, [%t_b64];"));
            self.fold(&value, "b32");
        }
    }

    /// Reads another thread's value through shared memory.
    fn exchange(&mut self) {
        let (sent, received) = (self.register("b64"), self.register("b64"));
        self.line(format!("st.shared.b64 [%shared], {sent}; barrier.sync 0;"));
        self.below(self.threads);
        self.line("mad.wide.u32 %t_b64, %t_b32, 8, %shared_base;");
        self.line(format!("ld.shared.b64 {received}, [%t_b64];"));
        let flag = self.register("pred");
        self.line(format!(
            "barrier.red.popc.u32 %t_b32, 1, {flag}; add.u32 {SUM}, {SUM}, %t_b32;"
        ));
        self.fold(&received, "b64");
    }

    /// An operation of all the lanes that a warp has, or of those that pass a test.
    fn warp(&mut self) {
        let [result, value] = [(); 2].map(|()| self.register("b32"));
        let [member, flag] = [(); 2].map(|()| self.register("pred"));
        let label = self.label();
        let is_whole = self.threads.is_multiple_of(32) && self.rng.bool();
        if is_whole {
            self.line("mov.b32 %t1_b32, -1;");
        } else {
            self.line(format!("vote.sync.ballot.b32 %t1_b32, {member}, -1;"));
            self.line(format!("@!{member} bra end{label};"));
        }
        let operation = match self.rng.u8(..5) {
            0 => format!("vote.sync.ballot.b32 {result}, {flag}"),
            1 => format!("and.b32 %t_b32, {value}, 3; match.any.sync.b32 {result}, %t_b32"),
            2 => {
                let operation = self.pick(&["add.u32", "min.s32", "max.u32", "xor.b32"]);
                format!("redux.sync.{operation} {result}, {value}")
            }
            _ if is_whole => {
                let mode = self.pick(&["up", "down", "bfly", "idx"]);
                let (lane, clamp) = (self.operand("b32"), self.pick(&["0", "31", "0x101f"]));
                format!("shfl.sync.{mode}.b32 {result}, {value}, {lane}, {clamp}")
            }
            _ => format!(
                "bfind.u32 %t_b32, %t1_b32; shfl.sync.idx.b32 {result}, {value}, %t_b32, 31"
            ),
        };
        self.line(format!("{operation}, %t1_b32;\nend{label}:"));
        self.fold(&result, "b32");
    }

    /// Calls a function, which may call itself `%t_b32` more times.
    fn call(&mut self, callee: u32) {
        let value = self.register("b64");
        self.line("{ .param .b32 depth; .param .b64 value; .param .b32 result;");
        self.line(format!(
            "st.param.b32 [depth], %t_b32; st.param.b64 [value], {value};"
        ));
        self.line(format!("call (result), function{callee}, (depth, value);"));
        self.line("ld.param.b32 %t1_b32, [result]; }");
        self.fold("%t1_b32", "b32");
    }

    fn function(&mut self) {
        let outside = std::mem::take(&mut self.text);
        self.line(format!(
            "ld.param.b64 %t_b64, [seed]; mov.b64 {{{SUM}, %t1_b32}}, %t_b64;"
        ));
        for (of, count) in POOL {
            for index in 0..count {
                let register = format!("%x{index}_{of}");
                self.line(format!("mad.lo.u32 {SUM}, {SUM}, 69069, %t1_b32;"));
                self.line(match of {
                    "pred" => format!("setp.lt.s32 {register}, {SUM}, 0;"),
                    "f32" | "f64" => format!("cvt.rn.{of}.s16 {register}, {SUM};"),
                    "f16x2" => format!("mov.b32 {register}, {SUM};"),
                    _ => format!("cvt.s{}.s32 {register}, {SUM};", &of[1..]),
                });
            }
        }
        let label = self.label();
        let scope = Scope {
            depth: 1,
            is_uniform: false,
            leave: Some(label),
            in_kernel: false,
        };
        self.statements(scope);
        if self.rng.u8(..3) == 0 {
            self.recurses = true;
            self.line("ld.param.b32 %t_b32, [remaining]; setp.eq.u32 %t_pred, %t_b32, 0;");
            self.line(format!(
                "@%t_pred bra end{label}; sub.u32 %t_b32, %t_b32, 1;"
            ));
            self.call(self.functions);
            self.operation();
            self.temporaries.clear();
        }
        self.line(format!("end{label}: st.param.b32 [sum], {SUM}; ret;\n}}"));

        let body = std::mem::replace(&mut self.text, outside);
        let name = format!("function{}", self.functions);
        self.line(format!(
            ".func (.param .b32 sum) {name}(.param .b32 remaining, .param .b64 seed)\n{{"
        ));
        for register in registers(&body) {
            self.line(register.declaration());
        }
        self.text += &body;
        self.functions += 1;
    }
}
