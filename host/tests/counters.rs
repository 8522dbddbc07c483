//! What the simulator counts on the ladder agrees with what each tile predicts.
#![cfg(feature = "sim")]

use ferrotile::ops::Gemm;
use ferrotile::{Counters, DType, Device, Tensor};
use ferrotile_kernels::gemm::{GemmKernel, ladder};

const M: u64 = 128;
const N: u64 = 256;
const K: u64 = 32;

fn count(rung: &GemmKernel, transposed: [bool; 2]) -> Counters {
    let stream = Device::sim().unwrap().stream().unwrap();
    let zeros = |rows: u64, columns: u64, transposed: bool| {
        let shape = if transposed { [columns, rows] } else { [rows, columns] };
        Tensor::zeros(&stream, &shape.map(|side| side as usize), DType::F32).unwrap()
    };
    let (a, b, mut c) =
        (zeros(M, K, transposed[0]), zeros(K, N, transposed[1]), zeros(M, N, false));
    let [a, b] = [(&a, transposed[0]), (&b, transposed[1])]
        .map(|(tensor, transposed)| if transposed { tensor.view().t() } else { tensor.view() });
    Gemm::new().kernel(rung.name).run(&stream, a, b, c.view_mut()).unwrap();
    stream.take_counters().unwrap()
}

fn rungs(prefix: &str) -> Vec<&'static GemmKernel> {
    let rungs: Vec<_> =
        ladder::KERNELS.iter().filter(|rung| rung.name.starts_with(prefix)).collect();
    assert!(!rungs.is_empty(), "no rung is called {prefix}");
    rungs
}

#[test]
fn reads_follow_from_the_tile() {
    for rung in rungs("") {
        // A depth of 1 marks a rung whose threads share nothing: each is a tile of one element.
        let [m, n, _] = if rung.tile[2] == 1 { [1; 3] } else { rung.tile.map(u64::from) };
        let counters = count(rung, [false; 2]);
        assert_eq!(
            counters.global_read_bytes,
            4 * (M * N * K / m + M * N * K / n),
            "{}",
            rung.name
        );
        assert_eq!(counters.global_write_bytes, 4 * M * N, "{}", rung.name);
        assert_eq!(counters.flops, 2 * M * N * K, "{}", rung.name);
    }
}

#[test]
fn coalescing_saves_transactions() {
    let [naive, coalesced] = ["naive", "coalesced"].map(|name| count(rungs(name)[0], [false; 2]));
    assert!(naive.global_transactions > 6 * coalesced.global_transactions);
}

#[test]
fn register_tiles_have_no_bank_conflict_in_any_layout() {
    for rung in [rungs("register"), rungs("pipelined")].concat() {
        for transposed in [[false, false], [false, true], [true, false], [true, true]] {
            let counters = count(rung, transposed);
            assert!(counters.shared_transactions > 0);
            assert_eq!(counters.bank_conflicts, 0, "{} with {transposed:?}", rung.name);
        }
    }
}
