//! Capture and replay.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;

use ferrotile::{Device, Result, ops};

use crate::{assert_all, assert_refused, filled, slow_len, sum_of};

on_devices! {
    [sim cuda] a_replay_sees_new_data_on_any_stream;
    [sim cuda] a_graph_keeps_its_tensors_and_workspace;
    [sim cuda] other_work_goes_on_during_a_capture;
    [sim cuda] a_failed_capture_leaves_the_stream_usable;
}

#[test]
fn cpu_has_no_graphs() -> Result<()> {
    let stream = Device::cpu().stream()?;
    assert!(!stream.supports_capture());
    assert_refused(stream.capture(|| Ok(())), &["cpu", "graph capture"]);
    Ok(())
}

fn a_replay_sees_new_data_on_any_stream(device: &Device) -> Result<()> {
    let (stream, other) = (device.stream()?, device.stream()?);
    let shape = [slow_len(&stream)];
    let (mut x, mut y) = (filled(&stream, &shape, 1.0)?, filled(&stream, &shape, 0.0)?);
    let graph = stream.capture(|| {
        ops::add(&stream, x.view(), x.view(), y.view_mut())?;
        ops::add(&stream, y.view(), y.view(), x.view_mut())
    })?;
    assert_all(&stream, &x, 1.0);
    x.write(&stream, &vec![2.0f32; shape[0]])?;
    for stream in [&other, &stream, &other] {
        graph.launch(stream)?;
    }
    assert_all(&stream, &x, 128.0);
    assert_refused(graph.launch(&Device::cpu().stream()?), &["stream is on `cpu`"]);
    Ok(())
}

fn a_graph_keeps_its_tensors_and_workspace(device: &Device) -> Result<()> {
    let stream = device.stream()?;
    let clear_workspace = |bytes| {
        let mut work = stream.work("test")?;
        let address = work.scratch(bytes)?;
        // SAFETY: that is workspace from this guard.
        unsafe { work.zero(address, bytes) }
    };
    let (one, mut out) = (filled(&stream, &[64], 1.0)?, filled(&stream, &[64], 0.0)?);
    let graph = stream.capture(|| {
        clear_workspace(1000)?;
        clear_workspace(3 << 20)?;
        let temporary = sum_of(&stream, &one, &one)?;
        ops::add(&stream, temporary.view(), one.view(), out.view_mut())
    })?;
    drop(one);
    clear_workspace(8 << 20)?;
    stream.synchronize()?;
    // These would take the place of whatever had been freed.
    let bystanders = [filled(&stream, &[3 << 18], 7.0)?, filled(&stream, &[64], 7.0)?];
    graph.launch(&stream)?;
    drop(graph);
    assert_all(&stream, &out, 3.0);
    bystanders.iter().for_each(|tensor| assert_all(&stream, tensor, 7.0));
    Ok(())
}

fn other_work_goes_on_during_a_capture(device: &Device) -> Result<()> {
    let (stream, other) = (device.stream()?, device.stream()?);
    let one = filled(&stream, &[slow_len(&stream)], 1.0)?;
    let (pending, mut out) = (sum_of(&stream, &one, &one)?, sum_of(&stream, &one, &one)?);
    let graph = stream.capture(|| {
        assert_all(&other, &sum_of(&other, &pending, &one)?, 3.0);
        drop(pending);
        let intruder = thread::scope(|scope| scope.spawn(|| stream.synchronize()).join());
        assert_refused(intruder.unwrap(), &["another thread is capturing"]);
        out.zero(&stream)
    })?;
    assert_all(&stream, &out, 2.0);
    graph.launch(&stream)?;
    assert_all(&stream, &out, 0.0);
    Ok(())
}

fn a_failed_capture_leaves_the_stream_usable(device: &Device) -> Result<()> {
    let stream = device.stream()?;
    let one = filled(&stream, &[4], 1.0)?;
    let during = ["during a capture"];
    assert_refused(stream.capture(|| one.to_vec::<f32>(&stream).map(drop)), &during);
    assert_refused(stream.capture(|| stream.synchronize()), &during);
    assert_refused(stream.capture(|| stream.capture(|| Ok(())).map(drop)), &during);
    assert!(catch_unwind(AssertUnwindSafe(|| stream.capture(|| panic!("on purpose")))).is_err());
    stream.capture(|| Ok(()))?.launch(&stream)?;
    assert_all(&stream, &sum_of(&stream, &one, &one)?, 2.0);
    Ok(())
}
