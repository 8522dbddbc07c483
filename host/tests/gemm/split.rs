use ferrotile::ops::{Gemm, Plan};
use ferrotile::{DType, Device, DeviceKind, Precision, Stream};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use crate::{kernels_of, on_sim_and_cuda, tensor, values, with_sms};

on_sim_and_cuda!(
    ordinary_data_stays_on_tensor_cores,
    dangerous_data_falls_back,
    the_fallback_streams_aligned_operands,
    bound_holds_at_any_range,
    a_large_product_of_any_range_stays_on_tensor_cores,
    tf32_parts_hold_any_data_in_range,
    a_value_out_of_range_sends_only_its_warps_to_f32,
);

/// A is `m` by `k` and B is stored `n` by `k`, so that each line of either is one row.
struct Operands {
    k: usize,
    a: Vec<f32>,
    b: Vec<f32>,
}

impl Operands {
    fn new(stream: &Stream, seed: u64, each: impl FnMut(f32, &mut ChaCha8Rng) -> f32) -> Self {
        let size = if crate::is_fast(stream) { [200, 136, 4100] } else { [24, 20, 300] };
        Self::of_size(size, seed, each)
    }

    fn of_size(
        [m, n, k]: [usize; 3],
        seed: u64,
        mut each: impl FnMut(f32, &mut ChaCha8Rng) -> f32,
    ) -> Self {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let mut draw = |len| {
            let mut one = |_| {
                let bell: f32 = (0..4).map(|_| random.random_range(-1.0..1.0f32)).sum();
                each(bell, &mut random)
            };
            (0..len).map(&mut one).collect()
        };
        Self { k, a: draw(m * k), b: draw(n * k) }
    }

    fn multiply(&self, stream: &Stream, precision: Precision, kernel: &str) -> Vec<f32> {
        let [a, b] =
            [&self.a, &self.b].map(|x| tensor(stream, &[x.len() / self.k, self.k], x, DType::F32));
        let (m, n) = (a.shape()[0], b.shape()[0]);
        let mut c = tensor(stream, &[m, n], &vec![f32::NAN; m * n], DType::F32);
        let gemm = Gemm::new().precision(precision).kernel(kernel);
        let plans = gemm.plans(stream, a.view(), b.view().t(), c.view()).unwrap();
        let is_plain = |plan: &Plan| plan.splits() == 1 && !plan.to_string().contains("swapped");
        let whole = plans.into_iter().find(is_plain).unwrap();
        gemm.plan(whole).run(stream, a.view(), b.view().t(), c.view_mut()).unwrap();
        values(stream, &c)
    }

    /// Checks the bound of two tf32 parts, and says of each output whether it is what f32
    /// multiply-adds give in the order of k.
    fn are_plain(&self, stream: &Stream, kernel: &str) -> Vec<bool> {
        let found = self.multiply(stream, Precision::F32Split, kernel);
        let lines = self.a.chunks(self.k).flat_map(|a| self.b.chunks(self.k).map(move |b| (a, b)));
        let check = |((a, b), found): ((&[f32], &[f32]), f32)| {
            let plain = a.iter().zip(b).fold(0.0, |sum, (a, &b)| a.mul_add(b, sum));
            let is_plain = found == plain || found.is_nan() && plain.is_nan();
            let terms = a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b));
            let (exact, magnitude) = (terms.clone().sum::<f64>(), terms.map(f64::abs).sum::<f64>());
            let bound = (160.0 + self.k as f64 / 32.0) * 2f64.powi(-24) * magnitude;
            assert!(
                is_plain || (f64::from(found) - exact).abs() <= bound,
                "{found:e}, not {exact:e}"
            );
            is_plain
        };
        lines.zip(found).map(check).collect()
    }

    /// Checks the documented bound element by element, and says whether `f32` took over.
    fn falls_back(&self, stream: &Stream) -> bool {
        let split = self.multiply(stream, Precision::F32Split, "hopper-128x128");
        // The fallback has this kernel's main loop.
        let plain = self.multiply(stream, Precision::F32, "streamed-128x128x64");
        let same = |(x, y): (&f32, &f32)| x == y || x.is_nan() && y.is_nan();
        if split.iter().zip(&plain).all(same) {
            return true;
        }
        let lines = self.a.chunks(self.k).flat_map(|a| self.b.chunks(self.k).map(move |b| (a, b)));
        for (index, ((a, b), found)) in lines.zip(split).enumerate() {
            let terms = a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b));
            let (exact, magnitude) = (terms.clone().sum::<f64>(), terms.map(f64::abs).sum::<f64>());
            let bound =
                (160.0 + self.k as f64 / 64.0) * 2f64.powi(-24) * magnitude + 2f64.powi(-149);
            assert!((f64::from(found) - exact).abs() <= bound, "{index}: {found:e}, not {exact:e}");
        }
        false
    }
}

