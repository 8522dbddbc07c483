//! An optimiser's state, and its step.

use ferrotile_kernels::layers::optimizer::Formula;

use super::Rule;
use crate::nn::Network;
use crate::ops::{Clip, Parameters, StepCounter, Update};
use crate::{DType, Error, Result, Stream, Tensor};

/// Updates the parameters of one [`Network`].
///
/// Its learning rate and its count of steps live on the device, so a captured step stays right
/// however often it is replayed.
#[derive(Debug)]
pub struct Optimizer {
    formula: Formula,
    rate: Tensor,
    pub(crate) clip: Option<Clip>,
    /// An array like the network's for each of [`Rule::state_names`].
    pub(crate) state: Vec<Tensor>,
    pub(crate) steps: StepCounter,
}

impl Optimizer {
    /// An optimiser that has taken no step yet.
    pub fn new(stream: &Stream, network: &Network, rule: Rule, learning_rate: f32) -> Result<Self> {
        let zeros = |_| Tensor::zeros(stream, network.values.shape(), DType::F32);
        let mut optimizer = Self {
            formula: rule.formula()?,
            rate: Tensor::zeros(stream, &[1], DType::F32)?,
            clip: None,
            state: rule.state_names().iter().map(zeros).collect::<Result<_>>()?,
            steps: StepCounter::new(stream)?,
        };
        optimizer.set_learning_rate(stream, learning_rate)?;
        Ok(optimizer)
    }

    /// Has each step scale the gradients down together, so that their 2-norm is at most
    /// `max_norm`, as PyTorch's `clip_grad_norm_` does. The network's own gradients stay unscaled.
    pub fn clip_gradients(self, max_norm: f32) -> Result<Self> {
        if !(max_norm > 0.0 && max_norm.is_finite()) {
            let problem = format!("the gradients' largest norm {max_norm} is not a number above 0");
            return Err(Error::argument("optimizer", problem));
        }
        Ok(Self { clip: Some(Clip(max_norm)), ..self })
    }

    /// Changes the learning rate, for graphs that were captured earlier too.
    pub fn set_learning_rate(&mut self, stream: &Stream, learning_rate: f32) -> Result<()> {
        if !(learning_rate >= 0.0 && learning_rate.is_finite()) {
            let problem = format!("the learning rate {learning_rate} is not a number from 0 up");
            return Err(Error::argument("optimizer", problem));
        }
        self.rate.write(stream, &[learning_rate])
    }

    /// Enqueues an update from the gradients of the network's last backward pass.
    pub fn step(&mut self, stream: &Stream, network: &mut Network) -> Result<()> {
        self.next_update(stream)(network.update_operands())?;
        self.steps.flush(stream)
    }

    /// Begins a step, which it leaves pending, and returns what updates each part of the parameters.
    pub(crate) fn next_update(&mut self, stream: &Stream) -> impl FnMut(Parameters) -> Result<()> {
        self.steps.tick();
        move |parameters| {
            let (formula, rate, step) = (self.formula, &self.rate, self.steps.current());
            Update { formula, rate, step, clip: self.clip }.run(stream, parameters, &mut self.state)
        }
    }
}
