//! Turns a template into a kernel with its inputs. `README.md` gives the syntax.

use std::fmt::Write;
use std::hash::Hasher;

use fastrand::Rng;
use twox_hash::XxHash64;

use crate::values::{Element, Floats, Type};

pub const KERNEL: &str = "test";
/// Bytes of dynamic shared memory in every launch.
pub const DYNAMIC_SHARED: u32 = 1024;

/// A kernel whose one parameter points to `memory`. Its result is `memory[results..]`.
pub struct Case {
    pub template: String,
    pub ptx: String,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub memory: Vec<u8>,
    pub results: usize,
    pub columns: Vec<Column>,
    pub tolerance: Option<Tolerance>,
}

/// Where a register of every thread, or the whole of a state space, lies in memory.
pub struct Column {
    pub name: String,
    pub of: Type,
    pub bytes: std::ops::Range<usize>,
}

/// The documented error of an approximate instruction. The largest of the three applies.
#[derive(Clone, Copy, Default)]
pub struct Tolerance {
    pub ulps: f64,
    pub relative: f64,
    pub absolute: f64,
}

/// The `#` lines of a template.
#[derive(Default)]
struct Settings<'a> {
    grid: Option<[u32; 3]>,
    block: Option<[u32; 3]>,
    floats: Option<Floats>,
    tolerance: Option<Tolerance>,
    directives: String,
    spaces: Vec<Space<'a>>,
}

struct Space<'a> {
    name: &'a str,
    of: Type,
    bytes_per_thread: usize,
    is_result: bool,
}

impl<'a> Settings<'a> {
    fn read(&mut self, line: &'a str) {
        let number = |word: &str| word.parse::<f64>().expect("a number");
        let dimensions = |words: &[&str]| {
            Some([0, 1, 2].map(|axis| words.get(axis).map_or(1, |word| number(word) as u32)))
        };
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["grid", ref words @ ..] => self.grid = dimensions(words),
            ["block", ref words @ ..] => self.block = dimensions(words),
            ["floats", "whole"] => self.floats = Some(Floats::Whole),
            ["floats", "moderate"] => self.floats = Some(Floats::Moderate),
            ["floats", "sparse"] => self.floats = Some(Floats::Sparse),
            ["floats", limit] => self.floats = Some(Floats::UpTo(number(limit))),
            ["ulps", ulps] => self.tolerance.get_or_insert_default().ulps = number(ulps),
            ["relative", power] => {
                self.tolerance.get_or_insert_default().relative = number(power).exp2();
            }
            ["absolute", power] => {
                self.tolerance.get_or_insert_default().absolute = number(power).exp2();
            }
            ["directive", ref words @ ..] => self.directives += &(words.join(" ") + "\n"),
            [name, of, bytes, ref rest @ ..] => self.spaces.push(Space {
                name,
                of: Type::parse(of),
                bytes_per_thread: number(bytes) as usize,
                is_result: name != "const" && rest != ["readonly"],
            }),
            _ => panic!("no setting `{line}`"),
        }
    }
}

/// Writes `%a_f32*2` as `{%a0_f32, %a1_f32}`.
fn expand_vectors(text: &str) -> String {
    let mut pieces = text.split('*');
    let mut expanded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let rest = piece.trim_start_matches(|c: char| c.is_ascii_digit());
        let count: usize = piece[..piece.len() - rest.len()].parse().expect("a count");
        let register = expanded.split_off(expanded.rfind('%').expect("a register"));
        let numbered = |index| register.replacen('_', &format!("{index}_"), 1);
        let registers: Vec<_> = (0..count).map(numbered).collect();
        expanded += &format!("{{{}}}{rest}", registers.join(", "));
    }
    expanded
}

/// A register such as `%a_f32` or `%t2_pred`.
#[derive(PartialEq)]
pub struct Register<'a> {
    pub name: &'a str,
    pub role: char,
    pub type_name: &'a str,
}

impl Register<'_> {
    fn declared_type(&self) -> String {
        match Type::parse(self.type_name) {
            of if of.element == Element::Predicate => "pred".into(),
            of => format!("b{}", of.bytes() * 8),
        }
    }

    pub fn declaration(&self) -> String {
        format!(".reg .{} {};", self.declared_type(), self.name)
    }
}

/// The registers of a template, in the order of their first use.
pub fn registers(text: &str) -> Vec<Register<'_>> {
    let mut registers = Vec::new();
    for (start, _) in text.match_indices('%') {
        let mut words = text[start + 1..].split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let name = &text[start..=start + words.next().map_or(0, str::len)];
        if let Some((prefix, type_name)) = name[1..].split_once('_')
            && let Ok(role) = prefix
                .trim_end_matches(|c: char| c.is_ascii_digit())
                .parse()
        {
            let register = Register {
                name,
                role,
                type_name,
            };
            if !registers.contains(&register) {
                registers.push(register);
            }
        }
    }
    registers
}

