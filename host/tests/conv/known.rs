//! Small inputs that have broken other libraries, with their answers.

use ferrotile::ops::{ConvPath, Convolution, Precision};
use ferrotile::{DType, Device, Stream, Tensor};

#[derive(Debug, PartialEq)]
struct Results {
    y: Vec<f32>,
    dx: Vec<f32>,
    dw: Vec<f32>,
    db: Vec<f32>,
}

type Operand<'a> = ([usize; 4], &'a [f32]);

/// Every pass, for a gradient of ones that is one element repeated by strides of 0.
fn passes(stream: &Stream, conv: Convolution<'_>, x: Operand<'_>, w: Operand<'_>) -> Results {
    let tensor = |(shape, values): Operand<'_>| Tensor::from_slice(stream, &shape, values).unwrap();
    let zeros = |shape: &[usize]| Tensor::zeros(stream, shape, DType::F32).unwrap();
    let shape = conv.output_shape(&x.0, &w.0).unwrap();
    let [mut y, mut dx, mut dw, mut db] = [&shape[..], &x.0, &w.0, &w.0[..1]].map(zeros);
    let [x, w, one] = [x, w, ([1; 4], &[1.0])].map(tensor);
    let dy = one.view().broadcast_to(&shape).unwrap();

    conv.forward(stream, x.view(), w.view(), y.view_mut()).unwrap();
    conv.input_gradient(stream, dy, w.view(), dx.view_mut()).unwrap();
    conv.weight_gradient(stream, x.view(), dy, dw.view_mut(), Some(db.view_mut())).unwrap();
    let [y, dx, dw, db] = [y, dx, dw, db].map(|result| result.to_vec(stream).unwrap());
    Results { y, dx, dw, db }
}

fn each_way(device: &Device, test: impl Fn(&Stream, Convolution<'_>, Precision)) {
    let stream = device.stream().unwrap();
    for &precision in Precision::ALL {
        for path in [ConvPath::Implicit, ConvPath::Im2col] {
            test(&stream, Convolution::new().precision(precision).path(path), precision);
        }
    }
}

fn floats<const N: usize>(values: [u8; N]) -> Vec<f32> {
    values.map(f32::from).into()
}

fn counting(last: u8) -> Vec<f32> {
    (1..=last).map(f32::from).collect()
}

pub fn one_by_one_shortcut(device: &Device) {
    let (y, dx) = (floats([2, 6, 14, 18]), floats([2, 0, 2, 0, 0, 0, 2, 0, 2]));
    let expected = Results { y, dx, dw: vec![20.0], db: vec![4.0] };
    each_way(device, |stream, conv, _| {
        let found =
            passes(stream, conv.stride([2, 2]), ([1, 1, 3, 3], &counting(9)), ([1; 4], &[2.0]));
        assert_eq!(found, expected, "{conv:?}");
    });
}

pub fn stride_leaves_a_remainder(device: &Device) {
    let dx = floats([1, 1, 1, 0, 1, 1, 1, 0, 1, 1, 1, 0, 0, 0, 0, 0]);
    let dw = floats([1, 2, 3, 5, 6, 7, 9, 10, 11]);
    let expected = Results { y: vec![54.0], dx, dw, db: vec![1.0] };
    each_way(device, |stream, conv, _| {
        let (x, w) = (([1, 1, 4, 4], &counting(16)[..]), ([1, 1, 3, 3], &[1.0; 9][..]));
        assert_eq!(passes(stream, conv.stride([2, 2]), x, w), expected, "{conv:?}");
    });
}

pub fn nothing_is_square(device: &Device) {
    let dx = floats([2, 4, 2, 4, 2, 0, 0, 0, 0, 0, 5, 10, 5, 10, 5]);
    let (y, dw) = (floats([135, 217, 145]), floats([6, 9, 6, 26, 39, 26]));
    let expected = Results { y, dx, dw, db: vec![3.0] };
    each_way(device, |stream, conv, _| {
        let conv = conv.stride([1, 2]).padding([0, 1]).dilation([2, 1]);
        let found =
            passes(stream, conv, ([1, 1, 3, 5], &counting(15)), ([1, 1, 2, 3], &counting(6)));
        assert_eq!(found, expected, "{conv:?}");
    });
}

/// Enough channels for the tensor cores, which must then read a gradient with strides of 0.
pub fn gradient_of_a_sum(device: &Device) {
    let expected =
        Results { y: vec![16.0; 96], dx: vec![8.0; 192], dw: vec![12.0; 128], db: vec![12.0; 8] };
    each_way(device, |stream, conv, _| {
        let found =
            passes(stream, conv, ([2, 16, 2, 3], &[1.0; 192]), ([8, 16, 1, 1], &[1.0; 128]));
        assert_eq!(found, expected, "{conv:?}");
    });
}

pub fn operands_round_to_nearest(device: &Device) {
    each_way(device, |stream, conv, precision| {
        let expected = match precision {
            Precision::Tf32 | Precision::F16 => 1025.0,
            Precision::Bf16 => 1024.0,
            _ => 1024.75,
        };
        for channels in [1, 8] {
            let (shape, large, ones) = ([1, channels, 1, 1], [1024.75; 8], [1.0; 8]);
            let found =
                passes(stream, conv, (shape, &large[..channels]), (shape, &ones[..channels]));
            assert_eq!([found.y[0] / channels as f32, found.dw[0]], [expected; 2], "{conv:?}");
        }
    });
}

pub fn nan_reaches_only_its_windows(device: &Device) {
    let mut x = [1.0; 8 * 6];
    x[2] = f32::from_bits(0x7fff_ffff);
    each_way(device, |stream, conv, _| {
        let found = passes(stream, conv.relu(), ([1, 8, 1, 6], &x), ([1, 8, 1, 2], &[1.0; 16]));
        let reached: Vec<_> = found.y.iter().map(|y| y.is_nan()).collect();
        assert_eq!(reached, [false, true, true, false, false], "{conv:?}");
    });
}
