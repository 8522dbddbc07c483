//! What is tested: a device, and every way of multiplying on it.

use std::env;
use std::fmt::Debug;
use std::sync::{Condvar, Mutex};

use ferrotile::ops::{Gemm, MatmulKernel, Precision};
use ferrotile::{Card, DType, Device, DeviceKind, DeviceOptions, Stream};

use rayon::prelude::*;

use crate::product::Product;

/// What went wrong, in words.
pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Adds `case` to whatever `test` complains of.
pub fn in_case<T>(case: &dyn Debug, test: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
    test().map_err(|error| format!("{error}\n    in {case:?}").into())
}

pub fn seed() -> u64 {
    env::var("FERROTILE_TEST_SEED").map_or(0, |seed| seed.parse().expect("the seed is a number"))
}

/// A precision with a named kernel, or with default dispatch.
pub struct Target {
    pub precision: Precision,
    pub kernel: Option<MatmulKernel>,
    pub stream: Stream,
    /// Its first failure, after which it is left alone.
    failure: Mutex<Option<String>>,
}

impl Target {
    pub fn name(&self) -> &'static str {
        self.kernel.map_or("default", |kernel| kernel.name())
    }

    /// The threads that a named kernel starts for an output of this shape.
    pub fn threads_for(&self, [batch, m, n]: [usize; 3]) -> usize {
        self.kernel.map_or(0, |kernel| {
            let [tile_m, tile_n, _] = kernel.tile();
            batch
                * m.div_ceil(tile_m as usize)
                * n.div_ceil(tile_n as usize)
                * kernel.info().threads as usize
        })
    }

    pub fn gemm<'a>(&self) -> Gemm<'a> {
        let gemm = Gemm::new().precision(self.precision);
        self.kernel.map_or(gemm, |kernel| gemm.kernel(kernel.name()))
    }
}

/// Tests take the GPU in turn, since freeing memory waits for every kernel on it.
struct Turn;

static IS_TAKEN: Mutex<bool> = Mutex::new(false);
static FREED: Condvar = Condvar::new();

impl Turn {
    fn take() -> Self {
        *FREED.wait_while(IS_TAKEN.lock().unwrap(), |is_taken| *is_taken).unwrap() = true;
        Self
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        *IS_TAKEN.lock().unwrap() = false;
        FREED.notify_one();
    }
}

pub struct Suite {
    pub device: Device,
    options: DeviceOptions,
    pub targets: Vec<Target>,
    _turn: Option<Turn>,
}

impl Suite {
    pub fn open(kind: DeviceKind) -> Self {
        // With two SMs, a few tiles are enough to send a persistent kernel round again.
        let options = Device::options().sim_seed(seed()).sim_sm_count(2);
        Self {
            _turn: (kind == DeviceKind::Cuda).then(Turn::take),
            ..Self::with_options(kind, options)
        }
    }

    /// The same device, under the limits of `card`.
    pub fn limited_to(&self, card: Card) -> Self {
        Self::with_options(self.device.kind(), self.options.clone().emulate(card))
    }

    fn with_options(kind: DeviceKind, options: DeviceOptions) -> Self {
        let device = options.open(&format!("{kind:?}").to_lowercase()).unwrap();
        let mut kernels = MatmulKernel::all();
        kernels.retain(|kernel| device.info().can_run(kernel.info()).is_ok());
        let by_default = Precision::ALL.iter().map(|&precision| (precision, None));
        let ways =
            by_default.chain(kernels.into_iter().map(|kernel| (kernel.precision(), Some(kernel))));
        let target = |(precision, kernel)| Target {
            precision,
            kernel,
            stream: device.stream().unwrap(),
            failure: Mutex::default(),
        };
        let targets: Vec<_> =
            own_share(ways.map(target).filter(|t| is_selected(t.name()))).collect();
        let is_known = MatmulKernel::all().iter().any(|kernel| is_selected(kernel.name()));
        assert!(is_known || is_selected("default"), "FERROTILE_TEST_KERNEL selects nothing");
        Self { device, options, targets, _turn: None }
    }

    /// The device once more; if it is `sim`, a new one with another schedule.
    pub fn reseeded(&self, schedule: u64) -> Outcome<Device> {
        Ok(self.options.clone().sim_seed(seed() + schedule).open(&self.device.to_string())?)
    }