fn ordinary_data_stays_on_tensor_cores(stream: &Stream) {
    let few_tiny =
        |x: f32, random: &mut ChaCha8Rng| if random.random_ratio(1, 500) { x * 1e-9 } else { x };
    assert!(!Operands::new(stream, 1, few_tiny).falls_back(stream));
    assert!(!Operands::new(stream, 2, |x, random| few_tiny(x.max(0.0), random)).falls_back(stream));

    let mut uneven_lines = Operands::new(stream, 3, few_tiny);
    for (row, line) in uneven_lines.a.chunks_mut(uneven_lines.k).enumerate() {
        let scale = [0.0, 1e-12, 1.0, 1e12][row % 4];
        line.iter_mut().for_each(|x| *x *= scale);
    }
    uneven_lines.b[5] = 1e-40;
    assert!(!uneven_lines.falls_back(stream));
}

fn dangerous_data_falls_back(stream: &Stream) {
    for special in [f32::NAN, f32::INFINITY, 2f32.powi(60)] {
        let mut operands = Operands::new(stream, 4, |x, _| x);
        *operands.b.last_mut().unwrap() = special;
        assert!(operands.falls_back(stream), "{special}");
    }

    let mut subnormal_line = Operands::new(stream, 5, |x, _| x);
    subnormal_line.a[..subnormal_line.k].iter_mut().for_each(|x| *x *= 1e-40);
    assert!(subnormal_line.falls_back(stream));

    // One output rests on a tiny value alone: its line's large value meets a zero.
    let mut crossed = Operands::new(stream, 6, |x, _| x);
    crossed.a[..crossed.k].fill(0.0);
    crossed.a[..2].copy_from_slice(&[1.0, 1.2345678e-9]);
    crossed.b[0] = 0.0;
    assert!(crossed.falls_back(stream));
}

fn the_fallback_streams_aligned_operands(stream: &Stream) {
    let mut has_an_empty_split = false;
    // Blocks that take several tiles, in each layout; split sums; and rows that are misaligned.
    for (sms, [batch, m, n, k], transposed, fallback) in [
        (2, [3, 132, 12, 72], [false, false], "split_fallback_streamed"),
        (1, [1, 12, 260, 200], [true, true], "split_fallback_streamed"),
        (3, [1, 8, 8, 96], [false, true], "split_fallback_streamed"),
        (2, [3, 8, 9, 40], [false, false], "split_fallback"),
    ] {
        let stream = &with_sms(stream, sms);
        let integers = |len| (0..len).map(|i: usize| (i * i % 101 % 5) as f32 - 2.0).collect();
        let (mut a, b): (Vec<f32>, Vec<f32>) = (integers(batch * m * k), integers(k * n));
        // Too large for either kind of part, and a power of two, so that every sum is exact.
        let scale = 2f32.powi(70);
        a.iter_mut().for_each(|x| *x *= scale);
        let a_strides = if transposed[0] { [m * k, 1, m] } else { [m * k, k, 1] };
        let b_strides = if transposed[1] { [1, k] } else { [n, 1] };
        let sum = |at: usize| {
            let (row, col) =
                (at / n / m * m * k + at / n % m * a_strides[1], at % n * b_strides[1]);
            (0..k).map(|i| a[row + i * a_strides[2]] * b[col + i * b_strides[0]]).sum::<f32>()
        };
        let expected: Vec<_> = (0..batch * m * n).map(sum).collect();

        let [a, b] = [a, b].map(|x| tensor(stream, &[x.len()], &x, DType::F32));
        let a = a.view().strided(0, &[batch, m, k], &a_strides).unwrap();
        let b = b.view().strided(0, &[k, n], &b_strides).unwrap();
        let poisoned =
            || tensor(stream, &[batch, m, n], &vec![f32::NAN; batch * m * n], DType::F32);
        let gemm = Gemm::new().precision(Precision::F32Split).kernel("hopper-128x128");
        let mut plans = gemm.plans(stream, a, b, poisoned().view()).unwrap();
        plans.retain(|plan| !plan.to_string().contains("cluster"));
        for plan in plans {
            let mut c = poisoned();
            let kernels = kernels_of(stream, || gemm.plan(plan).run(stream, a, b, c.view_mut()));
            assert_eq!((kernels[5], kernels.len()), (fallback, 6 + usize::from(plan.splits() > 1)));
            assert!(values(stream, &c) == expected, "{plan} on {a:?} by {b:?}");
            has_an_empty_split |= plan.splits() as usize > k.div_ceil(64) && n % 4 == 0;
        }
    }
    assert!(has_an_empty_split);
}

