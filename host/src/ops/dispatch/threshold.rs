//! The choices that no plan's cost describes, each made by comparing a size with a fitted value.

use std::cell::Cell;
use std::sync::LazyLock;

use super::model::Constant;

/// Where one way of doing some work overtakes another. Both ways must be right for any size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Threshold {
    /// The longest k for a tile in each thread, whose cost leaves out that long rows share no lines.
    BatchedK,
    /// The share of L2 above which B's lines are marked to leave it first.
    PassingB,
    /// The share of L2 below which a band of A can stay there meanwhile.
    StayingBand,
    /// The rows of A for each term of k from which the output would push B's lines out too soon.
    PassingRows,
    /// The 2²⁰ multiply-adds for each SM from which `f32-split` adds the launches for three parts.
    ThreePartWork,
    /// The most rows in a mean group for which grouped products take small tiles.
    GroupRows,
    /// The most large tiles for each SM for which they take small ones too.
    GroupTiles,
    /// The most rows in a mean group for which its weights are marked to leave L2 first.
    PassingGroupRows,
    /// The channels below which windows may go to the thin kernels.
    ThinChannels,
    /// The most elements in such a window.
    ThinTaps,
    /// The channels below which a row of each window is copied into the channels of one pixel.
    FoldedChannels,
    /// The pixels of an image in planes from which a 1×1 convolution is a batch of products.
    PointwisePixels,
    /// The most bytes of partial sums, for each of the operands, in its weight gradient.
    PointwiseParts,
    /// The channels from which a strided gradient in planes is first written channels-last.
    InterleavedChannels,
    /// The widest band of an image. Narrower ones have room for more rows.
    BandWidth,
    /// The partial sums of a weight gradient that each thread adds up.
    ReducedSplits,
    /// Two passes run side by side if half of the card slows each by less than this.
    HalfCardSlowing,
    /// The most samples for which a last layer joins the loss, where each reads the whole weight.
    HeadSamples,
    /// The most samples for which the update multiplies out a wide weight's gradient.
    WideSamples,
    /// The parameters for each SM whose update is worth a launch of its own, to start it early.
    EarlyParameters,
}

/// For each threshold, the number of the choice that stands in for its fitted value, from 1; or 0.
pub(super) type Trial = [u8; TABLE.len()];

thread_local!(static TRIAL: Cell<Trial> = const { Cell::new([0; TABLE.len()]) });

pub(super) fn trial() -> Trial {
    TRIAL.get()
}

/// In the order of the variants.
const TABLE: [(Threshold, &str, [f32; 7]); 20] = {
    use Threshold::*;
    [
        (BatchedK, "batched k", [8., 16., 32., 64., 128., 256., 512.]),
        (PassingB, "passing B", [0.125, 0.25, 0.375, 0.5, 0.75, 1., 2.]),
        (StayingBand, "staying band", [0.08, 0.16, 0.25, 0.33, 0.5, 0.66, 1.]),
        (PassingRows, "passing rows", [0.25, 0.5, 1., 2., 4., 8., 16.]),
        (ThreePartWork, "three-part work", [1., 4., 16., 32., 64., 128., 256.]),
        (GroupRows, "group rows", [8., 16., 24., 32., 48., 64., 96.]),
        (GroupTiles, "group tiles", [0.125, 0.25, 0.375, 0.5, 0.75, 1., 2.]),
        (PassingGroupRows, "passing group rows", [4., 8., 16., 32., 128., 512., 2048.]),
        (ThinChannels, "thin channels", [2., 4., 6., 8., 12., 16., 32.]),
        (ThinTaps, "thin taps", [8., 16., 24., 32., 48., 80., 160.]),
        (FoldedChannels, "folded channels", [2., 4., 6., 8., 16., 32., 64.]),
        (PointwisePixels, "pointwise pixels", [4., 8., 16., 32., 64., 128., 256.]),
        (PointwiseParts, "pointwise parts", [0.25, 0.5, 1., 2., 4., 8., 16.]),
        (InterleavedChannels, "interleaved channels", [2., 4., 8., 16., 32., 64., 128.]),
        (BandWidth, "band width", [24., 40., 60., 80., 120., 160., 240.]),
        (ReducedSplits, "reduced splits", [1., 2., 4., 6., 12., 24., 48.]),
        (HalfCardSlowing, "half-card slowing", [1., 1.4, 1.6, 1.8, 2., 2.2, 3.]),
        (HeadSamples, "head samples", [32., 64., 128., 256., 512., 1024., 2048.]),
        (WideSamples, "wide samples", [16., 32., 64., 128., 256., 512., 1024.]),
        (EarlyParameters, "early parameters", [256., 1024., 2048., 4096., 8192., 16384., 65536.]),
    ]
};

impl Threshold {
    /// Every one.
    pub fn all() -> impl Iterator<Item = Self> {
        TABLE.iter().map(|&(threshold, ..)| threshold)
    }

    /// The values that a sweep tries, and that a fit chooses from.
    pub fn choices(self) -> [f32; 7] {
        TABLE[self as usize].2
    }

    /// Where its fitted value is kept. Until then it has the middle choice.
    pub fn constant(self) -> Constant {
        let (_, name, choices) = TABLE[self as usize];
        Constant::new("threshold", name, choices[choices.len() / 2])
    }

    /// Runs `work`, during which this thread's operators see choice number `index`.
    pub fn trying<R>(self, index: usize, work: impl FnOnce() -> R) -> R {
        let (before, mut during) = (trial(), trial());
        during[self as usize] = index as u8 + 1;
        TRIAL.set(during);
        let result = work();
        TRIAL.set(before);
        result
    }

    pub(crate) fn get(self) -> f64 {
        static FITTED: LazyLock<[f32; TABLE.len()]> =
            LazyLock::new(|| TABLE.map(|(threshold, ..)| threshold.constant().value()));
        match usize::from(trial()[self as usize]) {
            0 => FITTED[self as usize].into(),
            number => self.choices()[number - 1].into(),
        }
    }

    /// [`Self::get`], for one that counts things.
    pub(crate) fn count(self) -> usize {
        self.get() as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_has_been_fitted() {
        for Constant { scope, name, .. } in Threshold::all().map(Threshold::constant) {
            assert!(Constant::fitted().iter().any(|one| (one.0, one.1) == (scope, name)), "{name}");
        }
    }

    #[test]
    fn a_trial_changes_one_threshold_on_one_thread_while_it_lasts() {
        let values = || Threshold::all().map(Threshold::get).collect::<Vec<_>>();
        let fitted = values();
        for (place, threshold) in Threshold::all().enumerate() {
            assert_eq!(threshold as usize, place);
            for (index, choice) in threshold.choices().into_iter().enumerate() {
                let mut wanted = fitted.clone();
                wanted[place] = choice.into();
                threshold.trying(index, || {
                    assert_eq!(values(), wanted);
                    assert_eq!(std::thread::spawn(values).join().unwrap(), fitted);
                });
            }
        }
        assert_eq!(values(), fitted);
    }
}
