//! Global memory: an address space of separate allocations.

use std::collections::VecDeque;
use std::fmt;
use std::ops::Range;

use crate::check::GlobalShadow;

/// Each allocation starts in the middle of a window of its own, so an address names its allocation
/// by a shift, and an overrun in either direction cannot land in a neighbour.
const WINDOW_BITS: u32 = 40;
const START_IN_WINDOW: u64 = 1 << (WINDOW_BITS - 1);
/// A freed window rests while this many others are free, so that a stale address is caught.
const QUARANTINE: usize = 1024;

/// Why the host could not use [`Memory`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum MemoryError {
    /// The allocation does not fit.
    #[error("cannot allocate {requested} bytes: {available} bytes of simulated memory are free")]
    OutOfMemory {
        /// The size asked for.
        requested: u64,
        /// What was left.
        available: u64,
    },
    /// The range is not inside one live allocation.
    #[error("{bytes} bytes at {address:#x} are not inside an allocation")]
    BadAddress {
        /// The start of the range.
        address: u64,
        /// Its length.
        bytes: u64,
    },
}

pub(crate) struct Allocation {
    pub data: Vec<u8>,
    pub shadow: GlobalShadow,
}

/// The global memory of one simulated device.
pub struct Memory {
    windows: Vec<Option<Allocation>>,
    free_windows: VecDeque<usize>,
    available: u64,
}

impl Memory {
    /// The bytes that can be allocated at once.
    pub const CAPACITY: u64 = 2 << 30;

    /// An empty address space.
    pub fn new() -> Self {
        // Window 0 stays empty, for null pointers.
        Self { windows: vec![None], free_windows: VecDeque::new(), available: Self::CAPACITY }
    }

    /// The bytes still free.
    pub fn available(&self) -> u64 {
        self.available
    }

    /// Returns the address, aligned to 1024, of `bytes` new bytes. Each holds 0xFF, so a float
    /// that was never written reads as NaN.
    pub fn allocate(&mut self, bytes: usize) -> Result<u64, MemoryError> {
        let mut data = Vec::new();
        if bytes as u64 > self.available || data.try_reserve_exact(bytes).is_err() {
            let (requested, available) = (bytes as u64, self.available);
            return Err(MemoryError::OutOfMemory { requested, available });
        }
        data.resize(bytes, 0xFF);
        self.available -= bytes as u64;
        let rested = self.free_windows.len() > QUARANTINE;
        let window = self.free_windows.pop_front_if(|_| rested).unwrap_or_else(|| {
            self.windows.push(None);
            self.windows.len() - 1
        });
        self.windows[window] = Some(Allocation { data, shadow: GlobalShadow::default() });
        Ok((window as u64) << WINDOW_BITS | START_IN_WINDOW)
    }

    /// Frees the allocation that starts at `address`.
    pub fn free(&mut self, address: u64) -> Result<(), MemoryError> {
        let (window, offset) = split(address);
        let allocation =
            self.windows.get_mut(window).and_then(|slot| slot.take_if(|_| offset == 0));
        let allocation = allocation.ok_or(MemoryError::BadAddress { address, bytes: 0 })?;
        self.available += allocation.data.len() as u64;
        self.free_windows.push_back(window);
        Ok(())
    }

    /// Copies the bytes at `address` into `out`.
    pub fn read(&self, address: u64, out: &mut [u8]) -> Result<(), MemoryError> {
        let (window, offset) = split(address);
        let allocation = self.windows.get(window).and_then(Option::as_ref);
        let source = allocation.and_then(|a| Some(&a.data[a.range(offset, out.len())?]));
        out.copy_from_slice(
            source.ok_or(MemoryError::BadAddress { address, bytes: out.len() as u64 })?,
        );
        Ok(())
    }

    /// Copies `data` to `address`.
    pub fn write(&mut self, address: u64, data: &[u8]) -> Result<(), MemoryError> {
        self.bytes_mut(address, data.len())?.copy_from_slice(data);
        Ok(())
    }

    /// Sets `bytes` bytes at `address` to `value`.
    pub fn fill(&mut self, address: u64, bytes: usize, value: u8) -> Result<(), MemoryError> {
        self.bytes_mut(address, bytes)?.fill(value);
        Ok(())
    }

    fn bytes_mut(&mut self, address: u64, bytes: usize) -> Result<&mut [u8], MemoryError> {
        let found =
            self.locate(address, bytes).map(|(allocation, range)| &mut allocation.data[range]);
        found.ok_or(MemoryError::BadAddress { address, bytes: bytes as u64 })
    }

    #[inline(always)]
    pub(crate) fn locate(
        &mut self,
        address: u64,
        bytes: usize,
    ) -> Option<(&mut Allocation, Range<usize>)> {
        let (window, offset) = split(address);
        let allocation = self.windows.get_mut(window)?.as_mut()?;
        let range = allocation.range(offset, bytes)?;
        Some((allocation, range))
    }

    /// Says in words where `address` lies.
    pub(crate) fn describe(&self, address: u64) -> String {
        let (window, offset) = split(address);
        match self.windows.get(window) {
            Some(Some(allocation)) => {
                format!("offset {offset} of an allocation of {} bytes", allocation.data.len())
            }
            Some(None) if window > 0 => format!("offset {offset} of an allocation that was freed"),
            _ => format!("address {address:#x}, which is in no allocation"),
        }
    }
}

impl Allocation {
    #[inline(always)]
    fn range(&self, offset: i64, bytes: usize) -> Option<Range<usize>> {
        let start = usize::try_from(offset).ok()?;
        let end = start.checked_add(bytes)?;
        (end <= self.data.len()).then_some(start..end)
    }
}

/// The window of an address, and its offset from the allocation in that window.
#[inline(always)]
fn split(address: u64) -> (usize, i64) {
    let in_window = address & ((1 << WINDOW_BITS) - 1);
    ((address >> WINDOW_BITS) as usize, in_window as i64 - START_IN_WINDOW as i64)
}

impl Default for Memory {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Memory").field("available", &self.available).finish_non_exhaustive()
    }
}
