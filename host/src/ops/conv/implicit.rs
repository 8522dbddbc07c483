//! The implicit path: choosing a kernel, and repacking the operands that it cannot read.

use ferrotile_kernels::conv::{
    CORRELATIONS, CorrelationArgs, GRADIENTS, GradientArgs, Implicit, Rounding, THIN_CORRELATION,
    THIN_GRADIENT,
};
use ferrotile_kernels::dtype::Float;
use ferrotile_kernels::gemm::{Arithmetic, Shape};

use super::Settings;
use super::explicit::{self, Table};
use super::images::{Images, Windows, pieces};
use super::problem::{Correlation, WeightGradient};
use crate::ops::Precision;
use crate::{DeviceInfo, LaunchShape, Result, Work};

/// Windows with fewer channels and no more taps than these go to the thin kernels.
const THIN_CHANNELS: usize = 8;
const THIN_TAPS: usize = 32;

/// What a kernel asks of its operands.
#[derive(Clone, Copy)]
struct Reader {
    /// Whether it takes any type and strides, rather than aligned chunks of `storage`.
    thin: bool,
    storage: Float,
}

impl Reader {
    fn of(windows: &Windows, settings: &Settings<'_>) -> Self {
        let few = windows.images.channels() < THIN_CHANNELS && windows.cols() <= THIN_TAPS;
        let thin = few || windows.cols() == 0 || windows.images.is_empty();
        Self { thin, storage: settings.storage }
    }

    /// The elements of 16 bytes.
    fn chunk(self) -> usize {
        16 / self.storage.bytes() as usize
    }

    fn reads(self, images: &Images) -> bool {
        let in_chunks = images.floats.float == self.storage && images.has_runs_of(self.chunk());
        images.is_empty() || images.is_near() && (self.thin || in_chunks)
    }

    /// Like [`Self::reads`], where the pixels must also be evenly spaced.
    fn reads_flat(self, images: &Images) -> bool {
        self.reads(images) && (images.is_empty() || images.flattened().is_some())
    }

    /// The channels of a repacked copy: whole chunks, filled up with zeros.
    fn padded(self, images: &Images) -> usize {
        images.channels().next_multiple_of(self.chunk())
    }

    /// The workspace for a repacked copy of one of these images.
    fn copy_bytes(self, images: &Images) -> usize {
        let ([height, width], bytes) = (images.size(), self.storage.bytes() as usize);
        height * width * self.padded(images) * bytes
    }

    /// Makes a channels-last copy.
    unsafe fn repack(self, work: &mut Work<'_>, images: Images) -> Result<Images> {
        let (pixels, [batch, height, width, _]) = (images.pixels(), images.shape);
        let channels = self.padded(&images);
        let table = Table::new(work, self.storage, [pixels.rows(), channels])?;
        // SAFETY: the caller has declared the images, and a chunk is at least four elements.
        unsafe { table.fill(work, pixels.patches(), &(0..pixels.rows()), None)? };
        let mut copy = Images::dense(table.address, self.storage, [batch, height, width, channels]);
        if self.thin {
            copy.shape = images.shape;
        }
        Ok(copy)
    }

    /// `images` if they are `readable`, and otherwise a copy that is.
    unsafe fn ready(self, work: &mut Work<'_>, images: Images, readable: bool) -> Result<Images> {
        // SAFETY: the caller has declared the images.
        if readable { Ok(images) } else { unsafe { self.repack(work, images) } }
    }
}

/// The kernel of `table` that wastes least on a product of `m` by `n`, if the card runs any.
fn choose<A>(
    table: &'static [Implicit<A>],
    precision: Precision,
    card: &DeviceInfo,
    [m, n]: [usize; 2],
    slots: usize,
) -> Option<&'static Implicit<A>> {
    let arithmetic = match precision {
        Precision::F32 | Precision::F32Split => Arithmetic::F32,
        Precision::Tf32 => Arithmetic::Tf32,
        Precision::Bf16 => Arithmetic::Bf16,
        Precision::F16 => Arithmetic::F16,
    };
    let cost = |entry: &Implicit<A>| {
        let [rows, cols, _] = entry.tile.map(|size| size as usize);
        let rounds = (m.div_ceil(rows) * n.div_ceil(cols)).div_ceil(slots);
        (rounds * rows * cols) as f32 / entry.efficiency
    };
    table
        .iter()
        .filter(|entry| entry.arithmetic == arithmetic && card.can_run(&entry.kernel.info).is_ok())
        .min_by(|a, b| cost(a).total_cmp(&cost(b)))
}

fn rounding(precision: Precision) -> Rounding {
    match precision {
        Precision::F32 | Precision::F32Split => Rounding::None,
        Precision::Tf32 => Rounding::Tf32,
        Precision::Bf16 => Rounding::Bf16,
        Precision::F16 => Rounding::F16,
    }
}

fn shape<A>(entry: &Implicit<A>, size: [usize; 3], splits: usize) -> Shape {
    Shape::new(size.map(|size| size as u32), 1, splits as u32, entry.tile)
}

fn launch_shape<A>(entry: &Implicit<A>, shape: &Shape) -> LaunchShape {
    let tiles = shape.m.div_ceil(entry.tile[0]) * shape.n.div_ceil(entry.tile[1]);
    LaunchShape::linear(tiles * shape.splits, entry.kernel.info.threads)
}

