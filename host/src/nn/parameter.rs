//! How a layer describes what it learns.

use rand::RngExt;
use rand::rngs::ChaCha8Rng;

use crate::{Error, Result};

/// The name, shape and first values of a tensor that a layer learns.
#[derive(Clone, Debug, PartialEq)]
pub struct Parameter {
    name: String,
    shape: Vec<usize>,
    center: f32,
    spread: f32,
}

impl Parameter {
    /// Starts with random values between `-bound` and `bound`.
    pub fn uniform(name: impl Into<String>, shape: &[usize], bound: f32) -> Self {
        Self { name: name.into(), shape: shape.to_vec(), center: 0.0, spread: bound }
    }

    /// Starts with `value` everywhere.
    pub fn constant(name: impl Into<String>, shape: &[usize], value: f32) -> Self {
        Self { name: name.into(), shape: shape.to_vec(), center: value, spread: 0.0 }
    }

    /// The same parameter as part of something larger: `weight` becomes `prefix.weight`.
    #[must_use]
    pub fn within(self, prefix: &str) -> Self {
        Self { name: format!("{prefix}.{}", self.name), ..self }
    }

    /// Its name in a checkpoint.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Draws its first values, in row-major order.
    pub(super) fn first_values(&self, random: &mut ChaCha8Rng) -> Vec<f32> {
        let value = |_| self.center + self.spread * (2.0 * random.random::<f32>() - 1.0);
        (0..self.shape.iter().product()).map(value).collect()
    }
}

/// A weight whose first axis is the outputs, and maybe a bias. Both start as PyTorch's do:
/// uniform within 1/√(inputs of one output).
pub(super) fn weight_and_bias(shape: &[usize], has_bias: bool) -> Vec<Parameter> {
    let inputs: f32 = shape[1..].iter().map(|&size| size as f32).product();
    let bound = if inputs > 0.0 { inputs.sqrt().recip() } else { 0.0 };
    let bias = has_bias.then(|| Parameter::uniform("bias", &shape[..1], bound));
    [Parameter::uniform("weight", shape, bound)].into_iter().chain(bias).collect()
}

/// Takes apart a list of views in the order of [`weight_and_bias`].
pub(super) fn weight_and_bias_of<T>(
    op: &'static str,
    views: impl IntoIterator<Item = T>,
    has_bias: bool,
) -> Result<(T, Option<T>)> {
    let mut views = views.into_iter();
    match (views.next(), views.next(), views.next()) {
        (Some(weight), bias, None) if bias.is_some() == has_bias => Ok((weight, bias)),
        _ if has_bias => Err(Error::argument(op, "the layer has a weight and a bias")),
        _ => Err(Error::argument(op, "the layer has a weight and no bias")),
    }
}
