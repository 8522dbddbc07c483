//! The update in a trainer's step: which gradients it makes itself, and how soon it can start.

use std::ops::Range;

use super::backward::{Backprop, Deferred};
use super::network::stage_input;
use super::plan::{self, Stage};
use super::slots::Slot;
use super::{Batch, Linear, Network};
use crate::ops::{Parameters, PendingBias, PendingWeight, Threshold};
use crate::{DeviceKind, Precision, Result, Stream, View};

/// What both passes of a step have left in memory.
#[derive(Clone, Copy)]
struct Passes<'a> {
    slots: &'a [Slot],
    stages: &'a [Stage],
    outputs: &'a [Batch],
    output_gradients: &'a [Batch],
    /// The network's input, and the gradient of its output.
    ends: [View<'a>; 2],
    precision: Precision,
}

impl<'a> Passes<'a> {
    fn output_gradient(self, stage: usize) -> Result<View<'a>> {
        let [input, last] = self.ends;
        self.output_gradients.get(stage).map_or(Ok(last), |dy| dy.view(input.shape()[0]))
    }

    /// The weight of a stage that starts with a [`Linear`].
    fn weight(self, stage: usize) -> Result<PendingWeight<'a>> {
        let layer = self.stages[stage].first;
        let stored = &self.slots[self.slots.partition_point(|slot| slot.layer < layer)].storage;
        Ok(PendingWeight {
            start: stored.start,
            pitch: stored.strides[0],
            input: stage_input(&self.stages[stage], &self.outputs[..stage], self.ends[0])?,
            output_gradient: self.output_gradient(stage)?,
            precision: self.precision,
        })
    }

    fn bias(self, slot: &Slot) -> Result<PendingBias<'a>> {
        let stage = self.stages.partition_point(|stage| stage.first < slot.layer);
        let dy = self.output_gradient(stage)?;
        let terms = dy.shape()[..dy.shape().len() - 1].iter().product();
        let output_gradient = dy.reshape(&[terms, slot.storage.shape[0]])?;
        Ok(PendingBias { start: slot.storage.start, output_gradient })
    }
}

impl Network {
    /// What an update needs, once every gradient has been made.
    pub(crate) fn update_operands(&mut self) -> Parameters<'_> {
        let Self { values, copy, gradients, .. } = self;
        let (part, copy, biases) = (0..values.len(), copy.as_mut(), Vec::new());
        Parameters { values, copy, gradients, part, wide: None, weight: None, biases }
    }

    /// Of the stages before `head`, the one with the largest weight that the update can take in tiles.
    pub(super) fn widest_pending(
        &self,
        stream: &Stream,
        ends: [View<'_>; 2],
        head: usize,
    ) -> Result<Option<usize>> {
        let Self { slots, stages, outputs, output_gradients, layers, settings, .. } = self;
        let precision = settings.precision;
        let passes = Passes { slots, stages, outputs, output_gradients, ends, precision };
        let mut fitting = Vec::new();
        for stage in (0..head).filter(|&stage| plan::is::<Linear>(layers, stages[stage].first)) {
            let weight = passes.weight(stage)?;
            if settings.kernel.is_none() && weight.fits_tiles(stream) {
                fitting.push((weight.pitch * weight.output_gradient.shape()[1], stage));
            }
        }
        Ok(fitting.into_iter().max().map(|(_, stage)| stage))
    }

    /// Runs `pass`, and has `update` take each parameter. The caller must rejoin the stream.
    pub(super) fn backward_and_update(
        &mut self,
        stream: &Stream,
        ends: [View<'_>; 2],
        pass: Backprop,
        mut update: impl FnMut(Parameters<'_>) -> Result<()>,
    ) -> Result<()> {
        let (count, length) = (self.stages.len(), self.values.len());
        let Some((stage, start)) = self.early_part(stream, pass) else {
            self.run_backward(stream, ends, pass, pass.first..count, None)?;
            stream.rejoin()?;
            return update(self.operands(ends, pass, 0..length)?);
        };
        self.run_backward(stream, ends, pass, stage..count, None)?;
        let later = self.operands(ends, pass, start..length)?;
        // SAFETY: the caller rejoins. The stages that remain have parameters and gradients of
        // their own, and only read the activations.
        unsafe { stream.aside(|| update(later)) }?;
        self.run_backward(stream, ends, pass, pass.first..stage, None)?;
        update(self.operands(ends, pass, 0..start)?)
    }

    /// The stage from which on the parameters are updated beside the backward pass of the first
    /// that learns, and where they start. The update waits for memory, and that pass mostly does not.
    fn early_part(&self, stream: &Stream, pass: Backprop) -> Option<(usize, usize)> {
        let stage = pass.first + 1;
        let Deferred { small, wide } = pass.lesson?;
        let layer = self.stages.get(stage)?.first;
        let start = self.slots.iter().find(|slot| slot.layer >= layer)?.storage.start;
        let device = stream.device();
        let least = Threshold::EarlyParameters.count() * device.info().sm_count as usize;
        let is_large = self.values.len() - start >= least;
        let has_work_left = wide != Some(pass.first);
        (small && is_large && has_work_left && device.kind() != DeviceKind::Cpu)
            .then_some((stage, start))
    }

    /// What an update of `part` needs, with the gradients there that `pass` has left to it.
    fn operands<'a>(
        &'a mut self,
        ends: [View<'a>; 2],
        Backprop { head, lesson, .. }: Backprop,
        part: Range<usize>,
    ) -> Result<Parameters<'a>> {
        let Self { values, copy, gradients, slots, stages, outputs, output_gradients, .. } = self;
        let (Deferred { small, wide }, precision) =
            (lesson.unwrap_or_default(), self.settings.precision);
        let passes = Passes { slots, stages, outputs, output_gradients, ends, precision };
        let in_part = |stage: Option<usize>| -> Result<_> {
            let weight = stage.map(|stage| passes.weight(stage)).transpose()?;
            Ok(weight.filter(|weight| part.contains(&weight.start)))
        };
        let wide = in_part(wide)?;
        let weight = in_part((small && head < stages.len()).then_some(stages.len() - 1))?;
        let biases = slots.iter().filter(|slot| small && slot.is_deferrable);
        let biases = biases.filter(|slot| part.contains(&slot.storage.start));
        let biases = biases.map(|slot| passes.bias(slot)).collect::<Result<_>>()?;
        Ok(Parameters { values, copy: copy.as_mut(), gradients, part, wide, weight, biases })
    }
}
