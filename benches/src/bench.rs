//! What all measurements share: a stream, operands, the rival, and the rule "check, then time".

use ferrotile::{DType, Error, Precision, Result, Stream};
use serde::Serialize;

use crate::cublas::{Cublas, Interface};
use crate::operands::{Multiply, Operands};
use crate::pool::Pool;
use crate::timing::Trial;
use crate::{Effort, Shape, Timing};

/// Samples after which the slower of cuBLAS and cuBLASLt drops out.
const HEAT: usize = 3;

/// A product's speed and accuracy.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Measured {
    /// Its time.
    #[serde(flatten)]
    pub timing: Timing,
    /// 10¹² floating-point operations a second.
    pub tflops: f64,
    /// ‖result − answer‖ / ‖answer‖ on a sample of the output, against f64.
    pub error: f64,
}

/// The faster of cuBLAS and cuBLASLt on a product.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Rival {
    /// Which of the two it was.
    pub library: &'static str,
    /// How it did.
    #[serde(flatten)]
    pub measured: Measured,
}

/// Measures work on one stream.
pub struct Bench<'s> {
    pub(crate) stream: &'s Stream,
    pub(crate) effort: Effort,
    cublas: Option<Cublas<'s>>,
    pools: [Option<Pool>; 2],
}

impl<'s> Bench<'s> {
    /// A bench without a rival.
    pub fn new(stream: &'s Stream, effort: Effort) -> Self {
        Self { stream, effort, cublas: None, pools: [None, None] }
    }

    /// Makes cuBLAS the rival, and returns its version. It is looked for in `FERROTILE_CUBLAS_DIR`
    /// if that is set, and otherwise on the loader's path, in CUDA toolkits and in Python's wheels.
    pub fn load_cublas(&mut self) -> Result<String> {
        Ok(self.cublas.insert(Cublas::load(self.stream)?).version())
    }

    /// Makes sure that the pools of left and right operands have that many values of that type.
    pub(crate) fn fill_pools(&mut self, dtype: DType, lens: [usize; 2]) -> Result<()> {
        for (side, (slot, len)) in self.pools.iter_mut().zip(lens).enumerate() {
            if slot.as_ref().is_none_or(|pool| pool.dtype() != dtype || pool.len() < len) {
                // The old pool goes first, so that both need not fit at once.
                *slot = None;
                *slot = Some(Pool::new(self.stream, dtype, side, len)?);
            }
        }
        Ok(())
    }

    pub(crate) fn pools(&self) -> [&Pool; 2] {
        self.pools.each_ref().map(|pool| pool.as_ref().expect("the pools are filled first"))
    }

    pub(crate) fn contest(&mut self, shape: Shape, precision: Precision) -> Result<Contest<'_>> {
        self.fill_pools(precision.storage(), Operands::pool_lens(shape))?;
        let operands = Operands::new(self.stream, self.pools(), shape)?;
        Ok(Contest {
            operands,
            shape,
            precision,
            effort: self.effort,
            cublas: self.cublas.as_ref(),
        })
    }
}

/// One product, for contenders to compute.
pub(crate) struct Contest<'a> {
    pub(crate) operands: Operands<'a>,
    shape: Shape,
    precision: Precision,
    effort: Effort,
    cublas: Option<&'a Cublas<'a>>,
}

/// A contender that gave the right answer.
struct Entry<'a> {
    trial: Trial<'a>,
    error: f64,
}

