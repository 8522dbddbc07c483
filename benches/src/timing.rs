//! How work is timed: as a graph, between events, in turns with its rivals.

use std::time::Duration;

use ferrotile::{Event, Graph, Result, Stream};
use serde::Serialize;

/// Sets of operands that calls back to back rotate through, so that the cache holds no more than it
/// would in real work.
pub(crate) const SETS: usize = 4;
/// Calls in use rotate through up to this many, until the sets have the bytes below.
pub(crate) const MOST_SETS: usize = 24;
const BEYOND_L2: usize = 200_000_000;
/// The FLOPs above which a call in use is large.
pub(crate) const LARGE_IN_USE: f64 = (1_u64 << 36) as f64;
/// About the longest that the calls of a brief timing take.
const BRIEF_SECONDS: f64 = 600e-6;
/// The pause before a sample, which keeps the card under its power cap.
const REST: Duration = Duration::from_millis(20);
const MAX_ROUNDS: usize = 25;

/// How much time to spend on a measurement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effort {
    /// The median of seven samples, each after a rest of 20 ms.
    Full,
    /// The median of three shorter samples with shorter rests: for comparing many kernels.
    Quick,
}

impl Effort {
    pub(crate) fn samples(self) -> usize {
        match self {
            Self::Full => 7,
            Self::Quick => 3,
        }
    }
}

/// The time of one call.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Timing {
    /// The median sample, in microseconds.
    pub us: f64,
    /// The distance between the samples' quartiles, over the median.
    pub spread: f64,
}

impl Timing {
    pub(crate) fn of(samples_us: &[f64]) -> Self {
        let mut sorted = samples_us.to_vec();
        sorted.sort_by(f64::total_cmp);
        let (us, quarter) = (sorted[sorted.len() / 2], sorted.len() / 4);
        Self { us, spread: (sorted[sorted.len() - 1 - quarter] - sorted[quarter]) / us }
    }

    /// `amount` a call as 10¹² a second: TFLOP/s, or TB/s.
    pub(crate) fn tera_rate(self, amount: f64) -> f64 {
        amount / self.us / 1e6
    }
}

/// The sets that calls in use rotate through, when each has `bytes`.
pub(crate) fn sets_in_use(bytes: usize) -> usize {
    BEYOND_L2.div_ceil(bytes.max(1)).clamp(3, MOST_SETS)
}

/// How many of `sets` a brief timing goes through, when a call takes about `seconds`.
pub(crate) fn brief_calls(sets: usize, seconds: f64) -> usize {
    ((BRIEF_SECONDS / seconds) as usize).max(2).min(sets)
}

/// The median of three replays of a call on each of the first `calls` sets, with no rest between
/// them: for comparing thousands of plans. `call` must have run before.
pub(crate) fn time_briefly(
    stream: &Stream,
    calls: usize,
    call: &dyn Fn(usize) -> Result<()>,
) -> Result<Timing> {
    let graph = stream.capture(|| (0..calls).try_for_each(call))?;
    // The first replay is not timed, and runs while the others are queued.
    let ends = (0..4).map(|_| graph.launch(stream).and_then(|()| stream.record()));
    let ends = ends.collect::<Result<Vec<_>>>()?;
    let sample = |pair: &[Event]| Ok(micros(pair[1].elapsed_since(&pair[0])?) / calls as f64);
    Ok(Timing::of(&ends.windows(2).map(sample).collect::<Result<Vec<_>>>()?))
}

/// Enqueues one call on the set of operands with that index.
pub(crate) type Call<'a> = Box<dyn Fn(usize) -> Result<()> + 'a>;

/// Work that is ready to be timed, with the samples so far.
pub(crate) struct Trial<'a> {
    stream: &'a Stream,
    call: Call<'a>,
    /// `calls` calls, where the device has graphs.
    graph: Option<Graph>,
    calls: usize,
    sets: usize,
    rest: Duration,
    samples_us: Vec<f64>,
}

