//! Plans a walk over several views of one shape, for kernels and for the CPU.

use std::array::from_fn;

use ferrotile_kernels::dtype::Float;
use ferrotile_kernels::strided::{Floats, Index, Strided};
use half::{bf16, f16};
use rayon::prelude::*;

use crate::{DType, Error, Global, LaunchShape, MAX_RANK, Result, View};

const THREADS: u64 = 256;
/// The elements that one task takes on the CPU: enough to outweigh handing it to a thread.
const CPU_TASK: u64 = 1 << 15;

/// `N` operands of one shape, padded to four axes. The last is the output.
#[derive(Clone, Copy)]
pub(crate) struct Walk<const N: usize> {
    pub shape: Index,
    pub operands: [Operand; N],
}

#[derive(Clone, Copy)]
pub(crate) struct Operand {
    pub place: Strided,
    pub dtype: DType,
}

impl<const N: usize> Walk<N> {
    /// Keeps the axes as the caller sees them.
    pub fn new(op: &'static str, views: [View<'_>; N]) -> Result<Self> {
        let shape = views[0].shape();
        if views.iter().any(|view| view.shape() != shape) {
            let shapes = views.each_ref().map(|view| format!("{:?}", view.shape())).join(", ");
            return Err(Error::shape(op, format!("the shapes {shapes} must all be the same")));
        }
        let padded = |values: &[usize], fill| {
            from_fn(|axis| match (axis + values.len()).checked_sub(MAX_RANK) {
                Some(own) => values[own] as u64,
                None => fill,
            })
        };
        let operands = views.each_ref().map(|view| {
            let (base, strides) = (Global::from_address(view.address()), padded(view.strides(), 0));
            Operand { place: Strided { base, strides }, dtype: view.dtype() }
        });
        Ok(Self { shape: padded(shape, 1), operands })
    }

    /// Orders the axes as the output lies in memory, and merges those that run into each other
    /// in every operand, so that rows are as long as they can be.
    pub fn simplified(self) -> Self {
        let mut order = [0, 1, 2, 3];
        order.sort_by_key(|&axis| self.operands[N - 1].place.strides[axis]);
        let mut walk = Self { shape: [1; MAX_RANK], ..self };
        walk.operands.iter_mut().for_each(|operand| operand.place.strides = [0; MAX_RANK]);
        let mut inner = MAX_RANK;
        for axis in order.into_iter().filter(|&axis| self.shape[axis] != 1) {
            let continues = |(old, new): (&Operand, &Operand)| {
                Some(old.place.strides[axis])
                    == new.place.strides[inner].checked_mul(walk.shape[inner])
            };
            if inner == MAX_RANK || !self.operands.iter().zip(&walk.operands).all(continues) {
                inner -= 1;
                for (old, new) in self.operands.iter().zip(&mut walk.operands) {
                    new.place.strides[inner] = old.place.strides[axis];
                }
            }
            walk.shape[inner] *= self.shape[axis];
        }
        walk
    }

    /// Whether every row starts an aligned run of `width` adjacent elements, in every operand.
    pub fn has_runs_of(&self, width: usize) -> bool {
        self.operands.iter().all(|Operand { place, dtype }| {
            let [outer @ .., column] = place.strides;
            column == 1
                && outer.iter().all(|stride| stride.is_multiple_of(width as u64))
                && place.base.address().is_multiple_of((width * dtype.size()) as u64)
        })
    }

    /// The columns that whole runs of `width` cover, and the rest. Either may be empty.
    pub fn split_runs(self, width: usize) -> (Self, Self) {
        let columns = self.shape[3];
        let covered = if self.has_runs_of(width) { columns - columns % width as u64 } else { 0 };
        let (mut runs, mut rest) = (self, self);
        (runs.shape[3], rest.shape[3]) = (covered, columns - covered);
        for operand in &mut rest.operands {
            operand.place.base = Global::from_address(operand.address([0, 0, 0, covered]));
        }
        (runs, rest)
    }

    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// A block as wide as a row, if it can be, where a thread takes `width` columns.
    pub fn default_block(&self, width: usize) -> [u32; 2] {
        let x = self.shape[3].div_ceil(width as u64).next_power_of_two().min(THREADS);
        [x as u32, (THREADS / x).min(self.shape[2].max(1)) as u32]
    }

    /// As many such blocks as cover the operands, or as the limits allow.
    pub fn launch_shape(&self, width: usize, [x, y]: [u32; 2]) -> LaunchShape {
        let [groups, matrices, rows, columns] = self.shape;
        let blocks = |extent: u64, each: u32, limit: u32| {
            extent.div_ceil(each.max(1).into()).clamp(1, limit.into()) as u32
        };
        let [most_x, most_y, most_z] = LaunchShape::MAX_GRID;
        let grid = [
            blocks(columns.div_ceil(width as u64), x, most_x),
            blocks(rows, y, most_y),
            blocks(groups * matrices, 1, most_z),
        ];
        LaunchShape::new(grid, [x, y, 1])
    }

    /// Whether there are at most three axes, and a thread for every `width` columns.
    pub fn is_covered_by(
        &self,
        LaunchShape { grid, block, .. }: LaunchShape,
        width: usize,
    ) -> bool {
        let threads = |axis: usize| u64::from(grid[axis]) * u64::from(block[axis]);
        let reach = [1, threads(2), threads(1), threads(0) * width as u64];
        self.shape.iter().zip(reach).all(|(&size, reach)| size <= reach)
    }

    /// Calls `visit`, on all cores, with the operands' addresses at the start of each piece of a
    /// row, and the length of the piece.
    pub fn for_each_piece(&self, visit: &(dyn Fn([u64; N], usize) + Sync)) {
        let [groups, matrices, rows, columns] = self.shape;
        let total = groups * matrices * rows * columns;
        let task = |task: u64| {
            let (mut next, end) = (task * CPU_TASK, total.min((task + 1) * CPU_TASK));
            while next < end {
                let (row, column) = (next / columns, next % columns);
                let at = [row / rows / matrices, row / rows % matrices, row % rows, column];
                let len = (columns - column).min(end - next);
                visit(self.operands.map(|operand| operand.address(at)), len as usize);
                next += len;
            }
        };
        match total.div_ceil(CPU_TASK) {
            ..=1 => task(0),
            tasks => (0..tasks).into_par_iter().for_each(task),
        }
    }
}

