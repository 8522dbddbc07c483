//! How an operator chooses among kernels, which matmul and convolution share.
//!
//! Each kernel belongs to a [`Family`], which lists the plans that are legal for a problem and
//! estimates each with the constants of a [`Model`]. A [`PlanCache`] takes the plan that the
//! tuning file names, or else the quickest, and keeps it. Choices outside a plan go by a
//! [`Threshold`].

mod cache;
mod family;
mod fitted;
mod model;
mod threshold;
mod tuning;

pub(crate) use cache::PlanCache;
pub(crate) use family::{AnyFamily, Family, Operation};
pub use model::Constant;
pub(crate) use model::{Model, Nanoseconds, overlapped};
pub use threshold::Threshold;
pub(crate) use tuning::Unwritable;
pub use tuning::tuning_file;
