//! Groups a list of layers into stages, each with one output in memory.
//!
//! | Layers | Become |
//! | --- | --- |
//! | product, ReLU | the product's epilogue; the next product or pool applies the gradient |
//! | product, ReLU, dropout | the same, with dropout in place, and its gradient along with ReLU's |
//! | pool, dropout | one launch each way |
//! | flatten | a view, and the stage before it writes in that order |
//!
//! A product is a [`Linear`] or a [`Conv2d`]. Any other layer is a stage by itself.

use std::any::Any;

use super::context::Fusion;
use super::{Conv2d, Dropout, Flatten, Layer, Linear, MaxPool2d, Relu};

/// Some neighbouring layers, run by the first of them.
#[derive(Clone, Copy, Debug)]
pub(super) struct Stage {
    pub first: usize,
    pub last: usize,
    pub fusion: Fusion,
    /// Whether it sees its input flattened.
    pub flattens: bool,
}

pub(super) fn downcast<T: Layer>(layers: &[Box<dyn Layer>], index: usize) -> Option<&T> {
    (&**layers.get(index)? as &dyn Any).downcast_ref()
}

pub(super) fn is_product(layers: &[Box<dyn Layer>], index: usize) -> bool {
    downcast::<Linear>(layers, index).is_some() || downcast::<Conv2d>(layers, index).is_some()
}

pub(super) fn stages(layers: &[Box<dyn Layer>]) -> Vec<Stage> {
    let is_product = |at| is_product(layers, at);
    let is_pool = |at| downcast::<MaxPool2d>(layers, at).is_some();
    let dropout_at = |at| downcast::<Dropout>(layers, at).copied();
    // A flatten at the very end stays, since the network needs a stage to hold its output.
    let skip_flatten = |mut at: usize| {
        while at + 1 < layers.len() && downcast::<Flatten>(layers, at).is_some() {
            at += 1;
        }
        at
    };

    let (mut stages, mut next, mut gate) = (Vec::new(), 0, None);
    while next < layers.len() {
        let first = skip_flatten(next);
        let (mut last, mut fusion) = (first, Fusion { gate: gate.take(), ..Fusion::default() });
        if is_product(first) && downcast::<Relu>(layers, first + 1).is_some() {
            let dropout = dropout_at(first + 2);
            let end = first + 1 + usize::from(dropout.is_some());
            let consumer = skip_flatten(end + 1);
            if is_product(consumer) || is_pool(consumer) {
                (last, fusion.relu, fusion.dropout) = (end, true, dropout);
                gate = Some(dropout.map_or(1.0, Dropout::scale));
            }
        } else if is_pool(first) {
            fusion.dropout = dropout_at(first + 1);
            last += usize::from(fusion.dropout.is_some());
        }
        stages.push(Stage { first, last, fusion, flattens: first > next });
        next = last + 1;
    }
    stages
}
