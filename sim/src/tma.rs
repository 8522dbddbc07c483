//! Tensor maps: what the copy engine (TMA) knows of a tensor in global memory.

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Element {
    /// Any one-byte type.
    U8,
    /// Half precision.
    F16,
    /// Bfloat16.
    Bf16,
    /// Single precision, or any four-byte type, copied as it is.
    F32,
    /// Single precision, rounded to the nearest tf32 on loading.
    Tf32,
}

impl Element {
    const ALL: [Self; 5] = [Self::U8, Self::F16, Self::Bf16, Self::F32, Self::Tf32];

    pub(crate) fn bytes(self) -> u32 {
        match self {
            Self::U8 => 1,
            Self::F16 | Self::Bf16 => 2,
            Self::F32 | Self::Tf32 => 4,
        }
    }
}

/// The arguments of `cuTensorMapEncodeTiled`, with element strides of 1, no interleave and zero
/// fill. Axes are listed innermost first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TensorMapSpec<'a> {
    /// The type of the elements.
    pub element: Element,
    /// The address of the first element.
    pub address: u64,
    /// The length of each of the 1 to 5 axes, in elements.
    pub dims: &'a [u64],
    /// The stride in bytes of each axis but the innermost.
    pub strides: &'a [u64],
    /// The elements that one copy moves along each axis.
    pub box_dims: &'a [u32],
    /// The span of the swizzle in shared memory: 0 for none, 32, 64 or 128.
    pub swizzle_bytes: u32,
}

/// The limit that a [`TensorMapSpec`] breaks.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("invalid tensor map: {0}")]
pub struct EncodeError(&'static str);

const MAGIC: u64 = u64::from_le_bytes(*b"sim tma\0");
const MAX_RANK: usize = 5;

/// Encodes a tensor map for the simulator, refusing what the driver refuses.
pub fn encode(spec: &TensorMapSpec<'_>) -> Result<[u64; 16], EncodeError> {
    let require = |holds: bool, rule| if holds { Ok(()) } else { Err(EncodeError(rule)) };
    let rank = spec.dims.len();
    require((1..=MAX_RANK).contains(&rank), "the rank must be 1 to 5")?;
    require(spec.box_dims.len() == rank, "the box must have the tensor's rank")?;
    require(spec.strides.len() == rank - 1, "every axis but the innermost needs a stride")?;
    require(spec.address.is_multiple_of(16), "the address must be a multiple of 16")?;
    require(
        spec.dims.iter().all(|d| (1..=1 << 32).contains(d)),
        "an axis must hold 1 to 2^32 elements",
    )?;
    require(spec.strides.iter().all(|s| s % 16 == 0), "strides must be multiples of 16 bytes")?;
    require(spec.strides.iter().all(|&s| s < 1 << 40), "strides must be below 2^40 bytes")?;
    require(spec.box_dims.iter().all(|b| (1..=256).contains(b)), "a box side must be 1 to 256")?;
    require(
        [0, 32, 64, 128].contains(&spec.swizzle_bytes),
        "the swizzle must be 0, 32, 64 or 128",
    )?;
    let row_bytes = spec.box_dims[0] * spec.element.bytes();
    require(row_bytes.is_multiple_of(16), "a row of the box must be a multiple of 16 bytes")?;
    let fits_swizzle = spec.swizzle_bytes == 0 || row_bytes <= spec.swizzle_bytes;
    require(fits_swizzle, "a row of the box must not exceed the swizzle's span")?;

    let mut words = [0; 16];
    words[0] = MAGIC;
    words[1] = spec.address;
    words[2] = spec.element as u64 | (rank as u64) << 8 | u64::from(spec.swizzle_bytes) << 16;
    words[3] = spec.box_dims.iter().rev().fold(0, |packed, &side| packed << 9 | u64::from(side));
    words[4..4 + rank].copy_from_slice(spec.dims);
    words[10..9 + rank].copy_from_slice(spec.strides);
    Ok(words)
}

/// A decoded tensor map, padded to five axes.
pub(crate) struct TensorMap {
    pub element: Element,
    pub address: u64,
    pub rank: usize,
    pub dims: [u64; MAX_RANK],
    pub strides: [u64; MAX_RANK],
    pub box_dims: [u32; MAX_RANK],
    pub swizzle_bytes: u32,
}

impl TensorMap {
    pub fn decode(words: &[u64; 16]) -> Option<Self> {
        let element = *Element::ALL.get(words[2] as u8 as usize)?;
        (words[0] == MAGIC).then(|| Self {
            element,
            address: words[1],
            rank: (words[2] >> 8) as u8 as usize,
            dims: std::array::from_fn(|axis| words[4 + axis].max(1)),
            strides: std::array::from_fn(|axis| match axis {
                0 => element.bytes().into(),
                _ => words[9 + axis],
            }),
            box_dims: std::array::from_fn(|axis| (words[3] >> (9 * axis) & 511).max(1) as u32),
            swizzle_bytes: (words[2] >> 16) as u8 as u32,
        })
    }
}