impl<'a> Trial<'a> {
    /// Prepares `call`, which has run before, so that its kernels are loaded. `large` work goes
    /// through the sets once a sample, and other work up to 25 times.
    pub(crate) fn new(
        stream: &'a Stream,
        effort: Effort,
        large: bool,
        call: Call<'a>,
    ) -> Result<Self> {
        let once = elapsed(stream, &|| call(0))?;
        let rounds_in_a_millisecond = (250.0 / micros(once)).ceil() as usize;
        let calls = match effort {
            Effort::Full if once > Duration::from_millis(40) => 1,
            Effort::Quick if once > Duration::from_millis(2) => 1,
            Effort::Full if stream.supports_capture() => SETS * if large { 1 } else { MAX_ROUNDS },
            _ => SETS * rounds_in_a_millisecond.clamp(1, MAX_ROUNDS),
        };
        Self::of_calls(stream, effort, [calls, SETS], once, call)
    }

    /// Like [`Self::new`], for a call that ends in a spacer. `large` work goes through its `sets`
    /// once a sample, and other work until it has made [`MOST_SETS`] calls.
    pub(crate) fn in_use(
        stream: &'a Stream,
        effort: Effort,
        large: bool,
        sets: usize,
        call: Call<'a>,
    ) -> Result<Self> {
        let once = elapsed(stream, &|| call(0))?;
        let calls = match effort {
            Effort::Full if once > Duration::from_millis(40) => 1,
            Effort::Quick if once > Duration::from_millis(2) => 1,
            Effort::Full | Effort::Quick if large => sets,
            Effort::Full | Effort::Quick => MOST_SETS.next_multiple_of(sets),
        };
        Self::of_calls(stream, effort, [calls, sets], once, call)
    }

    fn of_calls(
        stream: &'a Stream,
        effort: Effort,
        [calls, sets]: [usize; 2],
        once: Duration,
        call: Call<'a>,
    ) -> Result<Self> {
        let rest = match effort {
            Effort::Full => REST,
            Effort::Quick => REST.min(once * 2 * calls as u32),
        };
        let mut trial =
            Self { stream, call, graph: None, calls, sets, rest, samples_us: Vec::new() };
        if stream.supports_capture() {
            trial.graph = Some(stream.capture(|| trial.enqueue())?);
        }
        Ok(trial)
    }

    fn enqueue(&self) -> Result<()> {
        match &self.graph {
            Some(graph) => graph.launch(self.stream),
            None => (0..self.calls).try_for_each(|index| (self.call)(index % self.sets)),
        }
    }

    pub(crate) fn sample(&mut self) -> Result<()> {
        if self.graph.is_some() {
            std::thread::sleep(self.rest);
            if self.calls > 1 {
                // This replay runs while the timed one is queued, which hides the launch latency.
                self.enqueue()?;
            }
        }
        let time = elapsed(self.stream, &|| self.enqueue())?;
        self.samples_us.push(micros(time) / self.calls as f64);
        Ok(())
    }

    /// Takes all the samples at once, for work that has no rival to take turns with.
    pub(crate) fn run(mut self, effort: Effort) -> Result<Timing> {
        (0..effort.samples()).try_for_each(|_| self.sample())?;
        Ok(self.timing())
    }

    pub(crate) fn timing(&self) -> Timing {
        Timing::of(&self.samples_us)
    }
}

fn elapsed(stream: &Stream, enqueue: &dyn Fn() -> Result<()>) -> Result<Duration> {
    let start = stream.record()?;
    enqueue()?;
    stream.record()?.elapsed_since(&start)
}

pub(crate) fn micros(time: Duration) -> f64 {
    time.as_secs_f64() * 1e6
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outliers_move_neither_median_nor_spread() {
        let timing = Timing::of(&[10.0, 900.0, 11.0, 9.0, 10.0, 1.0, 10.0]);
        assert_eq!((timing.us, timing.spread), (10.0, 0.2));
    }
}
