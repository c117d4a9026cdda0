//! The types that a template gives its registers and memory, and the values drawn for each.

use fastrand::Rng;

/// One element, or several packed into a register as in `f16x2`.
#[derive(Clone, Copy, PartialEq)]
pub struct Type {
    pub element: Element,
    pub count: u32,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Element {
    Predicate,
    Integer(u32),
    /// A shift or a bit position: usually small, and sometimes far out of range.
    Shift,
    /// 32 bits that hold a number below this.
    Below(u32),
    Float(Float),
}

#[derive(Clone, Copy, PartialEq)]
pub struct Float {
    exponent: u32,
    fraction: u32,
}

/// Which floating-point values are drawn.
#[derive(Clone, Copy, PartialEq)]
pub enum Floats {
    /// Edge values, ties, and numbers of every size.
    Any,
    /// The same, with finite ones no larger than this.
    UpTo(f64),
    /// Small integers, whose sums and products are exact in any order.
    Whole,
    /// Within a few powers of two of 1.
    Moderate,
    /// Mostly zeros, so that a few edge values do not turn a whole matrix to NaN.
    Sparse,
}

impl Type {
    pub fn parse(name: &str) -> Self {
        let (element, count) = name.split_once('x').unwrap_or((name, "1"));
        let number = |text: &str| text.parse().unwrap_or_else(|_| panic!("no type {name}"));
        let float = |exponent, fraction| Element::Float(Float { exponent, fraction });
        let element = match element {
            "pred" => Element::Predicate,
            "shift" => Element::Shift,
            "f64" => float(11, 52),
            "f32" | "tf32" => float(8, 23),
            "bf16" => float(8, 7),
            "f16" => float(5, 10),
            "e5m2" => float(5, 2),
            "e4m3" => float(4, 3),
            _ => match element.strip_prefix("below") {
                Some(limit) => Element::Below(number(limit)),
                None => Element::Integer(number(&element[1..])),
            },
        };
        let count = number(count);
        Self { element, count }
    }

    pub fn element_bits(self) -> u32 {
        match self.element {
            Element::Predicate => 16,
            Element::Integer(bits) => bits,
            Element::Shift | Element::Below(_) => 32,
            Element::Float(float) => 1 + float.exponent + float.fraction,
        }
    }

    /// The size of its register. Like a compiler, we keep a byte in 16 bits.
    pub fn bytes(self) -> usize {
        (self.element_bits() * self.count / 8).max(2) as usize
    }

    /// A value for each of `rows` threads. The first rows pair every edge value of operand 0 with
    /// every one of operand 1, if there is room. Some others are close to the previous operand.
    pub fn column(
        self,
        operand: usize,
        previous: Option<&[u64]>,
        rows: usize,
        floats: Floats,
        rng: &mut Rng,
    ) -> Vec<u64> {
        let bits = self.element_bits();
        let edges = self.edges();
        let has_edges = matches!(floats, Floats::Any | Floats::UpTo(_));
        let are_paired = has_edges && operand < 2 && rows >= EDGES * EDGES;
        let mut element = |row: usize, shift: u32| match previous {
            _ if are_paired && shift == 0 && row < EDGES * EDGES => {
                edges[[row % EDGES, row / EDGES][operand] % edges.len()]
            }
            Some(previous) if has_edges && self.is_number() && rng.u8(..6) == 0 => {
                let sign = u64::from(rng.bool()) << (bits - 1);
                (previous[row] >> shift ^ sign).wrapping_add_signed(rng.i64(-2..=2) / 2)
            }
            _ => self.draw(&edges, floats, rng),
        };
        let pack = |row| {
            let shifts = (0..self.bytes() as u32 * 8).step_by(bits as usize);
            shifts.fold(0, |packed, shift| {
                packed | self.limit(element(row, shift) & mask(bits), floats) << shift
            })
        };
        (0..rows).map(pack).collect()
    }

    fn is_number(self) -> bool {
        matches!(self.element, Element::Integer(_) | Element::Float(_))
    }

    fn limit(self, bits: u64, floats: Floats) -> u64 {
        match (self.element, floats) {
            (Element::Float(float), Floats::UpTo(limit)) if float.value(bits).is_finite() => {
                let value = float.value(bits);
                if value.abs() > limit {
                    float.truncate(value % limit)
                } else {
                    bits
                }
            }
            _ => bits,
        }
    }

    fn edges(self) -> Vec<u64> {
        match self.element {
            Element::Predicate => vec![0, 1],
            Element::Below(limit) => (0..limit.min(32).into()).collect(),
            Element::Shift => [0, 1, 7, 8, 15, 16, 17, 24, 31, 32, 33, 63, 64, 65, 255, 256]
                .into_iter()
                .chain([257, 0x1_0001, 0x8000_0000, 0xffff_ffff])
                .collect(),
            Element::Integer(bits) => {
                let top = 1 << (bits - 1);
                let half = 1 << (bits / 2);
                let positive = [1, 2, 3, 0x7f, 0x80, 0xff, 0x80_0000, half - 1, half];
                let others = [top - 1, top / 2, half / 2, 0x5555_5555_5555_5555];
                let both = |value: u64| [value, value.wrapping_neg()];
                let signed = positive.into_iter().chain(others).flat_map(both);
                [0, top].into_iter().chain(signed).collect()
            }
            Element::Float(float) => float.edges(),
        }
    }

