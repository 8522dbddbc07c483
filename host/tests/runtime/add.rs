//! Matrix addition, and copies, which walk their operands in the same way.

use ferrotile::ops::{self, Add};
use ferrotile::{DType, Device, Result, Tensor, View, bf16, f16};
use rand::rngs::ChaCha8Rng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use crate::{assert_refused, counting, filled};

on_devices! {
    [cpu sim cuda] any_shape_and_strides;
    [cpu sim cuda] every_legal_launch_gives_the_same_sum;
    [cpu sim cuda] an_illegal_launch_names_the_limit;
    [cpu sim cuda] mismatched_operands_are_refused;
    [cpu sim cuda] copies_round_to_the_nearest;
    [cpu sim cuda] copies_keep_the_bits_of_every_type;
    [cpu cuda] more_rows_than_a_grid_can_have;
}

/// A window of some shape in a flat buffer, with gaps, a shift and its axes in any order.
struct Window {
    offset: usize,
    strides: Vec<usize>,
    buffer_len: usize,
}

impl Window {
    fn random(rng: &mut ChaCha8Rng, shape: &[usize], tidy: bool) -> Self {
        let mut order: Vec<usize> = (0..shape.len()).rev().collect();
        if !tidy {
            order.shuffle(rng);
        }
        let (mut strides, mut next) = (vec![0; shape.len()], 1);
        for axis in order {
            strides[axis] = next;
            next *= shape[axis].max(1);
            next = next.next_multiple_of(if tidy { 4 } else { rng.random_range(1..4) });
        }
        let offset = if tidy { 4 } else { rng.random_range(0..4) };
        Self { offset, strides, buffer_len: offset + next + 4 }
    }

    /// The place in the buffer of each element, in row-major order.
    fn places(&self, shape: &[usize]) -> Vec<usize> {
        shape.iter().zip(&self.strides).fold(vec![self.offset], |starts, (&size, &stride)| {
            starts.iter().flat_map(|start| (0..size).map(move |i| start + i * stride)).collect()
        })
    }

    fn of<'a>(&self, buffer: &'a Tensor, shape: &[usize]) -> Result<View<'a>> {
        buffer.view().strided(self.offset, shape, &self.strides)
    }
}

fn any_shape_and_strides(device: &Device) -> Result<()> {
    let (stream, mut rng) = (device.stream()?, ChaCha8Rng::seed_from_u64(1));
    for case in 0..120 {
        let shape: Vec<usize> = (0..case % 5).map(|_| rng.random_range(0..7)).collect();
        let [a, b, sum] = [(); 3].map(|()| Window::random(&mut rng, &shape, case % 2 == 0));
        let (x, y) = (counting(&stream, &[a.buffer_len])?, counting(&stream, &[b.buffer_len])?);
        let mut out = filled(&stream, &[sum.buffer_len], -1.0)?;
        let window = out.view_mut().strided(sum.offset, &shape, &sum.strides)?;
        ops::add(&stream, a.of(&x, &shape)?, b.of(&y, &shape)?, window)?;

        let mut expected = vec![-1.0; sum.buffer_len];
        for ((at, a), b) in
            sum.places(&shape).into_iter().zip(a.places(&shape)).zip(b.places(&shape))
        {
            expected[at] = (a + b) as f32;
        }
        assert_eq!(out.to_vec::<f32>(&stream)?, expected, "sum of {shape:?}");
        let copied: Vec<f32> = a.places(&shape).into_iter().map(|at| at as f32).collect();
        assert_eq!(a.of(&x, &shape)?.to_vec::<f32>(&stream)?, copied, "copy of {shape:?}");
    }
    Ok(())
}

fn every_legal_launch_gives_the_same_sum(device: &Device) -> Result<()> {
    let stream = device.stream()?;
    let (a, row) = (counting(&stream, &[19, 37])?, counting(&stream, &[37])?);
    let expected: Vec<f32> = (0..19 * 37).map(|i| (i + i % 37) as f32).collect();
    let new = Add::new();
    for add in
        [new, new.block(32, 32), new.block(1, 1), new.grid(1, 1), new.block(3, 5).grid(20, 2)]
    {
        let mut sum = filled(&stream, &[19, 37], f32::NAN)?;
        add.run(&stream, a.view(), row.view().broadcast_to(&[19, 37])?, sum.view_mut())?;
        assert_eq!(sum.to_vec::<f32>(&stream)?, expected, "{add:?}");
    }
    Ok(())
}