fn bound_holds_at_any_range(stream: &Stream) {
    let fell_back = [2, 6, 9, 12, 20, 45].map(|octaves| {
        // One sign, so that truncation errors add up.
        let spread = |x: f32, random: &mut ChaCha8Rng| {
            x.abs() * 2f32.powi(random.random_range(-octaves..octaves))
        };
        Operands::new(stream, octaves as u64, spread).falls_back(stream)
    });
    assert!(!fell_back[0] && fell_back[5], "{fell_back:?}");
}

fn a_large_product_of_any_range_stays_on_tensor_cores(stream: &Stream) {
    // Large means for each SM, so `sim` gets only one.
    let device = Device::options().sim_sm_count(1).open(&stream.device().to_string()).unwrap();
    let [m, n, k] =
        if device.kind() == DeviceKind::Cuda { [1400, 1300, 2470] } else { [250, 255, 530] };
    let spread = |x: f32, random: &mut ChaCha8Rng| {
        x.abs().max(0.01) * 2f32.powi(random.random_range(-45..45))
    };
    let (stream, mut operands) =
        (device.stream().unwrap(), Operands::of_size([m, n, k], 7, spread));
    operands.a[..k].iter_mut().for_each(|x| *x = x.clamp(1e-6, 1.0) * 1e-20);
    operands.a[k..2 * k].fill(0.0);
    operands.a[k + 17] = 1.0;

    // Checks a spread of the outputs, and says whether each of those is what `f32` gives.
    let is_plain = |operands: &Operands| {
        let found = operands.multiply(&stream, Precision::F32Split, "hopper-128x192");
        let mut is_plain = true;
        for at in (0..2 * n).chain((2 * n..m * n).step_by(m * n / 2000 + 1)) {
            let terms = operands.a[at / n * k..][..k].iter().zip(&operands.b[at % n * k..][..k]);
            is_plain &= found[at] == terms.clone().fold(0.0, |sum, (a, &b)| a.mul_add(b, sum));
            let exact: f64 = terms.map(|(&a, &b)| f64::from(a) * f64::from(b)).sum();
            let bound = (160.0 + k as f64 / 32.0) * 2f64.powi(-24) * exact;
            assert!(
                (f64::from(found[at]) - exact).abs() <= bound,
                "{at}: {:e}, not {exact:e}",
                found[at]
            );
        }
        is_plain
    };
    assert!(!is_plain(&operands));
    if crate::is_fast(&stream) {
        operands.b[3] = 1e-35;
        assert!(is_plain(&operands));
    }
}

fn tf32_parts_hold_any_data_in_range(stream: &Stream) {
    let spreads: [fn(f32, &mut ChaCha8Rng) -> f32; 3] = [
        |x, random| if random.random_ratio(1, 3) { x } else { 0.0 },
        // One sign, so that truncation errors add up.
        |x, _| x.abs(),
        |x, random| x.abs().max(0.01) * 2f32.powi(random.random_range(-45..45)),
    ];
    for spread in spreads {
        let are_plain = Operands::new(stream, 8, spread).are_plain(stream, "tf32x3-128x64");
        assert!(are_plain.iter().filter(|&&is_plain| is_plain).count() < are_plain.len() * 2 / 3);
    }
}

/// A warp has 16 rows of a tile that is 64 wide. With k in one stage, its sums go one way or the other.
fn a_value_out_of_range_sends_only_its_warps_to_f32(stream: &Stream) {
    let [m, n, k] = [41, 67, 32];
    for special in [1e-35, -1e-42, f32::MAX, f32::NEG_INFINITY, f32::NAN] {
        for (in_a, line) in [(true, 3), (true, 30), (true, 40), (false, 21), (false, 66)] {
            let mut operands = Operands::of_size([m, n, k], 9, |x, _| x / 8.0);
            (if in_a { &mut operands.a } else { &mut operands.b })[line * k + 13] = special;
            let are_plain = operands.are_plain(stream, "tf32x3-128x64");
            for warp in (0..3).flat_map(|down| [(down, 0), (down, 1)]) {
                let mut own = (0..m * n).filter(|at| (at / n / 16, at % n / 64) == warp);
                let meets_it = if in_a { line / 16 == warp.0 } else { line / 64 == warp.1 };
                assert_eq!(own.all(|at| are_plain[at]), meets_it, "{special} in {line}: {warp:?}");
            }
        }
    }
}
