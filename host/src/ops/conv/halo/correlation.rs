//! The forward pass and the input's gradient, with all filters of a tile kept in shared memory.

use ferrotile_kernels::conv::halo::{
    HaloCorrelationArgs, MOST_LINES, PART, PIXEL_BYTES, STAGING_BYTES, filter_box,
};

use super::bands::{self, Cut, Demand, PIXEL};
use super::{Halo, height};
use crate::ops::conv::plan::{Class, ConvPlan};
use crate::ops::conv::problem::Correlation;
use crate::ops::dispatch::{Family, Model, Nanoseconds};
use crate::{DeviceInfo, Result, TensorMapSpec, Work};

impl Halo<HaloCorrelationArgs> {
    /// The channels in half a plane, the least that the kernel multiplies.
    fn half_plane(&self) -> usize {
        self.entry.tile[2] as usize / 2
    }

    fn half_planes(&self, class: &Class) -> usize {
        class.channels.div_ceil(self.half_plane())
    }

    fn planes(&self, class: &Class) -> usize {
        self.half_planes(class).div_ceil(2)
    }

    fn demand(&self, class: &Class, height: usize) -> Demand {
        let width = class.positions[1].div_ceil(class.positions[1].div_ceil(class.band_width));
        let rows = |pitch: usize| ((height - 1) * pitch + width).next_multiple_of(PART as usize);
        let cut = Cut::new(class, [height, width], rows);
        let (cols, planes) = (self.entry.tile[1] as usize, self.planes(class));
        let taps = class.taps[0] * class.taps[1];
        Demand {
            cut,
            tiles: class.outputs.div_ceil(cols),
            room: (STAGING_BYTES as usize).saturating_sub(taps * planes * cols * PIXEL),
            stage_bytes: planes * cut.plane_bytes(),
            loaded_bytes: planes * cut.box_bytes(),
            steps: (cut.rows / PART as usize * taps * self.half_planes(class)).div_ceil(2),
        }
    }
}

impl Family<Correlation> for Halo<HaloCorrelationArgs> {
    type Prepared = Correlation;

    fn plans(&self, plain: ConvPlan, card: &DeviceInfo) -> Vec<ConvPlan> {
        let class = &plain.class;
        let filter_rows = class.taps[0] * self.planes(class);
        if !(1..=MOST_LINES as usize).contains(&filter_rows) || !class.outputs.is_multiple_of(4) {
            return Vec::new();
        }
        bands::plans(plain, card, |height| self.demand(class, height))
    }

    fn cost(&self, plan: &ConvPlan, model: &Model<'_>) -> Nanoseconds {
        self.demand(&plan.class, height(plan)).time(plan, self.step_clocks, model)
    }

    /// Brings the filters into whole halves of planes, each filter without gaps.
    unsafe fn prepare(
        &self,
        work: &mut Work<'_>,
        plan: &ConvPlan,
        problem: &Correlation,
    ) -> Result<Correlation> {
        let reader = plan.class.reader.in_runs_of(self.half_plane());
        // SAFETY: the caller's.
        let filters = unsafe { reader.ready_filters(work, problem.filters) }?;
        Ok(Correlation { filters, ..*problem })
    }

    unsafe fn launch(
        &self,
        work: &mut Work<'_>,
        plan: &ConvPlan,
        ready: Correlation,
    ) -> Result<()> {
        let (Correlation { windows, filters, .. }, channels) = (&ready, self.entry.tile[2]);
        let demand = self.demand(&plan.class, height(plan));
        let (dims, strides, sides) = filter_box(filters.shape[0] as u64);
        let dims = [filters.whole().cols() as u64, dims[0], dims[1], dims[2]];
        let strides =
            strides.map(|n| n * filters.strides()[0] * u64::from(filters.floats.float.bytes()));
        let box_dims = [channels, sides[0], sides[1], sides[2]];
        let spec =
            TensorMapSpec::new(self.element(), filters.address(), &dims, &strides, &box_dims);
        let args = HaloCorrelationArgs {
            images: self.map(work, &windows.images, channels, demand.cut.box_size())?,
            filters: work.tensor_map(&spec.swizzle(PIXEL_BYTES).l2_promotion(128))?,
            bands: demand.bands(plan, windows),
            planes: self.planes(&plan.class) as u32,
            half_planes: self.half_planes(&plan.class) as u32,
            unused: 0,
            reversed: (windows.dilation[0] < 0).into(),
            output: ready.kernel_output(false),
        };
        // SAFETY: the caller's, and the stages fit.
        unsafe { work.launch(&self.entry.kernel, self.launch_shape(plan, &demand), &args) }
    }
}
