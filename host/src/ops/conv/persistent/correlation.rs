//! The forward pass and the input's gradient.

use ferrotile_kernels::conv::Output;
use ferrotile_kernels::conv::persistent::PersistentCorrelation;
use ferrotile_kernels::dtype::Float;
use ferrotile_tile::store::output_box;

use super::{Persistent, is_shared, maps, parts};
use crate::ops::conv::images::Images;
use crate::ops::conv::plan::ConvPlan;
use crate::ops::conv::problem::Correlation;
use crate::ops::dispatch::{Family, Model, Nanoseconds};
use crate::{DeviceInfo, Result, TensorMap, TensorMapElement, TensorMapSpec, Work};

impl<A> Persistent<A> {
    /// The arguments for operands that TMA reads, with filters that may be `k_major`.
    fn correlation_args(
        &self,
        work: &Work<'_>,
        plan: &ConvPlan,
        ready: &Correlation,
        k_major: bool,
    ) -> Result<PersistentCorrelation> {
        let (windows, output) = (maps::forwards(&ready.windows), ready.kernel_output(true));
        let element = maps::element(self.entry.arithmetic);
        let filters = match k_major {
            true => maps::tiled(work, element, &ready.filters, [1, 1, self.box_rows(plan, 1)]),
            false => {
                maps::tiled(work, element, &ready.filters.transposed(), [1, 1, self.entry.tile[2]])
            }
        };
        let operands = [maps::windows(work, element, &windows, self.box_rows(plan, 0))?, filters?];
        let c = self.output_map(work, ready, &output)?;
        let first_tap =
            |i: usize| if ready.windows.dilation[i] < 0 { windows.taps[i] - 1 } else { 0 };
        Ok(PersistentCorrelation {
            product: self.product(plan, (operands, [true, k_major]), (output.epilogue, c)),
            patches: windows.padded(self.channels(&plan.class)).patches(),
            output,
            is_shared: is_shared(plan),
            first_tap: [0, 1].map(|i| first_tap(i) as u32),
        })
    }

    /// The output's map, if it is an aligned matrix with no gate to read.
    fn output_map(
        &self,
        work: &Work<'_>,
        problem: &Correlation,
        output: &Output,
    ) -> Result<Option<TensorMap>> {
        let float = problem.output.floats.float;
        let is_plain = output.is_matrix != 0
            && problem.gate.is_none()
            && problem.output.is_near()
            && problem.output.has_runs_of(16 / float.bytes() as usize);
        let Some(flat) = problem.output.flattened().filter(|_| is_plain) else { return Ok(None) };
        let by = output_box(self.entry.tile[1], float, false);
        let element = match float {
            Float::Bf16 | Float::F16 => TensorMapElement::F16,
            Float::F32 => TensorMapElement::F32,
        };
        let ((dims, strides), size) = (flat.for_tma(), [by.inner, by.outer, 1]);
        let spec = TensorMapSpec::new(element, flat.address(), &dims[..3], &strides[..2], &size);
        work.tensor_map(&spec.swizzle(by.swizzle)).map(Some)
    }
}

impl Family<Correlation> for Persistent<PersistentCorrelation> {
    /// The problem, and whether its filters run along their channels.
    type Prepared = (Correlation, bool);

    fn plans(&self, plain: ConvPlan, card: &DeviceInfo) -> Vec<ConvPlan> {
        self.in_each_cluster(plain, card)
    }

    fn cost(&self, plan: &ConvPlan, model: &Model<'_>) -> Nanoseconds {
        self.time(plan, model)
    }

    /// TMA takes filters with any aligned strides, and in 16 bits along either kind of channel.
    unsafe fn prepare(
        &self,
        work: &mut Work<'_>,
        plan: &ConvPlan,
        problem: &Correlation,
    ) -> Result<Self::Prepared> {
        let (reader, filters) = (plan.class.reader, problem.filters);
        if self.reads_parts() {
            let ([outputs, height, width, _], channels) =
                (filters.shape, self.channels(&plan.class));
            // SAFETY: the caller's.
            let table = unsafe { parts::write(work, &filters.in_rows().padded(channels)) }?;
            let shape = [outputs, height, width, parts::width(channels)];
            let filters = Images::dense(table.address, table.float, shape);
            return Ok((Correlation { filters, ..*problem }, true));
        }
        if filters.floats.float.bytes() == 2 && reader.reads(&filters.transposed()) {
            return Ok((*problem, false));
        }
        // SAFETY: the caller's.
        let filters = unsafe { reader.ready(work, filters, reader.reads(&filters)) }?;
        Ok((Correlation { filters, ..*problem }, true))
    }

    unsafe fn launch(
        &self,
        work: &mut Work<'_>,
        plan: &ConvPlan,
        (ready, k_major): Self::Prepared,
    ) -> Result<()> {
        let args = self.correlation_args(work, plan, &ready, k_major)?;
        // SAFETY: the caller's.
        unsafe { work.launch(&self.entry.kernel, self.launch_shape(plan, work.info()), &args) }
    }
}
