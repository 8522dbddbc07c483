//! The parameter of a one-wave kernel.

use ferrotile_device::tma::{Tensor, TensorMap};

use super::BoxKind;
use crate::{Cluster, Divisor, GemmArgs, StandardEpilogue};

/// Each 64 bytes of a parameter cost a miss of 100 cycles when they are first read, so all that a
/// producer needs lies in the 64 after the maps.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Params {
    /// For A and for B, in the order of [`BoxKind`].
    operands: [[TensorMap; 3]; 2],
    pub(super) cluster: Cluster,
    /// The rows of A, and the columns of B.
    pub(super) rows: [u32; 2],
    pub(super) k: u32,
    /// The splits of k that are added up in workspace, and the steps of k in each.
    pub(super) parts: Divisor,
    pub(super) k_per_part: u32,
    pub(super) k_major: [u8; 2],
    /// 0 for an operand whose one matrix serves the whole batch.
    pub(super) is_batched: [u8; 2],
    /// 1 if the operands describe the transpose of the output.
    pub(super) swapped: u8,
    /// 1 if a block's sums are written as they are.
    pub(super) is_plain: u8,
    /// What `epilogue` would say, were it not further on.
    pub(super) has_epilogue: u8,
    pub(super) has_bias: u8,
    pub(super) c_bytes: u32,
    pub(super) epilogue: StandardEpilogue,
    /// Keeps the struct free of padding.
    unused: u64,
}

impl Params {
    #[inline(always)]
    pub(super) fn map(&self, is_b: bool, kind: BoxKind) -> Tensor<'_> {
        Tensor::new(self, &self.operands[usize::from(is_b)][kind as usize])
    }

    /// The output must be one that TMA could write, of f32 or of the operands' type.
    pub fn new(
        operands: [[TensorMap; 3]; 2],
        gemm: &GemmArgs,
        cluster: Cluster,
        swapped: bool,
    ) -> Self {
        let GemmArgs { a, b, shape, epilogue } = *gemm;
        let has_bias = !epilogue.bias.base.is_null();
        let has_epilogue = has_bias || epilogue.alpha != 1.0 || epilogue.relu != 0;
        Self {
            operands,
            cluster,
            rows: [shape.m, shape.n],
            k: shape.k,
            parts: Divisor::new(shape.splits),
            k_per_part: shape.k_per_split,
            k_major: gemm.k_major().map(u8::from),
            is_batched: [a, b].map(|operand| (operand.batch_stride != 0).into()),
            swapped: swapped.into(),
            is_plain: (!has_epilogue && cluster.splits.value == 1).into(),
            has_epilogue: has_epilogue.into(),
            has_bias: has_bias.into(),
            c_bytes: epilogue.c_type.bytes(),
            epilogue,
            unused: 0,
        }
    }
}