    fn draw(self, edges: &[u64], floats: Floats, rng: &mut Rng) -> u64 {
        let edge = edges[rng.usize(..edges.len())];
        match (self.element, floats) {
            (Element::Below(limit), _) => rng.u64(..u64::from(limit)),
            (Element::Float(float), Floats::Whole) => float.truncate(rng.i8(-4..=4).into()),
            (Element::Float(float), Floats::Moderate) => float.draw(rng.i64(-4..=3), rng),
            (Element::Float(float), Floats::Sparse) => match rng.u8(..32) {
                0 => edge,
                1..4 => float.draw(rng.i64(-30..=8), rng),
                _ => u64::from(rng.bool()) * float.sign(),
            },
            (Element::Predicate, _) => edge,
            _ if rng.u8(..3) == 0 => edge,
            (Element::Shift, _) => rng.u64(..70),
            (Element::Integer(bits), _) if rng.bool() => {
                let value = rng.i64(..) >> (64 - bits + rng.u32(..bits));
                (value << (rng.u32(..bits) * u32::from(rng.bool()))) as u64
            }
            (Element::Integer(_), _) => rng.u64(..),
            (Element::Float(float), _) => {
                // Where integers, the narrower formats and this one begin and end.
                let ranges = [-3..=3, -1..=65, -26..=17, -151..=-124, 125..=129];
                let bias = float.bias();
                let range = ranges.get(rng.usize(..7)).cloned().unwrap_or(-bias..=bias);
                float.draw(rng.i64(range), rng)
            }
        }
    }
}

/// No type has more edge values.
const EDGES: usize = 28;

fn mask(bits: u32) -> u64 {
    u64::MAX.checked_shr(64 - bits).unwrap_or(0)
}

impl Float {
    fn bias(self) -> i64 {
        (1 << (self.exponent - 1)) - 1
    }

    fn sign(self) -> u64 {
        1 << (self.exponent + self.fraction)
    }

    fn infinity(self) -> u64 {
        mask(self.exponent) << self.fraction
    }

    fn edges(self) -> Vec<u64> {
        let (normal, infinity) = (1 << self.fraction, self.infinity());
        let [half, one, tie] = [0.5, 1.0, 2.5].map(|value| self.truncate(value));
        let nans = [infinity + 1, infinity + normal / 2 + 1];
        let signed = [0, 1, normal - 1, normal, half, one, infinity - 1, infinity];
        let signed = signed.into_iter().chain(nans);
        // The first times the second is just below the least normal number, and rounds to it.
        let positive = [normal + 1, one - 2, one - 1, one + 1, tie, normal / 2];
        let large = [infinity - normal, self.sign() - 1];
        (signed.flat_map(|bits| [bits, bits | self.sign()]))
            .chain(positive)
            .chain(large)
            .collect()
    }

    /// A number near two to the power `exponent`. Half of them end in a run of zeros or ones, and
    /// so are a tie, or next to one, for some narrower result.
    fn draw(self, exponent: i64, rng: &mut Rng) -> u64 {
        let biased = (exponent + self.bias()).clamp(0, 2 * self.bias()) as u64;
        let run = mask(rng.u32(..=self.fraction));
        let fraction = rng.u64(..) & mask(self.fraction);
        let fraction = [fraction, fraction, fraction & !run, fraction | run][rng.usize(..4)];
        (u64::from(rng.bool()) * self.sign()) | biased << self.fraction | fraction
    }

    /// For zero, and for numbers that are normal in this format.
    fn truncate(self, value: f64) -> u64 {
        let rebias = ((1023 - self.bias()) as u64) << 52;
        let magnitude = value.abs().to_bits().saturating_sub(rebias) >> (52 - self.fraction);
        magnitude | (u64::from(value < 0.0) * self.sign())
    }

    pub fn least_normal(self) -> f64 {
        self.value(1 << self.fraction)
    }

    /// The distance from `bits` to the next number away from zero.
    pub fn ulp(self, bits: u64) -> f64 {
        let biased = (bits >> self.fraction & mask(self.exponent)).max(1);
        let exponent = biased as i64 - self.bias() - i64::from(self.fraction);
        libm::ldexp(1.0, exponent as i32)
    }

    pub fn value(self, bits: u64) -> f64 {
        let magnitude = bits & (self.sign() - 1);
        let leading = u64::from(magnitude >> self.fraction != 0) << self.fraction;
        let value = match magnitude.cmp(&self.infinity()) {
            std::cmp::Ordering::Less => {
                (leading | bits & mask(self.fraction)) as f64 * self.ulp(bits)
            }
            std::cmp::Ordering::Equal => f64::INFINITY,
            std::cmp::Ordering::Greater => f64::NAN,
        };
        if bits & self.sign() == 0 {
            value
        } else {
            -value
        }
    }
}
