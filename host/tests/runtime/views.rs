//! The arithmetic of views, which is the same on every device.

use ferrotile::{DType, Device, Result, Tensor, View, ViewMut, ops};

use crate::{assert_refused, counting};

#[test]
fn views_pick_the_right_elements() -> Result<()> {
    let stream = Device::cpu().stream()?;
    let x = counting(&stream, &[2, 3, 4])?;
    let read = |view: View<'_>| view.to_vec::<f32>(&stream).unwrap();
    assert_eq!(read(x.view().slice(1, 2..3)?.slice(2, 1..3)?), [9.0, 10.0, 21.0, 22.0]);
    assert_eq!(read(x.view().permute(&[2, 0, 1])?)[..4], [0.0, 4.0, 8.0, 12.0]);
    assert_eq!(read(x.view().strided(3, &[2, 2], &[0, 10])?), [3.0, 13.0, 3.0, 13.0]);
    assert!(x.view().slice(0, 2..2)?.is_empty());

    let gappy = x.view().slice(2, 0..2)?;
    for shape in [&[6, 2][..], &[3, 2, 2], &[1, 6, 2, 1]] {
        assert_eq!(read(gappy.reshape(shape)?), read(gappy), "{shape:?}");
    }
    assert_refused(gappy.reshape(&[12]), &["need a copy"]);
    Ok(())
}

#[test]
fn a_view_cannot_leave_its_tensor() -> Result<()> {
    let stream = Device::cpu().stream()?;
    let x = counting(&stream, &[2, 3])?;
    let view = x.view();
    assert_refused(view.slice(1, 1..4), &["1..4", "[2, 3]"]);
    assert_refused(view.slice(2, 0..1), &["axis 2"]);
    assert_refused(view.permute(&[1, 1]), &["[1, 1]"]);
    assert_refused(view.reshape(&[7]), &["numbers of elements"]);
    assert_refused(view.broadcast_to(&[4, 3]), &["cannot broadcast"]);
    assert_refused(view.strided(1, &[2, 3], &[3, 1]), &["does not fit in 6"]);
    assert_refused(view.strided(usize::MAX, &[1], &[1]), &["does not fit"]);
    assert_refused(view.strided(0, &[3, 3], &[usize::MAX, 1]), &["too large"]);
    assert_refused(view.slice(1, 0..2)?.strided(0, &[3], &[1]), &["not dense"]);
    assert_refused(Tensor::zeros(&stream, &[1; 5], DType::F32), &["more than 4 axes"]);
    assert_refused(Tensor::zeros(&stream, &[usize::MAX, 0, 2], DType::F32), &["too many"]);
    assert_refused(Tensor::from_slice(&stream, &[2, 2], &[0u8; 3]), &["4 elements", "has 3"]);
    assert_refused(x.to_vec::<u32>(&stream), &["expected u32", "found f32"]);
    Ok(())
}

#[test]
fn an_output_cannot_overlap_itself() -> Result<()> {
    let stream = Device::cpu().stream()?;
    let mut x = counting(&stream, &[12])?;
    for strides in [[0, 1], [2, 1], [1, 1], [2, 2]] {
        assert_refused(x.view_mut().strided(0, &[2, 3], &strides), &["overlaps itself"]);
    }
    assert!(x.view_mut().strided(0, &[1, 3], &[0, 2]).is_ok());
    Ok(())
}

#[test]
fn one_half_of_a_host_slice_can_be_computed_from_the_other() -> Result<()> {
    let mut data = [1.0f32, 0.0, 2.0, 0.0];
    let (left, right) = ViewMut::from_slice(&mut data, &[2, 2])?.split(1, 1)?;
    let one = View::from_slice(&[1.0f32], &[1])?.broadcast_to(&[2, 1])?;
    ops::add(&Device::cpu().stream()?, left.as_view(), one, right)?;
    assert_eq!(data, [1.0, 2.0, 2.0, 3.0]);
    Ok(())
}
