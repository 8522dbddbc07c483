//! How the images reach the implicit kernels: in which copies, and how many at a time.

use super::catalog::{CORRELATIONS, GRADIENTS};
use super::fold::Fold;
use super::images::Windows;
use super::plan::{Class, Kind};
use super::problem::{Correlation, WeightGradient};
use super::reader::Reader;
use super::settings::Settings;
use super::{dispatch, persistent};
use crate::{Arch, DeviceInfo, Precision, Result, Work};

#[derive(Clone, Copy)]
pub(super) struct Feed {
    pub reader: Reader,
    /// Whether the images need no copy.
    readable: bool,
    pub fold: Option<Fold>,
    /// The workspace for the copies of each image.
    bytes: usize,
    /// Whether there is room for the parts of `f32-split`.
    may_split: bool,
    pub at_a_time: usize,
}

impl Feed {
    /// As many images at a time as fit the workspace, with `other_bytes` for each beside its copy.
    fn new(settings: &Settings<'_>, windows: &Windows, may_fold: bool, other_bytes: usize) -> Self {
        let reader = Reader::of(windows, settings);
        let fold = Fold::of(windows, reader).filter(|_| may_fold);
        let readable = fold.is_none() && (windows.cols() == 0 || reader.reads(&windows.images));
        let feed =
            Self { reader, readable, fold, bytes: 0, may_split: false, at_a_time: usize::MAX };
        let bytes =
            usize::from(!readable) * reader.copy_bytes(&feed.seen(windows).images) + other_bytes;
        Self {
            bytes,
            at_a_time: settings.workspace.checked_div(bytes).unwrap_or(usize::MAX),
            ..feed
        }
    }

    fn can_split(&self, settings: &Settings<'_>, card: &DeviceInfo) -> bool {
        settings.precision == Precision::F32Split && !self.reader.thin && card.supports(Arch::Sm90a)
    }

    /// Makes room for the output's gradient in parts, if it may be split. Where that takes smaller
    /// groups of images, those must still be the quicker way.
    fn with_parts(
        self,
        settings: &Settings<'_>,
        problem: &WeightGradient,
        card: &DeviceInfo,
    ) -> Self {
        let [batch, height, width, outputs] = problem.gradient.shape;
        let bytes = self.bytes + persistent::parts_bytes([outputs, height * width]);
        let most = settings.workspace.checked_div(bytes).unwrap_or(0);
        if !self.can_split(settings, card) || most == 0 {
            return self;
        }
        let at_a_time = batch.div_ceil(batch.div_ceil(most));
        let roomy = Self { may_split: true, at_a_time, ..self };
        let time = |feed: &Self| {
            let class = feed.gradient_class(settings, problem);
            dispatch::least_time(&class, card) / class.batch as f64
        };
        if at_a_time == batch || time(&roomy) < time(&self) { roomy } else { self }
    }

    /// The geometry that the kernels will see.
    fn seen(&self, windows: &Windows) -> Windows {
        self.fold.map_or(*windows, |fold| fold.rest(windows, 0))
    }

    /// `windows` as the kernels read them.
    ///
    /// # Safety
    ///
    /// Their images must be declared to `work`.
    pub unsafe fn ready(&self, work: &mut Work<'_>, windows: Windows) -> Result<Windows> {
        // SAFETY: the caller's.
        unsafe {
            match self.fold {
                Some(fold) => fold.windows(work, &windows),
                None => Ok(windows.on(self.reader.ready(work, windows.images, self.readable)?)),
            }
        }
    }

    /// For correlations that all read the same images; `None` if the path cannot run them.
    pub fn of_correlations(
        settings: &Settings<'_>,
        problems: &[Correlation],
        card: &DeviceInfo,
    ) -> Option<Self> {
        let largest = problems.iter().max_by_key(|problem| problem.windows.cols())?;
        let feed = Self::new(settings, &largest.windows, problems.len() == 1, 0);
        let feed = Self { may_split: feed.can_split(settings, card), ..feed };
        let class = feed.correlation_class(settings, largest);
        (feed.at_a_time > 0 && CORRELATIONS.serves(&class, card)).then_some(feed)
    }

    /// `None` if the path cannot run it.
    pub fn of_gradient(
        settings: &Settings<'_>,
        problem: &WeightGradient,
        card: &DeviceInfo,
    ) -> Option<Self> {
        let WeightGradient { windows, gradient, .. } = problem;
        let reader = Reader::of(windows, settings);
        // Hopper's tf32 kernels may want it in planes.
        let transposes =
            settings.precision == Precision::Tf32 && !reader.thin && card.supports(Arch::Sm90a);
        let is_copied = transposes || !reader.reads_flat(gradient);
        let feed = Self::new(
            settings,
            windows,
            true,
            usize::from(is_copied) * reader.copy_bytes(gradient),
        );
        let class = feed.gradient_class(settings, problem);
        (feed.at_a_time > 0 && GRADIENTS.serves(&class, card))
            .then(|| feed.with_parts(settings, problem, card))
    }

    /// The class of the first group of images.
    pub fn correlation_class(&self, settings: &Settings<'_>, problem: &Correlation) -> Class {
        self.class(Kind::Correlation, settings, &problem.windows, problem.output.channels())
    }

    /// Every group of images adds to the same partial sums, so the class of the first serves for all.
    pub fn gradient_class(&self, settings: &Settings<'_>, problem: &WeightGradient) -> Class {
        self.class(Kind::WeightGradient, settings, &problem.windows, problem.gradient.channels())
    }

    fn class(
        &self,
        kind: Kind,
        settings: &Settings<'_>,
        windows: &Windows,
        outputs: usize,
    ) -> Class {
        let windows = &self.seen(windows);
        let class = Class::new(kind, settings.precision, self.reader, windows, outputs);
        Class { batch: class.batch.min(self.at_a_time), may_split: self.may_split, ..class }
    }
}
