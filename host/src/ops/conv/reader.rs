//! What the implicit kernels ask of their operands, and the copies that give them that.

use ferrotile_kernels::dtype::Float;

use super::explicit::Table;
use super::images::{Images, Windows};
use super::settings::Settings;
use crate::ops::dispatch::Threshold;
use crate::{Result, Work};

/// The demands of one kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Reader {
    /// Whether it takes any type and strides, rather than aligned runs of `storage`.
    pub thin: bool,
    pub storage: Float,
    /// What channels must be a multiple of: 16 bytes or more.
    run: usize,
}

impl Reader {
    pub fn of(windows: &Windows, settings: &Settings<'_>) -> Self {
        let few = windows.images.channels() < Threshold::ThinChannels.count()
            && windows.cols() <= Threshold::ThinTaps.count();
        let thin = few || windows.cols() == 0 || windows.images.is_empty();
        Self { thin, storage: settings.storage, run: 16 / settings.storage.bytes() as usize }
    }

    /// The same, with channels in multiples of `run`.
    pub fn in_runs_of(self, run: usize) -> Self {
        Self { run, ..self }
    }

    pub fn reads(self, images: &Images) -> bool {
        // TMA is not documented to take a stride of 0.
        let repeats = (0..4).any(|axis| images.shape[axis] > 1 && images.strides()[axis] == 0);
        let in_runs = images.floats.float == self.storage && images.has_runs_of(self.run);
        images.is_empty() || images.is_near() && (self.thin || in_runs && !repeats)
    }

    /// Like [`Self::reads`], where the pixels must also be evenly spaced.
    pub fn reads_flat(self, images: &Images) -> bool {
        self.reads(images) && (images.is_empty() || images.flattened().is_some())
    }

    /// The channels that the kernel sees.
    pub fn channels(self, images: &Images) -> usize {
        if self.thin { images.channels() } else { self.padded(images) }
    }

    /// The channels of a copy: whole runs, filled up with zeros.
    fn padded(self, images: &Images) -> usize {
        self.in_runs(images.channels())
    }

    pub fn in_runs(self, channels: usize) -> usize {
        channels.next_multiple_of(self.run)
    }

    /// The workspace for a copy of one of these images.
    pub fn copy_bytes(self, images: &Images) -> usize {
        let ([height, width], bytes) = (images.size(), self.storage.bytes() as usize);
        height * width * self.padded(images) * bytes
    }

    /// `images` if they are `readable`, and otherwise a channels-last copy.
    ///
    /// # Safety
    ///
    /// They must be declared to `work`.
    pub unsafe fn ready(
        self,
        work: &mut Work<'_>,
        images: Images,
        readable: bool,
    ) -> Result<Images> {
        // SAFETY: the caller's.
        if readable { Ok(images) } else { unsafe { self.copy(work, images) } }
    }

    /// Like [`Self::ready`], for filters, each of which must be one run of memory.
    ///
    /// # Safety
    ///
    /// They must be declared to `work`.
    pub unsafe fn ready_filters(self, work: &mut Work<'_>, filters: Images) -> Result<Images> {
        let is_run = |flat: Images| flat.shape[2] == 1 || flat.strides()[2] == flat.shape[3] as u64;
        let are_runs = self.thin || filters.group(&(0..1)).flattened().is_some_and(is_run);
        if are_runs && self.reads(&filters) {
            return Ok(filters);
        }
        // SAFETY: the caller's.
        unsafe { self.copy(work, filters) }
    }

    /// Copies images that are declared to `work`.
    unsafe fn copy(self, work: &mut Work<'_>, images: Images) -> Result<Images> {
        let (windows, padded) = (images.in_rows(), self.padded(&images));
        let (windows, [batch, height, width, _]) = (windows.padded(padded), images.shape);
        let table = Table::new(work, self.storage, [windows.rows(), windows.cols()])?;
        // SAFETY: the caller's, and a run is a multiple of four elements.
        unsafe { table.fill(work, &windows, &(0..windows.rows()), None)? };
        let copy = Images::dense(table.address, self.storage, [batch, height, width, padded]);
        Ok(Images { shape: [batch, height, width, self.channels(&images)], ..copy })
    }
}
