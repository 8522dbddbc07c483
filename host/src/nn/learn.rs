//! Both passes and the loss as one piece of work, so that neighbours can share launches.

use super::backward::{Backprop, Deferred};
use super::network::stage_input;
use super::plan::{self, Stage};
use super::slots::views;
use super::{Batch, Linear, Mode, Network};
use crate::ops::{Head, HeadCurve, HeadInput, Parameters, Targets};
use crate::{Result, Stream, View, ViewMut};

/// One batch to learn from.
pub(crate) struct Lesson<'a> {
    pub input: View<'a>,
    pub targets: Targets<'a>,
    /// Receives each sample's loss.
    pub losses: ViewMut<'a>,
    /// Room for the gradient of the output.
    pub gradient: &'a mut Batch,
    /// Whether the update may make the gradients that are cheaper there.
    pub defers: bool,
}

impl Network {
    /// Enqueues a training step, which it leaves pending. `update` gets each parameter once.
    pub(crate) fn learn(
        &mut self,
        stream: &Stream,
        Lesson { input, targets, losses, gradient, defers }: Lesson<'_>,
        update: impl FnMut(Parameters<'_>) -> Result<()>,
    ) -> Result<()> {
        let (rows, head_stages) = (self.rows_of(input)?, self.head_stages(stream, input)?);
        let (has_head, head) = (head_stages > 0, self.stages.len() - head_stages);
        self.run_stages(stream, input, Mode::Training, head, self.dropped_by_head(head))?;
        if has_head {
            self.run_head(stream, (head, input), targets, losses, gradient.view_mut(rows)?)?;
        } else {
            targets.compare(stream, self.output(rows)?, losses, gradient.view_mut(rows)?)?;
        }
        let ends = [input, gradient.view(rows)?];
        let wide = if defers { self.widest_pending(stream, ends, head)? } else { None };
        let lesson = Some(Deferred { small: defers, wide });
        let pass = Backprop { mode: Mode::Training, first: self.first_learner(), head, lesson };
        self.backward_and_update(stream, ends, pass, update).and(stream.rejoin())
    }

    /// How many of the last stages run in the loss's launch: a narrow linear layer, and a smooth
    /// activation before that.
    fn head_stages(&self, stream: &Stream, input: View<'_>) -> Result<usize> {
        let (rows, last) = (input.shape()[0], self.stages.len() - 1);
        let stage = &self.stages[last];
        let has_head = self.settings.kernel.is_none()
            && plan::is::<Linear>(&self.layers, stage.first)
            && stage.first == stage.last
            && Head::takes(stream, self.input_of(last, input)?.shape(), self.output(rows)?.shape());
        let is_smooth = |stage: &Stage| plan::curve(&self.layers, stage.first).is_some();
        let has_curve = !stage.flattens && self.stages[..last].last().is_some_and(is_smooth);
        Ok(if has_head { 1 + usize::from(has_curve) } else { 0 })
    }

    /// The stage whose dropout after a ReLU joins the launch of a head from stage `first` on.
    fn dropped_by_head(&self, first: usize) -> Option<usize> {
        let (before, head) = (first.checked_sub(1)?, self.stages.get(first)?);
        (self.stages[before].fusion.relu && !head.flattens).then_some(before)
    }

    /// Runs the stages from number `first` on, and the loss.
    fn run_head(
        &mut self,
        stream: &Stream,
        (first, input): (usize, View<'_>),
        targets: Targets<'_>,
        losses: ViewMut<'_>,
        gradient: ViewMut<'_>,
    ) -> Result<()> {
        let (rows, stage) = (input.shape()[0], &self.stages[first]);
        let mask = |stage: &Stage| {
            let context = self.settings.context(stream, &self.steps, Mode::Training, stage);
            context.mask(stage.fusion.dropout)
        };
        let pending = self.dropped_by_head(first).and_then(|before| mask(&self.stages[before]));
        let (earlier, later) = self.outputs.split_at_mut(first);
        let x = match pending {
            Some(mask) => HeadInput::Undropped(earlier[first - 1].view_mut(rows)?, mask),
            None => HeadInput::Ready(stage_input(stage, earlier, input)?),
        };
        let shape = x.view().shape().to_vec();
        let (dropout, output) = (mask(stage), later[0].view_mut(rows)?);
        let curve = plan::curve(&self.layers, stage.first);

        let linear = self.layers.len() - 1;
        let stored = &self.slots[self.slots.partition_point(|slot| slot.layer < linear)].storage;
        let (outputs, pitch) = (stored.shape[0], stored.strides[0]);
        let head = Head {
            input: x,
            weight: self.values.view().strided(stored.start, &[outputs, pitch], &[pitch, 1])?,
            bias: views(&self.slots, linear, &self.values, None)?.get(1).copied(),
            precision: self.settings.precision,
            gate: stage.fusion.gate,
            curve: curve.map(|curve| HeadCurve { curve, dropout, output }),
        };
        let earlier_learns = self.slots[0].layer < stage.first;
        let dx = self.output_gradients[..first].last_mut().filter(|_| earlier_learns);
        let dx = dx.map(|dx| dx.view_mut(rows)?.reshape(&shape)).transpose()?;
        head.run(stream, targets, losses, gradient, dx)
    }
}
