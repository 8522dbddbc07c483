//! One matmul kernel, as the host sees it.

use std::fmt;
use std::panic::RefUnwindSafe;

use ferrotile_kernels::dtype::Float;
use ferrotile_kernels::gemm::{Major, Operands};

use super::Precision;
use super::problem::Problem;
use crate::KernelInfo;
use crate::ops::dispatch::{AnyFamily, Constant};

/// The constants that the cost model has for each kernel.
#[derive(Clone, Copy)]
pub(super) struct Speed {
    /// FLOPs a nanosecond that one SM sustains when it is full of these blocks.
    pub sm_rate: f32,
    /// Nanoseconds for one tile of k when a block has its SM to itself.
    pub step_ns: f32,
    /// Nanoseconds that a block spends outside its main loop.
    pub fixed_ns: f32,
}

impl Speed {
    /// For a kernel that has not been measured: a little below Hopper's peak in `precision`.
    pub fn guess(precision: Precision) -> Self {
        let sm_rate = match precision {
            Precision::F32 => 350.0,
            Precision::F32Split => 2000.0,
            Precision::Tf32 => 3000.0,
            Precision::Bf16 | Precision::F16 => 6000.0,
        };
        Self { sm_rate, step_ns: 200.0, fixed_ns: 600.0 }
    }
}

/// What a kernel says of itself, with the family that runs it.
pub(super) struct Declared {
    pub name: &'static str,
    /// The rows, columns and steps of k that a block handles at a time.
    pub tile: [u32; 3],
    /// The precision that it computes in by itself.
    pub precision: Precision,
    pub operands: Operands,
    pub info: &'static KernelInfo,
    /// First guesses at its constants; `None` for a kernel that runs only when named.
    pub speed: Option<Speed>,
    /// The scope of those constants.
    pub scope: String,
    pub family: Box<dyn AnyFamily<Problem>>,
}

/// Nothing in it changes once it is made.
impl RefUnwindSafe for Declared {}

impl Declared {
    /// A constant of the cost model that is fitted for this kernel alone.
    pub fn constant(&'static self, name: &'static str, guess: f32) -> Constant {
        Constant::new(&self.scope, name, guess)
    }

    /// The type of operand that it takes.
    pub fn operand_type(&self) -> Float {
        match self.precision {
            Precision::F32 | Precision::F32Split | Precision::Tf32 => Float::F32,
            Precision::Bf16 => Float::Bf16,
            Precision::F16 => Float::F16,
        }
    }

    /// The contiguous axis that it needs in A (0) or B (1), if it needs one.
    pub fn required_axis(&self, operand: usize) -> Option<Major> {
        match self.operands {
            Operands::Strided => None,
            Operands::Aligned { a, b } => Some([a, b][operand]),
        }
    }
}

/// A matmul kernel in one precision, which [`Gemm::kernel`](super::Gemm::kernel) selects by name.
///
/// An `f32` kernel also serves any other precision, on operands that are rounded first.
#[derive(Clone, Copy)]
pub struct MatmulKernel(pub(super) &'static Declared);

impl MatmulKernel {
    /// Its name.
    pub fn name(&self) -> &'static str {
        self.0.name
    }

    /// What it computes in.
    pub fn precision(&self) -> Precision {
        self.0.precision
    }

    /// The rows, columns and steps of k that a block handles at a time.
    pub fn tile(&self) -> [u32; 3] {
        self.0.tile
    }

    /// Its launch bounds, for [`DeviceInfo::can_run`](crate::DeviceInfo::can_run) and
    /// [`Device::resources`](crate::Device::resources).
    pub fn info(&self) -> &'static KernelInfo {
        self.0.info
    }
}

impl PartialEq for MatmulKernel {
    fn eq(&self, other: &Self) -> bool {
        (self.name(), self.precision()) == (other.name(), other.precision())
    }
}

impl Eq for MatmulKernel {}

impl fmt::Debug for MatmulKernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in {}", self.name(), self.precision())
    }
}
