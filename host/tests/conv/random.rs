//! Seeded searches over geometry, layouts and types.

use std::array::from_fn;

use ferrotile::ops::{ConvPath, Convolution, Precision};
use ferrotile::{Card, DType, Device, DeviceKind, Tensor};
use ferrotile_kernels::conv;
use rand::rngs::ChaCha8Rng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};

use crate::case::Case;
use crate::size;
use crate::stored::{Layout, Stored};

const PATHS: [ConvPath; 2] = [ConvPath::Implicit, ConvPath::Im2col];

fn draw_layout(random: &mut ChaCha8Rng, precision: Precision) -> Layout {
    let dtype = *[DType::F32, DType::BF16, DType::F16].choose(random).unwrap();
    match random.random_range(0..6) {
        0 => Layout::dense(dtype, Layout::PLANES),
        1 => {
            let mut order = Layout::PLANES;
            order.shuffle(random);
            Layout {
                dtype,
                order,
                offset: random.random_range(0..4),
                gap: random.random_range(0..3),
            }
        }
        2 => Layout { dtype: precision.storage(), order: [1, 2, 0, 3], offset: 8, gap: 8 },
        _ => Layout::dense(precision.storage(), Layout::CHANNELS_LAST),
    }
}

pub fn draw_case(random: &mut ChaCha8Rng, precision: Precision, most_side: usize) -> Case {
    let mut pair =
        |low: usize, high: usize| -> [usize; 2] { from_fn(|_| random.random_range(low..=high)) };
    let (kernel, stride, padding, dilation) = (pair(1, 4), pair(0, 3), pair(0, 2), pair(0, 3));
    let [stride, dilation] = [stride, dilation].map(|pair| pair.map(|value| value.max(1)));
    let spare = pair(0, most_side);
    let side =
        |i: usize| (dilation[i] * (kernel[i] - 1) + 1).saturating_sub(2 * padding[i]) + spare[i];
    let [channels, outputs] =
        from_fn(|_| *[1, 2, 3, 8, 8, 12, 16, 19, 24, 40].choose(random).unwrap());
    let x = [random.random_range(1..=3), channels, side(0), side(1)];
    Case {
        stride,
        padding,
        dilation,
        fused: random.random(),
        inputs: from_fn(|_| draw_layout(random, precision)),
        outputs: from_fn(|_| draw_layout(random, precision)),
        ..Case::new(x, outputs, kernel, precision)
    }
}

/// Checks `count` cases in each precision, after `adjust` has seen each with its number.
fn search(device: &Device, salt: u64, count: usize, adjust: impl Fn(Case, usize) -> Case) {
    let stream = device.stream().unwrap();
    let mut random = ChaCha8Rng::seed_from_u64(crate::seed() << 8 | salt);
    for &precision in Precision::ALL {
        for number in 0..count {
            adjust(draw_case(&mut random, precision, size(device, 5, 12)), number).check(&stream);
        }
    }
}

pub fn any_geometry_and_layout(device: &Device) {
    let path = |number| if number % 4 == 3 { ConvPath::Im2col } else { ConvPath::Implicit };
    search(device, 0, size(device, 8, 60), |case, number| case.by(path(number)));
}

/// Powers of two in dense layouts, as real networks have them, which many copies skip.
pub fn round_sizes(device: &Device) {
    search(device, 9, size(device, 3, 40), |case, number| {
        let mut random = ChaCha8Rng::seed_from_u64(crate::seed() << 8 | number as u64);
        let mut power = |most| 1 << random.random_range(3..=size(device, 4, most));
        let (x, outputs) = ([2 + number % 3, power(6), power(4), power(4)], power(6));
        let (window, stride) = ([1, 3, 3, 1, 3][number % 5], 1 + number / 2 % 2);
        let order = [Layout::PLANES, Layout::CHANNELS_LAST][usize::from(number % 3 == 2)];
        let dense = Layout::dense(case.precision.storage(), order);
        Case {
            stride: [stride; 2],
            padding: [window / 2; 2],
            fused: case.fused,
            inputs: [dense; 5],
            outputs: [dense; 4],
            ..Case::new(x, outputs, [window; 2], case.precision)
        }
    });
}

/// How the work is cut up depends on how many SMs there are to fill.
pub fn many_sms(device: &Device) {
    let device = crate::options().sim_sm_count(132).open(&device.to_string()).unwrap();
    search(&device, 5, 6, |case, _| case);
}

pub fn other_cards_limits(device: &Device) {
    for (salt, &card) in (1..).zip(Card::ALL) {
        let device = crate::options().emulate(card).open(&device.to_string()).unwrap();
        search(&device, salt, size(&device, 1, 8), |case, number| case.by(PATHS[number % 2]));
    }
}

pub fn empty_axes(device: &Device) {
    let stream = device.stream().unwrap();
    for (x, outputs) in [([0, 8, 3, 3], 8), ([2, 0, 3, 3], 8), ([2, 8, 3, 3], 0), ([2, 8, 0, 3], 8)]
    {
        for (precision, path) in [Precision::Bf16, Precision::F32].into_iter().zip(PATHS) {
            let case = Case { padding: [1, 0], ..Case::new(x, outputs, [2, 2], precision) };
            case.by(path).check(&stream);
        }
    }
    // With nothing to write, a gradient of any size is left unread.
    let one = Tensor::zeros(&stream, &[1], DType::BF16).unwrap();
    let [x, dy] = [0, 8].map(|channels| one.view().broadcast_to(&[1, channels, 30_000, 30_000]));
    let mut dw = Tensor::zeros(&stream, &[8, 0, 1, 1], DType::BF16).unwrap();
    stream.start_profile().unwrap();
    let conv = Convolution::new();
    conv.weight_gradient(&stream, x.unwrap(), dy.unwrap(), dw.view_mut(), None).unwrap();
    assert!(stream.take_profile().unwrap().iter().all(|record| record.kernels.is_empty()));
}

