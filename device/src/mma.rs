//! Tensor-core products by one warp, and the moves that feed them. Every lane makes each call.
//!
//! A *fragment* is a lane's share of a small matrix. With `g = lane / 4` and `t = lane % 4`:
//!
//! | Fragment | Register `i` holds |
//! | --- | --- |
//! | A, 16 rows by 32 bytes | row `g + 8 * (i % 2)`, word `t + 4 * (i / 2)` |
//! | B, 32 bytes by 8 columns | column `g`, word `t + 4 * i` |
//! | Sums, 16 by 8 | row `g + 8 * (i / 2)`, column `2 * t + i % 2` |

use crate::Shared;

/// The number formats that tensor cores multiply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// 8 bits of exponent and 7 of fraction.
    Bf16,
    /// 5 bits of exponent and 10 of fraction.
    F16,
    /// An f32 whose low 13 bits are ignored.
    Tf32,
    /// 4 bits of exponent and 3 of fraction, up to 448, with no infinity. Only for `wgmma`.
    E4m3,
    /// 5 bits of exponent and 2 of fraction, up to 57,344. Only for `wgmma`.
    E5m2,
}

impl Format {
    /// The bytes of one element.
    pub const fn bytes(self) -> u32 {
        match self {
            Self::E4m3 | Self::E5m2 => 1,
            Self::Bf16 | Self::F16 => 2,
            Self::Tf32 => 4,
        }
    }

    #[cfg(all(not(target_arch = "nvptx64"), feature = "sim"))]
    pub(crate) fn model(self) -> ferrotile_sim::isa::Format {
        use ferrotile_sim::isa::Format as Model;
        match self {
            Self::Bf16 => Model::Bf16,
            Self::F16 => Model::F16,
            Self::Tf32 => Model::Tf32,
            Self::E4m3 => Model::E4m3,
            Self::E5m2 => Model::E5m2,
        }
    }
}

/// A [`Format`] as a type, for kernels that are generic over it.
pub trait Operand {
    /// The format that this type stands for.
    const FORMAT: Format;
}

macro_rules! operands {
    ($($name:ident),*) => {$(
        #[doc = concat!("[`Format::", stringify!($name), "`] as a type.")]
        pub enum $name {}

        impl Operand for $name {
            const FORMAT: Format = Format::$name;
        }
    )*};
}
operands!(Bf16, F16, Tf32, E4m3, E5m2);

/// `sums += a * b`, over 16 steps of k, or 8 in tf32. Ampere and later.
#[inline(always)]
#[track_caller]
pub fn multiply_add<T: Operand>(sums: &mut [f32; 4], a: [u32; 4], b: [u32; 2]) {
    const { assert!(T::FORMAT.bytes() > 1, "only wgmma takes 8-bit operands") };
    #[cfg(target_arch = "nvptx64")]
    macro_rules! mma {
        ($shape:literal, $types:literal) => {
            core::arch::asm!(
                concat!("mma.sync.aligned.", $shape, ".row.col.f32.", $types, ".f32 ",
                    "{{{0}, {1}, {2}, {3}}}, {{{4}, {5}, {6}, {7}}}, {{{8}, {9}}}, ",
                    "{{{0}, {1}, {2}, {3}}};"),
                inout(reg32) sums[0], inout(reg32) sums[1], inout(reg32) sums[2],
                inout(reg32) sums[3], in(reg32) a[0], in(reg32) a[1], in(reg32) a[2],
                in(reg32) a[3], in(reg32) b[0], in(reg32) b[1], options(nomem, nostack),
            )
        };
    }
    instruction! {
        "mma.sync" needs Sm80,
        gpu: match T::FORMAT {
            Format::Bf16 => mma!("m16n8k16", "bf16.bf16"),
            Format::F16 => mma!("m16n8k16", "f16.f16"),
            Format::Tf32 => mma!("m16n8k8", "tf32.tf32"),
            Format::E4m3 | Format::E5m2 => unreachable!(),
        },
        sim: isa::mma(T::FORMAT.model(), sums, a, b),
    }
}

/// `ldmatrix`: loads four matrices of 8 rows by 16 bytes. Lane `l` names row `l % 8` of matrix
/// `l / 8`, and receives word `t` of row `g` of each. `TRANSPOSE` swaps each matrix's rows and
/// 16-bit columns on the way.
#[inline(always)]
#[track_caller]
pub fn load_matrices<const TRANSPOSE: bool>(row: Shared<[u32; 4]>) -> [u32; 4] {
    #[cfg(target_arch = "nvptx64")]
    macro_rules! ldmatrix {
        ($transpose:literal) => {{
            let mut w = [0; 4];
            core::arch::asm!(
                concat!("ldmatrix.sync.aligned.m8n8.x4", $transpose,
                    ".shared.b16 {{{}, {}, {}, {}}}, [{}];"),
                out(reg32) w[0], out(reg32) w[1], out(reg32) w[2], out(reg32) w[3],
                in(reg32) row.address(), options(readonly, nostack),
            );
            w
        }};
    }
    instruction! {
        gpu: if TRANSPOSE { ldmatrix!(".trans") } else { ldmatrix!("") },
        sim: isa::load_matrices(row.address(), TRANSPOSE),
    }
}

#[cfg(target_arch = "nvptx64")]
macro_rules! stmatrix {
    ($modifier:literal, $row:ident, $words:ident) => {
        asm!(
            concat!("stmatrix.sync.aligned.m8n8.x4", $modifier, ".shared.b16 [{}], {{{}, {}, {}, {}}};"),
            in(reg32) $row.address(), in(reg32) $words[0], in(reg32) $words[1], in(reg32) $words[2],
            in(reg32) $words[3], options(nostack),
        )
    };
}

/// `stmatrix`: the inverse of [`load_matrices`], without the transpose. Hopper and later.
#[inline(always)]
#[track_caller]
pub fn store_matrices(row: Shared<[u32; 4]>, words: [u32; 4]) {
    instruction! {
        "stmatrix" needs Sm90a,
        gpu: stmatrix!("", row, words),
        sim: isa::store_matrices(row.address(), words),
    }
}

/// [`store_matrices`], with each matrix transposed.
#[inline(always)]
#[track_caller]
pub fn store_matrices_transposed(row: Shared<[u32; 4]>, words: [u32; 4]) {
    instruction! {
        "stmatrix" needs Sm90a,
        gpu: stmatrix!(".trans", row, words),
        sim: isa::store_matrices_transposed(row.address(), words),
    }
}
