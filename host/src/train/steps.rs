//! Training steps with no work for the host.
//!
//! One launch gathers the samples of up to 32 batches, and one graph runs all their steps. Only
//! the gather knows where in the epoch they are, so the same graph serves again and again.

use std::collections::HashMap;
use std::ops::Range;

use super::classifier::{STAGED_BATCHES, near_the_work};
use super::resident::{Resident, pieces};
use super::{Classifier, Options};
use crate::nn::{Batch, Lesson};
use crate::optim::Optimizer;
use crate::{DType, Graph, Result, Stream, Tensor};

/// A network, with all that it needs to learn.
#[derive(Debug)]
pub(super) struct Steps {
    pub classifier: Classifier,
    pub optimizer: Optimizer,
    pub batch_size: usize,
    /// The gradient of one batch's output.
    gradient: Batch,
    /// The loss of each staged sample.
    losses: Tensor,
    /// By the number of staged samples.
    graphs: HashMap<usize, Graph>,
}

impl Steps {
    pub fn new(classifier: Classifier, options: &Options) -> Result<Self> {
        let Classifier { stream, network, staging, .. } = &classifier;
        let plain = Optimizer::new(stream, network, options.optimizer, options.rate_after(0))?;
        Ok(Self {
            optimizer: match options.max_gradient_norm {
                Some(max_norm) => plain.clip_gradients(max_norm)?,
                None => plain,
            },
            batch_size: options.batch_size,
            gradient: network.new_gradient(stream)?,
            losses: Tensor::zeros(stream, &[staging.capacity()], DType::F32)?,
            graphs: HashMap::new(),
            classifier,
        })
    }

    /// Cuts positions in an epoch into the runs of whole batches that are staged together.
    pub fn runs(&self, positions: Range<usize>) -> Vec<Range<usize>> {
        let batches = (self.classifier.staging.capacity() / self.batch_size).min(STAGED_BATCHES);
        pieces(positions, batches * self.batch_size).collect()
    }

    /// Tells the device where the training stands.
    pub fn start_at(&mut self, steps: u64, learning_rate: f32) -> Result<()> {
        let Classifier { stream, network, .. } = &mut self.classifier;
        network.steps.set(stream, steps)?;
        self.optimizer.steps.set(stream, steps)?;
        self.optimizer.set_learning_rate(stream, learning_rate)
    }

    /// Records the graph for a run of `rows` samples, where the device and the layers allow one.
    pub fn capture(&mut self, rows: usize) -> Result<()> {
        let Classifier { stream, network, .. } = &self.classifier;
        if stream.supports_capture() && network.is_replayable() && !self.graphs.contains_key(&rows)
        {
            let (stream, mut steps) = self.enqueuer(rows);
            let graph = stream.capture(&mut steps)?;
            drop(steps);
            self.graphs.insert(rows, graph);
        }
        Ok(())
    }

    /// Enqueues the steps on `positions` of the order that `shuffle` selects, by their graph if
    /// `replay` is set and there is one. Each sample's loss goes to its position in `losses`.
    pub fn run(
        &mut self,
        data: &Resident,
        shuffle: Option<u64>,
        positions: Range<usize>,
        replay: bool,
        losses: &mut Tensor,
    ) -> Result<()> {
        let (Classifier { stream, staging, .. }, rows) = (&mut self.classifier, positions.len());
        staging.fill(stream, data, shuffle, positions.clone())?;
        match self.graphs.get(&rows).filter(|_| replay) {
            Some(graph) => graph.launch(stream)?,
            None => {
                let (stream, mut steps) = self.enqueuer(rows);
                near_the_work(stream, &mut steps)?;
            }
        }
        let staged = self.losses.view().slice(0, 0..rows)?;
        losses.view_mut().slice(0, positions)?.copy_from(&self.classifier.stream, staged)
    }

    /// The stream, and what enqueues on it the steps over the first `rows` staged samples.
    fn enqueuer(&mut self, rows: usize) -> (&Stream, impl FnMut() -> Result<()> + Send) {
        let Self { classifier, optimizer, batch_size, gradient, losses, .. } = self;
        let Classifier { stream, network, staging, .. } = classifier;
        let stream = &*stream;
        let steps = move || {
            for batch in pieces(0..rows, *batch_size) {
                let (input, targets) = staging.batch(batch.clone())?;
                let (losses, defers) =
                    (losses.view_mut().slice(0, batch)?, optimizer.clip.is_none());
                let lesson = Lesson { input, targets, losses, gradient, defers };
                network.learn(stream, lesson, optimizer.next_update(stream))?;
            }
            network.steps.flush(stream)?;
            optimizer.steps.flush(stream)
        };
        (stream, steps)
    }
}