/// Shapes that reach every compiled kernel, with several tiles along each axis and a ragged last.
pub fn every_kernel(device: &Device) {
    let stream = device.stream().unwrap();
    stream.start_profile().unwrap();
    let batch = |full| size(device, 1, full);
    for precision in [Precision::F32, Precision::Tf32, Precision::Bf16, Precision::F16] {
        for (x, outputs, kernel, stride) in [
            ([batch(64), 1, 13, 14], 40, [3, 3], 1),
            ([batch(3), 3, 12, 13], 8, [3, 3], 1),
            ([batch(14) + 2, 32, 15, 18], 64, [3, 3], 1),
            ([batch(2), 72, 5, 90], 40, [3, 1], 1),
            ([batch(2), 24, 9, 12], 72, [3, 5], 1),
            ([batch(64), 16, 23, 29], 56, [3, 2], 2),
            ([batch(44), 40, 23, 29], 248, [1, 1], 2),
        ] {
            let (case, padding) = (Case::new(x, outputs, kernel, precision), kernel.map(|n| n / 2));
            Case { padding, stride: [stride; 2], ..case }.check(&stream);
        }
    }

    // Dispatch passes over some kernels, which depend on the card.
    let mut records = format!("{:?}", stream.take_profile().unwrap());
    for &precision in Precision::ALL {
        let case = Case { padding: [1, 0], ..Case::new([1, 8, 14, 15], 136, [2, 2], precision) };
        for plan in case.plans(&stream) {
            let text = plan.to_string();
            if !records.contains(text.split(' ').next().unwrap()) {
                case.with(plan).check(&stream);
                records += &text;
            }
        }
    }
    if device.kind() == DeviceKind::Sim && device.info().emulates.is_none() {
        fn names<A>(table: &[conv::Implicit<A>]) -> impl Iterator<Item = &'static str> {
            table.iter().map(|entry| entry.kernel.info.name)
        }
        let missed: Vec<_> = (names(conv::CORRELATIONS).chain(names(conv::GRADIENTS)))
            .chain(names(conv::halo::CORRELATIONS).chain(names(conv::halo::GRADIENTS)))
            .chain(names(conv::persistent::CORRELATIONS).chain(names(conv::persistent::GRADIENTS)))
            .filter(|name| !records.contains(name))
            .collect();
        assert!(missed.is_empty(), "no case reached {missed:?}");
    }
}

pub fn a_small_workspace(device: &Device) {
    let stream = device.stream().unwrap();
    let planes = Layout::dense(DType::F32, Layout::PLANES);
    // Room for some of the three images, and for less than one.
    for (x, bytes, path) in [
        ([3, 12, 7, 6], 7000, PATHS[0]),
        ([3, 12, 7, 6], 2500, PATHS[0]),
        ([3, 12, 7, 6], 12_000, PATHS[1]),
        ([3, 32, 15, 18], 90_000, PATHS[0]),
    ] {
        let case = Case::new(x, 8, [3, 3], Precision::Tf32);
        let case = Case { conv: case.conv.workspace(bytes), inputs: [planes; 5], ..case }.by(path);
        case.check(&stream);
        Case { stride: [2, 2], ..case }.check(&stream);
    }

    // These windows would take 2.3 MB at once.
    let (x, w, y) = ([2, 8, 40, 40], [8, 8, 5, 5], [2, 8, 36, 36]);
    let [x, w, mut y] = [x, w, y].map(|shape| Stored::new(&stream, planes, shape, &[]));
    let (fresh, conv) = (device.stream().unwrap(), Convolution::new().workspace(200_000));
    conv.path(ConvPath::Im2col).forward(&fresh, x.view(), w.view(), y.view_mut()).unwrap();
    fresh.synchronize().unwrap();
    if device.kind() != DeviceKind::Cpu {
        assert!(fresh.workspace_bytes().unwrap() < 1 << 20);
    }
}

pub fn a_named_kernel(device: &Device) {
    let stream = device.stream().unwrap();
    let case = Case::new([2, 3, 6, 5], 5, [3, 2], Precision::F32);
    stream.start_profile().unwrap();
    Case { conv: case.conv.kernel("naive"), ..case }.check(&stream);
    let records = format!("{:?}", stream.take_profile().unwrap());
    assert_eq!(records.contains("naive"), device.kind() != DeviceKind::Cpu);
}

pub fn bits_repeat_in_a_graph(device: &Device) {
    let stream = device.stream().unwrap();
    let (x, w) = ([size(device, 2, 64), 16, 12, 12], [16, 16, 3, 3]);
    let conv = Convolution::new().padding([1, 1]).precision(Precision::Tf32);
    let layout = Layout::dense(DType::F32, Layout::PLANES);
    let values: Vec<_> = (0..x.iter().product()).map(|i: usize| (i as f32).sin()).collect();
    let (x, mut dw) =
        (Stored::new(&stream, layout, x, &values), Stored::new(&stream, layout, w, &[]));
    let run =
        |dw: &mut Stored| conv.weight_gradient(&stream, x.view(), x.view(), dw.view_mut(), None);

    run(&mut dw).unwrap();
    for _ in 0..size(device, 2, 20) {
        let mut again = Stored::new(&stream, layout, w, &[]);
        match stream.supports_capture() {
            true => stream.capture(|| run(&mut again)).unwrap().launch(&stream).unwrap(),
            false => run(&mut again).unwrap(),
        }
        assert_eq!(again.values(&stream), dw.values(&stream));
    }
}
