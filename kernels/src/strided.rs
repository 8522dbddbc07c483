//! Operands of elementwise kernels: up to four axes, with any strides.

use ferrotile_device::Global;

use crate::dtype::Float;

/// A position or a shape: two axes that count matrices, then row and column.
pub type Index = [u64; 4];

/// Where the elements of a tensor are.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Strided {
    /// The first element.
    pub base: Global<u8>,
    /// The distance in elements between neighbours along each axis.
    pub strides: Index,
}

impl Strided {
    /// How many elements past the first `at` lies.
    #[inline(always)]
    pub fn offset(&self, at: Index) -> u64 {
        let strides = self.strides;
        at[0] * strides[0] + at[1] * strides[1] + at[2] * strides[2] + at[3] * strides[3]
    }
}

/// A strided tensor of floating-point numbers.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Floats {
    /// Where they are.
    pub place: Strided,
    /// How they are stored.
    pub float: Float,
}

impl Floats {
    /// Reads `V` elements in one access. Several must be adjacent, and aligned to their size.
    #[inline(always)]
    #[track_caller]
    pub fn load<const V: usize>(&self, at: Index) -> [f32; V] {
        let [run] = self.load_each([at], [true]);
        run
    }

    /// Writes `V` elements in one access, as [`Self::load`] reads them.
    #[inline(always)]
    #[track_caller]
    pub fn store<const V: usize>(&self, at: Index, run: [f32; V]) {
        self.store_each([at], [true], [run]);
    }

    /// [`Self::load`] at each place that is `inside`, with all the accesses in flight together.
    #[inline(always)]
    #[track_caller]
    pub fn load_each<const V: usize, const N: usize>(
        &self,
        at: [Index; N],
        inside: [bool; N],
    ) -> [[f32; V]; N] {
        self.float.load_runs(self.place.base, at.map(|at| self.place.offset(at)), inside)
    }

    /// [`Self::store`] at each place that is `inside`.
    #[inline(always)]
    #[track_caller]
    pub fn store_each<const V: usize, const N: usize>(
        &self,
        at: [Index; N],
        inside: [bool; N],
        runs: [[f32; V]; N],
    ) {
        self.float.store_runs(self.place.base, at.map(|at| self.place.offset(at)), inside, runs);
    }
}
