//! Opening devices, their limits, and their memory.

use ferrotile::{DType, Device, DeviceKind, Error, Result, Tensor, View};

use crate::{assert_all, assert_refused, filled, sum_of};

on_devices! {
    [cpu sim cuda] a_failed_allocation_gives_the_size_and_harms_nothing;
    [sim cuda] data_of_another_device_is_refused;
    [sim cuda] imposed_limits_refuse_what_the_card_could_not_run;
}

#[test]
fn only_auto_falls_back() {
    let expected = if Device::cuda(0).is_ok() { DeviceKind::Cuda } else { DeviceKind::Cpu };
    assert_eq!(Device::open("auto").unwrap().kind(), expected);
    assert_refused(Device::open("cuda:999"), &["cuda:999", "not available"]);
    for name in ["gpu", "cuda:", "cuda:-1", ""] {
        assert!(matches!(Device::open(name), Err(Error::UnknownDevice(_))), "{name}");
    }
}

#[test]
#[cfg(feature = "sim")]
fn each_simulator_is_a_device_of_its_own() -> Result<()> {
    let (first, second) = (Device::sim()?.stream()?, Device::sim()?.stream()?);
    assert_refused(filled(&first, &[1], 1.0)?.to_vec::<f32>(&second), &["another sim"]);
    assert_refused(Device::options().sim_sm_count(0).open("sim"), &["0 SMs"]);
    Ok(())
}

fn a_failed_allocation_gives_the_size_and_harms_nothing(device: &Device) -> Result<()> {
    let stream = device.stream()?;
    let huge = Tensor::zeros(&stream, &[1 << 28, 1 << 28], DType::F32);
    assert_refused(huge, &["out of memory", &device.to_string(), &(1u64 << 58).to_string()]);
    assert_refused(stream.work("greedy")?.scratch(usize::MAX), &["out of memory"]);
    let one = filled(&stream, &[5], 1.0)?;
    assert_all(&stream, &sum_of(&stream, &one, &one)?, 2.0);
    Ok(())
}

fn data_of_another_device_is_refused(device: &Device) -> Result<()> {
    let (stream, cpu) = (device.stream()?, Device::cpu().stream()?);
    let (here, there) = (filled(&stream, &[2], 1.0)?, filled(&cpu, &[2], 1.0)?);
    assert_refused(sum_of(&stream, &here, &there), &["data is on `cpu`", &device.to_string()]);
    assert!(matches!(here.to_vec::<f32>(&cpu), Err(Error::WrongDevice { .. })));
    assert_refused(View::from_slice(&[1u8], &[1])?.to_vec::<u8>(&stream), &["`cpu`"]);
    Ok(())
}

fn imposed_limits_refuse_what_the_card_could_not_run(device: &Device) -> Result<()> {
    use ferrotile::{Arch, Card, LaunchError, LaunchShape};

    for &card in Card::ALL {
        let limited = Device::options().emulate(card).open(&device.to_string())?;
        let (info, mut kernel) = (limited.info(), ferrotile_kernels::add::ADD.info);
        assert_eq!((info.emulates, card.to_string().parse().ok()), (Some(card), Some(card)));
        let clustered = LaunchShape::linear(2, 32).with_cluster(2);
        assert_refused(clustered.check(&kernel, info), &["cluster of 2"]);
        assert!(limited.resources(&kernel, LaunchShape::linear(1, 256))?.blocks_per_sm >= 1);

        kernel.shared_bytes = 100 << 10;
        assert!(matches!(info.can_run(&kernel), Err(LaunchError::SharedMemory { .. })));
        kernel.arch = Arch::Sm90a;
        assert_refused(LaunchShape::linear(1, 32).check(&kernel, info), &["needs", "Hopper"]);

        let stream = limited.stream()?;
        let one = filled(&stream, &[9], 1.0)?;
        assert_all(&stream, &sum_of(&stream, &one, &one)?, 2.0);
    }
    Ok(())
}
