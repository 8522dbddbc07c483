//! A network's forward pass, stage by stage.

use std::ops::Range;

use super::network::stage_input;
use super::slots::views;
use super::{Linear, Mode, Network, plan};
use crate::{Result, Stream, View};

impl Network {
    /// Enqueues a forward pass on a batch no larger than the network was built for.
    pub fn forward(&mut self, stream: &Stream, input: View<'_>, mode: Mode) -> Result<View<'_>> {
        let rows = self.rows_of(input)?;
        self.run_stages(stream, input, mode, self.stages.len(), None)?;
        self.last_pass = Some((rows, mode));
        if mode == Mode::Training {
            self.steps.flush(stream)?;
        }
        self.output(rows)
    }

    /// Runs the first `count` stages forwards, and leaves the step pending. The dropout of stage
    /// number `undropped` is left to the caller.
    pub(super) fn run_stages(
        &mut self,
        stream: &Stream,
        input: View,
        mode: Mode,
        count: usize,
        undropped: Option<usize>,
    ) -> Result<()> {
        self.last_pass = None;
        if mode == Mode::Training {
            self.steps.tick();
        }
        let mut done = 0;
        while done < count {
            done += self.run_stage(stream, input, mode, done..count, undropped != Some(done))?;
        }
        Ok(())
    }

    /// Runs the first of `stages`, and the second if that fits in its epilogue. Returns how many.
    fn run_stage(
        &mut self,
        stream: &Stream,
        input: View,
        mode: Mode,
        stages: Range<usize>,
        drops: bool,
    ) -> Result<usize> {
        let (earlier, later) = self.outputs.split_at_mut(stages.start);
        let (stages, rows) = (&self.stages[stages], input.shape()[0]);
        let context = |stage| self.settings.context(stream, &self.steps, mode, stage);
        let (stage, x) = (&stages[0], stage_input(&stages[0], earlier, input)?);
        let parameters = views(&self.slots, stage.first, &self.values, self.copy.as_ref())?;
        // A dropout would need a launch of its own, where now it shares the activation's.
        if let ([_, next, ..], [y, activated, ..]) = (stages, &mut *later)
            && let Some(linear) = plan::downcast::<Linear>(&self.layers, stage.first)
            && let Some(curve) = plan::curve(&self.layers, stage.first + 1)
            && context(next).mask(next.fusion.dropout).is_none()
        {
            let outputs = [y.view_mut(rows)?, activated.view_mut(rows)?];
            if linear.forward_through(&context(stage), curve, x, &parameters, outputs)? {
                return Ok(2);
            }
        }
        let y = later[0].view_mut(rows)?;
        let mut context = context(stage);
        context.fusion.dropout = context.fusion.dropout.filter(|_| drops);
        self.layers[stage.first].forward(&context, x, &parameters, y).map(|()| 1)
    }
}
