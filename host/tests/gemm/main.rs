//! What is particular to dispatch: plans, the split's fallback, tuning, and refusals.
//! The arithmetic of every kernel is covered by the conformance suite.

mod batches;
mod beta;
mod calls;
mod fp8;
mod fused;
mod grouped;
mod invariant;
#[cfg(feature = "sim")]
mod own;
mod plans;
mod split;
#[cfg(feature = "sim")]
mod tuning;
mod wave;

use ferrotile::{DType, Device, Stream, Tensor};

/// Declares a test on `sim`, and the same on `cuda`.
macro_rules! on_sim_and_cuda {
    ($($name:ident),* $(,)?) => {
        #[cfg(feature = "sim")]
        mod sim {
            $(#[test] fn $name() { super::$name(&$crate::stream("sim")) })*
        }
        mod cuda {
            $(#[test] #[ignore = "needs a GPU"] fn $name() { super::$name(&$crate::stream("cuda")) })*
        }
    };
}
use on_sim_and_cuda;

fn stream(device: &str) -> Stream {
    Device::open(device).unwrap().stream().unwrap()
}

/// Whether this is a GPU that no sanitizer slows down.
fn is_fast(stream: &Stream) -> bool {
    stream.device().kind() == ferrotile::DeviceKind::Cuda
        && std::env::var_os("FERROTILE_TEST_SMALL").is_none()
}

/// A stream on the same kind of device: if that is `sim`, one with this many SMs.
fn with_sms(stream: &Stream, count: u32) -> Stream {
    let device = Device::options().sim_sm_count(count).open(&stream.device().to_string());
    device.unwrap().stream().unwrap()
}

/// The kernels that one operator launches.
fn kernels_of(stream: &Stream, run: impl FnOnce() -> ferrotile::Result<()>) -> Vec<&'static str> {
    stream.start_profile().unwrap();
    run().unwrap();
    stream.take_profile().unwrap().remove(0).kernels
}

fn tensor(stream: &Stream, shape: &[usize], values: &[f32], dtype: DType) -> Tensor {
    Tensor::from_slice(stream, shape, values).unwrap().view().to_tensor(stream, dtype).unwrap()
}

fn values(stream: &Stream, tensor: &Tensor) -> Vec<f32> {
    tensor.view().to_tensor(stream, DType::F32).unwrap().to_vec(stream).unwrap()
}