/// Runs correlations that all read the same images, which are repacked once for them all.
///
/// # Safety
///
/// The problems' tensors must be declared to `work`.
pub(super) unsafe fn correlate(
    work: &mut Work<'_>,
    settings: &Settings<'_>,
    problems: &[Correlation],
) -> Result<()> {
    let Some(largest) = problems.iter().max_by_key(|problem| problem.windows.cols()) else {
        return Ok(());
    };
    let (images, card) = (largest.windows.images, work.info());
    let reader = Reader::of(&largest.windows, settings);
    let size = [largest.windows.rows(), largest.output.channels()];
    let entry = match reader.thin {
        true => Some(&THIN_CORRELATION),
        false => choose(CORRELATIONS, settings.precision, card, size, card.sm_count as usize),
    };
    let readable = largest.windows.cols() == 0 || reader.reads(&images);
    let at_a_time =
        if readable { usize::MAX } else { settings.workspace / reader.copy_bytes(&images) };
    let Some(entry) = entry.filter(|_| at_a_time > 0) else {
        // SAFETY: the caller's.
        return problems
            .iter()
            .try_for_each(|one| unsafe { explicit::correlate(work, settings, one) });
    };

    let mark = work.scratch_mark();
    for group in pieces(images.shape[0], at_a_time) {
        // SAFETY: the caller's, and both operands are brought into the form that the kernel reads.
        unsafe {
            let source = reader.ready(work, images.group(&group), readable)?;
            for problem in problems {
                let one_filter = problem.filters.group(&(0..1));
                let is_row =
                    |flat: Images| flat.shape[2] == 1 || flat.strides()[2] == flat.shape[3] as u64;
                let are_rows = reader.thin || one_filter.flattened().is_some_and(is_row);
                let readable = are_rows && reader.reads(&problem.filters);
                let filters = reader.ready(work, problem.filters, readable)?;

                let (windows, gate) = (problem.windows.on(source), problem.gate.group(&group));
                let part = Correlation { output: problem.output.group(&group), gate, ..*problem };
                let args = CorrelationArgs {
                    patches: windows.patches(),
                    filters: filters.whole().patches(),
                    output: part.kernel_output(),
                    shape: shape(entry, [windows.rows(), size[1], windows.cols()], 1),
                    rounding: rounding(settings.precision),
                };
                work.launch(&entry.kernel, launch_shape(entry, &args.shape), &args)?;
            }
        }
        work.rewind_scratch(mark);
    }
    Ok(())
}

/// # Safety
///
/// The problem's tensors must be declared to `work`.
pub(super) unsafe fn weight_gradient(
    work: &mut Work<'_>,
    settings: &Settings<'_>,
    problem: &WeightGradient,
) -> Result<()> {
    let WeightGradient { windows, gradient, .. } = *problem;
    let (images, card) = (windows.images, work.info());
    let reader = Reader::of(&windows, settings);
    let channels = if reader.thin { images.channels() } else { reader.padded(&images) };
    let (outputs, taps) = (gradient.channels(), windows.taps[0] * windows.taps[1] * channels);
    let entry = match reader.thin {
        true => Some(&THIN_GRADIENT),
        false => choose(GRADIENTS, settings.precision, card, [outputs, taps], 1),
    };
    let (reads_images, reads_gradient) = (reader.reads(&images), reader.reads_flat(&gradient));
    let copies = usize::from(!reads_images) * reader.copy_bytes(&images)
        + usize::from(!reads_gradient) * reader.copy_bytes(&gradient);
    let at_a_time = settings.workspace.checked_div(copies).unwrap_or(usize::MAX);
    let Some(entry) = entry.filter(|_| at_a_time > 0) else {
        // SAFETY: the caller's.
        return unsafe { explicit::weight_gradient(work, settings, problem) };
    };

    // The pixels are split so that the blocks just fill the card.
    let [rows, cols, step] = entry.tile.map(|size| size as usize);
    let tiles = outputs.div_ceil(rows) * taps.div_ceil(cols).max(1);
    let batch = gradient.shape[0];
    let pixels = windows.on(images.group(&(0..batch.min(at_a_time)))).rows();
    let steps = pixels.div_ceil(step).max(1);
    let info = &entry.kernel.info;
    let resident = info.min_blocks.min(card.shared_bytes_per_sm / info.shared_bytes);
    let steps_each = steps.div_ceil(((card.sm_count * resident) as usize / tiles).max(1));
    let splits = steps.div_ceil(steps_each);

    let partials = problem.partials(work, splits, taps)?;
    let mark = work.scratch_mark();
    for group in pieces(batch, at_a_time) {
        // SAFETY: the caller's, and both operands are brought into the form that the kernel reads.
        unsafe {
            let windows = windows.on(reader.ready(work, images.group(&group), reads_images)?);
            let gradient = reader.ready(work, gradient.group(&group), reads_gradient)?;
            let args = GradientArgs {
                patches: windows.patches(),
                gradient: gradient.flattened().unwrap_or(gradient).floats,
                partials,
                shape: shape(entry, [outputs, taps.max(1), windows.rows()], splits),
                rounding: rounding(settings.precision),
                accumulate: (group.start > 0).into(),
            };
            work.launch(&entry.kernel, launch_shape(entry, &args.shape), &args)?;
        }
        work.rewind_scratch(mark);
    }
    // SAFETY: the caller's.
    unsafe { problem.reduce(work, partials, splits, channels) }
}
