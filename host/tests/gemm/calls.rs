use ferrotile::ops::{Gemm, GemmError, matmul};
use ferrotile::{DType, Error, Precision, Stream, Tensor};

use crate::{on_sim_and_cuda, stream, tensor, values};

on_sim_and_cuda!(
    slices_keep_their_strides,
    workspace_is_bounded_and_reused,
    a_graph_outlives_the_workspace,
    a_plan_fits_one_product
);

fn slices_keep_their_strides(stream: &Stream) {
    let a = [0.0f32, 1.0, 2.0, -9.0, 3.0, 4.0, 5.0];
    let column_major = [1.0f32, 0.0, 2.0, 0.0, 1.0, 1.0];
    let mut c = [10.0f32, 20.0, -7.0, 30.0, 40.0];
    let gemm = Gemm::new().beta(1.0);
    gemm.run_on_slices(stream, [2, 2, 3], (&a, [4, 1]), (&column_major, [1, 3]), (&mut c, [1, 3]))
        .unwrap();
    assert_eq!(c, [14.0, 33.0, -7.0, 33.0, 49.0]);

    let short = gemm.run_on_slices(stream, [2, 2, 3], (&a, [5, 1]), (&a, [1, 3]), (&mut c, [1, 3]));
    assert!(matches!(short, Err(Error::Shape { .. })), "{short:?}");
}

#[test]
fn slices_work_on_cpu() {
    slices_keep_their_strides(&stream("cpu"));
}

fn ones(stream: &Stream, shape: [usize; 2]) -> Tensor {
    tensor(stream, &shape, &vec![1.0; shape[0] * shape[1]], DType::F32)
}

/// Converts both operands, so it always takes workspace.
fn rounding() -> Gemm<'static> {
    Gemm::new().precision(Precision::Bf16)
}

fn workspace_is_bounded_and_reused(stream: &Stream) {
    let (a, b, mut c) = (ones(stream, [65, 255]), ones(stream, [255, 33]), ones(stream, [65, 33]));
    let sizes = [(); 4].map(|()| {
        rounding().run(stream, a.view(), b.view(), c.view_mut()).unwrap();
        stream.workspace_bytes().unwrap()
    });
    assert!(sizes[1] > 0 && sizes[1] == sizes[3] && sizes[3] < 64 << 20, "{sizes:?}");
}

fn a_graph_outlives_the_workspace(stream: &Stream) {
    let (mut a, b, mut c) =
        (ones(stream, [64, 64]), ones(stream, [64, 64]), ones(stream, [64, 64]));
    let graph =
        stream.capture(|| rounding().run(stream, a.view(), b.view(), c.view_mut())).unwrap();

    let before = stream.workspace_bytes().unwrap();
    stream.work("grow").unwrap().scratch(2 * before + 1).unwrap();
    assert!(stream.workspace_bytes().unwrap() > before);

    a.write(stream, &[2.0f32; 64 * 64]).unwrap();
    graph.launch(stream).unwrap();
    assert_eq!(values(stream, &c), [128.0; 64 * 64]);
}

fn a_plan_fits_one_product(stream: &Stream) {
    let (a, mut c) = (ones(stream, [8, 8]), ones(stream, [8, 8]));
    let plan = Gemm::new().chosen_plan(stream, a.view(), a.view(), c.view()).unwrap().unwrap();
    let error =
        Gemm::new().plan(plan).run(stream, a.view().t(), a.view(), c.view_mut()).unwrap_err();
    assert!(error.to_string().contains("another product"), "{error}");
}

#[test]
fn refusals_name_their_cause() {
    let stream = &stream("cpu");
    let (a, mut c) = (ones(stream, [2, 3]), ones(stream, [2, 2]));
    let message = |result: Result<(), Error>| result.unwrap_err().to_string();
    assert!(
        message(matmul(stream, a.view(), a.view(), c.view_mut()))
            .contains("3 columns, but B has 2 rows")
    );
    assert!(
        message(matmul(stream, a.view().t(), a.view(), c.view_mut()))
            .contains("the product is 3 by 3")
    );
    let bytes = Tensor::zeros(stream, &[3, 2], DType::U8).unwrap();
    assert!(message(matmul(stream, a.view(), bytes.view(), c.view_mut())).contains("found u8"));

    let mut named =
        |name| Gemm::new().kernel(name).run(stream, a.view(), a.view().t(), c.view_mut());
    assert!(matches!(named("fastest"), Err(Error::Gemm(GemmError::UnknownKernel(_)))));
    assert!(message(named("wgmma-128x128")).contains("not compute in f32, only in bf16"));
}

#[cfg(feature = "sim")]
#[test]
fn a_thread_takes_a_whole_tile_only_for_short_sums() {
    let stream = stream("sim");
    let offers_it = |k: usize| {
        let [a, b, c] = [[64, 4, k], [64, k, 4], [64, 4, 4]]
            .map(|shape| Tensor::zeros(&stream, &shape, DType::F32).unwrap());
        let plans = Gemm::new().plans(&stream, a.view(), b.view(), c.view()).unwrap();
        plans.iter().any(|plan| plan.kernel().name() == "batched-4x4x4")
    };
    assert_eq!([4, 64, 1024].map(offers_it), [true, true, false]);
}
