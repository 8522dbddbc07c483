//! The passes of a [`Convolution`]: each checks its tensors, and states its problem.

use super::images::Images;
use super::problem::{Correlation, WeightGradient};
use super::settings::Settings;
use super::{ConvPath, Convolution, interleave, mend};
use crate::ops::gemm::Choice;
use crate::ops::{MatmulKernel, Precision, require_shape};
use crate::{Error, Result, Stream, View, ViewMut, Work};

impl<'a> Convolution<'a> {
    /// Enqueues `y = relu(alpha * conv(x, w) + bias)`.
    pub fn forward(&self, stream: &Stream, x: View<'_>, w: View<'_>, y: ViewMut<'_>) -> Result<()> {
        const OP: &str = "conv2d";
        let mut work = self.begin(OP, stream, [x, w, y.as_view()])?;
        let settings = self.settings(OP, x, w)?;
        if let Some(bias) = self.bias {
            require_shape(OP, "the bias", bias.shape(), &w.shape()[..1])?;
        }
        let (filters, output) = (read(OP, &mut work, Some(w))?, write(OP, &mut work, Some(&y))?);
        let problem = Correlation {
            bias: read(OP, &mut work, self.bias)?,
            ..self.forward_problem(read(OP, &mut work, Some(x))?, filters, output)
        };
        if y.is_empty() {
            return Ok(());
        }
        // SAFETY: every tensor is declared, and the shapes agree.
        unsafe { settings.correlate(&mut work, &[problem]) }
    }

    /// Enqueues `dx`, the gradient of the input, from `dy`, that of the sums.
    pub fn input_gradient(
        &self,
        stream: &Stream,
        dy: View<'_>,
        w: View<'_>,
        dx: ViewMut<'_>,
    ) -> Result<()> {
        const OP: &str = "conv2d dX";
        let mut work = self.begin(OP, stream, [dx.as_view(), w, dy])?;
        let settings = self.settings(OP, dy, w)?;
        if let Some(gate) = self.gate {
            require_shape(OP, "the ReLU's output", gate.shape(), dx.shape())?;
        }
        let (gradient, weights) = (read(OP, &mut work, Some(dy))?, read(OP, &mut work, Some(w))?);
        let whole = Correlation {
            gate: read(OP, &mut work, self.gate)?,
            ..self.whole_input_gradient(gradient, weights, write(OP, &mut work, Some(&dx))?)
        };
        if dx.is_empty() {
            return Ok(());
        }
        let (phases, complete) = whole.backwards(&self.geometry);
        // SAFETY: every tensor is declared, the shapes agree, and no two phases share a pixel.
        unsafe {
            if !complete {
                match whole.output.dense_bytes() {
                    Some(bytes) => work.zero(whole.output.address(), bytes)?,
                    None => settings.correlate(&mut work, &[whole.of_no_taps()])?,
                }
            }
            match interleave::at_a_time(&settings, &whole, &self.geometry) {
                Some(images) if complete && !work.is_cpu() => interleave::input_gradient(
                    &mut work,
                    &settings,
                    &whole,
                    &self.geometry,
                    images,
                )?,
                _ => settings.correlate(&mut work, &phases)?,
            }
            let overhangs = phases.iter().any(|phase| phase.windows.overhang());
            if self.mends && overhangs && !work.is_cpu() {
                mend::input_gradient(&mut work, &whole, &self.geometry, settings.precision)?;
            }
        }
        Ok(())
    }

    /// Enqueues `dw`, the gradient of the weights, and with it `db`, that of the bias.
    pub fn weight_gradient(
        &self,
        stream: &Stream,
        x: View<'_>,
        dy: View<'_>,
        dw: ViewMut<'_>,
        db: Option<ViewMut<'_>>,
    ) -> Result<()> {
        const OP: &str = "conv2d dW";
        let mut work = self.begin(OP, stream, [x, dw.as_view(), dy])?;
        let settings = self.settings(OP, x, dy)?;
        if let Some(db) = &db {
            require_shape(OP, "the bias's gradient", db.shape(), &dw.shape()[..1])?;
        }
        let (weights, gradient) =
            (write(OP, &mut work, Some(&dw))?, read(OP, &mut work, Some(dy))?);
        let problem = WeightGradient {
            bias: write(OP, &mut work, db.as_ref())?,
            ..self.weight_problem(read(OP, &mut work, Some(x))?, gradient, weights)
        };
        // SAFETY: every tensor is declared, and the shapes agree.
        unsafe { settings.weight_gradient(&mut work, &problem) }
    }

