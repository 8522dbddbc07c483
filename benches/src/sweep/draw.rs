//! The problems of a sweep: a mix of the kinds that programs run.

use ferrotile::Precision;
use rand::RngExt;
use rand::rngs::ChaCha8Rng;

use crate::shape::NT;
use crate::{ConvShape, Operator, Shape, Task};

/// The most elements in one tensor.
pub(super) const MOST_ELEMENTS: usize = 1 << 27;

/// A multiple of `unit` from `low` to `high`, evenly on a log scale.
pub(super) fn size(random: &mut ChaCha8Rng, unit: usize, [low, high]: [usize; 2]) -> usize {
    let [low, high] = [low, high].map(|size| (size as f64 / unit as f64).ln());
    unit * random.random_range(low..high).exp().round() as usize
}

pub(super) fn one_of<T: Copy>(random: &mut ChaCha8Rng, all: &[T]) -> T {
    all[random.random_range(0..all.len())]
}

pub(super) fn product(random: &mut ChaCha8Rng) -> Shape {
    loop {
        let ragged = Shape::draw_ragged(random);
        let shape = match random.random_range(0..20) {
            0..10 => ragged,
            10..13 => Shape::draw(random),
            // A language model's layers, from one token up.
            13..16 => {
                let [n, k] = [(); 2].map(|()| size(random, 256, [1024, 32768]));
                Shape::new([size(random, 1, [1, 1024]).next_power_of_two(), n, k], NT)
            }
            16..18 => Shape::new([(); 3].map(|()| size(random, 128, [512, 8192])), ragged.layout),
            _ => {
                let unit = one_of(random, &[1, 4, 16]);
                let sides = [(); 3].map(|()| size(random, unit, [unit, 64 * unit]));
                let most = (MOST_ELEMENTS / 8 / (sides[0] * sides[1].max(sides[2]))).max(4);
                let batch = size(random, 1, [2, most.min(1 << 17)]);
                Shape { batch, ..Shape::new(sides, ragged.layout) }
            }
        };
        if shape.elements().iter().all(|&len| len <= MOST_ELEMENTS) {
            return shape;
        }
    }
}

/// From one token, where a second kernel may win, to a training batch.
pub(super) fn layer(random: &mut ChaCha8Rng, precision: Precision) -> Task {
    let operator = one_of(random, &Operator::layers().collect::<Vec<_>>());
    let [n, k] = [(); 2].map(|()| size(random, 64, [256, 8192]));
    Task { operator, precision, sizes: [size(random, 1, [1, 8192]), n, k] }
}

pub(super) fn convolution(random: &mut ChaCha8Rng) -> ConvShape {
    loop {
        let [channels, outputs] = [(); 2].map(|()| size(random, 16, [16, 1024]));
        let (batch, side) = (size(random, 1, [4, 128]), size(random, 1, [7, 112]));
        let window = one_of(random, &[1, 1, 3, 3, 3, 3, 5]);
        let stride = if random.random_ratio(1, 4) { 2 } else { 1 };
        if batch * side * side * channels.max(outputs) <= MOST_ELEMENTS / 2 {
            let (input, filters) = ([batch, channels, side, side], [outputs, window, window]);
            return ConvShape { input, filters, stride, padding: window / 2 };
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    #[test]
    fn every_problem_can_be_read_back_from_its_text() {
        let random = &mut ChaCha8Rng::seed_from_u64(0);
        for _ in 0..2000 {
            let (product, convolution) = (product(random), convolution(random));
            assert_eq!(product.to_string().parse(), Ok(product));
            assert_eq!(convolution.to_string().parse(), Ok(convolution));
        }
    }
}
