//! One f32 product in host memory, by the `gemm-f32` crate.

pub(super) use gemm_common::Parallelism;

/// A matrix's first element, and the strides of its rows and its columns.
pub(super) type Strided = (*mut f32, [usize; 2]);

/// `c = a * b`, plus the old `c` if `keep`.
///
/// # Safety
///
/// The matrices must have these sizes, and `c`, which alone is written, must overlap nothing.
pub(super) unsafe fn multiply(
    [a, b, c]: [Strided; 3],
    [m, n, k]: [usize; 3],
    keep: bool,
    parallelism: Parallelism,
) {
    // The microkernels are fastest down contiguous columns, so a row-major C is made as Cᵀ = BᵀAᵀ.
    let (matrices, m, n) = match c.1[1] < c.1[0] {
        true => ([b, a, c].map(|(first, [rows, cols])| (first, [cols, rows])), n, m),
        false => ([a, b, c], m, n),
    };
    // The crate takes each column stride first.
    let [a, b, c] = matrices.map(|(first, [rows, cols])| (first, cols as isize, rows as isize));
    // SAFETY: the caller's.
    unsafe {
        #[rustfmt::skip]
        gemm_f32::gemm::f32::get_gemm_fn()(
            m, n, k, c.0, c.1, c.2, keep, a.0, a.1, a.2, b.0, b.1, b.2,
            keep.into(), 1.0, false, false, false, parallelism,
        );
    }
}
