//! One launch that updates every parameter of a network. The parameters lie in one array, and
//! their gradients and the optimiser's state in others of the same layout.

use ferrotile_device::math::{recip, rsqrt};
use ferrotile_device::{Arch, Global, Kernel, kernel, thread};

use super::activations::Quad;
use super::bias::{COLS, Column, SHARED_BYTES, THREADS, sum_columns, sum_terms};
use super::softmax::Scores;
use super::step::Step;
use super::wide::{self, WideWeight};
use super::{clip, take_turn};
use crate::dtype::{Float, Rounding};
use crate::gemm::{Divisor, Matrix};

/// The most biases whose gradients the launch can sum by itself.
pub const MAX_BIASES: usize = 8;

/// A formula for the update.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Method {
    /// Its state is the velocity.
    Sgd,
    /// Its state is the averages of the gradient and of its square.
    Adam,
    /// Its state is the averages of the squared gradient and of the squared update.
    Adadelta,
}

/// A formula and its constants.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Formula {
    /// Which formula.
    pub method: Method,
    /// The share of each of the two state values that survives a step.
    pub decay: [f32; 2],
    /// Keeps denominators from zero.
    pub epsilon: f32,
    /// The share of a parameter that a step takes away, over the learning rate.
    pub weight_decay: f32,
}

/// A formula at one step. The `cpu` device runs it too, with its own square root and division.
#[derive(Clone, Copy, Debug)]
pub struct Update {
    /// The formula.
    pub formula: Formula,
    rate: f32,
    square_correction: f32,
    /// What weight decay leaves of a parameter.
    kept: f32,
}

impl Update {
    /// The update at `step`, which counts from 1.
    #[inline(always)]
    pub fn new(formula: Formula, rate: f32, step: u64) -> Self {
        let kept = 1.0 - rate * formula.weight_decay;
        if formula.method != Method::Adam {
            return Self { formula, rate, square_correction: 1.0, kept };
        }
        let rate = rate / one_minus_power(formula.decay[0], step);
        Self {
            formula,
            rate,
            square_correction: 1.0 / one_minus_power(formula.decay[1], step),
            kept,
        }
    }

    /// The next value and state of one parameter, by PyTorch's formulas.
    #[inline(always)]
    pub fn apply(
        &self,
        [value, first, second]: [f32; 3],
        gradient: f32,
        sqrt: impl Fn(f32) -> f32,
        divide: impl Fn(f32, f32) -> f32,
    ) -> [f32; 3] {
        let Formula { method, decay, epsilon, .. } = self.formula;
        let average = |i: usize, old: f32, new: f32| flush(decay[i] * old + (1.0 - decay[i]) * new);
        let (change, first, second) = match method {
            Method::Sgd => {
                let velocity = flush(decay[0] * first + gradient);
                (velocity, velocity, second)
            }
            Method::Adam => {
                let mean = average(0, first, gradient);
                let square = average(1, second, gradient * gradient);
                (divide(mean, sqrt(square * self.square_correction) + epsilon), mean, square)
            }
            Method::Adadelta => {
                let square = average(0, first, gradient * gradient);
                let change = sqrt(divide(second + epsilon, square + epsilon)) * gradient;
                (change, square, average(1, second, change * change))
            }
        };
        [value * self.kept - self.rate * change, first, second]
    }

    /// Applies `method` to a quad of each array. Exact roots and quotients would branch, and so keep
    /// a thread's elements from overlapping; these are good to about 21 bits.
    #[inline(always)]
    fn apply_quickly(mut self, method: Method, values: &mut [Quad; 3], gradient: Quad) {
        self.formula.method = method;
        let (sqrt, divide) = (|x| recip(rsqrt(x)), |a, b| a * recip(b));
        for c in 0..4 {
            let old = [values[0][c], values[1][c], values[2][c]];
            [values[0][c], values[1][c], values[2][c]] = self.apply(old, gradient[c], sqrt, divide);
        }
    }
}

/// The averages of an idle parameter decay for ever. Zero is nearer than any step could tell,
/// and arithmetic near the subnormal numbers is slow on CPUs and GPUs alike.
#[inline(always)]
fn flush(value: f32) -> f32 {
    if value.abs() < 1e-35 { 0.0 } else { value }
}

/// `1 - base^power`, by squaring the complement: the plain way would cancel most of its digits.
#[inline(always)]
fn one_minus_power(base: f32, mut power: u64) -> f32 {
    let (mut result, mut factor) = (0.0, 1.0 - base);
    while power != 0 {
        if power & 1 == 1 {
            result += factor * (1.0 - result);
        }
        factor *= 2.0 - factor;
        power >>= 1;
    }
    result
}

/// A bias whose gradient has not been summed yet.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Bias {
    /// The gradient of its layer's output.
    pub gradient: Scores,
    /// Where the bias starts in the arrays, in quads.
    pub start: u32,
    /// The first of the blocks that update it, one for every [`COLS`] columns.
    pub first_block: u32,
    /// 1 if `gradient` has the type of the parameters' copy, 0 if it is f32.
    pub is_narrow: u32,
    /// Keeps the struct free of padding.
    pub unused: u32,
}

