//! Optimisers, with PyTorch's formulas. One launch updates all of a network's parameters.

mod optimizer;
mod rule;

pub use optimizer::Optimizer;
pub use rule::Rule;
