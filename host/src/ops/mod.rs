//! Operators: each checks its arguments and enqueues work on a stream.

mod add;
mod clear;
mod conv;
mod dispatch;
mod gemm;
mod host_epilogue;
mod host_product;
mod layers;

pub use add::{Add, add};
pub use conv::{ConvError, ConvPath, Convolution};
pub use dispatch::tuning_file;
pub use gemm::{
    Activation, EpilogueInput, FusedGemm, Gemm, GemmError, MatmulKernel, OwnCall, OwnFamily, Plan,
    Precision, ScaledMatmul, Scaling, grouped_matmul, grouped_weight_gradient, matmul, quantize,
};
pub(crate) use layers::{
    Clip, DropoutMask, Head, HeadCurve, HeadInput, Mask, Parameters, PendingBias, PendingWeight,
    Picks, Pool, Smooth, StepCounter, StepNumber, Targets, Update, bias_gradient, gather_images,
    gather_values, log_softmax, log_softmax_gradient, require_shape,
};
pub use layers::{CrossEntropy, MeanSquaredError};
// Only for the `ferrotile` command, and free to change with it.
#[doc(hidden)]
pub use {conv::ConvPlan, dispatch::Constant, dispatch::Threshold, gemm::FusedRoute};
