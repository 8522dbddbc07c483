//! The activations that a product can end in, and their gradients.

use std::fmt;
use std::str::FromStr;

use ferrotile_kernels::gemm::fused::Function;

use super::gradient::AlignedGradient;
use super::pass::Pass;
use super::{OP, matrix_size};
use crate::ops::gemm::problem::Operand;
use crate::{Error, Result, Stream, View, ViewMut};

/// What [`Gemm::activation`](crate::ops::Gemm::activation) applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Activation {
    /// `relu`: `max(x, 0)`.
    Relu,
    /// `gelu`: `x` times the normal distribution function.
    Gelu,
    /// `gelu_tanh`: the same, with that function approximated by `tanh`.
    GeluTanh,
    /// `silu`: `x` times the logistic function.
    Silu,
    /// `swiglu`: `silu` of the first half of the columns, times the second half.
    SwiGlu,
}

impl Activation {
    /// Every activation.
    pub const ALL: &[Self] = &[Self::Relu, Self::Gelu, Self::GeluTanh, Self::Silu, Self::SwiGlu];

    /// The name that it is parsed from.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Relu => "relu",
            Self::Gelu => "gelu",
            Self::GeluTanh => "gelu_tanh",
            Self::Silu => "silu",
            Self::SwiGlu => "swiglu",
        }
    }

    /// The columns that it makes of `width`: half as many for SwiGLU, which refuses an odd number.
    pub fn output_width(self, width: usize) -> Result<usize> {
        match self {
            Self::SwiGlu if !width.is_multiple_of(2) => {
                let problem = format!("swiglu needs an even width to cut in two, not {width}");
                Err(Error::shape(OP, problem))
            }
            Self::SwiGlu => Ok(width / 2),
            Self::Relu | Self::Gelu | Self::GeluTanh | Self::Silu => Ok(width),
        }
    }

    /// Applies the activation to the matrix `before`, in a kernel of its own.
    pub fn apply(self, stream: &Stream, before: View<'_>, output: ViewMut<'_>) -> Result<()> {
        let [rows, width] = matrix_size(before.shape())?;
        let cols = self.output_width(width)?;
        if output.shape() != [rows, cols] {
            let given = output.shape();
            let problem =
                format!("{self} makes [{rows}, {cols}] of [{rows}, {width}], not {given:?}");
            return Err(Error::shape(OP, problem));
        }
        let pass = Pass {
            activation: Some(self),
            size: [rows as u32, cols as u32],
            before: Operand::of(OP, &before)?,
            beside: Operand::NONE,
            after: Operand::of(OP, &output.as_view())?,
            residual: Operand::NONE,
            is_backward: false,
        };
        let mut work = stream.work("activation")?;
        work.read(&before)?;
        work.write(&output)?;
        // SAFETY: the pass describes these views, and the one that it writes is exclusive.
        unsafe { pass.enqueue(&mut work) }
    }

    /// Writes the gradient of the matrix `before` the activation, which
    /// [`FusedGemm::run_keeping`](super::FusedGemm::run_keeping) kept, given that of the output.
    pub fn gradient(
        self,
        stream: &Stream,
        before: View<'_>,
        of_output: View<'_>,
        of_before: ViewMut<'_>,
    ) -> Result<()> {
        self.gradient_with_sums(stream, [before, of_output], of_before, None).map(drop)
    }

    /// [`Self::gradient`]. If the same pass can sum the columns of `of_before`, it writes the vector
    /// `sums` too, and returns true. Only for the PyTorch extension.
    #[doc(hidden)]
    pub fn gradient_with_sums(
        self,
        stream: &Stream,
        [before, of_output]: [View<'_>; 2],
        of_before: ViewMut<'_>,
        sums: Option<ViewMut<'_>>,
    ) -> Result<bool> {
        let [rows, width] = matrix_size(before.shape())?;
        let cols = self.output_width(width)?;
        if of_output.shape() != [rows, cols] || of_before.shape() != [rows, width] {
            let (output, input) = (of_output.shape(), of_before.shape());
            let problem = format!(
                "{self} makes [{rows}, {cols}] of [{rows}, {width}], \
                 but their gradients are {output:?} and {input:?}"
            );
            return Err(Error::shape(OP, problem));
        }
        if let Some(given) = sums.as_ref().map(ViewMut::shape).filter(|shape| *shape != [width]) {
            return Err(Error::shape(OP, format!("{width} columns have no sums of {given:?}")));
        }
        let pass = Pass {
            activation: Some(self),
            size: [rows as u32, cols as u32],
            before: Operand::of(OP, &before)?,
            beside: Operand::of(OP, &of_before.as_view())?,
            after: Operand::of(OP, &of_output)?,
            residual: Operand::NONE,
            is_backward: true,
        };
        let mut work = stream.work("activation_gradient")?;
        work.read(&before)?;
        work.read(&of_output)?;
        work.write(&of_before)?;
        let Some(aligned) = AlignedGradient::of(&pass, &work) else {
            // SAFETY: the pass describes these views, and the one that it writes is exclusive.
            return unsafe { pass.enqueue(&mut work) }.map(|()| false);
        };
        sums.as_ref().map(|sums| work.write(sums)).transpose()?;
        let row = sums.as_ref().map(|sums| Operand::of(OP, &sums.as_view())).transpose()?;
        // SAFETY: likewise, and so is `sums`.
        unsafe { aligned.enqueue(&mut work, row) }.map(|()| row.is_some())
    }
}

/// What the kernels apply to each element, or to each gate.
pub(in crate::ops::gemm) fn function(activation: Option<Activation>) -> Function {
    match activation {
        None => Function::Identity,
        Some(Activation::Relu) => Function::Relu,
        Some(Activation::Gelu) => Function::Gelu,
        Some(Activation::GeluTanh) => Function::GeluTanh,
        Some(Activation::Silu | Activation::SwiGlu) => Function::Silu,
    }
}

impl fmt::Display for Activation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Activation {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL.iter().copied().find(|activation| activation.name() == name).ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(|activation| activation.name()).collect();
            Error::argument(OP, format!("the activation `{name}` is none of {}", names.join(", ")))
        })
    }
}
