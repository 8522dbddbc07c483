//! The workspace of a fused layer, and its refusals. The conformance suite has its arithmetic.

use ferrotile::ops::{Activation, Gemm};
use ferrotile::{DType, Tensor};

use crate::{stream, tensor, values};

#[test]
fn sums_too_large_for_workspace_go_in_bands() {
    let (stream, [m, n]) = (stream("cpu"), [4100, 2049]);
    // From 32 on, SiLU changes nothing in f32.
    let rows: Vec<_> = (0..m).map(|row| (32 + row % 13) as f32).collect();
    let columns: Vec<_> = (0..2 * n).map(|column| (1 + column % 11) as f32).collect();
    let a = tensor(&stream, &[m, 1], &rows, DType::F32);
    let b = tensor(&stream, &[1, 2 * n], &columns, DType::F32);
    let [mut c, mut kept] =
        [n, 2 * n].map(|n| Tensor::zeros(&stream, &[m, n], DType::F32).unwrap());
    let layer = Gemm::new().bias(a.view()).activation(Activation::SwiGlu).residual(a.view());
    layer.run_keeping(&stream, a.view(), b.view(), c.view_mut(), kept.view_mut()).unwrap();

    let (c, kept) = (values(&stream, &c), values(&stream, &kept));
    for ((c, kept), x) in c.chunks(n).zip(kept.chunks(2 * n)).zip(rows) {
        assert!(kept.iter().zip(&columns).all(|(&sum, w)| sum == x * w + x));
        assert!((0..n).all(|column| c[column] == kept[column] * kept[n + column] + x));
    }
}

#[test]
fn mistakes_are_named() {
    let stream = stream("cpu");
    let zeros = |shape: &[usize]| Tensor::zeros(&stream, shape, DType::F32).unwrap();
    let (a, other) = (zeros(&[2, 3]), zeros(&[5]));
    let swiglu = Gemm::new().activation(Activation::SwiGlu);
    for (layer, b, c, cause) in [
        (swiglu, &[3, 5][..], [2, 2], "even width"),
        (swiglu, &[3, 4], [2, 4], "the result is 2 by 2"),
        (swiglu, &[2, 4], [2, 2], "B has 2 rows"),
        (swiglu, &[1, 3, 4], [2, 2], "two axes"),
        (swiglu.residual(other.view()), &[3, 4], [2, 2], "[5]"),
        (Gemm::new().beta(1.0).activation(Activation::Gelu), &[3, 4], [2, 4], "beta"),
        (Gemm::new().kernel("none").activation(Activation::Gelu), &[3, 4], [2, 4], "none"),
    ] {
        let error = layer.run(&stream, a.view(), zeros(b).view(), zeros(&c).view_mut());
        let error = error.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    let error = Activation::Gelu.apply(&stream, a.view(), zeros(&[2, 2]).view_mut()).unwrap_err();
    assert!(error.to_string().contains("makes [2, 3] of [2, 3], not [2, 2]"), "{error}");
    assert!("mish".parse::<Activation>().unwrap_err().to_string().contains("gelu_tanh"));
}

#[cfg(feature = "sim")]
#[test]
fn a_plan_that_cannot_fuse_says_why() {
    let stream = &stream("sim");
    let ones = |dtype| tensor(stream, &[8, 8], &[1.0; 64], dtype);
    let (x, wide, mut c) = (ones(DType::BF16), ones(DType::F32), ones(DType::BF16));
    let (x, wide) = (x.view(), wide.view());
    let on = |name| {
        Gemm::new().plan(Gemm::new().kernel(name).chosen_plan(stream, x, x, x).unwrap().unwrap())
    };
    let fusing = on("hopper-128x256");
    for (layer, c, cause) in [
        (on("hopper-64x32").residual(x), x, "no fused form"),
        (fusing.residual(x), wide, "output must be bf16"),
        (fusing.residual(x), x.t(), "rows must be contiguous"),
        (fusing.bias(x).residual(x), x, "bias must be one row"),
        (fusing.residual(wide), x, "the residual needs"),
    ] {
        let error = layer.fused_plan(stream, x, x, c).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    // As in a plain product, the plan is not needed with nothing to multiply.
    fusing.alpha(0.0).bias(x).residual(x).run(stream, x, x, c.view_mut()).unwrap();
    assert_eq!(values(stream, &c), [2.0; 64]);
}

#[cfg(feature = "sim")]
#[test]
fn a_layer_takes_the_route_that_it_is_given() {
    let stream = &stream("sim");
    let ones = || tensor(stream, &[8, 8], &[1.0; 64], DType::BF16);
    let (x, layer) = (ones(), Gemm::new().activation(Activation::Relu));
    let routes = layer.routes_on(stream.device().info(), [x.view(); 3]).unwrap();
    for (ending, launches) in [("fused", 1), ("and a pass", 2)] {
        let route = routes.iter().find(|route| route.to_string().ends_with(ending)).unwrap();
        let mut c = ones();
        stream.start_profile().unwrap();
        layer.route(*route).run(stream, x.view(), x.view(), c.view_mut()).unwrap();
        assert_eq!(stream.take_profile().unwrap()[0].kernels.len(), launches, "{route}");
        assert_eq!(values(stream, &c), [8.0; 64]);
    }
}
