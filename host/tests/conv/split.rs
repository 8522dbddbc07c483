//! `f32-split` on Hopper's tensor cores. Other devices must offer no plan for it.

use ferrotile::ops::{ConvPlan, Convolution, Precision};
use ferrotile::{Arch, DType, Device, DeviceKind, Stream};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use crate::case::Case;
use crate::random::draw_case;
use crate::size;
use crate::stored::{Layout, Stored};

const X: usize = 0;
const W: usize = 1;
const DY: usize = 2;

fn can_split(device: &Device) -> bool {
    device.kind() != DeviceKind::Cpu && device.info().supports(Arch::Sm90a)
}

fn is_split(plan: &ConvPlan) -> bool {
    plan.to_string().contains("Tf32x3")
}

/// Two images and a 2×2 window, with nothing fused to hide an error.
fn small() -> Case {
    let case = Case::new([2, 20, 5, 6], 12, [2, 2], Precision::F32Split);
    Case { padding: [1, 0], fused: false, ..case }
}

/// `case` once for each pass that can be split, with the number of that pass.
fn each_pass(case: Case, stream: &Stream) -> Vec<(usize, Case)> {
    let passes = case.plans_by_part(stream).into_iter().enumerate();
    let split = |(pass, parts): (usize, Vec<Vec<_>>)| {
        Some((pass, case.with(parts.concat().into_iter().find(is_split)?)))
    };
    passes.filter_map(split).collect()
}

/// Checks `case`, and counts the launches of the kernels whose names start with each of `names`.
fn launches<const N: usize>(case: Case, stream: &Stream, names: [&str; N]) -> [usize; N] {
    stream.start_profile().unwrap();
    case.check(stream);
    let records = format!("{:?}", stream.take_profile().unwrap());
    names.map(|name| records.matches(name).count())
}

/// Every axis has a ragged last tile, and the rings go round.
pub fn parts_in_every_tile_and_cluster(device: &Device) {
    let stream = device.stream().unwrap();
    let case = Case::new([size(device, 1, 9), 36, 14, 15], 132, [2, 2], Precision::F32Split);
    let (case, mut tried) = (Case { padding: [1, 0], ..case }, Vec::new());
    for plan in case.plans(&stream).into_iter().filter(is_split) {
        let way = plan.to_string().split(" split-k").next().unwrap().to_owned();
        let is_wanted =
            size(device, 0, 1) == 1 || way.contains("128x128") == way.contains("cluster");
        if is_wanted && !tried.contains(&way) {
            // Dispatch may take the same kernel for another pass.
            assert_ne!(launches(case.with(plan), &stream, [way.split(' ').next().unwrap()]), [0]);
            tried.push(way);
        }
    }
    assert_eq!(tried.len(), usize::from(can_split(device)) * size(device, 7, 15), "{tried:?}");
}

pub fn parts_of_any_geometry_and_layout(device: &Device) {
    let (stream, mut checked) = (device.stream().unwrap(), 0);
    let mut random = ChaCha8Rng::seed_from_u64(crate::seed() << 8 | 6);
    let shortcut = Case { w: [12, 20, 1, 1], stride: [2, 3], ..small() };
    let first_layer = Case::new([2, 3, 9, 9], 8, [5, 4], Precision::F32Split);
    let drawn = (0..size(device, 6, 100))
        .map(|_| draw_case(&mut random, Precision::F32Split, size(device, 5, 12)));
    for case in [shortcut, Case { stride: [2, 2], ..first_layer }].into_iter().chain(drawn) {
        for (_, case) in each_pass(case, &stream) {
            case.check(&stream);
            checked += 1;
        }
    }
    assert_eq!(checked >= 6, can_split(device));
}

pub fn any_data_in_range_is_accurate(device: &Device) {
    let stream = device.stream().unwrap();
    let spreads: [fn(f32, usize, &mut ChaCha8Rng) -> f32; 4] = [
        |value, _, random| if random.random_ratio(1, 3) { value } else { 0.0 },
        // One sign, so that truncation errors add up.
        |value, _, random| (1.0 + value.abs()) * 2f32.powi(random.random_range(-40..40)),
        |value, input, _| (2.0 + value) * 2f32.powi(if input == W { 61 } else { -50 }),
        |value, input, _| (2.0 + value) * 2f32.powi(if input == X { -103 } else { 40 }),
    ];
    for spread in spreads {
        each_pass(Case { spread, ..small() }, &stream)
            .iter()
            .for_each(|(_, case)| case.check(&stream));
    }
}

/// Parts would lose bits of the first kind, and make NaN of the others.
pub fn data_out_of_range_falls_back(device: &Device) {
    let stream = device.stream().unwrap();
    let tiny: [fn(f32, usize, &mut ChaCha8Rng) -> f32; 3] = [
        |value, input, _| value * if input == X { 1e-38 } else { 1e15 },
        |value, input, _| value * if input == W { 1e-38 } else { 1e15 },
        |value, input, _| value * if input == DY { 1e-38 } else { 1e15 },
    ];
    let plantings: [&[_]; 4] = [
        &[(X, [1, 19, 4, 5], f32::INFINITY), (DY, [0, 3, 0, 0], f32::NAN)],
        &[(W, [11, 19, 1, 1], f32::NEG_INFINITY), (X, [0, 2, 0, 0], f32::NAN)],
        &[(DY, [1, 11, 5, 4], f32::INFINITY), (W, [0, 0, 0, 0], f32::NAN)],
        &[(X, [1, 0, 2, 2], f32::MAX), (DY, [0, 0, 2, 2], f32::MIN)],
    ];
    let halved = Case { spread: |value, _, _| value / 4.0, ..small() };
    let cases = tiny.map(|spread| Case { spread, ..small() }).into_iter();
    for case in cases.chain(plantings.map(|planted| Case { planted, ..halved })) {
        let passes = each_pass(case, &stream);
        assert_eq!(passes.len(), if can_split(device) { 3 } else { 0 });
        passes.iter().for_each(|(_, case)| case.check(&stream));
    }
}

