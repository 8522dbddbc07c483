//! Training steps with no work for the host.
//!
//! One launch gathers the images of up to 32 batches, and one graph runs all their steps. Only
//! the gather knows where in the epoch they are, so the same graph serves again and again.

use std::collections::HashMap;
use std::ops::Range;

use super::classifier::{STAGED_BATCHES, near_the_work};
use super::resident::{Resident, pieces};
use super::{Classifier, Options};
use crate::nn::{Mode, Storage};
use crate::ops::CrossEntropy;
use crate::optim::Optimizer;
use crate::{DType, Graph, Result, Stream, Tensor};

/// A network, with all that it needs to learn.
#[derive(Debug)]
pub(super) struct Steps {
    pub classifier: Classifier,
    pub optimizer: Optimizer,
    pub batch_size: usize,
    /// The gradient of one batch's logits.
    gradient: (Storage, Tensor),
    /// The loss of each staged image.
    losses: Tensor,
    /// By the number of staged images.
    graphs: HashMap<usize, Graph>,
}

impl Steps {
    pub fn new(classifier: Classifier, options: &Options) -> Result<Self> {
        let Classifier { stream, network, staging, task } = &classifier;
        let storage = Storage::new(&[options.batch_size, task.classes], false)?;
        let array = storage.allocate(stream)?;
        Ok(Self {
            optimizer: Optimizer::new(stream, network, options.optimizer, options.rate_after(0))?,
            batch_size: options.batch_size,
            gradient: (storage, array),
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

    /// Records the graph for a run of `rows` images, where the device and the layers allow one.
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
    /// `replay` is set and there is one. Each image's loss goes to its position in `losses`.
    pub fn run(
        &mut self,
        images: &Resident,
        shuffle: Option<u64>,
        positions: Range<usize>,
        replay: bool,
        losses: &mut Tensor,
    ) -> Result<()> {
        let (Classifier { stream, staging, .. }, rows) = (&mut self.classifier, positions.len());
        staging.fill(stream, images, shuffle, positions.clone())?;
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

    /// The stream, and what enqueues on it the steps over the first `rows` staged images.
    fn enqueuer(&mut self, rows: usize) -> (&Stream, impl FnMut() -> Result<()> + Send) {
        let Self { classifier, optimizer, batch_size, gradient: (storage, array), losses, .. } =
            self;
        let Classifier { stream, network, staging, .. } = classifier;
        let stream = &*stream;
        let steps = move || {
            for batch in pieces(0..rows, *batch_size) {
                let (images, labels) = staging.batch(batch.clone())?;
                let size = network.run_forward(stream, images, Mode::Training)?;
                let mut gradient = storage.view_mut(array)?.slice(0, 0..size)?;
                let loss = CrossEntropy::new().gradient(gradient.reborrow());
                loss.run(
                    stream,
                    network.output(size)?,
                    labels,
                    losses.view_mut().slice(0, batch)?,
                )?;
                network.run_backward(stream, images, gradient.as_view(), true)?;
                optimizer.update(stream, network, Some(gradient.as_view()))?;
            }
            network.steps.flush(stream)?;
            optimizer.steps.flush(stream)
        };
        (stream, steps)
    }
}
