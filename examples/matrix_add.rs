//! Adds two matrices on a 2-D grid, and shows what the shape of a block does to the speed.
//!
//! `cargo run --release --example matrix_add [DEVICE]`

use ferrotile::ops::Add;
use ferrotile::{DType, Device, DeviceKind, Tensor};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let device = Device::open(&std::env::args().nth(1).unwrap_or("auto".into()))?;
    let stream = device.stream()?;
    let (rows, columns) = if device.kind() == DeviceKind::Sim { (50, 100) } else { (3000, 5000) };
    println!("{rows} x {columns} on {device} ({})", device.info().name);

    let values: Vec<f32> = (0..rows * columns).map(|i| (i % 1000) as f32).collect();
    let a = Tensor::from_slice(&stream, &[rows, columns], &values)?;
    let b = Tensor::from_slice(&stream, &[rows, columns], &vec![0.5f32; rows * columns])?;
    let mut sum = Tensor::zeros(&stream, &[rows, columns], DType::F32)?;

    // On a GPU, a block that is narrow along x scatters each warp's accesses over many rows.
    let launches = [
        ("the library's choice", Add::new()),
        ("blocks of 32 x 8", Add::new().block(32, 8)),
        ("blocks of 1 x 256", Add::new().block(1, 256)),
        ("a grid of only 2 x 2", Add::new().block(32, 8).grid(2, 2)),
    ];
    for (name, add) in launches {
        // The first call loads the kernel.
        add.run(&stream, a.view(), b.view(), sum.view_mut())?;
        sum.zero(&stream)?;
        let start = stream.record()?;
        add.run(&stream, a.view(), b.view(), sum.view_mut())?;
        let time = stream.record()?.elapsed_since(&start)?;

        let result = sum.to_vec::<f32>(&stream)?;
        assert!(result.iter().zip(&values).all(|(sum, a)| *sum == a + 0.5));
        let gigabytes = (3 * size_of_val(&values[..])) as f64 / 1e9;
        println!("{name:<22} {time:>9.1?} {:>8.2} GB/s", gigabytes / time.as_secs_f64());
    }

    if let Err(error) = Add::new().block(64, 64).run(&stream, a.view(), b.view(), sum.view_mut()) {
        println!("blocks of 64 x 64 are refused: {error}");
    }
    Ok(())
}
