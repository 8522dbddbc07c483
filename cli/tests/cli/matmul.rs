//! `ferrotile matmul`.

use serde_json::json;

use crate::{Sandbox, assert_contains};

/// A `.npy` file as NumPy writes it.
fn npy(descr: &str, fortran: bool, shape: &str, data: &[u8]) -> Vec<u8> {
    let order = if fortran { "True" } else { "False" };
    let fields = format!("{{'descr': '{descr}', 'fortran_order': {order}, 'shape': ({shape}), }}");
    [b"\x93NUMPY\x01\x00\x76\x00", format!("{fields:<117}\n").as_bytes(), data].concat()
}

fn floats(shape: &str, values: impl IntoIterator<Item = f32>) -> Vec<u8> {
    npy("<f4", false, shape, &values.into_iter().flat_map(f32::to_le_bytes).collect::<Vec<_>>())
}

fn counting(shape: &str, len: u8) -> Vec<u8> {
    floats(shape, (0..len).map(f32::from))
}

const PRODUCT: [f32; 8] = [20.0, 23.0, 26.0, 29.0, 56.0, 68.0, 80.0, 92.0];

fn sandbox_with(a: &[u8], b: &[u8]) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.put("a.npy", a);
    sandbox.put("b.npy", b);
    sandbox
}

fn values(sandbox: &Sandbox) -> Vec<f32> {
    sandbox.read("c.npy")[128..].as_chunks().0.iter().map(|&b| f32::from_le_bytes(b)).collect()
}

pub fn assert_multiplies_on(device: &str) {
    let sandbox = sandbox_with(&counting("2, 3", 6), &counting("3, 4", 12));
    for precision in ["f32", "f32-split", "tf32", "bf16", "f16"] {
        let report = sandbox.json(&format!(
            "matmul a.npy b.npy -o c.npy --device {device} --precision {precision}"
        ));
        assert_eq!(values(&sandbox), PRODUCT, "{precision}");
        assert_eq!((&report[0]["shape"], &report[0]["device"]), (&json!([2, 4]), &json!(device)));
    }
}

#[test]
fn every_precision_multiplies_on_cpu_and_sim() {
    assert_multiplies_on("cpu");
    assert_multiplies_on("sim");
}

#[test]
fn operands_are_rounded_to_the_precision() {
    let sandbox = sandbox_with(&floats("1, 1", [1024.75]), &floats("1, 1", [1.0]));
    for (precision, product) in [("f32", 1024.75), ("tf32", 1025.0), ("bf16", 1024.0)] {
        sandbox.json(&format!("matmul a.npy b.npy -o c.npy --precision {precision}"));
        assert_eq!(values(&sandbox), [product]);
    }
    sandbox.put("a.npy", &floats("1, 1", [1e5]));
    sandbox.run("matmul a.npy b.npy -o c.npy --precision f16").ends(0, &["overflow f16"]);
}

#[test]
fn a_named_kernel_runs_and_is_counted_on_sim() {
    let sandbox = sandbox_with(&counting("2, 3", 6), &counting("3, 4", 12));
    let report = &sandbox.json("matmul a.npy b.npy -o c.npy --device sim --kernel naive")[0];
    assert_eq!(
        (&report["kernel"], &report["counts"]["read_bytes"]),
        (&json!("naive"), &json!(2 * 24 * 4))
    );
    sandbox.run("matmul a.npy b.npy -o c.npy --kernel fastest").ends(2, &["fastest", "naive"]);
}

#[test]
fn other_orders_and_types_are_converted_and_said_to_be() {
    let by_columns: Vec<_> =
        [0.0, 3.0, 1.0, 4.0, 2.0, 5.0].into_iter().flat_map(f64::to_be_bytes).collect();
    let b = npy("|u1", false, "3, 4", &(0..12).collect::<Vec<_>>());
    let sandbox = sandbox_with(&npy(">f8", true, "2, 3", &by_columns), &b);
    sandbox
        .run("matmul a.npy b.npy -o c.npy")
        .ends(0, &["a.npy: converted from float64", "b.npy: converted from uint8"]);
    assert_eq!(values(&sandbox), PRODUCT);
}

#[test]
fn vectors_stacks_and_empty_matrices_follow_numpy() {
    for ((a, a_len), (b, b_len), shape, product) in [
        (("2, 3", 6), ("3,", 3), json!([2]), &[5.0, 14.0][..]),
        (("3,", 3), ("3, 4", 12), json!([4]), &PRODUCT[..4]),
        (("2, 1, 3", 6), ("3, 4", 12), json!([2, 1, 4]), &PRODUCT),
        (("2, 0", 0), ("0, 2", 0), json!([2, 2]), &[0.0; 4]),
        (("0, 3", 0), ("3, 4", 12), json!([0, 4]), &[]),
    ] {
        let sandbox = sandbox_with(&counting(a, a_len), &counting(b, b_len));
        assert_eq!(sandbox.json("matmul a.npy b.npy -o c.npy")[0]["shape"], shape);
        assert_eq!(values(&sandbox), product);
    }
}

#[test]
fn a_failure_names_its_cause_and_keeps_the_old_output() {
    let sandbox = sandbox_with(&counting("2, 3", 6), &counting("4, 3", 12));
    sandbox.put("c.npy", b"precious");
    sandbox.run("matmul a.npy b.npy -o c.npy").ends(1, &["a.npy (2x3)", "b.npy (4x3)"]);
    sandbox.run("matmul a.npy gone.npy -o c.npy").ends(1, &["gone.npy"]);
    sandbox.run("matmul a.npy b.npy -o nowhere/c.npy").ends(1, &["cannot write nowhere/c.npy"]);
    sandbox.put("a.npy", &counting("100000, 0", 0));
    sandbox.put("b.npy", &counting("0, 100000", 0));
    sandbox.run("matmul a.npy b.npy -o c.npy").ends(1, &["limit"]);
    assert_contains(&sandbox.read_text("c.npy"), &["precious"]);
}