impl Contest<'_> {
    /// The error of `multiply`, unless it is more than rounding explains.
    pub(crate) fn check(&self, multiply: &Multiply<'_>) -> Result<f64> {
        check_error(self.operands.error_of(multiply)?, self.shape.k, self.precision)
    }

    /// Checks and times `multiply` by itself.
    pub(crate) fn measure(&self, multiply: &Multiply<'_>) -> Result<Measured> {
        let error = self.check(multiply)?;
        Ok(self.measured(self.operands.trial(self.effort, multiply)?.run(self.effort)?, error))
    }

    /// Checks and times `ours`, if given, in turns with the rival, if there is one.
    pub(crate) fn race(
        &self,
        ours: Option<&Multiply<'_>>,
    ) -> Result<(Option<Measured>, Option<Rival>)> {
        let (dtype, tf32) = (self.precision.storage(), self.precision == Precision::Tf32);
        let mut products = Vec::<(Interface, Box<Multiply<'_>>)>::new();
        for (cublas, interface) in
            self.cublas.iter().flat_map(|c| [(c, Interface::Classic), (c, Interface::Lt)])
        {
            match cublas.product(interface, self.shape, dtype, tf32) {
                Ok(product) => {
                    products.push((interface, Box::new(move |a, b, c| product.run(a, b, c))))
                }
                // cuBLASLt declines some shapes, which cuBLAS then has to itself.
                Err(_) if interface == Interface::Lt => {}
                Err(error) => return Err(error),
            }
        }
        let mut ours = ours.map(|multiply| self.enter(multiply)).transpose()?;
        let rivals =
            products.iter().map(|(interface, multiply)| Ok((*interface, self.enter(multiply)?)));
        let mut rivals = rivals.collect::<Result<Vec<_>>>()?;
        for taken in 1..=self.effort.samples() {
            for entry in ours.iter_mut().chain(rivals.iter_mut().map(|(_, entry)| entry)) {
                entry.trial.sample()?;
            }
            if taken == HEAT {
                rivals.sort_by(|a, b| a.1.trial.timing().us.total_cmp(&b.1.trial.timing().us));
                rivals.truncate(1);
            }
        }
        let result = |entry: &Entry<'_>| self.measured(entry.trial.timing(), entry.error);
        let rival = rivals.first();
        Ok((
            ours.as_ref().map(result),
            rival.map(|(i, e)| Rival { library: i.name(), measured: result(e) }),
        ))
    }

    fn enter<'t>(&'t self, multiply: &'t Multiply<'t>) -> Result<Entry<'t>> {
        let error = self.check(multiply)?;
        Ok(Entry { trial: self.operands.trial(self.effort, multiply)?, error })
    }

    fn measured(&self, timing: Timing, error: f64) -> Measured {
        Measured { timing, tflops: timing.tera_rate(self.shape.flops()), error }
    }
}

/// Passes on a relative error that rounding explains, in sums of `k` terms.
pub(crate) fn check_error(error: f64, k: usize, precision: Precision) -> Result<f64> {
    let rounding = match precision {
        Precision::Bf16 => 8e-3,
        Precision::Tf32 | Precision::F16 => 2e-3,
        _ => 0.0,
    };
    let allowed = rounding + 2e-7 * (4.0 + (k as f64).sqrt());
    if error <= allowed {
        return Ok(error);
    }
    let problem = format!("the error is {error:.1e}, and rounding explains {allowed:.1e}");
    Err(Error::argument("wrong result", problem))
}

#[cfg(test)]
mod tests {
    use ferrotile::Device;
    use ferrotile::ops::Gemm;

    use super::*;

    #[test]
    fn the_error_is_that_of_independent_operands() {
        let stream = Device::cpu().stream().unwrap();
        let mut bench = Bench::new(&stream, Effort::Quick);
        for layout in ["nn", "nt", "tn", "tt"] {
            let shape = Shape::new([64; 3], layout.parse().unwrap());
            let contest = bench.contest(shape, Precision::Bf16).unwrap();
            let error = contest.check(&|a, b, c| Gemm::new().run(&stream, a, b, c)).unwrap();
            // Rounding the output to 8 significant bits.
            assert!((1.6e-3..1.75e-3).contains(&error), "{layout}: {error}");
        }
    }

    #[test]
    fn only_a_right_product_is_timed() {
        let stream = Device::cpu().stream().unwrap();
        let mut bench = Bench::new(&stream, Effort::Quick);
        let shape = Shape::new([70, 300, 33], "tn".parse().unwrap());
        let contest = bench.contest(shape, Precision::F32).unwrap();
        let scaled =
            |alpha| contest.measure(&|a, b, c| Gemm::new().alpha(alpha).run(&stream, a, b, c));
        assert!(scaled(1.0).unwrap().error < 3e-7);
        // This one would pass on the output that the last left behind.
        assert!(contest.measure(&|_, _, _| Ok(())).is_err());
        for alpha in [1.0001, f32::NAN] {
            assert!(scaled(alpha).unwrap_err().to_string().contains("wrong result"));
        }
    }
}
