//! Matrix addition.

use ferrotile_kernels::add::{ADD, ADD_VECTORS, AddArgs, VECTOR, VECTORS};
use ferrotile_kernels::dtype::Float;

use crate::tensor::{Walk, load_on_host, store_on_host};
use crate::{LaunchShape, Result, Stream, View, ViewMut, Work};

const OP: &str = "add";

/// `sum = a + b`, for floating-point views of one shape with any strides. The addition is in f32.
///
/// ```
/// # use ferrotile::{DType, Device, Tensor, ops};
/// let stream = Device::auto().stream()?;
/// let a = Tensor::from_slice(&stream, &[2, 2], &[1.0f32, 2.0, 3.0, 4.0])?;
/// let mut sum = Tensor::zeros(&stream, &[2, 2], DType::F32)?;
/// ops::add(&stream, a.view(), a.view().t(), sum.view_mut())?;
/// assert_eq!(sum.to_vec::<f32>(&stream)?, [2.0, 5.0, 5.0, 8.0]);
/// # Ok::<(), ferrotile::Error>(())
/// ```
pub fn add(stream: &Stream, a: View<'_>, b: View<'_>, sum: ViewMut<'_>) -> Result<()> {
    Add::new().run(stream, a, b, sum)
}

/// [`add`] with a grid or a block of your own.
///
/// With either set, each thread takes one element at a time, with x along the columns and y along
/// the rows. Every legal choice gives the same result. `cpu` checks the choice, then ignores it.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Add {
    grid: Option<[u32; 2]>,
    block: Option<[u32; 2]>,
}

impl Add {
    /// Leaves the launch to the library.
    pub fn new() -> Self {
        Self::default()
    }

    /// Launches `x` by `y` blocks. By default there are enough to cover the matrix.
    pub fn grid(self, x: u32, y: u32) -> Self {
        Self { grid: Some([x, y]), ..self }
    }

    /// Gives each block `x` by `y` threads.
    pub fn block(self, x: u32, y: u32) -> Self {
        Self { block: Some([x, y]), ..self }
    }

    /// Enqueues `sum = a + b`.
    pub fn run(&self, stream: &Stream, a: View<'_>, b: View<'_>, sum: ViewMut<'_>) -> Result<()> {
        let walk = Walk::new(OP, [a, b, sum.as_view()])?;
        let args = arguments(&walk)?;
        let chosen = self.chosen_shape(&walk)?;
        let mut work = stream.work(OP)?;
        work.read(&a)?;
        work.read(&b)?;
        work.write(&sum)?;
        let bytes: usize = walk.operands.iter().map(|operand| operand.dtype.size()).sum();
        work.note_cost(sum.len() as u64, sum.len() as u64 * bytes as u64);
        // SAFETY: each way touches exactly the elements of the three views, which are declared,
        // and writes each element of the exclusive output once.
        unsafe {
            match chosen {
                _ if walk.is_empty() => Ok(()),
                _ if work.is_cpu() => add_on_cpu(&walk.simplified()),
                Some(shape) => work.launch(&ADD, shape, &args),
                None => add_in_vectors(&mut work, walk.simplified()),
            }
        }
    }

    fn chosen_shape(&self, walk: &Walk<3>) -> Result<Option<LaunchShape>> {
        if self.grid.is_none() && self.block.is_none() {
            return Ok(None);
        }
        let mut shape = walk.launch_shape(1, self.block.unwrap_or_else(|| walk.default_block(1)));
        if let Some(grid) = self.grid {
            shape.grid[..2].copy_from_slice(&grid);
        }
        shape.check_sizes(&ADD.info)?;
        Ok(Some(shape))
    }
}

fn arguments(&Walk { shape, operands: [a, b, sum] }: &Walk<3>) -> Result<AddArgs> {
    Ok(AddArgs { shape, a: a.floats(OP)?, b: b.floats(OP)?, sum: sum.floats(OP)? })
}

/// Uses wide accesses where the operands allow them, and narrow ones for what is left.
///
/// # Safety
///
/// The operands must be declared to `work`, and the output must overlap nothing.
unsafe fn add_in_vectors(work: &mut Work<'_>, walk: Walk<3>) -> Result<()> {
    let (runs, mut rest) = walk.split_runs(VECTOR);
    let width = VECTOR * VECTORS;
    let shape = runs.launch_shape(width, runs.default_block(width));
    if !runs.is_empty() && runs.is_covered_by(shape, width) {
        // SAFETY: the runs lie within the operands, and the grid covers them.
        unsafe { work.launch(&ADD_VECTORS, shape, &arguments(&runs)?) }?;
    } else {
        rest = walk;
    }
    if rest.is_empty() {
        return Ok(());
    }
    // SAFETY: the rest lies within the operands.
    unsafe { work.launch(&ADD, rest.launch_shape(1, rest.default_block(1)), &arguments(&rest)?) }
}

/// # Safety
///
/// The operands must be in host memory, and the output must overlap nothing.
unsafe fn add_on_cpu(walk: &Walk<3>) -> Result<()> {
    let AddArgs { a, b, sum, .. } = arguments(walk)?;
    let (types, steps) = ([a.float, b.float, sum.float], walk.operands.map(|o| o.step()));
    #[inline(always)]
    unsafe fn piece(types: [Float; 3], steps: [u64; 3], [a, b, sum]: [u64; 3], len: usize) {
        for i in 0..len as u64 {
            // SAFETY: these are elements of the operands, and no other task has this output.
            unsafe {
                let a = load_on_host(types[0], a + i * steps[0]);
                let b = load_on_host(types[1], b + i * steps[1]);
                store_on_host(types[2], sum + i * steps[2], a + b);
            }
        }
    }
    // SAFETY: the walk gives pieces of the operands.
    walk.for_each_piece(&|starts, len| unsafe {
        // Constants let the compiler vectorise the common case.
        match (types, steps) {
            ([Float::F32, Float::F32, Float::F32], [4, 4, 4]) => {
                piece([Float::F32; 3], [4; 3], starts, len);
            }
            _ => piece(types, steps, starts, len),
        }
    });
    Ok(())
}
