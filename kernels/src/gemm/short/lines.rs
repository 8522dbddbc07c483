//! How a lane reads its fragments straight from global memory.
//!
//! A sum does not care about the order of its terms, and a line (a row of A or a column of B) need
//! only be written back to where it belongs. So in place of the scattered words that `mma.sync`
//! describes, a lane takes 16 neighbouring bytes of k in each of a few neighbouring lines.

use ferrotile_device::Global;
use ferrotile_device::convert::round_to_tf32;
use ferrotile_device::mma::{Format, Operand};

use crate::gemm::Matrix;

/// The bytes of k that a lane takes from each line.
pub const PIECE_BYTES: u32 = 16;

/// The axis along which an operand can be read in whole vectors. They need a k of whole pieces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Vectors {
    /// Its lines are contiguous, and start on multiples of 16 bytes.
    AlongK,
    /// The same holds for each step of k, which also ends on such a multiple.
    AlongLines,
    /// Neither, so it is read an element at a time.
    None,
}

/// A piece of each of a lane's lines, in the order in which they lie in memory. The compiler drops
/// the unused words.
pub(super) type Loaded = [u32; 16];

/// A lane's `L` lines: 2 or 4.
pub(super) struct Lines<const L: usize> {
    starts: [Global<u8>; L],
    /// The bytes from one step of k to the next.
    pitch: u64,
    vectors: Vectors,
}

impl<const L: usize> Lines<L> {
    /// Those from `first` on, of the `count` rows of `matrix`. Lines past the edge repeat others, and
    /// the epilogue drops their sums.
    #[inline(always)]
    pub fn new<T: Operand>(
        matrix: Matrix,
        batch: u32,
        [first, count]: [u32; 2],
        vectors: Vectors,
    ) -> Self {
        let (element, mut starts) = (u64::from(T::FORMAT.bytes()), [Global::NULL; L]);
        for i in 0..L {
            let line = match vectors {
                Vectors::AlongLines => first.min(count - L as u32),
                Vectors::AlongK | Vectors::None => (first + i as u32).min(count - 1),
            };
            starts[i] = matrix.base.byte_add(matrix.index(batch, line, 0) * element);
        }
        let stride = if vectors == Vectors::AlongK { 1 } else { matrix.col_stride };
        Self { starts, pitch: stride * element, vectors }
    }

    /// The piece from step `k` on, which lies before `end`; zeros follow that. Nothing here waits for a vector.
    #[inline(always)]
    pub fn load<T: Operand>(&self, k: u32, end: u32) -> Loaded {
        let (mut words, element) = ([0; 16], T::FORMAT.bytes() as usize);
        let steps = PIECE_BYTES as usize / element;
        let at = |line: usize| self.starts[line].byte_add(u64::from(k) * self.pitch);
        match self.vectors {
            Vectors::AlongK => {
                (0..L).for_each(|line| load_vector(at(line), &mut words, 4 * line, 4));
            }
            Vectors::AlongLines => {
                let (count, mut from) = (L * element / 4, at(0));
                for step in 0..steps {
                    load_vector(from, &mut words, step * count, count);
                    from = from.byte_add(self.pitch);
                }
            }
            Vectors::None => {
                for i in 0..L * steps {
                    let (line, step) = (i % L, i / L);
                    let from = at(line).byte_add(step as u64 * self.pitch);
                    words[4 * line + step * element / 4] |= match element {
                        _ if k + step as u32 >= end => 0,
                        2 => u32::from(from.cast::<u16>().load()) << (16 * (step % 2)),
                        _ => from.cast::<u32>().load(),
                    };
                }
            }
        }
        words
    }

    /// Word `index` of a line's piece, ready for the tensor cores.
    #[inline(always)]
    pub fn word<T: Operand>(&self, words: &Loaded, line: usize, index: usize) -> u32 {
        let word = match (self.vectors, T::FORMAT.bytes()) {
            (Vectors::AlongK | Vectors::None, _) => words[4 * line + index],
            (Vectors::AlongLines, 4) => words[L * index + line],
            (Vectors::AlongLines, _) => {
                let [low, high] = [0, 1].map(|i| words[(L * (2 * index + i) + line) / 2]);
                match line % 2 {
                    0 => low & 0xffff | high << 16,
                    _ => low >> 16 | high & 0xffff_0000,
                }
            }
        };
        match T::FORMAT {
            Format::Tf32 => round_to_tf32(f32::from_bits(word)).to_bits(),
            _ => word,
        }
    }
}

/// Fills `count` words from `first` on, with one load.
#[inline(always)]
fn load_vector(from: Global<u8>, words: &mut Loaded, first: usize, count: usize) {
    let mut fill = |vector: &[u32]| (0..count).for_each(|i| words[first + i] = vector[i]);
    match count {
        1 => fill(&[from.cast().load()]),
        2 => fill(&from.cast::<[u32; 2]>().load()),
        _ => fill(&from.cast::<[u32; 4]>().load()),
    }
}
