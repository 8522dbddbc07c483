//! The work on which each threshold is tried: of the kind that it decides, on both sides of it.

use std::fmt;

use ferrotile::Precision;
use ferrotile::ops::Threshold;
use rand::RngExt;
use rand::rngs::ChaCha8Rng;

use super::draw::{MOST_ELEMENTS, one_of, size};
use crate::conv_shape::Order;
use crate::shape::NT;
use crate::training::Net;
use crate::{ConvShape, Operator, Pass, Shape, Task};

#[derive(Clone, Debug)]
pub(super) enum Case {
    Product(Shape),
    /// One whose values are too small for two parts of `f32-split`, as gradients often are.
    FaintProduct(Shape),
    Grouped(Task),
    Convolution(ConvShape, Pass, Order),
    Training(Net),
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Product(shape) => shape.fmt(f),
            Self::FaintProduct(shape) => write!(f, "{shape} faint"),
            Self::Grouped(task) => write!(f, "{task} {}", task.operator.form().unwrap_or_default()),
            Self::Convolution(shape, pass, order) => write!(f, "{shape} {pass} {order:?}"),
            Self::Training(net) => net.fmt(f),
        }
    }
}

/// Whether `threshold` is tried in that precision.
pub(super) fn concerns(threshold: Threshold, precision: Precision) -> bool {
    use Precision::{Bf16, F32, F32Split, Tf32};
    use Threshold::*;
    let precisions: &[_] = match threshold {
        ThreePartWork => &[F32Split],
        GroupRows | GroupTiles | PassingGroupRows => &[Bf16],
        PassingB | StayingBand | PassingRows | BandWidth | HalfCardSlowing | WideSamples => {
            &[Bf16, Tf32]
        }
        BatchedK | PointwisePixels | PointwiseParts | InterleavedChannels | ReducedSplits
        | HeadSamples | EarlyParameters => &[Bf16, Tf32, F32],
        ThinChannels | ThinTaps | FoldedChannels => &[Bf16, Tf32, F32, F32Split],
    };
    precisions.contains(&precision)
}

pub(super) fn draw(threshold: Threshold, precision: Precision, random: &mut ChaCha8Rng) -> Case {
    loop {
        let case = draw_any_size(threshold, precision, random);
        let elements = match &case {
            Case::Product(shape) | Case::FaintProduct(shape) => shape.elements(),
            Case::Convolution(shape, ..) => shape.elements().unwrap_or([usize::MAX; 3]),
            Case::Grouped(_) | Case::Training(_) => return case,
        };
        if elements.iter().all(|&len| len <= MOST_ELEMENTS / 2) {
            return case;
        }
    }
}

