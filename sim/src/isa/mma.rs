//! A warp's tensor-core product, and the moves between its fragments and shared memory.

use half::f16;

use super::warp::meeting_results;
use crate::cluster::{WARP, Warp};
use crate::fault::{Check, require};
use crate::machine::{Machine, step, suspend};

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
    /// 4 bits of exponent and 3 of fraction, with no infinity.
    E4m3,
    /// 5 bits of exponent and 2 of fraction.
    E5m2,
}

impl Format {
    /// The steps of k in one product: 32 bytes of elements.
    pub(super) fn depth(self) -> usize {
        match self {
            Self::Tf32 => 8,
            Self::Bf16 | Self::F16 => 16,
            Self::E4m3 | Self::E5m2 => 32,
        }
    }

    /// Writes the elements of `word`, the `index`-th of its row, `stride` apart.
    #[inline(always)]
    pub(super) fn unpack(self, word: u32, index: usize, row: &mut [f32], stride: usize) {
        let [low, high] = match self {
            Self::Bf16 => [word << 16, word & 0xffff_0000].map(f32::from_bits),
            Self::F16 => [word, word >> 16].map(|bits| f16::from_bits(bits as u16).to_f32()),
            Self::Tf32 => return row[index * stride] = f32::from_bits(word & !0x1fff),
            Self::E4m3 | Self::E5m2 => {
                for (i, byte) in word.to_le_bytes().into_iter().enumerate() {
                    row[(4 * index + i) * stride] = self.widen_byte(byte);
                }
                return;
            }
        };
        row[2 * index * stride] = low;
        row[(2 * index + 1) * stride] = high;
    }

    /// Both 8-bit formats fit f16: e5m2 is its upper half, and e4m3 has a bias that is 8 less.
    fn widen_byte(self, byte: u8) -> f32 {
        let (sign, size) = (u16::from(byte & 0x80) << 8, u16::from(byte & 0x7f));
        match (self, size) {
            (Self::E4m3, 0x7f) => f32::NAN,
            (Self::E4m3, _) => 256.0 * f16::from_bits(sign | size << 7).to_f32(),
            _ => f16::from_bits(sign | size << 8).to_f32(),
        }
    }

    /// Unpacks a warp's fragments of A into 16 columns of `a`, which is `[k][m]`.
    pub(super) fn unpack_a(self, fragments: &[[u32; 6]; WARP], a: &mut [f32], m: usize) {
        for (lane, fragment) in fragments.iter().enumerate() {
            for (i, &word) in fragment[..4].iter().enumerate() {
                self.unpack(word, lane % 4 + 4 * (i / 2), &mut a[lane / 4 + 8 * (i % 2)..], m);
            }
        }
    }
}

/// `product[m][n] = a[k][m]ᵀ · b[k][n]`, where 8 divides m and n. Each term is exact in f32.
pub(super) fn multiply(a: &[f32], b: &[f32], depth: usize, product: &mut [f32]) {
    #[inline(always)]
    fn in_tiles(a: &[f32], b: &[f32], depth: usize, product: &mut [f32]) {
        let (a, b) = (a.as_chunks::<8>().0, b.as_chunks::<8>().0);
        let (row_tiles, column_tiles) = (a.len() / depth, b.len() / depth);
        let product = product.as_chunks_mut::<8>().0;
        for i in 0..row_tiles {
            for j in 0..column_tiles {
                let mut tile = [[0.0; 8]; 8];
                for k in 0..depth {
                    let (a, b) = (&a[k * row_tiles + i], &b[k * column_tiles + j]);
                    for row in 0..8 {
                        for column in 0..8 {
                            tile[row][column] += a[row] * b[column];
                        }
                    }
                }
                for (row, sums) in tile.into_iter().enumerate() {
                    product[(8 * i + row) * column_tiles + j] = sums;
                }
            }
        }
    }

    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn with_avx2(a: &[f32], b: &[f32], depth: usize, product: &mut [f32]) {
            in_tiles(a, b, depth, product);
        }
        // SAFETY: the processor has AVX2.
        return unsafe { with_avx2(a, b, depth, product) };
    }
    in_tiles(a, b, depth, product);
}

