//! The time that the host spends on enqueuing an operator.

use std::time::Instant;

use ferrotile::ops::{Gemm, add};
use ferrotile::{Precision, Result, Tensor};
use serde::Serialize;

use crate::timing::micros;
use crate::{Bench, Timing};

/// Calls in one sample of the host's cost: too few to fill the driver's queue.
const HOST_CALLS: usize = 128;

/// What a warm call costs the host, whatever the GPU then does.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct HostCost {
    /// The operator.
    pub op: &'static str,
    /// The precision's name.
    pub precision: &'static str,
    /// The kernels that one call launches.
    pub launches: usize,
    /// The microseconds of one call.
    pub host_us: f64,
}

impl Bench<'_> {
    /// The host's time for a warm `add`, and a warm product in each of `precisions`.
    pub fn host_costs(&mut self, precisions: &[Precision]) -> Result<Vec<HostCost>> {
        let (stream, shape) = (self.stream, [512, 512]);
        let mut costs = Vec::new();
        for product in [None].into_iter().chain(precisions.iter().copied().map(Some)) {
            let precision = product.unwrap_or_default();
            self.fill_pools(precision.storage(), [shape[0] * shape[1]; 2])?;
            let [a, b] = self.pools().map(|pool| pool.view(0, &shape));
            let (a, b, mut c) = (a?, b?, Tensor::zeros(stream, &shape, precision.storage())?);
            let mut call = || match product {
                Some(precision) => {
                    Gemm::new().precision(precision).run(stream, a, b.t(), c.view_mut())
                }
                None => add(stream, a, b, c.view_mut()),
            };
            stream.start_profile()?;
            call()?;
            let launches = stream.take_profile()?.iter().map(|record| record.kernels.len()).sum();
            let sample = |_| {
                stream.synchronize()?;
                let start = Instant::now();
                (0..HOST_CALLS).try_for_each(|_| call())?;
                Ok(micros(start.elapsed()) / HOST_CALLS as f64)
            };
            let host_us = Timing::of(&(0..15).map(sample).collect::<Result<Vec<_>>>()?).us;
            let op = if product.is_some() { "matmul" } else { "add" };
            costs.push(HostCost { op, precision: precision.name(), launches, host_us });
        }
        Ok(costs)
    }
}
