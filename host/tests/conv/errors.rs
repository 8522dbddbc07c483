//! What is refused, and that nothing has been written by then.

use ferrotile::ops::{ConvError, Convolution};
use ferrotile::{DType, Device, Error, Tensor};

pub fn impossible_geometry(device: &Device) {
    let stream = device.stream().unwrap();
    let ones =
        |side: usize| Tensor::from_slice(&stream, &[1, 1, side, side], &vec![1f32; side * side]);
    let conv = Convolution::new();
    for (conv, side, cause) in [
        (conv.stride([0, 1]), 1, "stride"),
        (conv.dilation([1, 0]), 1, "dilation"),
        (conv, 0, "kernel"),
        (conv, 5, "does not fit"),
        (conv.dilation([1, 3]), 2, "does not fit"),
        (conv.padding([usize::MAX, 0]), 1, "padding"),
        (conv.padding([0, usize::MAX / 2]), 1, "padding"),
        (conv.padding([i32::MAX as usize; 2]), 1, "padding"),
        (conv.padding([1 << 20; 2]), 1, "output pixels"),
        (conv.stride([usize::MAX, 1]), 1, "stride"),
        (conv.dilation([usize::MAX, 1]), 2, "dilation"),
    ] {
        let [mut x, mut w, mut y] = [3, side, 3].map(|side| ones(side).unwrap());
        for refused in [
            conv.output_shape(x.shape(), w.shape()).map(drop),
            conv.forward(&stream, x.view(), w.view(), y.view_mut()),
            conv.input_gradient(&stream, y.view(), w.view(), x.view_mut()),
            conv.weight_gradient(&stream, x.view(), y.view(), w.view_mut(), None),
        ] {
            let Err(Error::Conv(error)) = refused else { panic!("{refused:?} from {conv:?}") };
            assert!(error.to_string().contains(cause), "{error}");
        }
        for tensor in [x, w, y] {
            assert!(tensor.to_vec::<f32>(&stream).unwrap().iter().all(|&value| value == 1.0));
        }
    }

    let refused = conv.padding([1, 0]).output_shape(&[1, 1, 3, 3], &[1, 1, 5, 5]);
    let Err(Error::Conv(error)) = refused else { panic!("{refused:?}") };
    assert!(matches!(error, ConvError::KernelExceedsInput { kernel: [5, 5], input: [5, 3], .. }));
}

pub fn mismatched_operands(device: &Device) {
    let stream = device.stream().unwrap();
    let zeros = |shape: &[usize]| Tensor::zeros(&stream, shape, DType::F32).unwrap();
    let (mut x, mut w, mut y) = (zeros(&[2, 3, 5, 5]), zeros(&[4, 3, 2, 2]), zeros(&[2, 4, 4, 4]));
    let (mut three, conv) = (zeros(&[3]), Convolution::new());
    let bytes = Tensor::zeros(&stream, x.shape(), DType::U8).unwrap();

    for (refused, cause) in [
        (conv.forward(&stream, three.view(), w.view(), y.view_mut()), "four axes"),
        (conv.forward(&stream, y.view(), w.view(), x.view_mut()), "4 channels"),
        (conv.stride([2, 2]).forward(&stream, x.view(), w.view(), y.view_mut()), "[2, 4, 2, 2]"),
        (conv.bias(three.view()).forward(&stream, x.view(), w.view(), y.view_mut()), "bias"),
        (conv.forward(&stream, bytes.view(), w.view(), y.view_mut()), "u8"),
        (conv.kernel("fastest").forward(&stream, x.view(), w.view(), y.view_mut()), "fastest"),
        (
            conv.relu_gradient(y.view()).input_gradient(&stream, y.view(), w.view(), x.view_mut()),
            "ReLU",
        ),
        (
            conv.weight_gradient(&stream, x.view(), y.view(), w.view_mut(), Some(three.view_mut())),
            "bias",
        ),
        (conv.bias_gradient(&stream, y.view(), three.view_mut()), "bias"),
    ] {
        let message = refused.unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}
