//! The two ways from a convolution to a matrix product.

/// How a convolution becomes a matrix product. The `cpu` device has one way of its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ConvPath {
    /// Implicit GEMM: the product reads its windows straight from the images.
    ///
    /// | Case | Card | Runs on |
    /// | --- | --- | --- |
    /// | under 8 channels, up to 32 values a window | any | f32 multiply-adds on rounded operands |
    /// | `f32` and `f32-split` | Ampere on | f32 multiply-adds |
    /// | `f32-split` up to stride 8, where it is quicker | Hopper | `wgmma`, on two tf32 parts |
    /// | `tf32`, `bf16` and `f16` | Ampere on | `mma.sync`, in the matmul's main loop |
    /// | those, up to stride 8 | Hopper | `wgmma`, with TMA's im2col loads |
    /// | those at stride 1, where it is quicker | Hopper | `wgmma`, on bands that are loaded once |
    /// | 1×1 windows at stride 1 | any | [`Gemm`](crate::ops::Gemm), on the tensors as they lie |
    ///
    /// Turing takes [`Self::Im2col`] for all but the first and last, as any card does for an image
    /// that has to be repacked and does not fit the workspace.
    #[default]
    Implicit,
    /// The windows are written out as a matrix, a piece at a time, for [`Gemm`](crate::ops::Gemm).
    Im2col,
}
