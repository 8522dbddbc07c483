//! Products too large for anything but a GPU. Each is an outer product, checked in spots.

use std::sync::Mutex;

use ferrotile::{DType, DeviceKind, Tensor};

use crate::suite::Suite;

/// The indices checked along each axis, at its start, its middle and its end.
const SPOT: usize = 40;

fn check_outer_product(suite: &Suite, shape: [usize; 3]) {
    let [batch, m, n] = shape;
    let stream = suite.device.stream().unwrap();
    let counting = |shape: [usize; 3], period: usize| {
        let values: Vec<f32> =
            (0..shape.iter().product()).map(|i: usize| (i % period + 1) as f32).collect();
        Tensor::from_slice(&stream, &shape, &values).unwrap()
    };
    let (a, b) = (counting([batch, m, 1], 7), counting([batch, 1, n], 5));
    // bf16 holds these products too, and halves the 17 GB that the largest needs.
    let is_roomy = suite.device.info().memory_bytes > 32 << 30;
    let c = Tensor::zeros(&stream, &shape, if is_roomy { DType::F32 } else { DType::BF16 });
    let c = Mutex::new(c.unwrap());
    suite.each(|target| {
        let mut c = c.lock().unwrap();
        c.zero(&stream)?;
        // Kernels for tiny products would take seconds, and a few columns reach as far into `c`.
        let width = if target.threads_for(shape) > 1 << 33 { n.min(64) } else { n };
        let (b, narrow_c) = (b.view().slice(2, 0..width)?, c.view_mut().slice(2, 0..width)?);
        target.gemm().run(&stream, a.view(), b, narrow_c)?;
        for place in 0..3 {
            let [matrices, rows, columns] = [batch, m, width].map(|side| {
                let start = side.saturating_sub(SPOT) * place / 2;
                start..side.min(start + SPOT)
            });
            let spot = c
                .view()
                .slice(0, matrices.clone())?
                .slice(1, rows.clone())?
                .slice(2, columns.clone())?;
            let mut found =
                spot.to_tensor(&stream, DType::F32)?.to_vec::<f32>(&stream)?.into_iter();
            for (matrix, row) in
                matrices.flat_map(|matrix| rows.clone().map(move |row| (matrix, row)))
            {
                for (column, found) in columns.clone().zip(&mut found) {
                    let expected = ((matrix * m + row) % 7 + 1) * ((matrix * n + column) % 5 + 1);
                    if found != expected as f32 {
                        return Err(format!(
                            "c[{matrix}, {row}, {column}] of {shape:?} is {found}, not {expected}"
                        )
                        .into());
                    }
                }
            }
        }
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU"]
fn offsets_past_32_bits() {
    let suite = Suite::open(DeviceKind::Cuda);
    check_outer_product(&suite, [1, 131_073, 32_768]);
    suite.finish();
}

#[test]
#[ignore = "needs a GPU"]
fn more_than_65535_blocks_along_each_axis() {
    let suite = Suite::open(DeviceKind::Cuda);
    let long = 65_536 * 256 + 1;
    for shape in [[1, long, 1], [1, 1, long], [65_537, 2, 3]] {
        check_outer_product(&suite, shape);
    }
    suite.finish();
}
