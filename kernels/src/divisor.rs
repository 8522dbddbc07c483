//! Division by a number that the host knows ahead.

/// Divides by multiplying: three instructions, where a GPU's long division takes some twenty.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Divisor {
    /// The number to divide by.
    pub value: u32,
    /// Just over `2^shift / value`.
    multiplier: u32,
    shift: u32,
}

impl Divisor {
    /// Prepares to divide by `value`, from 1 to 2³¹.
    pub const fn new(value: u32) -> Self {
        let shift = 31 + value.next_power_of_two().ilog2();
        Self { value, multiplier: ((1u64 << shift) / value as u64 + 1) as u32, shift }
    }

    /// The quotient and remainder of a `dividend` below 2³¹.
    #[inline(always)]
    pub fn divide(&self, dividend: u32) -> (u32, u32) {
        let quotient = ((u64::from(dividend) * u64::from(self.multiplier)) >> self.shift) as u32;
        (quotient, dividend - quotient * self.value)
    }
}

#[cfg(test)]
mod tests {
    use super::Divisor;

    #[test]
    fn agrees_with_long_division_at_the_extremes() {
        let top = i32::MAX as u32;
        for value in (1..300).chain([641, 65_535, 65_537, 1 << 30, (1 << 30) + 1, top, top + 1]) {
            let last = top / value * value;
            for n in [0, 1, value - 1, value.min(top), last.saturating_sub(1), last, top] {
                assert_eq!(Divisor::new(value).divide(n), (n / value, n % value), "{n} / {value}");
            }
        }
    }
}
