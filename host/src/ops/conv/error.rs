//! Why a convolution is impossible.

/// A geometry that no convolution has. Pairs are height and width.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ConvError {
    /// A stride, a dilation or a side of the kernel is 0.
    #[error("conv2d: the {what} is {value:?}, and must be at least 1 along each axis")]
    #[non_exhaustive]
    Zero {
        /// `stride`, `dilation` or `kernel`.
        what: &'static str,
        /// Its value.
        value: [usize; 2],
    },

    /// Not even one window fits.
    #[error(
        "conv2d: a kernel that spans {kernel:?} does not fit an input of {input:?} with its padding"
    )]
    #[non_exhaustive]
    KernelExceedsInput {
        /// What the kernel spans, with its dilation.
        kernel: [usize; 2],
        /// The input, with its padding.
        input: [usize; 2],
    },

    /// A size is past what the kernels can count.
    #[error("conv2d: {what} must be below {limit}")]
    #[non_exhaustive]
    TooLarge {
        /// The size.
        what: &'static str,
        /// The first value that is refused.
        limit: usize,
    },
}
