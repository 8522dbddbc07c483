//! Layers with the memory to run them.

use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;

use super::context::Fusion;
use super::plan::{self, Stage};
use super::slots::{Slot, find, lay_out, views};
use super::{Backward, Context, Flatten, Layer, Sequential, Storage};
use crate::ops::{PendingBias, StepCounter, require_shape};
use crate::{DType, Error, Precision, Result, Stream, Tensor, View, ViewMut};

const OP: &str = "network";

/// What a forward pass is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// Dropout is on, with new masks in each pass.
    Training,
    /// Dropout is off.
    Inference,
}

/// A [`Sequential`] on a device, with its parameters, gradients and activations.
///
/// Its passes allocate nothing and never wait for the device, so they can be captured in a graph.
#[derive(Debug)]
pub struct Network {
    layers: Vec<Box<dyn Layer>>,
    stages: Vec<Stage>,
    /// The largest input.
    input: Vec<usize>,
    /// For each stage.
    outputs: Vec<Activation>,
    /// Of the output of each stage but the last.
    output_gradients: Vec<Activation>,
    pub(crate) slots: Vec<Slot>,
    /// Every parameter, in one array so that one launch can update them.
    pub(crate) values: Tensor,
    pub(crate) gradients: Tensor,
    settings: Settings,
    /// Counts the forward passes of training.
    pub(crate) steps: StepCounter,
    /// The batch size and mode of the forward pass that the activations are from.
    last_pass: Option<(usize, Mode)>,
}

#[derive(Debug)]
struct Activation {
    storage: Storage,
    array: Tensor,
}

impl Activation {
    fn view(&self, rows: usize) -> Result<View<'_>> {
        self.storage.view(&self.array)?.slice(0, 0..rows)
    }

    fn view_mut(&mut self, rows: usize) -> Result<ViewMut<'_>> {
        self.storage.view_mut(&mut self.array)?.slice(0, 0..rows)
    }
}

#[derive(Debug)]
struct Settings {
    seed: u64,
    precision: Precision,
    kernel: Option<String>,
}

impl Settings {
    fn context<'a>(
        &'a self,
        stream: &'a Stream,
        steps: &'a StepCounter,
        mode: Mode,
        stage: &Stage,
    ) -> Context<'a> {
        let plain = Context::new(stream).precision(self.precision);
        let mut context = self.kernel.as_deref().map_or(plain, |name| plain.kernel(name));
        context.noise = (mode == Mode::Training).then(|| (self.seed, steps.current()));
        context.fusion = stage.fusion;
        // A dropout is the last of its stage, so it draws the same masks whether fused or not.
        context.part(stage.last)
    }
}

impl Network {
    pub(super) fn new(
        stream: &Stream,
        from: Sequential,
        input: &[usize],
        seed: u64,
    ) -> Result<Self> {
        let (shapes, stages) = (from.shapes(input)?, plan::stages(&from.layers));
        let activation = |index: usize| {
            let flattened = stages.get(index + 1).is_some_and(|next| next.flattens);
            let storage = Storage::new(&shapes[stages[index].last + 1], !flattened)?;
            Ok(Activation { array: storage.allocate(stream)?, storage })
        };
        let outputs = (0..stages.len()).map(activation).collect::<Result<_>>()?;
        let output_gradients = (0..stages.len() - 1).map(activation).collect::<Result<_>>()?;

        let (slots, length) = lay_out(&from)?;
        let mut values = Tensor::zeros(stream, &[length], DType::F32)?;
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        for (slot, parameter) in slots.iter().zip(from.parameters().flatten()) {
            slot.storage
                .view_mut(&mut values)?
                .write(stream, &parameter.first_values(&mut random))?;
        }

        let mut layers = from.layers;
        for (layer, input) in layers.iter_mut().zip(&shapes) {
            layer.prepare(stream, input)?;
        }
        Ok(Self {
            layers,
            stages,
            input: input.to_vec(),
            outputs,
            output_gradients,
            slots,
            values,
            gradients: Tensor::zeros(stream, &[length], DType::F32)?,
            settings: Settings { seed, precision: Precision::F32, kernel: None },
            steps: StepCounter::new(stream)?,
            last_pass: None,
        })
    }

