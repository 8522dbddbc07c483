//! Multiplies two matrices in every precision, and shows what each costs in accuracy.
//!
//! `cargo run --release --example matmul`

use std::time::Instant;

use ferrotile::ops::Gemm;
use ferrotile::{DType, Device, Precision, Result, Tensor};

const SIDE: usize = 1024;

fn main() -> Result<()> {
    let stream = Device::auto().stream()?;
    println!("{SIDE}x{SIDE} times {SIDE}x{SIDE} on {}", stream.device().info().name);

    let values = |step: f64| -> Vec<f32> {
        (0..SIDE * SIDE).map(|index| (step * (index as f64).powi(2)).sin() as f32).collect()
    };
    let (host_a, host_b) = (values(1.0), values(0.3));
    let a = Tensor::from_slice(&stream, &[SIDE, SIDE], &host_a)?;
    let b = Tensor::from_slice(&stream, &[SIDE, SIDE], &host_b)?;
    let mut c = Tensor::zeros(&stream, &[SIDE, SIDE], DType::F32)?;

    // The first row of the product, in f64.
    let term =
        |k: usize, column: usize| f64::from(host_a[k]) * f64::from(host_b[k * SIDE + column]);
    let exact: Vec<f64> =
        (0..SIDE).map(|column| (0..SIDE).map(|k| term(k, column)).sum()).collect();

    for &precision in Precision::ALL {
        let gemm = Gemm::new().precision(precision);
        // The first call loads the kernel. Reading a result waits for the stream.
        gemm.run(&stream, a.view(), b.view(), c.view_mut())?;
        let row = c.view().slice(0, 0..1)?.to_vec::<f32>(&stream)?;

        let start = Instant::now();
        gemm.run(&stream, a.view(), b.view(), c.view_mut())?;
        stream.synchronize()?;
        let time = start.elapsed();

        let errors = row.iter().zip(&exact).map(|(&found, exact)| f64::from(found) - exact);
        let error = norm(errors) / norm(exact.iter().copied());
        println!("{precision:>9}: {time:>8.1?}, relative error {error:.1e}");
    }
    Ok(())
}

fn norm(values: impl Iterator<Item = f64>) -> f64 {
    values.map(|value| value * value).sum::<f64>().sqrt()
}