impl Bias {
    /// Fills an unused place.
    pub const NONE: Self = Self {
        gradient: Scores { matrix: Matrix::NONE, rows: 0, cols: 0 },
        start: 0,
        first_block: 0,
        is_narrow: 0,
        unused: 0,
    };

    /// The one of `biases` that `block` updates. Each field is a sum of masked terms, because a
    /// choice by index or by branch would make the compiler copy the arguments to local memory.
    #[inline(always)]
    fn of_block(biases: &[Self; MAX_BIASES], block: u32) -> Self {
        let mut own = Self::NONE;
        for i in 0..MAX_BIASES {
            let Self { gradient: Scores { matrix, rows, cols }, start, first_block, .. } =
                biases[i];
            let is_own = u32::from(block.wrapping_sub(first_block) < cols.div_ceil(COLS));
            let sum = &mut own.gradient;
            sum.matrix.base = sum.matrix.base.byte_add(u64::from(is_own) * matrix.base.address());
            sum.matrix.row_stride += u64::from(is_own) * matrix.row_stride;
            sum.matrix.col_stride += u64::from(is_own) * matrix.col_stride;
            sum.rows += is_own * rows;
            sum.cols += is_own * cols;
            own.start += is_own * start;
            own.first_block += is_own * first_block;
            own.is_narrow += is_own * biases[i].is_narrow;
        }
        own
    }
}

/// The weight of a narrow linear layer, whose gradient has not been multiplied out yet.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Weight {
    /// The layer's input.
    pub input: Scores,
    /// The f32 gradient of its output.
    pub gradient: Matrix,
    /// The type of `input`.
    pub float: Float,
    /// Of both operands.
    pub rounding: Rounding,
    /// Where the weight starts in the arrays, in quads.
    pub start: u32,
    /// From one of its rows to the next.
    pub row_quads: u32,
    /// The blocks of a row, one for every [`COLS`] columns.
    pub blocks_a_row: Divisor,
    /// The blocks of all rows.
    pub blocks: u32,
}

impl Weight {
    /// Stands for no such weight.
    pub const NONE: Self = Self {
        input: Bias::NONE.gradient,
        gradient: Matrix::NONE,
        float: Float::F32,
        rounding: Rounding::None,
        start: 0,
        row_quads: 0,
        blocks_a_row: Divisor::new(1),
        blocks: 0,
    };

    /// The gradient of row `output` from column `left` on, as [`sum_terms`] gives it.
    #[inline(always)]
    fn sum<T>(&self, output: u32, left: u32, meanwhile: impl FnOnce() -> T) -> (Quad, T) {
        let col = left + thread::thread_idx_x() % COLS;
        let mut gradient = Column::new(self.gradient, Float::F32, output);
        let mut input = Column::new(self.input.matrix, self.float, col);
        let products = |count| {
            let (gradient, input) = (gradient.take(count), input.take(count));
            let (mut terms, input) = (self.rounding.apply(gradient), self.rounding.apply(input));
            for i in 0..terms.len() {
                terms[i] *= input[i];
            }
            terms
        };
        sum_terms(if col < self.input.cols { self.input.rows } else { 0 }, products, meanwhile)
    }
}

/// The arguments of [`OPTIMIZE`].
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct OptimizeArgs {
    /// The parameters, then the two arrays of state; the second is null if unused.
    pub arrays: [Global<Quad>; 3],
    /// Receives the new parameters, rounded; or null.
    pub copy: Global<u8>,
    /// The gradients. Those that the launch sums by itself are written here.
    pub gradients: Global<Quad>,
    /// The learning rate, in memory so that a graph sees it change.
    pub rate: Global<f32>,
    /// The step, from 1.
    pub step: Step,
    /// What [`clip::SUM_SQUARES`] made of the gradients; or null, not to clip them.
    pub squares: Global<f32>,
    /// The norm to clip them to.
    pub max_norm: f32,
    /// The type of `copy`.
    pub copy_type: Float,
    /// The formula.
    pub formula: Formula,
    /// How many quads have their gradient in `gradients`.
    pub quads: u32,
    /// The blocks that `biases` take. They and the weight's come first because they run longest.
    pub bias_blocks: u32,
    /// The first of those quads. The rest follow, but for those of a [`WideWeight`].
    pub first_quad: u32,
    /// The parameter after them.
    pub weight: Weight,
    /// The parameters after that, in the order of their blocks.
    pub biases: [Bias; MAX_BIASES],
}

/// The arguments of [`OPTIMIZE_WIDE`].
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct OptimizeWideArgs {
    /// Everything else.
    pub rest: OptimizeArgs,
    /// A weight that lies among the quads of `rest`. Its blocks come before all of theirs.
    pub wide: WideWeight,
}

fn optimize(args: &OptimizeArgs) {
    run_block(args, thread::block_idx_x(), |quad| quad);
}

