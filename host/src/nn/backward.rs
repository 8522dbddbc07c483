//! A network's backward pass, stage by stage.

use std::ops::Range;

use super::context::Fusion;
use super::network::{OP, stage_input};
use super::slots::views;
use super::{Backward, Mode, Network, Storage, plan};
use crate::ops::require_shape;
use crate::{Error, Result, Stream, View, ViewMut};

/// What a backward pass does, and what is done elsewhere.
#[derive(Clone, Copy)]
pub(super) struct Backprop {
    pub mode: Mode,
    /// The stage at which it ends.
    pub first: usize,
    /// The stages from this one on have their input gradients from the loss's launch already.
    pub head: usize,
    /// Given in a trainer's step.
    pub lesson: Option<Deferred>,
}

/// The gradients of parameters that the update makes.
#[derive(Clone, Copy, Default)]
pub(super) struct Deferred {
    /// Those of the deferrable biases, and of the head's weight.
    pub small: bool,
    /// That of the weight of this stage.
    pub wide: Option<usize>,
}

impl Network {
    /// Enqueues the backward pass of the last forward pass, whose input was `input`. It
    /// overwrites the gradients of the parameters.
    pub fn backward(
        &mut self,
        stream: &Stream,
        input: View<'_>,
        output_gradient: View<'_>,
    ) -> Result<()> {
        self.checked_backward(stream, input, output_gradient, None)
    }

    /// [`Self::backward`], which also writes the gradient of `input` to `input_gradient`.
    pub fn backward_to_input(
        &mut self,
        stream: &Stream,
        input: View<'_>,
        output_gradient: View<'_>,
        input_gradient: ViewMut<'_>,
    ) -> Result<()> {
        require_shape(OP, "the input's gradient", input_gradient.shape(), input.shape())?;
        self.checked_backward(stream, input, output_gradient, Some(input_gradient))
    }

    fn checked_backward(
        &mut self,
        stream: &Stream,
        input: View<'_>,
        output_gradient: View<'_>,
        input_gradient: Option<ViewMut<'_>>,
    ) -> Result<()> {
        let rows = self.rows_of(input)?;
        let Some((_, mode)) = self.last_pass.filter(|&(last_rows, _)| last_rows == rows) else {
            return Err(Error::argument(OP, "a backward pass needs a forward pass of its batch"));
        };
        require_shape(OP, "the gradient", output_gradient.shape(), self.output(rows)?.shape())?;
        let first = if input_gradient.is_some() { 0 } else { self.first_learner() };
        let pass = Backprop { mode, first, head: self.stages.len(), lesson: None };
        let stages = first..self.stages.len();
        let outcome =
            self.run_backward(stream, [input, output_gradient], pass, stages, input_gradient);
        outcome.and(stream.rejoin())
    }

    /// The first stage that has parameters. Unless the caller asks, none before it needs a gradient.
    pub(super) fn first_learner(&self) -> usize {
        let layer = self.slots.first().map_or(usize::MAX, |slot| slot.layer);
        self.stages.partition_point(|stage| stage.first < layer)
    }

    /// Runs some `stages` of a pass, last first. The caller must rejoin the stream, come what may.
    pub(super) fn run_backward(
        &mut self,
        stream: &Stream,
        [input, output_gradient]: [View<'_>; 2],
        Backprop { mode, first, head, lesson }: Backprop,
        stages: Range<usize>,
        mut input_gradient: Option<ViewMut<'_>>,
    ) -> Result<()> {
        let (rows, last) = (input.shape()[0], self.stages.len() - 1);
        let Deferred { small: defers, wide } = lesson.unwrap_or_default();
        let is_replayed = lesson.is_some() && self.is_replayable();
        // Of the head's stages, only the last has parameters, whose gradients the update may make.
        for index in stages.rev().filter(|&index| index < head || index == last && !defers) {
            let stage = &self.stages[index];
            let x = stage_input(stage, &self.outputs[..index], input)?;
            let (earlier, later) = self.output_gradients.split_at_mut(index);
            let dx = match earlier.last_mut() {
                Some(_) if index == first || index >= head => None,
                Some(dx) => Some(dx.view_mut(rows)?),
                None => input_gradient.take(),
            };
            let slots = || self.slots.iter().filter(|slot| slot.layer == stage.first);
            let storages = slots().map(|slot| &slot.storage);
            let pass = Backward {
                input: x,
                parameters: &views(&self.slots, stage.first, &self.values, self.copy.as_ref())?,
                output: self.outputs[index].view(rows)?,
                output_gradient: later.first().map_or(Ok(output_gradient), |dy| dy.view(rows))?,
                input_gradient: dx.map(|dx| dx.reshape(x.shape())).transpose()?,
                parameter_gradients: Storage::views_mut(storages, &mut self.gradients)?,
            };
            let mut context = self.settings.context(stream, &self.steps, mode, stage);
            let defers_bias = defers && slots().any(|slot| slot.is_deferrable);
            // Every stage has gradients of its own, so those before it leave its operands alone.
            let learns_aside = index > first && plan::is_product(&self.layers, stage.first);
            let (defers_weight, trusts_weights) = (wide == Some(index), lesson.is_some());
            let shares_card = learns_aside && is_replayed;
            context.fusion = Fusion {
                defers_bias,
                defers_weight,
                trusts_weights,
                learns_aside,
                shares_card,
                ..context.fusion
            };
            self.layers[stage.first].backward(&context, pass)?;
        }
        Ok(())
    }
}