/// `mma.sync.aligned.row.col`, m16n8k16 or, in tf32, m16n8k8.
#[track_caller]
pub fn mma(format: Format, sums: &mut [f32; 4], a: [u32; 4], b: [u32; 2]) {
    step(|machine| {
        if machine.meet_whole_warp("mma.sync", [a[0], a[1], a[2], a[3], b[0], b[1]])? {
            machine.warp().multiply(format);
            machine.counters.flops += 2 * 16 * 8 * format.depth() as u64;
        }
        Ok(())
    });
    for (sum, product) in sums.iter_mut().zip(meeting_results()) {
        *sum += f32::from_bits(product);
    }
}

/// `ldmatrix.sync.aligned.m8n8.x4.b16`
#[track_caller]
pub fn load_matrices(row: u32, transpose: bool) -> [u32; 4] {
    step(|machine| {
        let words = machine.load_shared::<16>(row)?;
        if machine.meet_whole_warp("ldmatrix", words)? {
            let Warp { brought: rows, results, .. } = machine.warp();
            for (lane, result) in results.iter_mut().enumerate() {
                let (g, t) = (lane / 4, lane % 4);
                *result = std::array::from_fn(|matrix| {
                    let half =
                        |row: usize| rows[8 * matrix + row][g / 2] >> (16 * (g % 2)) & 0xffff;
                    if transpose {
                        half(2 * t) | half(2 * t + 1) << 16
                    } else {
                        rows[8 * matrix + g][t]
                    }
                });
            }
        }
        Ok(())
    });
    meeting_results()
}

/// `stmatrix.sync.aligned.m8n8.x4.b16`
#[track_caller]
pub fn store_matrices(row: u32, words: [u32; 4]) {
    store_either_way(row, words, false);
}

/// `stmatrix.sync.aligned.m8n8.x4.trans.b16`
#[track_caller]
pub fn store_matrices_transposed(row: u32, words: [u32; 4]) {
    store_either_way(row, words, true);
}

#[track_caller]
fn store_either_way(row: u32, words: [u32; 4], transpose: bool) {
    step(|machine| {
        if machine.meet_whole_warp("stmatrix", words)? {
            let Warp { brought, results: rows, .. } = machine.warp();
            for (lane, row) in rows.iter_mut().enumerate() {
                let (matrix, r) = (lane / 8, lane % 8);
                let half = |g: usize| brought[4 * g + r / 2][matrix] >> (16 * (r % 2)) & 0xffff;
                *row = std::array::from_fn(|t| match transpose {
                    true => half(2 * t) | half(2 * t + 1) << 16,
                    false => brought[4 * r + t][matrix],
                });
            }
        }
        Ok(())
    });
    suspend();
    step(|machine| {
        let lane = machine.lane();
        let words = machine.warp().results[lane];
        machine.store_shared::<16>(row, words)
    });
}

impl Machine {
    #[inline(always)]
    fn meet_whole_warp<const N: usize>(
        &mut self,
        instruction: &'static str,
        operands: [u32; N],
    ) -> Check<bool> {
        let size = self.warp().size;
        require!(
            size == WARP,
            DivergentBarrier,
            "{instruction} needs 32 lanes, and this warp has {size}"
        );
        self.meet_warp(instruction, operands)
    }
}

impl Warp {
    fn multiply(&mut self, format: Format) {
        let (mut a, mut b, mut product) = ([0.0; 16 * 16], [0.0; 16 * 8], [0.0; 16 * 8]);
        format.unpack_a(&self.brought, &mut a, 16);
        for (lane, operands) in self.brought.iter().enumerate() {
            for (i, &word) in operands[4..].iter().enumerate() {
                format.unpack(word, lane % 4 + 4 * i, &mut b[lane / 4..], 8);
            }
        }
        let depth = format.depth();
        multiply(&a[..16 * depth], &b[..8 * depth], depth, &mut product);
        for (lane, result) in self.results.iter_mut().enumerate() {
            *result = std::array::from_fn(|i| product[2 * lane + 64 * (i / 2) + i % 2].to_bits());
        }
    }
}