/// The input's gradient at stride 2 has four phases that are alike, so take one plan. Each splits
/// its own taps of the weights, and none splits `dy`.
pub fn phases_split_their_own_taps(device: &Device) {
    let stream = device.stream().unwrap();
    let case =
        Case { x: [2, 20, 4, 6], w: [12, 20, 2, 4], stride: [2, 2], padding: [0, 1], ..small() };
    for planted in [&[][..], &[(W, [3, 4, 1, 0], 1e-38)]] {
        let passes = each_pass(Case { planted, ..case }, &stream);
        assert_eq!(passes.len(), if can_split(device) { 3 } else { 0 });
        if let Some(&(_, case)) = passes.get(1) {
            // Dispatch may split the other two passes as well.
            let [parts, products] = launches(case, &stream, ["im2col_parts", "Tf32x3"]);
            assert!(parts == products && (4..=6).contains(&parts), "{parts} and {products}");
        }
    }
}

/// Only one image's parts fit the workspace, and the second image has a value out of range.
pub fn groups_of_images_add_up(device: &Device) {
    if !can_split(device) {
        return;
    }
    // With one SM, a layer this small is worth splitting an image at a time.
    let device = crate::options().sim_sm_count(1).open(&device.to_string()).unwrap();
    let case = Case::new([3, 64, 9, 18], 72, [2, 3], Precision::F32Split);
    let case =
        Case { conv: case.conv.workspace(140_000), planted: &[(X, [1, 5, 3, 3], 1e-38)], ..case };
    let counts = launches(case, &device.stream().unwrap(), ["conv_hopper_dw_Tf32x3"]);
    if device.kind() == DeviceKind::Sim {
        assert_eq!(counts, [3]);
    }
}

/// The host never learns which way a stage went, and the verdict on one input is not kept for the next.
pub fn a_graph_decides_at_each_replay(device: &Device) {
    let stream = device.stream().unwrap();
    let (x, w) = ([size(device, 2, 64), 16, 6, 6], [16, 16, 3, 3]);
    let layout = Layout::dense(DType::F32, Layout::CHANNELS_LAST);
    let input = |first: f32| {
        let waves = (1..x.iter().product()).map(|i: usize| (i as f32).sin());
        Stored::new(&stream, layout, x, &[first].into_iter().chain(waves).collect::<Vec<_>>())
    };
    let (mut x, mut dw) = (input(0.0), Stored::new(&stream, layout, w, &[]));
    let conv = Convolution::new().padding([1, 1]).precision(Precision::F32Split);
    let [.., plans] = conv.plans_on(device.info(), [x.view(), dw.view(), x.view()]).unwrap();
    let Some(plan) = plans.concat().into_iter().find(is_split) else {
        return assert!(!can_split(device));
    };
    let run = || conv.plan(plan).weight_gradient(&stream, x.view(), x.view(), dw.view_mut(), None);
    let graph = stream.capture(run).unwrap();
    let [first, plain, again] = [0.0, 1e-38, 0.0].map(|first| {
        x.view_mut().copy_from(&stream, input(first).view()).unwrap();
        graph.launch(&stream).unwrap();
        dw.values(&stream)
    });
    assert_eq!(first, again);
    assert_ne!(first, plain);
}

/// A whole card, on layers of ResNet-50 and on thin ones.
#[test]
#[cfg(feature = "sim")]
fn dispatch_splits_all_but_thin_layers() {
    let card = Device::options().sim_sm_count(132).open("sim").unwrap();
    let memory = vec![0f32; 1 << 25];
    let dense = |[n, c, h, w]: [usize; 4]| {
        let view = ferrotile::View::from_slice(&memory[..n * c * h * w], &[n, h, w, c]);
        view.unwrap().permute(&[0, 3, 1, 2]).unwrap()
    };
    for (x, outputs, stride, is_wide) in [
        ([64, 64, 56, 56], 64, 1, true),
        ([64, 128, 56, 56], 128, 2, true),
        ([64, 512, 7, 7], 512, 1, true),
        ([4, 8, 14, 14], 8, 1, false),
        ([64, 8, 56, 56], 8, 1, false),
    ] {
        let conv = Convolution::new().stride([stride; 2]).padding([1, 1]);
        let (conv, w) = (conv.precision(Precision::F32Split), [outputs, x[1], 3, 3]);
        let views = [x, w, conv.output_shape(&x, &w).unwrap()].map(dense);
        let unfolded = ferrotile::ops::Threshold::FoldedChannels
            .trying(0, || conv.plans_on(card.info(), views));
        for plans in unfolded.unwrap().concat() {
            assert_eq!(is_split(&plans[0]), is_wide, "{}: {plans:?}", plans[0].part());
        }
    }
}
