//! What all measurements share: a stream, pools of operands, and the rival.

use ferrotile::{DType, Precision, Result, Stream};

use crate::answer::SAMPLE_ROWS;
use crate::contest::Contest;
use crate::cublas::Cublas;
use crate::operands::Operands;
use crate::pool::Pool;
use crate::spacer::Spacer;
use crate::timing::{MOST_SETS, SETS, sets_in_use};
use crate::{Effort, Shape};

/// The rows of the output that are checked for each of a product's many plans.
const PLAN_SAMPLE_ROWS: usize = 6;

/// Measures work on one stream.
pub struct Bench<'s> {
    pub(crate) stream: &'s Stream,
    pub(crate) effort: Effort,
    cublas: Option<Cublas<'s>>,
    spacer: Option<Spacer<'s>>,
    pools: [Option<Pool>; 2],
}

impl<'s> Bench<'s> {
    /// A bench without a rival.
    pub fn new(stream: &'s Stream, effort: Effort) -> Self {
        Self { stream, effort, cublas: None, spacer: None, pools: [None, None] }
    }

    /// Makes cuBLAS the rival, and returns its version. It is looked for in `FERROTILE_CUBLAS_DIR`
    /// if that is set, and otherwise on the loader's path, in CUDA toolkits and in Python's wheels.
    pub fn load_cublas(&mut self) -> Result<String> {
        Ok(self.cublas.insert(Cublas::load(self.stream)?).version())
    }

    /// Makes sure that the pools of left and right operands have that many values of that type.
    pub(crate) fn fill_pools(&mut self, dtype: DType, lens: [usize; 2]) -> Result<()> {
        for (side, (slot, len)) in self.pools.iter_mut().zip(lens).enumerate() {
            if slot.as_ref().is_none_or(|pool| pool.dtype() != dtype || pool.len() < len) {
                // The old pool goes first, so that both need not fit at once.
                *slot = None;
                *slot = Some(Pool::new(self.stream, dtype, side, len)?);
            }
        }
        Ok(())
    }

    /// Runs `work`, in which the left operands of an f32 product of that shape are `scale` times
    /// the usual ones.
    pub(crate) fn with_scaled_pool<R>(
        &mut self,
        shape: Shape,
        scale: f32,
        work: impl FnOnce(&mut Self) -> Result<R>,
    ) -> Result<R> {
        let [len, _] = Operands::pool_lens(shape, MOST_SETS);
        let usual = self.pools[0].replace(Pool::scaled(self.stream, len, scale)?);
        let result = work(self);
        self.pools[0] = usual;
        result
    }

    pub(crate) fn pools(&self) -> [&Pool; 2] {
        self.pools.each_ref().map(|pool| pool.as_ref().expect("the pools are filled first"))
    }

    pub(crate) fn make_spacer(&mut self) -> Result<()> {
        if self.spacer.is_none() {
            self.spacer = Some(Spacer::new(self.stream)?);
        }
        Ok(())
    }

    pub(crate) fn spacer(&self) -> &Spacer<'s> {
        self.spacer.as_ref().expect("the spacer is made first")
    }

    /// A contest of products that run back to back.
    pub(crate) fn contest(&mut self, shape: Shape, precision: Precision) -> Result<Contest<'_>> {
        self.new_contest(shape, precision, false, SAMPLE_ROWS)
    }

    /// A contest of products that are each followed by the spacer.
    pub(crate) fn contest_in_use(
        &mut self,
        shape: Shape,
        precision: Precision,
    ) -> Result<Contest<'_>> {
        self.new_contest(shape, precision, true, SAMPLE_ROWS)
    }

    /// The same, with a quicker check.
    pub(crate) fn contest_of_plans(
        &mut self,
        shape: Shape,
        precision: Precision,
    ) -> Result<Contest<'_>> {
        self.new_contest(shape, precision, true, PLAN_SAMPLE_ROWS)
    }

    fn new_contest(
        &mut self,
        shape: Shape,
        precision: Precision,
        in_use: bool,
        sample_rows: usize,
    ) -> Result<Contest<'_>> {
        let ([a_len, b_len, _], dtype) = (shape.elements(), precision.storage());
        let sets = if in_use { sets_in_use((a_len + b_len) * dtype.size()) } else { SETS };
        self.fill_pools(dtype, Operands::pool_lens(shape, sets))?;
        if in_use {
            self.make_spacer()?;
        }
        Ok(Contest {
            operands: Operands::new(self.stream, self.pools(), shape, sets, sample_rows)?,
            shape,
            precision,
            effort: self.effort,
            cublas: self.cublas.as_ref(),
            spacer: self.spacer.as_ref().filter(|_| in_use),
        })
    }
}
