//! The gradient of the weights.

use ferrotile_kernels::conv::persistent::PersistentGradient;
use ferrotile_kernels::gemm::{Arithmetic, Divisor};

use super::{Persistent, SCOPE, clusters, is_shared, maps, parts};
use crate::ops::conv::explicit::Table;
use crate::ops::conv::images::{Images, Windows};
use crate::ops::conv::plan::{Class, ConvPlan};
use crate::ops::conv::problem::GradientPart;
use crate::ops::dispatch::{Constant, Family, Model, Nanoseconds};
use crate::ops::gemm::{Operand, Output};
use crate::{DeviceInfo, Result, Work};

/// The nanoseconds that are set against these kernels for the launches that the bias then takes.
const BIAS_LAUNCHES: Constant = Constant::new(SCOPE, "bias launches", 3500.0);

impl<A> Persistent<A> {
    fn reads_planes(&self) -> bool {
        self.entry.arithmetic == Arithmetic::Tf32 || self.reads_parts()
    }

    /// Shares out k so that the blocks just fill the card once, twice or three times.
    fn gradient_plans(&self, plain: ConvPlan, card: &DeviceInfo) -> Vec<ConvPlan> {
        let plain = ConvPlan { sums_bias: false, copies_gradient: self.reads_planes(), ..plain };
        let mut plans = Vec::new();
        for plan in self.in_each_cluster(plain, card) {
            let groups = self.groups_and_steps(&plan).0;
            let splits = |rounds: usize| (rounds * clusters(&plan, card) / groups).max(1);
            plans.extend((1..=3).map(|n| self.trimmed(ConvPlan { splits: splits(n), ..plan })));
        }
        plans.dedup_by_key(|plan| (plan.cluster, plan.splits));
        plans
    }

    fn gradient_time(&self, plan: &ConvPlan, model: &Model<'_>) -> Nanoseconds {
        self.time(plan, model) + f64::from(model.get(BIAS_LAUNCHES))
    }

    /// `plan` with no more splits than leave none empty.
    fn trimmed(&self, plan: ConvPlan) -> ConvPlan {
        let steps = self.groups_and_steps(&plan).1;
        ConvPlan { splits: steps.div_ceil(steps.div_ceil(plan.splits)), ..plan }
    }

    /// The last group of images may be smaller, and add to fewer of the parts.
    fn of_group(&self, plan: &ConvPlan, part: &GradientPart) -> ConvPlan {
        let class = Class { batch: part.problem.windows.images.shape[0], ..plan.class };
        self.trimmed(ConvPlan { class, ..*plan })
    }

    /// The arguments for `part`, whose operands TMA reads as `windows` and `gradient`.
    fn gradient_args(
        &self,
        work: &Work<'_>,
        plan: &ConvPlan,
        part: &GradientPart,
        (windows, gradient): (&Windows, &Images),
    ) -> Result<PersistentGradient> {
        let (k, in_planes) = (self.entry.tile[2], self.reads_planes());
        let (windows, rows) =
            (maps::forwards(windows), if in_planes { self.box_rows(plan, 1) } else { k });
        let element = maps::element(self.entry.arithmetic);
        let operands = [
            maps::windows(work, element, &windows, k)?,
            maps::tiled(work, element, gradient, [rows, 1, 1])?,
        ];
        let unused = Output::plain(Operand::NONE, [0; 2]).epilogue();
        let patches = windows.padded(self.channels(&plan.class));
        Ok(PersistentGradient {
            product: self.product(plan, (operands, [false, in_planes]), (unused, None)),
            patches: patches.patches(),
            partials: part.partials,
            is_shared: is_shared(plan),
            image_pixels: Divisor::new(gradient.channels() as u32),
            taps_across: windows.taps[1] as u32,
            accumulate: part.accumulate.into(),
        })
    }

    /// `gradient` with its images along y, planes along x and pixels as channels, in whole stages.
    /// Where its own planes are not so, a copy joins those of all its images.
    unsafe fn planes(
        &self,
        work: &mut Work<'_>,
        class: &Class,
        gradient: Images,
    ) -> Result<Images> {
        let windows = gradient.permuted([3, 0, 1, 2]).whole();
        if self.reads_parts() {
            // SAFETY: the caller's.
            let table = unsafe { parts::write(work, &windows) }?;
            return Ok(Images::dense(
                table.address,
                table.float,
                [1, 1, windows.rows(), table.cols],
            ));
        }
        let (stage, storage) = (self.entry.tile[2] as usize, class.reader.storage);
        let own = gradient.each_flattened().map(|flat| flat.permuted([1, 0, 3, 2]));
        if let Some(own) = own.filter(|own| class.reader.in_runs_of(stage).reads(own)) {
            return Ok(own);
        }
        let [rows, cols] = [windows.rows(), windows.cols().next_multiple_of(stage)];
        let table = Table::new(work, storage, [rows, cols])?;
        // SAFETY: the caller has declared the gradient, and a stage is a multiple of four.
        unsafe { table.fill(work, &windows, &(0..rows), None)? };
        Ok(Images::dense(table.address, storage, [1, 1, rows, cols]))
    }
}

impl Family<GradientPart> for Persistent<PersistentGradient> {
    /// The part, and its gradient as B's map has it.
    type Prepared = (GradientPart, Images);

    fn plans(&self, plain: ConvPlan, card: &DeviceInfo) -> Vec<ConvPlan> {
        self.gradient_plans(plain, card)
    }

    fn cost(&self, plan: &ConvPlan, model: &Model<'_>) -> Nanoseconds {
        self.gradient_time(plan, model)
    }

    unsafe fn prepare(
        &self,
        work: &mut Work<'_>,
        plan: &ConvPlan,
        part: &GradientPart,
    ) -> Result<Self::Prepared> {
        let gradient = part.problem.gradient;
        match self.reads_planes() {
            // SAFETY: the caller's.
            true => Ok((*part, unsafe { self.planes(work, &plan.class, gradient) }?)),
            false => Ok((*part, gradient.flattened().unwrap_or(gradient))),
        }
    }

    unsafe fn launch(
        &self,
        work: &mut Work<'_>,
        plan: &ConvPlan,
        (part, gradient): Self::Prepared,
    ) -> Result<()> {
        let (plan, windows) = (&self.of_group(plan, &part), &part.problem.windows);
        let args = self.gradient_args(work, plan, &part, (windows, &gradient))?;
        // SAFETY: the caller's.
        unsafe { work.launch(&self.entry.kernel, self.launch_shape(plan, work.info()), &args) }
    }
}
