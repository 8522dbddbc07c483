//! The matrix that has a row for each window of a batch of images.

use ferrotile_device::math::opaque;

use crate::gemm::Divisor;
use crate::strided::Floats;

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
    pub fn new([outer, middle, inner]: [u32; 3]) -> Self {
        let divisor = |size: u32| Divisor::new(size.max(1));
        Self { len: outer * middle * inner, middle: divisor(middle), inner: divisor(inner) }
    }

    /// Position number `index`.
    #[inline(always)]
    pub fn position(&self, index: u32) -> [u32; 3] {
        let (rest, inner) = self.inner.divide(index);
        let (outer, middle) = self.middle.divide(rest);
        [outer, middle, inner]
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

/// An element's distance from the first: `u32` where the images span fewer elements than that
/// counts, which halves the arithmetic, and otherwise `u64`.
pub(super) trait Index: Copy + Into<u64> {
    const ZERO: Self;

    /// `self + stride * count`, wrapping round.
    fn step(self, stride: u64, count: i32) -> Self;
}

macro_rules! index {
    ($($type:ty),*) => {$(
        impl Index for $type {
            const ZERO: Self = 0;

            #[inline(always)]
            fn step(self, stride: u64, count: i32) -> Self {
                self.wrapping_add((stride as Self).wrapping_mul(count as Self))
            }
        }
    )*};
}
index!(u32, u64);

/// What a row or a column of [`Patches`] adds to an element's coordinates and to its index. The
/// index wraps round for negative coordinates, and only the sum for a real element means anything.
#[derive(Clone, Copy)]
pub(super) struct Term<I> {
    y: i32,
    x: i32,
    index: I,
}

/// Some elements of [`Patches`] that have yet to be read.
pub(super) struct Places<const N: usize> {
    indices: [u64; N],
    exist: [bool; N],
}

impl<const N: usize> Places<N> {
    /// Has them worked out by this point, before a wait that the compiler would move that past.
    #[inline(always)]
    pub fn settled(mut self) -> Self {
        for i in 0..N {
            self.indices[i] = opaque(if self.exist[i] { self.indices[i] } else { u64::MAX });
            self.exist[i] = (self.indices[i] >> 32) as i32 >= 0;
        }
        self
    }
}

/// The y of a row or the x of a column that does not exist: no other term brings it into range.
const NOWHERE: i32 = i32::MIN;

impl Patches {
    /// Coordinates, and the sizes of images, must be smaller than this.
    pub const REACH: usize = 1 << 30;

    #[inline(always)]
    fn index<I: Index>(&self, [y, x]: [i32; 2], axis: usize, along: u32) -> I {
        let strides = self.images.place.strides;
        I::ZERO.step(strides[axis], along as i32).step(strides[1], y).step(strides[2], x)
    }

    /// Row `row`.
    #[inline(always)]
    pub(super) fn pixel<I: Index>(&self, row: u32) -> Term<I> {
        let [image, p, q] = self.pixels.position(row);
        let y = self.origin[0] + self.stride[0] * p as i32;
        let x = self.origin[1] + self.stride[1] * q as i32;
        let index = self.index([y, x], 0, image);
        Term { y: if row < self.pixels.len { y } else { NOWHERE }, x, index }
    }

    /// Column `col`.
    #[inline(always)]
    pub(super) fn tap<I: Index>(&self, col: u32) -> Term<I> {
        let [r, s, channel] = self.taps.position(col);
        let (y, x) = (self.dilation[0].wrapping_mul(r as i32), self.dilation[1] * s as i32);
        let exists = (col < self.taps.len) & (channel < self.size[2]);
        Term { y, x: if exists { x } else { NOWHERE }, index: self.index([y, x], 3, channel) }
    }

    /// The index of the element at `pixel` and `tap`, and whether there is one.
    #[inline(always)]
    pub(super) fn locate<I: Index>(&self, pixel: Term<I>, tap: Term<I>) -> (u64, bool) {
        let (y, x) = (pixel.y.wrapping_add(tap.y) as u32, pixel.x.wrapping_add(tap.x) as u32);
        (pixel.index.step(tap.index.into(), 1).into(), (y < self.size[0]) & (x < self.size[1]))
    }

    /// Finds `N` elements, `step` apart from row and column `first` on.
    #[inline(always)]
    pub(super) fn locate_each<I: Index, const N: usize>(
        &self,
        first: [u32; 2],
        step: [u32; 2],
    ) -> Places<N> {
        let (mut indices, mut exist) = ([0; N], [false; N]);
        for i in 0..N {
            let (row, col) = (first[0] + i as u32 * step[0], first[1] + i as u32 * step[1]);
            (indices[i], exist[i]) = self.locate::<I>(self.pixel(row), self.tap(col));
        }
        Places { indices, exist }
    }

    /// Reads them, with zeros for those that do not exist.
    #[inline(always)]
    pub(super) fn read<const N: usize>(&self, Places { indices, exist }: Places<N>) -> [f32; N] {
        self.images.float.load_runs(self.images.place.base, indices, exist).map(|[value]| value)
    }
}
