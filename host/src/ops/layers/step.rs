//! Counting training steps on the device.

use ferrotile_device::Global;
use ferrotile_kernels::layers::step::{ADVANCE, Step};

use super::cpu::pointer;
use crate::{DType, LaunchShape, Result, Stream, Tensor, View, Work};

/// A count of steps: a 64-bit number on the device, plus the steps that the host has seen since
/// it last enqueued an addition to that number.
#[derive(Debug)]
pub(crate) struct StepCounter {
    halves: Tensor,
    pending: u64,
}

impl StepCounter {
    pub fn new(stream: &Stream) -> Result<Self> {
        Ok(Self { halves: Tensor::zeros(stream, &[2], DType::U32)?, pending: 0 })
    }

    pub fn set(&mut self, stream: &Stream, steps: u64) -> Result<()> {
        self.pending = 0;
        self.halves.write(stream, &bytemuck::cast::<u64, [u32; 2]>(steps))
    }

    /// Counts a step, at no cost to the device.
    pub fn tick(&mut self) {
        self.pending += 1;
    }

    pub fn current(&self) -> StepNumber<'_> {
        StepNumber { counter: Some(self.halves.view()), offset: self.pending }
    }

    /// Enqueues the addition of the pending steps. A graph must begin and end with none.
    pub fn flush(&mut self, stream: &Stream) -> Result<()> {
        let offset = std::mem::take(&mut self.pending);
        let mut work = stream.work("count steps")?;
        let counter = Global::from_address(work.write(&self.halves.view_mut())?);
        let step = Step { counter, offset };
        // SAFETY: the tensor is one `u64`, and every tensor starts at a multiple of its size.
        unsafe {
            if work.is_cpu() {
                pointer(counter).write(load_on_cpu(step));
                return Ok(());
            }
            work.launch(&ADVANCE, LaunchShape::linear(1, 1), &step)
        }
    }
}

/// The value that a [`StepCounter`] has at one place in a stream.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StepNumber<'a> {
    counter: Option<View<'a>>,
    offset: u64,
}

impl StepNumber<'_> {
    pub const ZERO: Self = Self { counter: None, offset: 0 };

    /// The kernels' form of it. On `cpu` the number is known, and is all in the offset.
    pub(super) fn declare(self, work: &mut Work<'_>) -> Result<Step> {
        let Some(counter) = self.counter else { return Ok(Step::ZERO) };
        let step =
            Step { counter: Global::from_address(work.read(&counter)?), offset: self.offset };
        if !work.is_cpu() {
            return Ok(step);
        }
        // SAFETY: the view is a counter's tensor.
        Ok(Step { counter: Global::NULL, offset: unsafe { load_on_cpu(step) } })
    }
}

/// # Safety
///
/// The counter must be a borrowed `u64` in host memory.
unsafe fn load_on_cpu(step: Step) -> u64 {
    // SAFETY: the caller vouches for it.
    unsafe { pointer(step.counter).read() }.wrapping_add(step.offset)
}