    /// The device once more; if it is `sim`, a new one with that many SMs.
    pub fn with_sm_count(&self, count: u32) -> Outcome<Device> {
        Ok(self.options.clone().sim_sm_count(count).open(&self.device.to_string())?)
    }

    pub fn is_cpu(&self) -> bool {
        self.device.kind() == DeviceKind::Cpu
    }

    /// Whether this is a GPU at full speed.
    pub fn is_fast(&self) -> bool {
        self.device.kind() == DeviceKind::Cuda && env::var_os("FERROTILE_TEST_SMALL").is_none()
    }

    /// Whether this is a GPU under the sanitizer, where racecheck makes every launch slow.
    pub fn is_sanitized(&self) -> bool {
        self.device.kind() == DeviceKind::Cuda && !self.is_fast()
    }

    /// `full` on a GPU, and `small` where everything is slow.
    pub fn size(&self, small: usize, full: usize) -> usize {
        if self.is_fast() { full } else { small }
    }

    /// Runs `test` on each target that has not failed yet.
    pub fn each(&self, test: impl Fn(&Target) -> Outcome + Sync) {
        let attempt = |target: &Target| {
            if target.failure.lock().unwrap().is_none() {
                let failure = test(target).err().map(|error| error.to_string());
                *target.failure.lock().unwrap() = failure;
            }
        };
        if self.is_fast() {
            self.targets.par_iter().for_each(attempt);
        } else {
            self.targets.iter().for_each(attempt);
        }
    }

    /// Runs `test` on default dispatch, in each precision.
    pub fn each_default(&self, test: impl Fn(&Target) -> Outcome + Sync) {
        self.each(|target| if target.kernel.is_none() { test(target) } else { Ok(()) });
    }

    /// Runs `test` once for each floating-point type, for operators that take no precision.
    pub fn each_type(&self, test: impl Fn(&Target, DType) -> Outcome + Sync) {
        self.each_default(|target| match target.precision {
            Precision::F32Split | Precision::Tf32 => Ok(()),
            precision => test(target, precision.storage()),
        });
    }

    /// Checks a product on each target, with one reference for all those of a precision.
    pub fn check(&self, make: impl Fn(Precision) -> Option<Product>) {
        self.check_within(usize::MAX, make);
    }

    /// Like [`Self::check`], but passes over kernels that would start more than `threads` threads.
    pub fn check_within(&self, threads: usize, make: impl Fn(Precision) -> Option<Product>) {
        for &precision in Precision::ALL {
            let Some(first) = self.targets.iter().find(|target| target.precision == precision)
            else {
                continue;
            };
            let Some(product) = make(precision) else { continue };
            let inputs = product.inputs(&first.stream).unwrap();
            let reference = product.reference(precision);
            self.each(|target| {
                if target.precision == precision && target.threads_for(product.c.shape) <= threads {
                    product.run(target.gemm(), &target.stream, &inputs, &|found| {
                        product.compare(found, &reference)
                    })?;
                }
                Ok(())
            });
        }
    }

    pub fn check_all(&self, product: &Product) {
        self.check(|_| Some(product.clone()));
    }

    pub fn failures(&self) -> Vec<String> {
        let limits =
            self.device.info().emulates.map_or(String::new(), |card| format!(" as {card}"));
        let describe = |target: &Target| {
            let failure = target.failure.lock().unwrap().clone()?;
            Some(format!("{} in {}{limits}: {failure}", target.name(), target.precision))
        };
        self.targets.iter().filter_map(describe).collect()
    }

    #[track_caller]
    pub fn finish(self) {
        let failures = self.failures();
        assert!(failures.is_empty(), "{} failed:\n{}", failures.len(), failures.join("\n"));
    }
}

pub fn is_selected(name: &str) -> bool {
    env::var("FERROTILE_TEST_KERNEL")
        .map_or(true, |parts| parts.split(',').any(|part| name.contains(part)))
}

/// This process's part of `items`, where several share the work.
pub fn own_share<T>(items: impl Iterator<Item = T>) -> impl Iterator<Item = T> {
    let share = env::var("FERROTILE_TEST_SHARE").unwrap_or_else(|_| "0/1".into());
    let (index, count) = share.split_once('/').expect("a share is written I/N");
    items.skip(index.parse().unwrap()).step_by(count.parse().unwrap())
}