fn an_illegal_launch_names_the_limit(device: &Device) -> Result<()> {
    let stream = device.stream()?;
    let (a, mut sum) = (counting(&stream, &[2, 2])?, counting(&stream, &[2, 2])?);
    let mut run = |add: Add| add.run(&stream, a.view(), a.view(), sum.view_mut());
    assert_refused(run(Add::new().block(64, 32)), &["2048 threads", "limit of 1024"]);
    assert_refused(run(Add::new().block(0, 1)), &["block size 0 along x", "1 to 1024"]);
    assert_refused(run(Add::new().block(u32::MAX, u32::MAX)), &["along x", "1 to 1024"]);
    assert_refused(run(Add::new().grid(1, 65_536)), &["grid size 65536 along y", "65535"]);
    Ok(())
}

fn mismatched_operands_are_refused(device: &Device) -> Result<()> {
    let stream = device.stream()?;
    let (a, mut sum) = (counting(&stream, &[2, 3])?, counting(&stream, &[2, 3])?);
    let bytes = Tensor::zeros(&stream, &[2, 3], DType::U8)?;
    let mut add = |b| ops::add(&stream, a.view(), b, sum.view_mut());
    assert_refused(add(a.view().t()), &["add", "[2, 3]", "[3, 2]"]);
    assert_refused(add(bytes.view()), &["add", "found u8"]);
    assert_refused(bytes.view().to_tensor(&stream, DType::F32), &["copy", "found u8"]);
    Ok(())
}

fn copies_round_to_the_nearest(device: &Device) -> Result<()> {
    let stream = device.stream()?;
    let values = [1.0, 1.003_906_3, 1.011_718_8, -2049.0, 1e-6, 70_000.0, f32::NEG_INFINITY];
    let x = Tensor::from_slice(&stream, &[7], &values)?;
    let (coarse, narrow) =
        (x.view().to_tensor(&stream, DType::BF16)?, x.view().to_tensor(&stream, DType::F16)?);
    assert_eq!(coarse.to_vec::<bf16>(&stream)?, values.map(bf16::from_f32));
    assert_eq!(narrow.to_vec::<f16>(&stream)?, values.map(f16::from_f32));

    let mut sum = Tensor::zeros(&stream, &[7], DType::F32)?;
    ops::add(&stream, coarse.view(), narrow.view(), sum.view_mut())?;
    let expected = values.map(|x| bf16::from_f32(x).to_f32() + f16::from_f32(x).to_f32());
    assert_eq!(sum.to_vec::<f32>(&stream)?, expected);
    Ok(())
}

fn copies_keep_the_bits_of_every_type(device: &Device) -> Result<()> {
    let stream = device.stream()?;
    let bytes: Vec<u8> = (0..96).collect();
    let mut grid = Tensor::from_slice(&stream, &[3, 32], &bytes)?;
    // These widths move in units of 16, 4, 2 and 1 bytes.
    for width in [16, 12, 6, 5] {
        let expected: Vec<u8> =
            bytes.iter().copied().filter(|&i| usize::from(i % 32) < width).collect();
        assert_eq!(grid.view().slice(1, 0..width)?.to_vec::<u8>(&stream)?, expected);
    }
    grid.view_mut().slice(1, 31..32)?.write(&stream, &[200u8, 201, 202])?;
    assert_eq!(grid.to_vec::<u8>(&stream)?[62..65], [62, 201, 64]);

    let words = Tensor::from_slice(&stream, &[2, 2], &[u32::MAX, 0x7fa0_0001, 2, 3])?;
    assert_eq!(words.view().t().to_vec::<u32>(&stream)?, [u32::MAX, 2, 0x7fa0_0001, 3]);
    Ok(())
}

fn more_rows_than_a_grid_can_have(device: &Device) -> Result<()> {
    const ROWS: usize = 70_000;
    let stream = device.stream()?;
    let (a, mut sum) = (counting(&stream, &[ROWS, 4])?, filled(&stream, &[ROWS, 4], 0.0)?);
    Add::new().block(4, 1).run(&stream, a.view(), a.view(), sum.view_mut())?;
    let sums = sum.to_vec::<f32>(&stream)?;
    assert!(sums.iter().enumerate().all(|(i, &sum)| sum == 2.0 * i as f32));
    Ok(())
}
