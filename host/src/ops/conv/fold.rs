//! A copy of the images that writes out part of each window, as the channels of one pixel.
//!
//! The kernels take a tap's channels in whole runs or planes, which three colours leave nearly
//! empty. A row of a window fills them far better, and its copy is much smaller than the whole
//! patch matrix. The same copy leaves out the pixels that a stride skips.

use std::array::from_fn;

use super::explicit::Table;
use super::images::{Images, Windows};
use super::reader::Reader;
use crate::ops::dispatch::Threshold;
use crate::{Result, Work};

/// Windows that are folded along x, and along y too where they do not overlap.
#[derive(Clone, Copy)]
pub(super) struct Fold {
    reader: Reader,
    axes: [bool; 2],
}

impl Fold {
    /// The fold of `windows`, if it pays.
    pub fn of(windows: &Windows, reader: Reader) -> Option<Self> {
        let pays = match windows.taps {
            [1, 1] => windows.stride != [1; 2] && !reader.reads(&windows.images),
            _ => windows.images.channels() < Threshold::FoldedChannels.count(),
        };
        let apart = windows.taps[0] <= windows.stride[0] as usize;
        (pays && !reader.thin).then_some(Self { reader, axes: [apart, true] })
    }

    /// The taps of `windows` that become channels.
    pub fn taps(self, windows: &Windows) -> [usize; 2] {
        self.copied(windows).taps
    }

    /// `folded` along the folded axes, and `other` along the rest.
    fn mix<T: Copy>(self, folded: [T; 2], other: [T; 2]) -> [T; 2] {
        from_fn(|axis| if self.axes[axis] { folded[axis] } else { other[axis] })
    }

    /// The windows that the copy writes out.
    fn copied(self, windows: &Windows) -> Windows {
        Windows {
            positions: self.mix(windows.positions, windows.images.size()),
            taps: self.mix(windows.taps, [1; 2]),
            origin: self.mix(windows.origin, [0; 2]),
            stride: self.mix(windows.stride, [1; 2]),
            dilation: self.mix(windows.dilation, [1; 2]),
            ..*windows
        }
    }

    /// What is left of `windows`, on a copy at `address`.
    pub fn rest(self, windows: &Windows, address: u64) -> Windows {
        let copied = self.copied(windows);
        let ([height, width], channels) = (copied.positions, self.reader.in_runs(copied.cols()));
        let shape = [windows.images.shape[0], height, width, channels];
        Windows {
            images: Images::dense(address, self.reader.storage, shape),
            taps: self.mix([1; 2], windows.taps),
            origin: self.mix([0; 2], windows.origin),
            stride: self.mix([1; 2], windows.stride),
            ..*windows
        }
    }

    /// Makes the copy, and returns the windows on it.
    ///
    /// # Safety
    ///
    /// The images must be declared to `work`.
    pub unsafe fn windows(self, work: &mut Work<'_>, windows: &Windows) -> Result<Windows> {
        let copied = self.copied(windows);
        let size = [copied.rows(), self.reader.in_runs(copied.cols())];
        let table = Table::new(work, self.reader.storage, size)?;
        // SAFETY: the caller's, and a run is a multiple of four elements.
        unsafe { table.fill(work, &copied, &(0..size[0]), None)? };
        Ok(self.rest(windows, table.address))
    }

    /// Copies filters to match.
    ///
    /// # Safety
    ///
    /// They must be declared to `work`.
    pub unsafe fn filters(self, work: &mut Work<'_>, filters: Images) -> Result<Images> {
        if filters.size() == [1; 2] {
            return Ok(filters);
        }
        // SAFETY: the caller's.
        Ok(unsafe { self.windows(work, &filters.whole()) }?.images)
    }
}
