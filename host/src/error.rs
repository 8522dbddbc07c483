//! The one error type of the library.

use crate::{DType, LaunchError};

/// The result of any fallible call of this library.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The text names no device.
    #[error("unknown device `{0}`: expected auto, cuda, cuda:N, sim or cpu")]
    UnknownDevice(String),

    /// The device cannot be opened on this machine or in this build.
    #[error("device `{device}` is not available: {reason}")]
    #[non_exhaustive]
    DeviceUnavailable {
        /// The device that was asked for.
        device: String,
        /// What is missing.
        reason: String,
    },

    /// The card is older than any kernel was compiled for.
    #[error("{name} has compute capability {major}.{minor}, but 7.5 (Turing) or later is needed")]
    #[non_exhaustive]
    UnsupportedCard {
        /// The card's name.
        name: String,
        /// Its major compute capability.
        major: u32,
        /// Its minor compute capability.
        minor: u32,
    },

    /// The device does not offer what was asked of it.
    #[error("device `{device}` does not support {feature}")]
    #[non_exhaustive]
    Unsupported {
        /// The device.
        device: String,
        /// What was asked.
        feature: &'static str,
    },

    /// An allocation failed.
    #[error("out of memory on `{device}`: {requested} bytes requested{}", free_note(*.available))]
    #[non_exhaustive]
    OutOfMemory {
        /// The device.
        device: String,
        /// The size of the allocation, in bytes.
        requested: usize,
        /// The bytes that were free, where the device can tell.
        available: Option<usize>,
    },

    /// Shapes or strides do not fit the operation or each other.
    #[error("{op}: {problem}")]
    #[non_exhaustive]
    Shape {
        /// The operation.
        op: &'static str,
        /// What does not fit.
        problem: String,
    },

    /// A tensor has an element type that the operation does not take there.
    #[error("{op}: expected {expected} elements, found {found}")]
    #[non_exhaustive]
    DType {
        /// The operation.
        op: &'static str,
        /// The types that it takes.
        expected: &'static str,
        /// The type that it got.
        found: DType,
    },

    /// An argument other than a shape or an element type is out of range.
    #[error("{op}: {problem}")]
    #[non_exhaustive]
    Argument {
        /// The operation.
        op: &'static str,
        /// What is wrong with the argument.
        problem: String,
    },

    /// A tensor or graph was used on a stream of another device.
    #[error("{op}: the data is on `{found}`, but the stream is on `{expected}`")]
    #[non_exhaustive]
    WrongDevice {
        /// The operation.
        op: &'static str,
        /// The stream's device.
        expected: String,
        /// The device that holds the data.
        found: String,
    },

    /// The stream cannot take the operation in its present state, such as during a capture.
    #[error("{op}: {problem}")]
    #[non_exhaustive]
    StreamBusy {
        /// The operation.
        op: &'static str,
        /// What the stream is doing.
        problem: &'static str,
    },

    /// The device cannot run a kernel in the way it was asked to.
    #[error("cannot launch `{kernel}`: {reason}")]
    #[non_exhaustive]
    Launch {
        /// The kernel's name.
        kernel: &'static str,
        /// The limit that stands in the way.
        reason: LaunchError,
    },

    /// A kernel's PTX is missing, or the driver's compiler refused it.
    #[error("cannot load `{kernel}`: {log}")]
    #[non_exhaustive]
    Module {
        /// The kernel's name.
        kernel: &'static str,
        /// The cause, with the compiler's log if there is one.
        log: String,
    },

    /// The CUDA driver reported an error. After a kernel faults, every later call does.
    #[error("{call} failed: {message} (CUDA error {code})")]
    #[non_exhaustive]
    Driver {
        /// The driver function.
        call: &'static str,
        /// Its `CUresult`.
        code: u32,
        /// The driver's description of that code.
        message: String,
    },

    /// The simulator caught a kernel doing something illegal.
    #[cfg(feature = "sim")]
    #[error(transparent)]
    Fault(Box<ferrotile_sim::Fault>),

    /// A data set or an image could not be read.
    #[error(transparent)]
    Data(#[from] crate::data::DataError),

    /// A matmul kernel cannot be chosen, or the choice cannot be stored.
    #[error(transparent)]
    Gemm(#[from] crate::ops::GemmError),

    /// Training failed, or a checkpoint could not be saved or loaded.
    #[error(transparent)]
    Train(#[from] crate::train::TrainError),

    /// A convolution's geometry is impossible.
    #[error(transparent)]
    Conv(#[from] crate::ops::ConvError),
}

impl Error {
    /// An [`Error::Shape`], for operators and layers defined outside this library too.
    pub fn shape(op: &'static str, problem: impl Into<String>) -> Self {
        Self::Shape { op, problem: problem.into() }
    }

    /// An [`Error::Argument`].
    pub fn argument(op: &'static str, problem: impl Into<String>) -> Self {
        Self::Argument { op, problem: problem.into() }
    }
}

fn free_note(available: Option<usize>) -> String {
    available.map(|bytes| format!(", {bytes} bytes free")).unwrap_or_default()
}
