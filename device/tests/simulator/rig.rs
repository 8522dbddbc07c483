//! A small simulated device for one test.

use std::fmt::Debug;

use ferrotile_device::tma::TensorMap;
use ferrotile_device::{Global, Shared, thread};
use ferrotile_sim::tma::{Element, TensorMapSpec, encode};
use ferrotile_sim::{Counters, Fault, Launch, Memory, mutation};

/// How many schedules each test tries.
pub const SEEDS: u64 = 4;

pub struct Rig {
    pub memory: Memory,
    pub launch: Launch,
}

impl Rig {
    pub fn new(blocks: u32, threads: u32, shared_bytes: u32) -> Self {
        let mut launch = Launch::new("under_test", [blocks, 1, 1], [threads, 1, 1]);
        launch.shared_bytes = shared_bytes;
        Self { memory: Memory::new(), launch }
    }

    pub fn upload(&mut self, words: impl IntoIterator<Item = u32>) -> Global<u32> {
        let bytes: Vec<u8> = words.into_iter().flat_map(u32::to_ne_bytes).collect();
        let address = self.memory.allocate(bytes.len()).unwrap();
        self.memory.write(address, &bytes).unwrap();
        Global::from_address(address)
    }

    pub fn zeros(&mut self, words: usize) -> Global<u32> {
        self.upload(vec![0; words])
    }

    pub fn download(&self, from: Global<u32>, words: usize) -> Vec<u32> {
        let mut bytes = vec![0; 4 * words];
        self.memory.read(from.address(), &mut bytes).unwrap();
        bytes.as_chunks().0.iter().map(|word| u32::from_ne_bytes(*word)).collect()
    }

    pub fn run(&mut self, body: impl Fn()) -> Result<Counters, Fault> {
        ferrotile_sim::run(&mut self.memory, &self.launch, &body)
    }

    /// Runs a correct kernel under each seed, and compares what it leaves at `output`.
    pub fn expect(&mut self, body: impl Fn(), output: Global<u32>, expected: &[u32]) {
        for seed in 0..SEEDS {
            self.launch.seed = seed;
            self.memory.fill(output.address(), 4 * expected.len(), 0xAB).unwrap();
            self.run(&body).unwrap_or_else(|fault| panic!("{fault}"));
            assert_eq!(self.download(output, expected.len()), expected);
        }
    }
}

/// Takes each barrier, wait and fence out of `launch` in turn, and lists those not missed.
pub fn survivors<T: Debug>(mut launch: impl FnMut() -> Result<T, Fault>) -> Vec<String> {
    let points = mutation::survey(|| drop(launch().unwrap()));
    assert!(!points.is_empty());
    let survives = |&point: &_| mutation::without(point, &mut launch).is_ok();
    points.into_iter().filter(survives).map(|point| point.to_string()).collect()
}

/// The map of one matrix, as a tensor of three axes; `dims` and `box_dims` are columns, then rows.
pub fn matrix_map(
    element: Element,
    base: Global<u32>,
    row_bytes: u64,
    dims: [u64; 2],
    box_dims: [u32; 2],
    swizzle_bytes: u32,
) -> TensorMap {
    let spec = TensorMapSpec {
        element,
        address: base.address(),
        dims: &[dims[0], dims[1], 1],
        strides: &[row_bytes, row_bytes * dims[1]],
        box_dims: &[box_dims[0], box_dims[1], 1],
        swizzle_bytes,
    };
    TensorMap(encode(&spec).unwrap())
}

pub fn me() -> u32 {
    thread::thread_idx_x()
}

pub fn shared<T>(byte: u32) -> Shared<T> {
    Shared::base().byte_add(byte)
}

/// A small integer that depends on both arguments with no symmetry.
pub fn entry(i: u32, j: u32) -> f32 {
    ((i * 7 + j * 3 + i * j) % 9) as f32 - 4.0
}
