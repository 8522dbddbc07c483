//! The persistent kernel with an activation and a residual, for 16-bit results that TMA can write.

use ferrotile_device::mma::{Bf16, F16};
use ferrotile_device::tma::{Tensor, TensorMap};
use ferrotile_tile::store::Backlog;
use ferrotile_tile::{
    Cluster, Epilogue, Float, Load, MainLoop, Matrix, Params, Persistent, Product,
    StandardEpilogue, Tile, Tiling, WarpTile, persistent,
};

use super::Function;

/// The columns of the output in a tile of [`Gated`]. It has twice as many columns of sums.
pub const GATED_COLS: u32 = 128;
const HALF_SUMS: usize = GATED_COLS as usize / 2;

/// The parameter of `function(alpha * a * b + bias) + residual`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Fused {
    /// Where the function's argument goes, if it `keeps` that; and in [`Gated`], the value.
    pub kept: [TensorMap; 2],
    /// The product, whose epilogue has only alpha and a row of bias.
    pub product: Product,
    /// In [`Gated`], the bias of the value. The product has that of the gate.
    pub value_bias: Matrix,
    /// Of the output's type, with aligned rows; or [`Matrix::NONE`].
    pub residual: Matrix,
    /// The activation.
    pub function: Function,
    /// 1 to write `kept`, else 0.
    pub keeps: u32,
    /// Keeps the struct free of padding.
    pub unused: u64,
}

impl Fused {
    /// Spelling out what the host has checked leaves the other paths out of the code.
    #[inline(always)]
    fn standard(&self, alpha: f32, bias: Matrix) -> StandardEpilogue {
        let given = self.product.gemm.epilogue;
        let c_type = if given.c_type == Float::Bf16 { Float::Bf16 } else { Float::F16 };
        let bias = Matrix { row_stride: 0, ..bias };
        StandardEpilogue { alpha, bias, c_type, gate: Matrix::NONE, beta: 0.0, relu: 0, ..given }
    }

    /// Applies alpha and `bias`.
    #[inline(always)]
    fn begin<const R: usize>(&self, results: &mut WarpTile<R>, bias: Matrix) {
        self.standard(self.product.gemm.epilogue.alpha, bias).apply(results);
    }

    /// Writes half a tile to `kept[index]`, if that is wanted. It fills the warp's buffer, so some
    /// arithmetic should follow while that drains.
    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    fn keep(&self, half: &WarpTile<HALF_SUMS>, index: usize) {
        if self.keeps != 0 {
            let (kept, bare) =
                (Tensor::new(self, &self.kept[index]), self.standard(1.0, Matrix::NONE));
            half.part::<HALF_SUMS>(0).store_by_tma(kept, &bare, false);
        }
    }

    /// Adds the residual, and writes the output.
    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    fn end<const R: usize>(&self, mut results: WarpTile<R>, may_hold: bool) -> Backlog {
        let bare = self.standard(1.0, Matrix::NONE);
        if !self.residual.base.is_null() {
            results.combine_aligned(&self.residual, bare.c_type, |x, residual| x + residual);
        }
        results.store_by_tma(Tensor::new(self, &self.product.c), &bare, may_hold)
    }
}

impl Params for Fused {
    #[inline(always)]
    fn product(&self) -> &Product {
        &self.product
    }

    #[inline(always)]
    fn store<const R: usize>(&self, mut results: WarpTile<R>, may_hold: bool) -> Backlog {
        self.begin(&mut results, self.product.gemm.epilogue.bias);
        for index in 0..R / HALF_SUMS {
            let (mut half, cols) = (results.columns(index as u32 * GATED_COLS), HALF_SUMS / 2);
            self.keep(&half, 0);
            self.function.apply(&mut half);
            results.sums.update(|[i, j], x| match j / cols == index {
                true => half.sums[[i, j % cols]],
                false => x,
            });
        }
        self.end(results, may_hold)
    }
}

/// The parameter of SwiGLU. B is a batch of two matrices, the gate's and the value's. A stage has
/// the same columns of both side by side, so that each thread sums a gate and its own value.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct Gated(pub Fused);

impl Params for Gated {
    #[inline(always)]
    fn product(&self) -> &Product {
        &self.0.product
    }

    #[inline(always)]
    fn schedule(&self, tiling: Tiling, cluster: Cluster) -> impl Iterator<Item = Tile> {
        cluster.tiles(&self.product().gemm.shape, self.product().groups, [tiling.m, GATED_COLS])
    }

    #[inline(always)]
    fn load<L: MainLoop>(
        &self,
        tiling: Tiling,
        cluster: Cluster,
        tile: &Tile,
    ) -> (impl Load, impl Load) {
        // To the value's load, the gate's rows of the stage look like more of A's.
        let gate = Tiling::new(tiling.m, GATED_COLS);
        let value = Tiling::new(tiling.m + GATED_COLS, GATED_COLS);
        let b = (
            self.load_operand::<L>(1, gate, cluster, &Tile { batch: 0, ..*tile }),
            self.load_operand::<L>(1, value, cluster, &Tile { batch: 1, ..*tile }),
        );
        (self.load_operand::<L>(0, tiling, cluster, tile), b)
    }

    #[inline(always)]
    fn store<const R: usize>(&self, results: WarpTile<R>, _: bool) -> Backlog {
        let mut gate = results.part::<HALF_SUMS>(0);
        let mut value = results.part::<HALF_SUMS>(GATED_COLS);
        self.0.begin(&mut gate, self.product().gemm.epilogue.bias);
        self.0.begin(&mut value, self.0.value_bias);
        self.0.keep(&gate, 0);
        Function::Silu.apply(&mut gate);
        self.0.keep(&value, 1);
        gate.sums.update(|index, gate| gate * value.sums[index]);
        self.0.end(gate, false)
    }
}

/// The kernels that are laid out like one plain kernel, and so can take its plans.
pub struct Twins {
    /// The name of the plain kernel.
    pub of: &'static str,
    /// For every activation but SwiGLU.
    pub fused: Persistent<Fused>,
    /// For SwiGLU.
    pub gated: Persistent<Gated>,
}

macro_rules! twins {
    ($of:literal, $main:ident, $m:literal x $n:literal $($tiling:tt)*) => {
        Twins {
            of: $of,
            fused: persistent!(
                concat!("fused_", stringify!($main), "_", $m, "x", $n),
                $main, Fused, $m x $n $($tiling)*
            ),
            gated: persistent!(
                concat!("gated_", stringify!($main), "_", $m, "x", $n),
                $main, Gated, $m x $n $($tiling)*
            ),
        }
    };
}

/// The largest tile has the best main loop, and ping-pong hides the epilogue behind it.
pub static KERNELS: [Twins; 4] = [
    twins!("hopper-128x256", Bf16, 128 x 256),
    twins!("hopper-128x256", F16, 128 x 256),
    twins!("hopper-64x256-pingpong", Bf16, 64 x 256, pingpong: true),
    twins!("hopper-64x256-pingpong", F16, 64 x 256, pingpong: true),
];
