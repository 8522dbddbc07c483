//! A family of matmul kernels.

/// The kernels of this family.
pub static KERNELS: &[super::GemmKernel] = &[];