const PROLOGUE: &str = "\
.reg .b64 %memory, %at, %from;
.reg .b32 %thread, %block, %index, %word;
.reg .b16 %flag;
ld.param.u64 %memory, [memory];
cvta.to.global.u64 %memory, %memory;
";

/// The parts of a kernel around its template.
#[derive(Default)]
struct Builder {
    module: String,
    before: String,
    after: String,
    memory: Vec<u8>,
    columns: Vec<Column>,
}

impl Builder {
    /// Numbers the threads of a block, or the blocks of the grid, with x fastest.
    fn number(&mut self, register: &str, id: &str, [x, y, z]: [u32; 3]) {
        let text = &mut self.before;
        writeln!(text, "mov.u32 {register}, %{id}.x;").unwrap();
        for (axis, size, stride) in [('y', y, x), ('z', z, x * y)] {
            if size > 1 {
                writeln!(text, "mov.u32 %word, %{id}.{axis};").unwrap();
                writeln!(text, "mad.lo.u32 {register}, %word, {stride}, {register};").unwrap();
            }
        }
    }

    /// Appends a column, and gives its offset.
    fn column(&mut self, name: &str, of: Type, values: &[u64]) -> usize {
        let start = self.memory.len().next_multiple_of(256);
        self.memory.resize(start, 0);
        for value in values {
            self.memory.extend(&value.to_le_bytes()[..of.bytes()]);
        }
        let (name, bytes) = (name.to_owned(), start..self.memory.len());
        self.columns.push(Column { name, of, bytes });
        start
    }

    fn register(&mut self, register: &Register, values: &[u64]) {
        let Register { name, role, .. } = *register;
        let of = Type::parse(register.type_name);
        let (bytes, bits) = (of.bytes(), of.bytes() * 8);
        let is_predicate = of.element == Element::Predicate;
        writeln!(self.before, "{}", register.declaration()).unwrap();
        if role == 't' {
            return;
        }
        let offset = self.column(name, of, values);
        let address = format!("mad.wide.u32 %at, %index, {bytes}, %memory;");
        let moved = if is_predicate { "%flag" } else { name };
        if is_input(role) {
            writeln!(
                self.before,
                "{address}\nld.global.b{bits} {moved}, [%at+{offset}];"
            )
            .unwrap();
            if is_predicate {
                writeln!(self.before, "setp.ne.b16 {name}, %flag, 0;").unwrap();
            }
        } else {
            writeln!(self.before, "mov.{} {name}, 0;", register.declared_type()).unwrap();
        }
        if is_output(role) {
            if is_predicate {
                writeln!(self.after, "selp.b16 %flag, 1, 0, {name};").unwrap();
            }
            writeln!(
                self.after,
                "{address}\nst.global.b{bits} [%at+{offset}], {moved};"
            )
            .unwrap();
        }
    }

    /// Fills a state space with `values`, and copies it back at the end if it is a result.
    fn space(&mut self, space: &Space, threads: usize, values: &[u64]) {
        let Space {
            name,
            bytes_per_thread: bytes,
            ..
        } = *space;
        let offset = self.column(name, space.of, values);
        let (own, base) = (format!("%{name}"), format!("%{name}_base"));
        let all = bytes * threads;
        let before = &mut self.before;
        writeln!(before, ".reg .b64 {own}, {base};").unwrap();
        match name {
            "global" => {
                writeln!(before, "mad.wide.u32 {base}, %block, {all}, %memory;").unwrap();
                writeln!(before, "add.u64 {base}, {base}, {offset};").unwrap();
            }
            "const" => {
                let values = &self.memory[offset..][..all];
                let values = format!("{values:?}").replace('[', "{").replace(']', "}");
                writeln!(
                    self.module,
                    ".const .align 16 .b8 const_data[{all}] = {values};"
                )
                .unwrap();
            }
            "shared" => writeln!(before, ".shared .align 1024 .b8 shared_data[{all}];").unwrap(),
            _ => writeln!(before, ".local .align 16 .b8 local_data[{bytes}];").unwrap(),
        }
        if name != "global" {
            writeln!(before, "mov.u64 {base}, {name}_data;").unwrap();
        }
        let stride = if name == "local" { 0 } else { bytes };
        writeln!(before, "mad.wide.u32 {own}, %thread, {stride}, {base};").unwrap();
        if name == "global" || name == "const" {
            return;
        }
        let address = format!("mad.wide.u32 %from, %index, {bytes}, %memory;\n");
        let barrier = if name == "shared" {
            "barrier.sync 15;\n"
        } else {
            ""
        };
        let (mut fill, mut save) = (String::new(), String::new());
        for at in (0..bytes).step_by(8) {
            let (there, here) = (format!("[%from+{}]", offset + at), format!("[{own}+{at}]"));
            writeln!(
                fill,
                "ld.global.b64 %at, {there};\nst.{name}.b64 {here}, %at;"
            )
            .unwrap();
            writeln!(
                save,
                "ld.{name}.b64 %at, {here};\nst.global.b64 {there}, %at;"
            )
            .unwrap();
        }
        *before += &format!("{address}{fill}{barrier}");
        if space.is_result {
            self.after += &format!("{barrier}{address}{save}");
        }
    }
}