fn optimize_wide(OptimizeWideArgs { rest, wide }: &OptimizeWideArgs) {
    let block = thread::block_idx_x();
    if block >= wide.blocks {
        let gap = |quad| if quad < wide.start { 0 } else { wide.quads };
        return run_block(rest, block - wide.blocks, |quad| quad + gap(quad));
    }
    let (quads, has_quads) = wide.own_quads(block);
    take_turn();
    let old = [rest.read(quads[0], has_quads), rest.read(quads[1], has_quads)];
    wide.begin(block);
    let (rate, step) = (rest.rate.load(), rest.step.load());
    let gradients = wide.multiply(block);
    if !has_quads {
        return;
    }
    let update = Update::new(rest.formula, rate, step);
    for i in 0..2 {
        rest.write(&update, quads[i], old[i], gradients[i]);
        rest.gradients.add(quads[i].into()).store(gradients[i]);
    }
}

/// `place` tells where each quad lies that has its gradient already.
#[inline(always)]
fn run_block(args: &OptimizeArgs, block: u32, place: impl Fn(u32) -> u32) {
    let thread = thread::thread_idx_x();
    let summing_blocks = args.bias_blocks + args.weight.blocks;
    let (quad, has_quad, mut gradient, old);
    if block >= summing_blocks {
        let number = (block - summing_blocks) * THREADS + thread;
        (quad, has_quad) = (place(args.first_quad + number), number < args.quads);
        take_turn();
        old = Old::load(args, quad, has_quad);
        gradient = if has_quad { args.gradients.add(quad.into()).load() } else { [0.0; 4] };
        if !args.squares.is_null() {
            let factor = clip::factor(clip::norm(args.squares), args.max_norm);
            gradient = gradient.map(|value| value * factor);
        }
    } else if block >= args.bias_blocks {
        let weight = &args.weight;
        let (output, part) = weight.blocks_a_row.divide(block - args.bias_blocks);
        let left = part * COLS;
        quad = weight.start + output * weight.row_quads + left / 4 + thread;
        has_quad = thread < COLS / 4 && left + 4 * thread < weight.input.cols;
        (gradient, old) = weight.sum(output, left, || Old::load(args, quad, has_quad));
    } else {
        let bias = Bias::of_block(&args.biases, block);
        let left = (block - bias.first_block) * COLS;
        let float = if bias.is_narrow != 0 { args.copy_type } else { Float::F32 };
        quad = bias.start + left / 4 + thread;
        has_quad = thread < COLS / 4 && left + 4 * thread < bias.gradient.cols;
        (gradient, old) =
            sum_columns(bias.gradient, float, left, || Old::load(args, quad, has_quad));
    }
    if !has_quad {
        return;
    }

    args.write(&Update::new(args.formula, old.rate, old.step), quad, old.values, gradient);
    if block < summing_blocks {
        args.gradients.add(quad.into()).store(gradient);
    }
}

impl OptimizeArgs {
    /// One quad of each array.
    #[inline(always)]
    fn read(&self, quad: u32, has_quad: bool) -> [Quad; 3] {
        let mut values = [[0.0; 4]; 3];
        for i in 0..3 {
            if has_quad && (i < 2 || !self.arrays[i].is_null()) {
                values[i] = self.arrays[i].add(quad.into()).load();
            }
        }
        values
    }

    /// Updates one quad of each array, which holds `values`.
    #[inline(always)]
    fn write(&self, update: &Update, quad: u32, mut values: [Quad; 3], gradient: Quad) {
        // The method is a constant in each arm, so that it is tested once for the quad.
        match update.formula.method {
            Method::Sgd => update.apply_quickly(Method::Sgd, &mut values, gradient),
            Method::Adam => update.apply_quickly(Method::Adam, &mut values, gradient),
            Method::Adadelta => update.apply_quickly(Method::Adadelta, &mut values, gradient),
        }
        for i in 0..3 {
            if i < 2 || !self.arrays[i].is_null() {
                self.arrays[i].add(quad.into()).store(values[i]);
            }
        }
        if !self.copy.is_null() {
            self.copy_type.store_runs(self.copy, [4 * u64::from(quad)], [true], [values[0]]);
        }
    }
}

/// What an update needs besides the gradient.
struct Old {
    values: [Quad; 3],
    rate: f32,
    step: u64,
}

impl Old {
    #[inline(always)]
    fn load(args: &OptimizeArgs, quad: u32, has_quad: bool) -> Self {
        Self { values: args.read(quad, has_quad), rate: args.rate.load(), step: args.step.load() }
    }
}

/// Updates all parameters: a block for every [`COLS`] sums that it makes, then a thread a quad.
pub static OPTIMIZE: Kernel<OptimizeArgs> = kernel!(
    "optimize", optimize, OptimizeArgs,
    threads: THREADS, min_blocks: 4, shared_bytes: SHARED_BYTES, defers_wait: true
);

/// The same, with a block for each tile of one wide weight.
pub static OPTIMIZE_WIDE: Kernel<OptimizeWideArgs> = kernel!(
    "optimize_wide", optimize_wide, OptimizeWideArgs,
    arch: Arch::Sm80, threads: THREADS, min_blocks: 3, shared_bytes: wide::SHARED_BYTES,
    defers_wait: true
);
