//! What a training step needs besides its matrix products and convolutions.
//!
//! At the sizes of a training batch these kernels are bound by latency, not by bandwidth. So each
//! thread issues all its loads before it uses any, and neighbouring operators share one launch.
//! Every sum has a fixed order.

pub mod activations;
pub mod batch;
pub mod bias;
pub mod mask;
pub mod optimizer;
pub mod pool;
pub mod random;
pub mod softmax;
pub mod step;