fn is_input(role: char) -> bool {
    matches!(role, 'a' | 'b' | 'c' | 'x')
}

fn is_output(role: char) -> bool {
    matches!(role, 'd' | 'e' | 'x')
}

impl Case {
    /// The inputs depend on `seed` and on the template alone, so that a change to one template
    /// leaves the recording of the others good.
    pub fn new(template: &str, seed: u64) -> Self {
        let mut rng = Rng::with_seed(XxHash64::oneshot(seed, template.as_bytes()));
        let mut settings = Settings::default();
        let mut text = String::new();
        for line in template.lines() {
            match line.strip_prefix('#') {
                Some(setting) => settings.read(setting),
                None => writeln!(text, "{line}").unwrap(),
            }
        }
        let text = expand_vectors(&text);
        let (module, body) = text.split_once("---\n").unwrap_or(("", &text));
        let block = settings.block.unwrap_or([256, 1, 1]);
        let blocks = if settings.block.is_some() { 1 } else { 4 };
        let grid = settings.grid.unwrap_or([blocks, 1, 1]);
        let floats = settings.floats.unwrap_or(Floats::Any);
        let threads = block.iter().product::<u32>() as usize;
        let rows = threads * grid.iter().product::<u32>() as usize;

        let mut builder = Builder::default();
        builder.number("%thread", "tid", block);
        builder.number("%block", "ctaid", grid);
        writeln!(
            builder.before,
            "mad.lo.u32 %index, %block, {threads}, %thread;"
        )
        .unwrap();
        let mut results = 0;
        let mut inputs: Vec<(Type, Vec<u64>)> = Vec::new();
        for are_results in [false, true] {
            results = builder.memory.len();
            for register in registers(body)
                .iter()
                .filter(|r| is_output(r.role) == are_results)
            {
                if is_input(register.role) {
                    let of = Type::parse(register.type_name);
                    let previous = inputs
                        .last()
                        .filter(|last| last.0 == of)
                        .map(|last| &*last.1);
                    let values = of.column(inputs.len(), previous, rows, floats, &mut rng);
                    builder.register(register, &values);
                    inputs.push((of, values));
                } else {
                    builder.register(register, &vec![0; rows]);
                }
            }
            for space in settings
                .spaces
                .iter()
                .filter(|space| space.is_result == are_results)
            {
                let count = rows * space.bytes_per_thread / space.of.bytes();
                let values = space.of.column(inputs.len(), None, count, floats, &mut rng);
                builder.space(space, threads, &values);
            }
        }

        let Builder {
            module: data,
            before,
            after,
            memory,
            columns,
        } = builder;
        let directives = settings.directives;
        let ptx = format!(
            ".version 8.8\n.target sm_90a\n.address_size 64\n{data}{module}\
             .visible .entry {KERNEL}(.param .u64 memory)\n{directives}\
             {{\n{PROLOGUE}{before}{body}{after}ret;\n}}\n"
        );
        let (template, tolerance) = (template.to_owned(), settings.tolerance);
        Self {
            template,
            ptx,
            grid,
            block,
            memory,
            results,
            columns,
            tolerance,
        }
    }

    /// A random program's first line, or the whole of any other template.
    pub fn title(&self) -> &str {
        match self.template.split_once('\n') {
            Some((comment, _)) if self.is_program() => comment,
            _ => &self.template,
        }
    }

    pub fn is_program(&self) -> bool {
        self.template.starts_with("//")
    }

    /// Names this kernel and these inputs in a recording.
    pub fn key(&self) -> u64 {
        let mut hasher = XxHash64::default();
        hasher.write(self.ptx.as_bytes());
        hasher.write(&self.memory);
        hasher.finish()
    }
}