    /// Enqueues `db` alone: the sum of `dy` over its batch and pixels.
    pub fn bias_gradient(&self, stream: &Stream, dy: View<'_>, db: ViewMut<'_>) -> Result<()> {
        const OP: &str = "conv2d db";
        let &[batch, outputs, height, width] = dy.shape() else {
            return Err(Error::shape(
                OP,
                format!("the gradient {:?} must have four axes", dy.shape()),
            ));
        };
        require_shape(OP, "the bias's gradient", db.shape(), &[outputs])?;
        // This is the weight gradient of a 1 by 1 kernel with no input channels.
        let x = [batch, 0, height.max(1), width.max(1)];
        Self::new().geometry.output_shape(OP, &x, &[outputs, 0, 1, 1])?;
        let settings = self.settings(OP, dy, dy)?;

        let mut work = stream.work(OP)?;
        work.note_cost(dy.len() as u64, dy.bytes());
        let (gradient, bias) = (read(OP, &mut work, Some(dy))?, write(OP, &mut work, Some(&db))?);
        let problem = WeightGradient::of_bias(gradient, bias);
        // SAFETY: both tensors are declared, and there are no weights to write.
        unsafe { settings.weight_gradient(&mut work, &problem) }
    }

    pub(super) fn forward_problem(
        &self,
        x: Images,
        filters: Images,
        output: Images,
    ) -> Correlation {
        let windows = self.geometry.windows(x, filters.size(), output.size());
        let (alpha, relu, none) = (self.alpha, self.relu, Images::NONE);
        Correlation {
            windows,
            filters,
            output,
            alpha,
            bias: none,
            relu,
            gate: none,
            is_padded: true,
        }
    }

    /// The input's gradient, before it is cut into phases.
    pub(super) fn whole_input_gradient(
        &self,
        dy: Images,
        w: Images,
        output: Images,
    ) -> Correlation {
        let (windows, filters, none) = (dy.pixels(), w.transposed(), Images::NONE);
        Correlation {
            windows,
            filters,
            output,
            alpha: self.alpha,
            bias: none,
            relu: false,
            gate: none,
            is_padded: false,
        }
    }

    pub(super) fn weight_problem(
        &self,
        x: Images,
        gradient: Images,
        weights: Images,
    ) -> WeightGradient {
        let windows = self.geometry.windows(x, weights.size(), gradient.size());
        WeightGradient { windows, gradient, weights, bias: Images::NONE }
    }

    /// Checks that an input, weights and an output fit together, and returns the output's shape.
    pub(super) fn check(&self, op: &'static str, [x, w, y]: [View<'_>; 3]) -> Result<[usize; 4]> {
        let expected = self.geometry.output_shape(op, x.shape(), w.shape())?;
        require_shape(op, "the output", y.shape(), &expected)?;
        Ok(expected)
    }

    /// Checks the shapes, and takes the stream.
    fn begin<'s>(
        &self,
        op: &'static str,
        stream: &'s Stream,
        [x, w, y]: [View<'_>; 3],
    ) -> Result<Work<'s>> {
        let [batch, _, height, width] = self.check(op, [x, w, y])?;
        let mut work = stream.work(op)?;
        let flops = 2 * (batch * height * width) as u64 * w.len() as u64;
        work.note_cost(flops, x.bytes().saturating_add(w.bytes()).saturating_add(y.bytes()));
        Ok(work)
    }

    pub(super) fn settings(
        &self,
        op: &'static str,
        a: View<'_>,
        b: View<'_>,
    ) -> Result<Settings<'a>> {
        let precision = self.precision.unwrap_or(Precision::following(a.dtype(), b.dtype()));
        if let Some(name) = self.kernel {
            MatmulKernel::find(name, precision)?;
        }
        Ok(Settings {
            precision,
            storage: precision.storage().float(op)?,
            path: if self.kernel.is_some() { ConvPath::Im2col } else { self.path },
            choice: self.kernel.map_or(Choice::Dispatch, Choice::Kernel),
            plan: self.plan,
            shares_card: self.shares_card,
            workspace: self.workspace,
        })
    }
}

fn read(op: &'static str, work: &mut Work<'_>, view: Option<View<'_>>) -> Result<Images> {
    view.map_or(Ok(Images::NONE), |view| work.read(&view).and_then(|_| Images::of(op, &view)))
}

fn write(op: &'static str, work: &mut Work<'_>, view: Option<&ViewMut<'_>>) -> Result<Images> {
    view.map_or(Ok(Images::NONE), |view| {
        work.write(view).and_then(|_| Images::of(op, &view.as_view()))
    })
}
