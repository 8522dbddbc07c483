//! The matrix that has a row for each window of a batch of images.

use ferrotile_device::convert::{bf16_to_f32, f16_to_f32, f32_to_bf16, f32_to_f16, round_to_tf32};

use crate::strided::Floats;

/// Divides numbers below 2³¹ by one multiplication, since a GPU has no divider.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
struct Divisor {
    value: u32,
    /// `2^(31 + shift) / value`, rounded up.
    multiplier: u32,
    shift: u32,
}

impl Divisor {
    const fn new(value: u32) -> Self {
        let value = if value == 0 { 1 } else { value };
        let shift = value.next_power_of_two().ilog2();
        Self { value, multiplier: (1u64 << (31 + shift)).div_ceil(value as u64) as u32, shift }
    }

    /// The quotient and the remainder.
    #[inline(always)]
    fn divide(self, dividend: u32) -> (u32, u32) {
        let high = (u64::from(dividend << 1) * u64::from(self.multiplier)) >> 32;
        let quotient = high as u32 >> self.shift;
        (quotient, dividend - quotient * self.value)
    }
}

/// Numbers the positions along three axes, the last of them fastest.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Unravel {
    /// How many positions there are.
    pub len: u32,
    middle: Divisor,
    inner: Divisor,
}

impl Unravel {
    /// For axes of these sizes, whose product is below 2³¹.
    pub const fn new([outer, middle, inner]: [u32; 3]) -> Self {
        Self { len: outer * middle * inner, middle: Divisor::new(middle), inner: Divisor::new(inner) }
    }

    /// Position number `index`.
    #[inline(always)]
    pub fn position(&self, index: u32) -> [u32; 3] {
        let (rest, inner) = self.inner.divide(index);
        let (outer, middle) = self.middle.divide(rest);
        [outer, middle, inner]
    }
}

/// The format that operands are rounded to before they are multiplied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Rounding {
    /// They are left as they are.
    None,
    /// To tf32.
    Tf32,
    /// To bf16.
    Bf16,
    /// To f16.
    F16,
}

impl Rounding {
    /// Rounds each value to the nearest in this format.
    #[inline(always)]
    pub(super) fn apply<const N: usize>(self, values: [f32; N]) -> [f32; N] {
        match self {
            Self::None => values,
            Self::Tf32 => values.map(round_to_tf32),
            Self::Bf16 => values.map(|value| bf16_to_f32(f32_to_bf16(value))),
            Self::F16 => values.map(|value| f16_to_f32(f32_to_f16(value))),
        }
    }
}

/// Windows on a batch of images, as a matrix. Row `(image, p, q)` and column `(r, s, channel)`
/// hold the element at `origin + (p, q) * stride + (r, s) * dilation`, or zero if there is none.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Patches {
    /// The images.
    pub images: Floats,
    /// Their height, width and channels.
    pub size: [u32; 3],
    /// The rows. They are called pixels, after the output pixel that each gives.
    pub pixels: Unravel,
    /// The columns, called taps. They may count more channels than the images have.
    pub taps: Unravel,
    /// Where the first tap of the first window lies.
    pub origin: [i32; 2],
    /// From one window to the next.
    pub stride: [i32; 2],
    /// From one tap to the next.
    pub dilation: [i32; 2],
}

/// What a row or a column of [`Patches`] adds to an element's coordinates and to its index.
#[derive(Clone, Copy)]
pub(super) struct Term {
    y: i32,
    x: i32,
    /// Wraps round for negative coordinates; only the sum for a real element means anything.
    index: u64,
    exists: bool,
}

impl Patches {
    #[inline(always)]
    fn term(&self, [image, channel]: [u32; 2], [y, x]: [i32; 2], exists: bool) -> Term {
        let at = [image.into(), y as u64, x as u64, channel.into()];
        let mut index = 0u64;
        for axis in 0..4 {
            index = index.wrapping_add(self.images.place.strides[axis].wrapping_mul(at[axis]));
        }
        Term { y, x, index, exists }
    }

    /// Row `row`.
    #[inline(always)]
    pub(super) fn pixel(&self, row: u32) -> Term {
        let [image, p, q] = self.pixels.position(row);
        let along = |axis: usize, i: u32| {
            self.origin[axis].wrapping_add(self.stride[axis].wrapping_mul(i as i32))
        };
        self.term([image, 0], [along(0, p), along(1, q)], row < self.pixels.len)
    }

    /// Column `col`.
    #[inline(always)]
    pub(super) fn tap(&self, col: u32) -> Term {
        let [r, s, channel] = self.taps.position(col);
        let along = |axis: usize, i: u32| self.dilation[axis].wrapping_mul(i as i32);
        let exists = (col < self.taps.len) & (channel < self.size[2]);
        self.term([0, channel], [along(0, r), along(1, s)], exists)
    }

    /// The index of the element at `pixel` and `tap`, and whether there is one.
    #[inline(always)]
    pub(super) fn locate(&self, pixel: Term, tap: Term) -> (u64, bool) {
        let (y, x) = (pixel.y.wrapping_add(tap.y) as u32, pixel.x.wrapping_add(tap.x) as u32);
        let exists = pixel.exists & tap.exists & (y < self.size[0]) & (x < self.size[1]);
        (pixel.index.wrapping_add(tap.index), exists)
    }

    /// Reads `N` elements, `step` apart from row and column `first` on. `FAR` admits images that
    /// span 2³² elements or more, which takes wider arithmetic.
    #[inline(always)]
    pub(super) fn load<const N: usize, const FAR: bool>(
        &self,
        first: [u32; 2],
        step: [u32; 2],
    ) -> [f32; N] {
        let (mut indices, mut exist) = ([0; N], [false; N]);
        for i in 0..N {
            let [row, col] = [0, 1].map(|axis| first[axis] + i as u32 * step[axis]);
            let (index, exists) = self.locate(self.pixel(row), self.tap(col));
            (indices[i], exist[i]) = (if FAR { index } else { u64::from(index as u32) }, exists);
        }
        self.images.float.load_runs(self.images.place.base, indices, exist).map(|[value]| value)
    }
}

#[cfg(test)]
mod tests {
    use super::Divisor;

    #[test]
    fn division_is_exact_up_to_the_limit() {
        const LIMIT: u32 = i32::MAX as u32;
        for value in (1..300).chain([65_535, 65_537, (1 << 30) + 1, LIMIT - 1, LIMIT]) {
            let last_multiple = LIMIT / value * value;
            for dividend in [0, value - 1, value, last_multiple - 1, last_multiple, LIMIT] {
                let expected = (dividend / value, dividend % value);
                assert_eq!(Divisor::new(value).divide(dividend), expected, "{dividend} / {value}");
            }
        }
    }
}
