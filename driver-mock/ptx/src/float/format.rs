//! The binary formats, and conversion between each and `f64`, which holds them all exactly.

use super::Rounding;

/// A binary floating-point format. Its values are passed as the low bits of a `u64`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Format {
    exponent_bits: u32,
    fraction_bits: u32,
    /// The largest finite number. The pattern after it is infinity, or NaN in E4M3.
    max: u64,
}

pub const F64: Format = Format::ieee(11, 52);
pub const F32: Format = Format::ieee(8, 23);
/// Nineteen bits, which a register holds at the top of 32.
pub const TF32: Format = Format::ieee(8, 10);
pub const BF16: Format = Format::ieee(8, 7);
pub const F16: Format = Format::ieee(5, 10);
pub const E5M2: Format = Format::ieee(5, 2);
/// It has no infinity, and one NaN of each sign.
pub const E4M3: Format = Format {
    max: 0x7e,
    ..Format::ieee(4, 3)
};

impl Format {
    const fn ieee(exponent_bits: u32, fraction_bits: u32) -> Self {
        Self {
            exponent_bits,
            fraction_bits,
            max: (((1 << exponent_bits) - 1) << fraction_bits) - 1,
        }
    }

    #[inline(always)]
    pub const fn sign_bit(self) -> u64 {
        1 << (self.exponent_bits + self.fraction_bits)
    }

    /// The NaN that arithmetic gives in every format but `f64`: all ones, and positive.
    #[inline(always)]
    pub const fn nan(self) -> u64 {
        self.sign_bit() - 1
    }

    #[inline(always)]
    const fn bias(self) -> u64 {
        (1 << (self.exponent_bits - 1)) - 1
    }

    #[inline(always)]
    const fn magnitude(self, bits: u64) -> u64 {
        bits & (self.sign_bit() - 1)
    }

    #[inline(always)]
    pub const fn is_nan(self, bits: u64) -> bool {
        self.magnitude(bits) > self.max + 1 || self.magnitude(bits) == self.nan()
    }

    /// `.ftz`: a subnormal number becomes a zero of the same sign.
    #[inline(always)]
    pub const fn flush(self, bits: u64) -> u64 {
        if self.magnitude(bits) >> self.fraction_bits == 0 {
            bits & self.sign_bit()
        } else {
            bits
        }
    }

    /// `.ftz` for a result that is yet to be rounded. Measured: it becomes zero if it would be below
    /// the least normal number even when rounded to the full precision.
    #[inline(always)]
    pub fn flush_tiny(self, value: f64, rounding: Rounding) -> f64 {
        let least_normal = self.widen(1 << self.fraction_bits);
        let step = self.widen(1) / 2.0;
        let is_tiny = match (rounding, value.is_sign_negative()) {
            (Rounding::Nearest, _) => value.abs() < least_normal - step / 2.0,
            (Rounding::Down, true) | (Rounding::Up, false) => value.abs() <= least_normal - step,
            _ => value.abs() < least_normal,
        };
        if is_tiny { 0f64.copysign(value) } else { value }
    }

    /// Keeps the sign of `nan`, and as much of its payload as fits.
    #[inline(always)]
    pub fn narrow_nan(self, nan: f64) -> u64 {
        let sign = if nan.is_sign_negative() {
            self.sign_bit()
        } else {
            0
        };
        sign | self.magnitude(nan.to_bits() >> (52 - self.fraction_bits))
    }

    /// The value of `bits`, exactly. A NaN keeps its sign and payload.
    #[inline(always)]
    pub fn widen(self, bits: u64) -> f64 {
        if self.exponent_bits == F64.exponent_bits {
            return f64::from_bits(bits);
        }
        let magnitude = self.magnitude(bits);
        let aligned = magnitude << (52 - self.fraction_bits);
        let rebias = (F64.bias() - self.bias()) << 52;
        let wide = if magnitude > self.max {
            aligned | f64::INFINITY.to_bits()
        } else if magnitude >> self.fraction_bits == 0 {
            // Lend it the leading one of the least normal number, and take that away again.
            let least_normal = rebias + (1 << 52);
            (f64::from_bits(least_normal | aligned) - f64::from_bits(least_normal)).to_bits()
        } else {
            aligned + rebias
        };
        let is_negative = bits & self.sign_bit() != 0;
        f64::from_bits(wide | u64::from(is_negative) << 63)
    }

    /// Rounds `value` to this format. Any NaN becomes [`Self::nan`].
    #[inline(always)]
    pub fn round(self, value: f64, rounding: Rounding) -> u64 {
        let is_negative = value.is_sign_negative();
        let magnitude = value.abs().to_bits();
        let wide_exponent = (magnitude >> 52).max(1);
        let significand = magnitude - ((wide_exponent - 1) << 52);

        // A subnormal result has the exponent of the least normal one, and fewer bits.
        let least_normal = F64.bias() - self.bias() + 1;
        let exponent = wide_exponent.saturating_sub(least_normal);
        let lost = least_normal.saturating_sub(wide_exponent);
        let shift = (u64::from(52 - self.fraction_bits) + lost).min(63);
        let dropped = (1 << shift) - 1;
        let truncates = match rounding {
            Rounding::Nearest => false,
            Rounding::Zero => true,
            Rounding::Down => !is_negative,
            Rounding::Up => is_negative,
        };
        let increment = match rounding {
            Rounding::Nearest => (dropped >> 1) + (significand >> shift & 1),
            _ if truncates => 0,
            _ => dropped,
        };
        // The leading one, and any carry out of the fraction, add to the exponent.
        let rounded =
            (exponent << self.fraction_bits) + ((significand + (increment & dropped)) >> shift);

        let limit = self.max + u64::from(!truncates || value.is_infinite());
        let sign = if is_negative { self.sign_bit() } else { 0 };
        if value.is_nan() {
            self.nan()
        } else {
            sign | rounded.min(limit)
        }
    }

    /// `.satfinite`: clamps `value` to the finite numbers of this format. NaN stays.
    #[inline(always)]
    pub fn clamp_finite(self, value: f64) -> f64 {
        let max = self.widen(self.max);
        if value.abs() > max {
            max.copysign(value)
        } else {
            value
        }
    }
}
