//! Copies between strided tensors, as they are or into another floating-point type.

use ferrotile_device::{Kernel, Plain, kernel};

use crate::add::{VECTOR, for_my_share};
use crate::strided::{Floats, Index, Strided};

/// A copy of bits. An element is whatever unit the kernel moves.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct CopyArgs {
    /// The shape of both tensors.
    pub shape: Index,
    /// The input.
    pub from: Strided,
    /// The output.
    pub to: Strided,
}

/// The copying kernels, each after the bytes of its unit, widest first.
pub static COPIES: [(usize, Kernel<CopyArgs>); 4] = [
    (16, kernel!("copy_16", copy::<[u32; 4]>, CopyArgs, threads: 256)),
    (4, kernel!("copy_4", copy::<u32>, CopyArgs, threads: 256)),
    (2, kernel!("copy_2", copy::<u16>, CopyArgs, threads: 256)),
    (1, kernel!("copy_1", copy::<u8>, CopyArgs, threads: 256)),
];

#[inline(always)]
fn copy<T: Plain>(args: &CopyArgs) {
    let element = |tensor: &Strided, at| tensor.base.cast::<T>().add(tensor.offset(at));
    for_my_share::<1>(args.shape, |at| element(&args.to, at).store(element(&args.from, at).load()));
}

/// A copy that rounds to the output's type.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct ConvertArgs {
    /// The shape of both tensors.
    pub shape: Index,
    /// The input.
    pub from: Floats,
    /// The output.
    pub to: Floats,
}

/// One element a thread, for any strides.
pub static CONVERT: Kernel<ConvertArgs> =
    kernel!("convert", convert::<1>, ConvertArgs, threads: 256);

/// [`VECTOR`] elements a thread, for aligned rows whose elements are adjacent.
pub static CONVERT_VECTORS: Kernel<ConvertArgs> =
    kernel!("convert_vectors", convert::<VECTOR>, ConvertArgs, threads: 256);

#[inline(always)]
fn convert<const V: usize>(args: &ConvertArgs) {
    for_my_share::<V>(args.shape, |at| args.to.store::<V>(at, args.from.load(at)));
}
