//! Operators: each checks its arguments and enqueues work on a stream.

mod add;
mod conv;
mod gemm;
mod host_product;
mod layers;

pub use add::{Add, add};
pub use conv::{ConvError, ConvPath, Convolution};
pub use gemm::{Gemm, GemmError, MatmulKernel, Plan, Precision, matmul, tuning_file};
pub use layers::CrossEntropy;
pub(crate) use layers::{
    DropoutMask, Mask, PendingBias, Pool, StepCounter, StepNumber, Update, bias_gradient,
    gather_images, log_softmax, log_softmax_gradient, require_shape,
};
