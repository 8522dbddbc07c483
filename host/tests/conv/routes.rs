//! The shapes that take a way of their own through the implicit path.

use ferrotile::ops::{Precision, Threshold};
use ferrotile::{Arch, DType, Device, DeviceKind, Stream};

use crate::case::Case;
use crate::size;
use crate::stored::Layout;

fn in_planes(case: Case) -> Case {
    let planes = Layout::dense(case.precision.storage(), Layout::PLANES);
    Case { inputs: [planes; 5], outputs: [planes; 4], ..case }
}

/// Checks `case`, and returns the names of what ran.
fn kernels_of(case: Case, stream: &Stream) -> String {
    stream.start_profile().unwrap();
    case.check(stream);
    format!("{:?}", stream.take_profile().unwrap())
}

/// Each cluster has a block whose tile is partly or wholly outside the output.
pub fn clusters_share_either_operand(device: &Device) {
    let stream = device.stream().unwrap();
    for (precision, channels) in [(Precision::Bf16, 16), (Precision::Tf32, 36)] {
        let case = Case::new([size(device, 2, 9), channels, 15, 25], 136, [2, 2], precision);
        let case = Case { stride: [2, 2], padding: [1, 1], dilation: [1, 2], ..case };
        let (plans, mut tried) = (case.plans(&stream), Vec::new());
        for plan in plans {
            let text = plan.to_string();
            let way = text.split(" split-k").next().unwrap().to_owned();
            let is_wanted = size(device, 0, 1) == 1 || way.contains("192x128");
            if way.contains("cluster") && is_wanted && !tried.contains(&way) {
                case.with(plan).check(&stream);
                tried.push(way);
            }
        }
        if device.kind() == DeviceKind::Sim && device.info().emulates.is_none() {
            assert_eq!(tried.len(), 4, "{tried:?}");
        }
    }
}

/// Each tap ends in the middle of a plane, and the outputs and the gate take each type in turn.
pub fn bands_of_half_planes_in_any_type(device: &Device) {
    let stream = device.stream().unwrap();
    for (precision, channels, dtype) in [
        (Precision::Bf16, 32, DType::F32),
        (Precision::Bf16, 96, DType::BF16),
        (Precision::F16, 32, DType::F16),
        (Precision::Tf32, 48, DType::BF16),
    ] {
        let mut case = Case::new([size(device, 1, 9), channels, 9, 10], 32, [2, 2], precision);
        let layout = Layout::dense(dtype, Layout::CHANNELS_LAST);
        (case.inputs[4], case.outputs) = (layout, [layout; 4]);
        // This would turn to NaN if it met the zeros that fill up the previous tap.
        case.planted = &[(1, [3, 2, 0, 1], f32::INFINITY)];
        for plans in case.plans_by_part(&stream).concat() {
            let halo = plans.into_iter().find(|plan| plan.to_string().starts_with("conv_halo"));
            assert_eq!(halo.is_some(), device.info().supports(Arch::Sm90a), "{case:?}");
            halo.into_iter().for_each(|plan| case.with(plan).check(&stream));
        }
    }
}

/// Rows of pixels and of channels that fill whole stages need no copy, whichever kernel reads them.
pub fn whole_stages_are_read_in_place(device: &Device) {
    let stream = device.stream().unwrap();
    for precision in [Precision::Tf32, Precision::Bf16, Precision::F32Split] {
        let case =
            Case::new([3, size(device, 32, 64), 4, size(device, 8, 16)], 32, [1, 3], precision);
        let case = Case { padding: [0, 1], ..case };
        for case in [case, in_planes(case)] {
            let mut tried = Vec::new();
            for plan in case.plans(&stream) {
                let kernel = plan.to_string().split(' ').next().unwrap().to_owned();
                let is_wanted = size(device, 0, 1) == 1 || kernel.starts_with("conv_hopper");
                if is_wanted && !tried.contains(&kernel) {
                    case.with(plan).check(&stream);
                    tried.push(kernel);
                }
            }
        }
    }
}

pub fn one_by_one_is_a_matmul(device: &Device) {
    let stream = device.stream().unwrap();
    for &precision in Precision::ALL {
        let case = Case::new([3, 16, 5, 8], 24, [1, 1], precision);
        for case in [case, in_planes(case), in_planes(Case { x: [2, 16, 7, 7], ..case })] {
            let kernels = kernels_of(case, &stream);
            for slow in ["conv_hopper", "conv_halo", "conv_dw", "conv_F", "conv_Tf32", "conv_Bf16"]
            {
                assert!(!kernels.contains(slow), "{slow} ran in {case:?}");
            }
        }
    }
}

/// A network's first layer, a transformer's patches, and a shortcut that skips pixels.
pub fn few_channels_are_folded(device: &Device) {
    let stream = device.stream().unwrap();
    for precision in [Precision::Bf16, Precision::Tf32, Precision::F32] {
        for (channels, kernel, stride, padding, dilation) in [
            (3, [5, 4], [2, 2], [2, 1], [1, 2]),
            (3, [4, 4], [4, 4], [0, 0], [1, 1]),
            (12, [3, 3], [1, 1], [1, 1], [1, 1]),
            (12, [1, 1], [2, 3], [0, 0], [1, 1]),
        ] {
            let case = Case::new([3, channels, 16, 16], 6, kernel, precision);
            let case = in_planes(Case { stride, padding, dilation, ..case });
            case.check(&stream);
            Case { conv: case.conv.workspace(9000), ..case }.check(&stream);
        }
    }
}

/// The phases of the input's gradient meet in a copy, of all the images or of two at a time.
pub fn planes_at_a_stride(device: &Device) {
    let stream = device.stream().unwrap();
    for (precision, bytes) in [(Precision::F16, 1 << 20), (Precision::Tf32, 5000)] {
        let case = in_planes(Case::new([3, 18, 7, 4], 8, [3, 3], precision));
        let conv = case.conv.workspace(bytes);
        let case = Case { stride: [2, 2], padding: [1, 1], conv, ..case };
        for choice in [0, 6] {
            Threshold::InterleavedChannels.trying(choice, || case.check(&stream));
        }
    }
}

/// TMA's im2col mode takes corners of one signed byte, taps of one byte, and strides up to 8.
pub fn windows_past_the_reach_of_tma(device: &Device) {
    let stream = device.stream().unwrap();
    let case = Case::new([1, 64, 2, 3], 8, [1, 2], Precision::Bf16);
    for (width, stride, padding, dilation, fits) in [
        (3, 8, 128, 250, true),
        (3, 8, 129, 250, false),
        (3, 8, 128, 256, false),
        (20, 9, 0, 1, false),
    ] {
        let (stride, padding, dilation) = ([1, stride], [0, padding], [1, dilation]);
        let case = Case { x: [1, 64, 2, width], stride, padding, dilation, ..case };
        let mut plans = case.plans(&stream).into_iter();
        let by_tma = plans.find(|plan| plan.to_string().starts_with("conv_hopper"));
        by_tma.map_or(case, |plan| case.with(plan)).check(&stream);
        if device.kind() == DeviceKind::Sim && device.info().emulates.is_none() {
            assert_eq!(by_tma.is_some(), fits, "{case:?}");
        }
    }
    // A window of more bytes than 64 bits count.
    let case = Case::new([1, 16, 2, 2], 8, [3, 3], Precision::Bf16);
    Case { padding: [1 << 28; 2], dilation: [1 << 28; 2], ..case }.check(&stream);
}