impl Operand {
    fn address(&self, at: Index) -> u64 {
        self.place.base.address() + self.place.offset(at) * self.dtype.size() as u64
    }

    /// The distance in bytes between neighbours in a row.
    pub fn step(&self) -> u64 {
        self.place.strides[3] * self.dtype.size() as u64
    }

    pub fn floats(&self, op: &'static str) -> Result<Floats> {
        Ok(Floats { place: self.place, float: self.dtype.float(op)? })
    }
}

/// # Safety
///
/// `address` must be that of a readable number of that type in host memory.
#[inline(always)]
pub(crate) unsafe fn load_on_host(float: Float, address: u64) -> f32 {
    // SAFETY: the caller vouches for the address.
    unsafe {
        match float {
            Float::F32 => *(address as *const f32),
            Float::Bf16 => (*(address as *const bf16)).to_f32(),
            Float::F16 => (*(address as *const f16)).to_f32(),
        }
    }
}

/// # Safety
///
/// `address` must be that of a writable number of that type in host memory.
#[inline(always)]
pub(crate) unsafe fn store_on_host(float: Float, address: u64, value: f32) {
    // SAFETY: the caller vouches for the address.
    unsafe {
        match float {
            Float::F32 => *(address as *mut f32) = value,
            Float::Bf16 => *(address as *mut bf16) = bf16::from_f32(value),
            Float::F16 => *(address as *mut f16) = f16::from_f32(value),
        }
    }
}
