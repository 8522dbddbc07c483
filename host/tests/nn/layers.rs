//! Each layer by itself, against a plain reference, in several layouts.

use ferrotile::nn::{Context, Dropout, Flatten, Layer, Linear, LogSoftmax, MaxPool2d, Relu};
use ferrotile::ops::CrossEntropy;
use ferrotile::{DType, Device, Result, Stream, Tensor, View};

use crate::support::{assert_close, assert_error, full, random, random_tensor, run_layer};

on_every_device!(
    relu_and_flatten,
    max_pool,
    dropout,
    softmax_and_cross_entropy,
    bias_gradient_of_a_tall_batch,
    wrong_operands_are_refused,
);

/// Calls `test` on `values` stored row-major, channels last, and that again off its alignment.
fn in_each_layout(
    stream: &Stream,
    shape: [usize; 4],
    values: &[f32],
    test: impl Fn(View) -> Result<()>,
) -> Result<()> {
    let [_, c, h, w] = shape;
    let (rows, channels_last) = ([c * h * w, h * w, w, 1], [c * h * w, 1, w * c, c]);
    for (offset, strides) in [(0, rows), (0, channels_last), (1, channels_last)] {
        let mut array = full(stream, &[values.len() + 1], f32::NAN)?;
        array.view_mut().strided(offset, &shape, &strides)?.write(stream, values)?;
        test(array.view().strided(offset, &shape, &strides)?)?;
    }
    Ok(())
}

fn relu_and_flatten(device: &Device) -> Result<()> {
    let stream = device.stream()?;
    let context = Context::new(&stream);
    for shape in [[2, 20, 3, 5], [3, 5, 2, 1]] {
        let count = shape.iter().product();
        let (x, dy) = (random(1, count), random(2, count));
        let gated = |values: &[f32]| -> Vec<f32> {
            values.iter().zip(&x).map(|(&value, &x)| if x > 0.0 { value } else { 0.0 }).collect()
        };
        let gradient = Tensor::from_slice(&stream, &shape, &dy)?;
        in_each_layout(&stream, shape, &x, |input| {
            let relu = run_layer(&context, Relu, input, &[], gradient.view())?;
            assert_eq!((relu.output, relu.input_gradient), (gated(&x), gated(&dy)));
            let rows = gradient.view().reshape(&[shape[0], count / shape[0]])?;
            let flat = run_layer(&context, Flatten, input, &[], rows)?;
            assert_eq!((&flat.output, &flat.input_gradient), (&x, &dy));
            Ok(())
        })?;
    }
    let nan = full(&stream, &[1, 1], f32::NAN)?;
    assert!(run_layer(&context, Relu, nan.view(), &[], nan.view())?.output[0].is_nan());
    Ok(())
}

fn max_pool(device: &Device) -> Result<()> {
    let stream = device.stream()?;
    let geometries = [
        ([2, 20, 4, 6], [2, 2], [2, 2]),
        ([1, 5, 7, 5], [2, 2], [2, 2]),
        ([2, 4, 7, 8], [3, 3], [2, 1]),
        ([1, 3, 6, 9], [1, 2], [4, 3]),
        ([1, 1, 5, 4], [5, 3], [usize::MAX, 1]),
    ];
    for (shape @ [images, channels, height, width], window, stride) in geometries {
        let layer = || MaxPool2d::new(window).stride(stride);
        let pooled = layer().output_shape(&shape)?;
        // Few distinct values, so that there are ties.
        let x: Vec<_> =
            random(3, shape.iter().product()).iter().map(|x| (x * 4.0).round()).collect();
        let dy = random(4, pooled.iter().product());

        let (mut y, mut dx) = (Vec::new(), vec![0.0; x.len()]);
        for plane in 0..images * channels {
            for at in 0..pooled[2] * pooled[3] {
                let (top, left) = (at / pooled[3] * stride[0], at % pooled[3] * stride[1]);
                let corner = (plane * height + top) * width + left;
                let places = (0..window[0] * window[1])
                    .map(|i| corner + i / window[1] * width + i % window[1]);
                let best = places.reduce(|best, next| if x[next] > x[best] { next } else { best });
                dx[best.unwrap()] += dy[y.len()];
                y.push(x[best.unwrap()]);
            }
        }
        let gradient = Tensor::from_slice(&stream, &pooled, &dy)?;
        in_each_layout(&stream, shape, &x, |input| {
            let passes = run_layer(&Context::new(&stream), layer(), input, &[], gradient.view())?;
            assert_eq!(passes.output, y);
            assert_close("dx", &passes.input_gradient, &dx, 1e-6);
            Ok(())
        })?;
    }
    Ok(())
}

fn dropout(device: &Device) -> Result<()> {
    const SHAPE: [usize; 4] = [25, 40, 2, 3];
    let ones = vec![1.0; SHAPE.iter().product()];
    let mask = |context: Context, layer: Dropout, input: View| {
        let passes = run_layer(&context, layer, input, &[], input)?;
        assert_eq!(passes.output, passes.input_gradient, "the two passes share a mask");
        Result::<_>::Ok(passes.output)
    };
    let (host, stream) = (Device::cpu().stream()?, device.stream()?);
    let on_cpu = |context, layer| mask(context, layer, View::from_slice(&ones, &SHAPE)?);
    let training = Context::new(&host).training(5);

    for (layer, together) in [(Dropout::new(0.25), 1), (Dropout::channels(0.25), 6)] {
        let expected = on_cpu(training, layer)?;
        assert!(expected.iter().all(|&value| value == 0.0 || value == 1.0 / 0.75));
        assert!(
            expected.chunks(together).all(|plane| plane.iter().all(|&value| value == plane[0]))
        );
        let dropped = expected.iter().filter(|&&value| value == 0.0).count() as f32;
        assert_close("share dropped", &[dropped / ones.len() as f32], &[0.25], 0.2);
        assert_ne!(expected, on_cpu(training.training(6), layer)?);
        assert_ne!(expected, on_cpu(training.part(1), layer)?);
        assert_eq!(on_cpu(Context::new(&host), layer)?, ones);
        in_each_layout(&stream, SHAPE, &ones, |input| {
            assert_eq!(mask(Context::new(&stream).training(5), layer, input)?, expected);
            Ok(())
        })?;
    }
    assert!(on_cpu(training, Dropout::new(1.0))?.iter().all(|&value| value == 0.0));
    assert_error(on_cpu(training, Dropout::new(f32::NAN)), "not from 0 to 1");
    Ok(())
}

