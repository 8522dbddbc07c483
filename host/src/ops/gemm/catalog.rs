//! The matmul kernels that the library has, read from their declarations.

use std::fmt;

use ferrotile_kernels::gemm::{Arithmetic, GemmKernel, hopper, ladder, mma, simt};

use super::{GemmError, Precision};
use crate::{KernelInfo, Result};

/// Every compiled kernel, the ladder first.
pub(super) fn compiled() -> impl Iterator<Item = &'static GemmKernel> + Clone {
    [ladder::KERNELS, simt::KERNELS, mma::KERNELS, hopper::KERNELS].into_iter().flatten()
}

/// The precision that a kernel computes in by itself.
pub(super) fn native_precision(kernel: &GemmKernel) -> Precision {
    match kernel.arithmetic {
        Arithmetic::F32 => Precision::F32,
        Arithmetic::Split => Precision::F32Split,
        Arithmetic::Tf32 => Precision::Tf32,
        Arithmetic::Bf16 => Precision::Bf16,
        Arithmetic::F16 => Precision::F16,
    }
}

/// A matmul kernel in one precision, which [`Gemm::kernel`](super::Gemm::kernel) selects by name.
///
/// An `f32` kernel also serves any other precision, on operands that are rounded first.
#[derive(Clone, Copy)]
pub struct MatmulKernel(pub(super) &'static GemmKernel);

impl MatmulKernel {
    /// Each name in each precision that it was compiled for, the ladder first.
    pub fn all() -> Vec<Self> {
        let mut all: Vec<Self> = Vec::new();
        for kernel in compiled().map(Self) {
            if !all.contains(&kernel) {
                all.push(kernel);
            }
        }
        all
    }

    /// The kernel of this name that computes in `precision`.
    pub fn find(name: &str, precision: Precision) -> Result<Self> {
        let named = compiled().map(Self).filter(|kernel| kernel.name() == name);
        let native = |precision| named.clone().find(|kernel| kernel.precision() == precision);
        if let Some(kernel) = native(precision).or_else(|| native(Precision::F32)) {
            return Ok(kernel);
        }
        let Some(kernel) = named.clone().next().map(|kernel| kernel.name()) else {
            return Err(GemmError::UnknownKernel(name.into()).into());
        };
        let offered = Precision::ALL.iter().copied().filter(|&p| native(p).is_some()).collect();
        Err(GemmError::WrongPrecision { kernel, precision, offered }.into())
    }

    /// Its name.
    pub fn name(&self) -> &'static str {
        self.0.name
    }

    /// What it computes in.
    pub fn precision(&self) -> Precision {
        native_precision(self.0)
    }

    /// The rows, columns and steps of k that a block handles at a time.
    pub fn tile(&self) -> [u32; 3] {
        self.0.tile
    }

    /// Its launch bounds, for [`DeviceInfo::can_run`](crate::DeviceInfo::can_run) and
    /// [`Device::resources`](crate::Device::resources).
    pub fn info(&self) -> &'static KernelInfo {
        self.0.info()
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
