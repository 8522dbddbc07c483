//! Random operands that cost next to nothing to set up.

use std::sync::LazyLock;

use ferrotile::{DType, Element, Result, Stream, Tensor, View, bf16, f16};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;

/// The values repeat after this many. It is prime, so no two rows of a matrix line up.
const PERIOD: usize = 1_000_003;

/// A period for left operands, then one for right ones. If the two shared values, some sums would be
/// sums of squares, whose size would hide the error of the rest.
static NORMAL: LazyLock<Vec<f32>> = LazyLock::new(|| {
    let mut values = vec![0.0; 2 * PERIOD];
    values.par_chunks_mut(1 << 15).enumerate().for_each(|(seed, chunk)| {
        let mut rng = ChaCha8Rng::seed_from_u64(seed as u64);
        for value in chunk {
            // The Box-Muller transform.
            let radius = (-2.0 * (1.0 - rng.random::<f32>()).ln()).sqrt();
            *value = radius * (std::f32::consts::TAU * rng.random::<f32>()).cos();
        }
    });
    values
});

/// N(0,1) values on a device, from which operands are cut, and which the host knows too.
pub(crate) struct Pool {
    tensor: Tensor,
    /// One period, rounded as the device has it.
    period: Vec<f32>,
    scale: f32,
}

impl Pool {
    /// At least `len` values of a floating-point type, for left (0) or right (1) operands.
    pub(crate) fn new(stream: &Stream, dtype: DType, side: usize, len: usize) -> Result<Self> {
        let values = &NORMAL[side * PERIOD..][..len.min(PERIOD)];
        match dtype {
            DType::BF16 => Self::fill(stream, values, len, bf16::from_f32, bf16::to_f32),
            DType::F16 => Self::fill(stream, values, len, f16::from_f32, f16::to_f32),
            _ => Self::fill(stream, values, len, |value| value, |value| value),
        }
    }

    /// Likewise for left operands in f32, with every value multiplied by `scale`.
    pub(crate) fn scaled(stream: &Stream, len: usize, scale: f32) -> Result<Self> {
        let values: Vec<_> = NORMAL[..len.min(PERIOD)].iter().map(|value| value * scale).collect();
        Ok(Self { scale, ..Self::fill(stream, &values, len, |value| value, |value| value)? })
    }

    fn fill<T: Element>(
        stream: &Stream,
        values: &[f32],
        len: usize,
        narrow: fn(f32) -> T,
        widen: fn(T) -> f32,
    ) -> Result<Self> {
        let rounded: Vec<_> = values.iter().copied().map(narrow).collect();
        let once = Tensor::from_slice(stream, &[rounded.len()], &rounded)?;
        let shape = [len.div_ceil(rounded.len()), rounded.len()];
        let mut tensor = Tensor::zeros(stream, &shape, once.dtype())?;
        tensor.view_mut().copy_from(stream, once.view().broadcast_to(&shape)?)?;
        Ok(Self { tensor, period: rounded.into_iter().map(widen).collect(), scale: 1.0 })
    }

    pub(crate) fn dtype(&self) -> DType {
        self.tensor.dtype()
    }

    /// The mean square of its values.
    pub(crate) fn power(&self) -> f64 {
        f64::from(self.scale).powi(2)
    }

    pub(crate) fn len(&self) -> usize {
        self.tensor.len()
    }

    /// A dense tensor that starts `offset` values in.
    pub(crate) fn view(&self, offset: usize, shape: &[usize]) -> Result<View<'_>> {
        let len = shape.iter().product();
        self.tensor.view().strided(offset, &[len], &[1])?.reshape(shape)
    }

    /// `count` values from `offset` on, `stride` apart.
    pub(crate) fn line(&self, offset: usize, stride: usize, count: usize) -> Vec<f64> {
        (0..count).map(|i| self.period[(offset + i * stride) % self.period.len()].into()).collect()
    }
}

/// `len` N(0,1) values in host memory, for a left (0) or right (1) operand.
pub(crate) fn normal_values(side: usize, len: usize) -> Vec<f32> {
    NORMAL[side * PERIOD..][..PERIOD].iter().cycle().take(len).copied().collect()
}