fn softmax_and_cross_entropy(device: &Device) -> Result<()> {
    let stream = device.stream()?;
    for (rows, cols) in [(5, 10), (6, 77)] {
        let logits: Vec<_> = random(6, rows * cols).iter().map(|x| (x * 6.0).round()).collect();
        let (dy, mut labels) = (random(7, rows * cols), Vec::new());
        let (mut logs, mut dx, mut losses, mut errors) = (vec![], vec![], vec![], vec![]);
        for (row, (logits, dy)) in logits.chunks(cols).zip(dy.chunks(cols)).enumerate() {
            let log_sum = logits.iter().map(|&x| f64::from(x).exp()).sum::<f64>().ln();
            let largest = logits.iter().copied().fold(f32::MIN, f32::max);
            let first = logits.iter().position(|&x| x == largest).unwrap();
            let label = if row % 2 == 0 { first } else { (first + 1) % cols };
            for col in 0..cols {
                let log = (f64::from(logits[col]) - log_sum) as f32;
                logs.push(log);
                dx.push(dy[col] - log.exp() * dy.iter().sum::<f32>());
                errors.push((log.exp() - f32::from(col == label)) / rows as f32);
            }
            losses.push(-logs[row * cols + label]);
            labels.push(label as u32);
        }

        let mut transposed = Tensor::zeros(&stream, &[cols, rows], DType::F32)?;
        transposed.view_mut().t().write(&stream, &logits)?;
        let (x, dy) = (transposed.view().t(), Tensor::from_slice(&stream, &[rows, cols], &dy)?);
        let passes = run_layer(&Context::new(&stream), LogSoftmax, x, &[], dy.view())?;
        assert_close("log-softmax", &passes.output, &logs, 1e-6);
        assert_close("its gradient", &passes.input_gradient, &dx, 1e-5);

        let (mut loss, mut error) =
            (full(&stream, &[rows], 0.0)?, full(&stream, &[rows, cols], 9.0)?);
        let mut correct = Tensor::from_slice(&stream, &[1], &[100u32])?;
        let entropy =
            CrossEntropy::new().gradient(error.view_mut()).count_correct(correct.view_mut());
        let mut labels = Tensor::from_slice(&stream, &[rows], &labels)?;
        entropy.run(&stream, x, labels.view(), loss.view_mut())?;
        assert_close("losses", &loss.to_vec(&stream)?, &losses, 1e-6);
        assert_close("gradient", &error.to_vec(&stream)?, &errors, 1e-6);
        assert_eq!(correct.to_vec::<u32>(&stream)?, [103]);

        labels.write(&stream, &vec![u32::MAX; rows])?;
        CrossEntropy::new().run(&stream, x, labels.view(), loss.view_mut())?;
        assert!(loss.to_vec::<f32>(&stream)?.iter().all(|loss| loss.is_nan()));
    }
    Ok(())
}

fn bias_gradient_of_a_tall_batch(device: &Device) -> Result<()> {
    let (stream, rows, cols) = (device.stream()?, 131, 37);
    let (x, dy) = (full(&stream, &[rows, 1], 1.0)?, random_tensor(&stream, 8, &[rows, cols])?);
    let (weight, bias) = (full(&stream, &[cols, 1], 1.0)?, full(&stream, &[cols], 1.0)?);
    let (layer, learnt) = (Linear::new(1, cols), [weight.view(), bias.view()]);
    let passes = run_layer(&Context::new(&stream), layer, x.view(), &learnt, dy.view())?;
    let dy = dy.to_vec::<f32>(&stream)?;
    let sums: Vec<f32> = (0..cols).map(|col| dy[col..].iter().step_by(cols).sum()).collect();
    assert_close("db", &passes.parameter_gradients[1], &sums, 1e-5);
    Ok(())
}

fn wrong_operands_are_refused(device: &Device) -> Result<()> {
    let stream = device.stream()?;
    let context = Context::new(&stream);
    let (x, mut y) = (full(&stream, &[2, 3], 1.0)?, full(&stream, &[2, 4], 1.0)?);
    let labels = Tensor::zeros(&stream, &[3], DType::U32)?;
    assert_error(Relu.forward(&context, x.view(), &[], y.view_mut()), "shape [2, 3]");
    assert_error(LogSoftmax.forward(&context, x.view(), &[], y.view_mut()), "shape [2, 4]");
    assert_error(Flatten.forward(&context, x.view(), &[], y.view_mut()), "shape [2, 4]");
    assert_error(MaxPool2d::new([1, 1]).forward(&context, x.view(), &[], y.view_mut()), "images");
    assert_error(Linear::new(3, 4).forward(&context, x.view(), &[], y.view_mut()), "a weight");

    let mut losses = full(&stream, &[3], 0.0)?;
    assert_error(Relu.forward(&context, labels.view(), &[], losses.view_mut()), "found u32");
    let mismatched = CrossEntropy::new().run(&stream, x.view(), labels.view(), losses.view_mut());
    assert_error(mismatched, "labels has shape [3]");
    Ok(())
}