fn draw_any_size(threshold: Threshold, precision: Precision, random: &mut ChaCha8Rng) -> Case {
    use Threshold::*;
    let (layout, any_order) = (Shape::draw_ragged(random).layout, one_of(random, &Order::ALL));
    let any_pass = one_of(random, &Pass::ALL);
    let reads_images = one_of(random, &[Pass::Forward, Pass::WeightGradient]);
    match threshold {
        BatchedK => {
            let sides = [[2, 16], [2, 16], [8, 512]].map(|range| size(random, 2, range));
            let batch = size(random, 1, [256, 1 << 16]);
            Case::Product(Shape { batch, ..Shape::new(sides, layout) })
        }
        PassingB | StayingBand | PassingRows => {
            let ranges = [[16, 16384], [1024, 32768], [512, 16384]];
            let layout = one_of(random, &[NT, layout]);
            Case::Product(Shape::new(ranges.map(|range| size(random, 16, range)), layout))
        }
        ThreePartWork => {
            let shape = Shape::new([(); 3].map(|()| size(random, 8, [256, 4096])), layout);
            if random.random_ratio(1, 4) { Case::FaintProduct(shape) } else { Case::Product(shape) }
        }
        GroupRows => grouped(random, precision, [8, 128], [4, 128], [512, 4096]),
        GroupTiles => grouped(random, precision, [2, 16], [32, 1024], [256, 2048]),
        PassingGroupRows => grouped(random, precision, [8, 128], [2, 1024], [512, 4096]),
        ThinChannels | ThinTaps | FoldedChannels => {
            // Grey and colour images are the usual ones.
            let any = size(random, 1, [1, if threshold == FoldedChannels { 64 } else { 32 }]);
            let channels = one_of(random, &[1, 3, any, any]);
            let (window, stride) =
                (one_of(random, &[2, 3, 3, 3, 5, 7]), one_of(random, &[1, 1, 2]));
            let widths = [channels, size(random, 16, [16, 128])];
            let shape = convolution(random, widths, [14, 224], window, stride);
            Case::Convolution(shape, reads_images, any_order)
        }
        PointwisePixels | PointwiseParts => {
            let (sides, pass) = match threshold == PointwisePixels {
                true => ([2, 16], any_pass),
                false => ([7, 56], Pass::WeightGradient),
            };
            let widths = [(); 2].map(|()| size(random, 32, [32, 2048]));
            Case::Convolution(convolution(random, widths, sides, 1, 1), pass, Order::Planes)
        }
        InterleavedChannels => {
            let widths = [size(random, 1, [2, 128]), size(random, 16, [16, 256])];
            let window = one_of(random, &[3, 3, 5]);
            let mut shape = convolution(random, widths, [14, 112], window, 2);
            shape.input[2..].iter_mut().for_each(|side| *side = side.next_multiple_of(2));
            Case::Convolution(shape, Pass::InputGradient, Order::Planes)
        }
        BandWidth => {
            let widths = [(); 2].map(|()| size(random, 16, [16, 128]));
            let pass = one_of(random, &[Pass::Forward, Pass::InputGradient]);
            Case::Convolution(
                convolution(random, widths, [24, 256], 3, 1),
                pass,
                Order::ChannelsLast,
            )
        }
        ReducedSplits => {
            let widths = [size(random, 1, [1, 256]), size(random, 16, [16, 256])];
            let widths = widths.map(|width| if width > 8 { width / 8 * 8 } else { width });
            let shape = convolution(random, widths, [7, 56], 3, 1);
            Case::Convolution(shape, Pass::WeightGradient, Order::ChannelsLast)
        }
        HalfCardSlowing => Case::Training(net(random, [16, 256], 2, 1, [32, 256])),
        HeadSamples => {
            let hidden = random.random_range(0..2);
            Case::Training(net(random, [32, 2048], 0, hidden, [64, 1024]))
        }
        WideSamples => Case::Training(net(random, [16, 1024], 0, 1, [128, 1024])),
        EarlyParameters => Case::Training(match random.random() {
            true => net(random, [32, 128], 2, 1, [32, 256]),
            false => net(random, [32, 128], 0, 2, [192, 2048]),
        }),
    }
}

/// With the number of groups, the rows of a mean one, and the sides of the weights in those ranges.
fn grouped(
    random: &mut ChaCha8Rng,
    precision: Precision,
    groups: [usize; 2],
    rows: [usize; 2],
    sides: [usize; 2],
) -> Case {
    let (groups, [n, k]) = (size(random, 1, groups), [(); 2].map(|()| size(random, 128, sides)));
    let groups = groups.min(4 * MOST_ELEMENTS / (n * k));
    let pass = one_of(random, &[Pass::Forward, Pass::Forward, Pass::InputGradient]);
    let sizes = [groups * size(random, 1, rows), n, k];
    Case::Grouped(Task { operator: Operator::Grouped { groups, pass }, precision, sizes })
}

fn convolution(
    random: &mut ChaCha8Rng,
    [channels, outputs]: [usize; 2],
    sides: [usize; 2],
    window: usize,
    stride: usize,
) -> ConvShape {
    let (batch, side) = (size(random, 1, [8, 256]), size(random, 1, sides));
    let (input, filters) = ([batch, channels, side, side], [outputs, window, window]);
    ConvShape { input, filters, stride, padding: (window - 1) / 2 }
}

/// With so many convolutions and hidden layers, whose widths are in that range.
fn net(
    random: &mut ChaCha8Rng,
    batches: [usize; 2],
    convolutions: usize,
    hidden: usize,
    widths: [usize; 2],
) -> Net {
    Net {
        batch: size(random, 8, batches),
        side: size(random, 2, [16, 32]),
        filters: (0..convolutions).map(|layer| size(random, 16, [16, 64]) << layer).collect(),
        hidden: (0..hidden).map(|_| size(random, 32, widths)).collect(),
        classes: random.random_range(2..=16),
    }
}