    /// Sets the arithmetic of its products, which starts as `f32`. Whatever that is, parameters
    /// and activations are stored in f32.
    pub fn set_precision(&mut self, precision: Precision) {
        self.settings.precision = precision;
    }

    /// Names the kernel of its products, or with `None` lets the library choose.
    pub fn set_kernel(&mut self, name: Option<&str>) {
        self.settings.kernel = name.map(str::to_owned);
    }

    /// The names of its parameters, layer by layer.
    pub fn parameter_names(&self) -> impl Iterator<Item = &str> {
        self.slots.iter().map(|slot| slot.name.as_str())
    }

    /// A parameter, in PyTorch's shape.
    pub fn parameter(&self, name: &str) -> Result<View<'_>> {
        find(&self.slots, name)?.view(&self.values)
    }

    /// A parameter, to overwrite.
    pub fn parameter_mut(&mut self, name: &str) -> Result<ViewMut<'_>> {
        find(&self.slots, name)?.view_mut(&mut self.values)
    }

    /// A parameter's gradient, from the last [`backward`](Self::backward).
    pub fn gradient(&self, name: &str) -> Result<View<'_>> {
        find(&self.slots, name)?.view(&self.gradients)
    }

    /// Enqueues a forward pass on a batch no larger than the network was built for.
    pub fn forward(&mut self, stream: &Stream, input: View<'_>, mode: Mode) -> Result<View<'_>> {
        let rows = self.run_forward(stream, input, mode)?;
        if mode == Mode::Training {
            self.steps.flush(stream)?;
        }
        self.output(rows)
    }

    /// Enqueues the backward pass of the last forward pass, whose input was `input`. It
    /// overwrites the gradients of the parameters.
    pub fn backward(
        &mut self,
        stream: &Stream,
        input: View<'_>,
        output_gradient: View<'_>,
    ) -> Result<()> {
        self.run_backward(stream, input, output_gradient, false)
    }

    pub(crate) fn is_replayable(&self) -> bool {
        self.layers.iter().all(|layer| layer.is_replayable())
    }

    pub(crate) fn output(&self, rows: usize) -> Result<View<'_>> {
        self.outputs[self.stages.len() - 1].view(rows)
    }

    /// A forward pass that leaves its step pending. Returns the size of the batch.
    pub(crate) fn run_forward(
        &mut self,
        stream: &Stream,
        input: View,
        mode: Mode,
    ) -> Result<usize> {
        let rows = self.rows_of(input)?;
        self.last_pass = None;
        if mode == Mode::Training {
            self.steps.tick();
        }
        for (index, stage) in self.stages.iter().enumerate() {
            let (earlier, later) = self.outputs.split_at_mut(index);
            let x = earlier.last().map_or(Ok(input), |output| output.view(rows))?;
            let context = self.settings.context(stream, &self.steps, mode, stage);
            let parameters = views(&self.slots, stage.first, &self.values)?;
            let (x, y) = (as_input(stage, x)?, later[0].view_mut(rows)?);
            self.layers[stage.first].forward(&context, x, &parameters, y)?;
        }
        self.last_pass = Some((rows, mode));
        Ok(rows)
    }

    /// A backward pass. With `defer_biases`, it leaves some biases' gradients to the update.
    pub(crate) fn run_backward(
        &mut self,
        stream: &Stream,
        input: View<'_>,
        output_gradient: View<'_>,
        defer_biases: bool,
    ) -> Result<()> {
        let rows = self.rows_of(input)?;
        let Some((_, mode)) = self.last_pass.filter(|&(last_rows, _)| last_rows == rows) else {
            return Err(Error::argument(OP, "a backward pass needs a forward pass of its batch"));
        };
        require_shape(OP, "the gradient", output_gradient.shape(), self.output(rows)?.shape())?;
        let outcome = self.backward_by_stage(stream, input, output_gradient, mode, defer_biases);
        outcome.and(stream.rejoin())
    }

    fn backward_by_stage(
        &mut self,
        stream: &Stream,
        input: View<'_>,
        output_gradient: View<'_>,
        mode: Mode,
        defer_biases: bool,
    ) -> Result<()> {
        let rows = input.shape()[0];
        // Nothing before the first layer that learns needs a gradient.
        let Some(first_learner) = self.slots.first().map(|slot| slot.layer) else { return Ok(()) };

        let stages = self.stages.iter().enumerate().rev();
        for (index, stage) in stages.take_while(|(_, stage)| stage.first >= first_learner) {
            let x = if index == 0 { input } else { self.outputs[index - 1].view(rows)? };
            let x = as_input(stage, x)?;
            let (earlier, later) = self.output_gradients.split_at_mut(index);
            let input_gradient = match earlier.last_mut() {
                Some(dx) if stage.first > first_learner => {
                    Some(dx.view_mut(rows)?.reshape(x.shape())?)
                }
                _ => None,
            };
            let slots = || self.slots.iter().filter(|slot| slot.layer == stage.first);
            let storages = slots().map(|slot| &slot.storage);
            let pass = Backward {
                input: x,
                parameters: &views(&self.slots, stage.first, &self.values)?,
                output: self.outputs[index].view(rows)?,
                output_gradient: later.first().map_or(Ok(output_gradient), |dy| dy.view(rows))?,
                input_gradient,
                parameter_gradients: Storage::views_mut(storages, &mut self.gradients)?,
            };
            let mut context = self.settings.context(stream, &self.steps, mode, stage);
            let defers_bias = defer_biases && slots().any(|slot| slot.is_deferrable);
            // Every stage has gradients of its own, so those before it leave its operands alone.
            let learns_aside =
                stage.first > first_learner && plan::is_product(&self.layers, stage.first);
            context.fusion = Fusion { defers_bias, learns_aside, ..context.fusion };
            self.layers[stage.first].backward(&context, pass)?;
        }
        Ok(())
    }

    /// What an update needs: the parameters, their gradients, and the biases that a backward pass
    /// from `output_gradient` has deferred, if one is given.
    pub(crate) fn update_operands<'a>(
        &'a mut self,
        output_gradient: Option<View<'a>>,
    ) -> Result<(&'a mut Tensor, &'a Tensor, Vec<PendingBias<'a>>)> {
        let mut biases = Vec::new();
        if let Some(last) = output_gradient {
            for slot in self.slots.iter().filter(|slot| slot.is_deferrable) {
                let stage = self.stages.partition_point(|stage| stage.first < slot.layer);
                let own = self.output_gradients.get(stage);
                let output_gradient = own.map_or(Ok(last), |dy| dy.view(last.shape()[0]))?;
                biases.push(PendingBias { start: slot.storage.start, output_gradient });
            }
        }
        Ok((&mut self.values, &self.gradients, biases))
    }

    fn rows_of(&self, input: View<'_>) -> Result<usize> {
        match input.shape().split_first() {
            Some((&rows, sample)) if rows <= self.input[0] && sample == &self.input[1..] => {
                Ok(rows)
            }
            _ => {
                let (found, largest) = (input.shape(), &self.input);
                Err(Error::shape(OP, format!("it takes batches up to {largest:?}, not {found:?}")))
            }
        }
    }
}

fn as_input<'a>(stage: &Stage, view: View<'a>) -> Result<View<'a>> {
    if stage.flattens { view.reshape(&Flatten.output_shape(view.shape())?) } else { Ok(view) }
}
