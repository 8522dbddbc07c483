//! The operators behind [`nn`](crate::nn) and [`optim`](crate::optim), other than the matrix
//! product and the convolution. Each file has the launch and, beside it, the native `cpu` code.

mod batch;
mod bias;
mod cpu;
mod head;
mod loss;
mod mask;
mod operand;
mod optimize;
mod pool;
mod smooth;
mod softmax;
mod squared_error;
mod step;

pub(crate) use batch::{Picks, gather_images, gather_values};
pub(crate) use bias::bias_gradient;
pub(crate) use head::{Head, HeadCurve, HeadInput};
pub(crate) use loss::Targets;
pub(crate) use mask::{DropoutMask, Mask};
pub(crate) use operand::require_shape;
pub(crate) use optimize::{Clip, Parameters, PendingBias, PendingWeight, Update};
pub(crate) use pool::Pool;
pub(crate) use smooth::Smooth;
pub use softmax::CrossEntropy;
pub(crate) use softmax::{log_softmax, log_softmax_gradient};
pub use squared_error::MeanSquaredError;
pub(crate) use step::{StepCounter, StepNumber};
