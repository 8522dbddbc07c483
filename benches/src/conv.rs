//! One convolution, under each plan of each of its passes.

use std::cell::RefCell;

use ferrotile::ops::{ConvPath, ConvPlan, Convolution};
use ferrotile::{Precision, Result, Stream, Tensor, View};

use crate::answer::{distance, pick, spread_over};
use crate::candidates::{AnyPlan, Selection};
use crate::conv_shape::Order;
use crate::operands::ALIGNMENT;
use crate::spacer::Spacer;
use crate::timing::{brief_calls, sets_in_use, time_briefly};
use crate::tolerance::check_error;
use crate::{Bench, Candidates, ConvShape, Measured, Pass, Problem};

/// A result is compared in its first and last values, this many of each.
const SAMPLE: usize = 4096;

impl Bench<'_> {
    /// Measures `count` plans of each part of each pass, and stores the fastest in the tuning file.
    pub fn tune_convolution(
        &mut self,
        shape: ConvShape,
        precision: Precision,
        count: usize,
    ) -> Result<Vec<Candidates>> {
        let card = self.stream.device().info();
        let parts = self.conv_candidates(shape, precision, Selection::Favourites(count))?;
        parts.into_iter().map(|(found, winner)| winner.remember(card).map(|()| found)).collect()
    }

    /// The measured plans of each part, with the fastest.
    pub(crate) fn conv_candidates(
        &mut self,
        shape: ConvShape,
        precision: Precision,
        selection: Selection,
    ) -> Result<Vec<(Candidates, ConvPlan)>> {
        let operands = self.conv_operands(shape, precision, Order::ChannelsLast)?;
        let (conv, mut found) = (shape.operator(precision), Vec::new());
        let passes = conv.plans_on(operands.stream.device().info(), operands.sets[0])?;
        for (pass, parts) in Pass::ALL.into_iter().zip(passes) {
            let run = operands.clone().pass(pass)?;
            for plans in parts.iter().map(|ranked| selection.of(ranked)) {
                let Some(first) = plans.first() else { continue };
                let measure = |plan| run.measure(conv.plan(plan), first.seconds());
                let problem = Problem::Convolution { convolution: shape, pass, part: first.part() };
                found.extend(Candidates::measure(precision.name(), problem, &plans, measure)?);
            }
        }
        Ok(found)
    }

    pub(crate) fn conv_operands(
        &mut self,
        shape: ConvShape,
        precision: Precision,
        order: Order,
    ) -> Result<Operands<'_>> {
        let stored = shape.stored(order)?;
        let [x_room, w_room, y_room] = shape.elements()?.map(|n| n.next_multiple_of(ALIGNMENT));
        let count = sets_in_use((x_room + y_room) * precision.storage().size());
        self.fill_pools(precision.storage(), [count * x_room, count * (w_room + y_room)])?;
        self.make_spacer()?;
        let [left, right] = self.pools();
        let set = |index: usize| -> Result<_> {
            let (x, w) = (index * x_room, index * (w_room + y_room));
            Ok([
                left.view(x, &stored[0])?.permute(&order.axes())?,
                right.view(w, &stored[1])?.permute(&order.axes())?,
                right.view(w + w_room, &stored[2])?.permute(&order.axes())?,
            ])
        };
        let sets = (0..count).map(set).collect::<Result<_>>()?;
        Ok(Operands { stream: self.stream, spacer: self.spacer(), shape, precision, order, sets })
    }
}

/// A layer's rotating sets of an input, weights and the output's gradient.
#[derive(Clone)]
pub(crate) struct Operands<'a> {
    stream: &'a Stream,
    spacer: &'a Spacer<'a>,
    shape: ConvShape,
    precision: Precision,
    order: Order,
    sets: Vec<[View<'a>; 3]>,
}

impl<'a> Operands<'a> {
    pub(crate) fn pass(self, pass: Pass) -> Result<Run<'a>> {
        let [x, w, y] = self.shape.stored(self.order)?;
        let stored = match pass {
            Pass::Forward => y,
            Pass::InputGradient => x,
            Pass::WeightGradient => w,
        };
        let result = Tensor::zeros(self.stream, &stored, self.precision.storage())?.into();
        // The explicit path shares no kernel with the plans.
        let explicit = self.shape.operator(self.precision).path(ConvPath::Im2col);
        let run = Run { operands: self, pass, result, answer: Vec::new() };
        Ok(Run { answer: run.sample(explicit)?, ..run })
    }
}

/// One pass, with the tensor that it writes.
pub(crate) struct Run<'a> {
    operands: Operands<'a>,
    pass: Pass,
    result: RefCell<Tensor>,
    /// What [`Self::sample`] should give.
    answer: Vec<f64>,
}

impl Run<'_> {
    /// Checks and times `conv`. Those that are to be compared must give the same `expected_seconds`.
    pub(crate) fn measure(&self, conv: Convolution<'_>, expected_seconds: f64) -> Result<Measured> {
        let Operands { stream, spacer, shape, precision, ref sets, .. } = self.operands;
        let [_, w, y] = shape.elements()?;
        let terms = y / shape.filters[0] * w;
        let error = distance(&self.sample(conv)?, &self.answer);
        let error = check_error(error, terms / self.result.borrow().len(), precision)?;
        let call = |set| self.enqueue(conv, set).and(spacer.enqueue());
        let timing = time_briefly(stream, brief_calls(sets.len(), expected_seconds), &call)?;
        Ok(Measured::new(timing, 2.0 * terms as f64, error))
    }

    fn enqueue(&self, conv: Convolution<'_>, set: usize) -> Result<()> {
        let Operands { stream, order, ref sets, .. } = self.operands;
        let [x, w, dy] = sets[set];
        let mut result = self.result.borrow_mut();
        let result = result.view_mut().permute(&order.axes())?;
        match self.pass {
            Pass::Forward => conv.forward(stream, x, w, result),
            Pass::InputGradient => conv.input_gradient(stream, dy, w, result),
            Pass::WeightGradient => conv.weight_gradient(stream, x, dy, result, None),
        }
    }

    /// Runs `conv` on the first set and a cleared result, and returns the values at both its ends.
    fn sample(&self, conv: Convolution<'_>) -> Result<Vec<f64>> {
        let stream = self.operands.stream;
        self.result.borrow_mut().zero(stream)?;
        self.enqueue(conv, 0)?;
        let result = self.result.borrow();
        let (all, count) = (result.view().reshape(&[result.len()])?, SAMPLE.min(result.len()));
        let end =
            |start| pick(stream, all.slice(0, start..start + count)?, &spread_over(count, count));
        Ok([end(0)?, end(result.len() - count)?].concat())
    }
}
