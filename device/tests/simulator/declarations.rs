//! A kernel is held to what `kernel!` says of it.

use ferrotile_device::convert::{pack_bf16, pack_f16};
use ferrotile_device::mma::{self, Bf16};
use ferrotile_device::tma::{self, Tensor, TensorMap};
use ferrotile_device::wgmma::{self, Accumulator, Descriptor};
use ferrotile_device::{
    Arch, Global, Kernel, Mbarrier, Remote, cluster, copy_async, kernel, thread, warp,
};
use ferrotile_sim::{Fault, FaultKind};

use crate::rig::{Rig, shared};

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Maps {
    first: TensorMap,
    second: TensorMap,
}

#[repr(C)]
struct Args {
    front: Maps,
    back: Maps,
    body: fn(&Args),
    misplaced: TensorMap,
}

fn call(args: &Args) {
    (args.body)(args);
}

static TURING: Kernel<Args> = kernel!("turing", call, Args);
static AMPERE: Kernel<Args> = kernel!("ampere", call, Args, arch: Arch::Sm80);
static HOPPER: Kernel<Args> = kernel!("hopper", call, Args, arch: Arch::Sm90a);

fn run(kernel: &Kernel<Args>, body: fn(&Args)) -> Option<Fault> {
    let (maps, misplaced) = Default::default();
    let args = Args { front: maps, back: maps, body, misplaced };
    Rig::new(1, 128, 1024).run(|| kernel.body().unwrap()(&args)).err()
}

fn tensor(args: &Args) -> Tensor<'_> {
    Tensor::new(args, &args.back.second)
}

fn barrier() -> Mbarrier {
    Mbarrier::at(shared(0))
}

fn operand() -> Descriptor {
    Descriptor::k_major(shared(0))
}

type Use = (&'static str, fn(&Args));

const FROM_AMPERE: &[Use] = &[
    ("cvt.rn.bf16x2", |_| _ = pack_bf16(0.0, 0.0)),
    ("cvt.rn.f16x2", |_| _ = pack_f16(0.0, 0.0)),
    ("cp.async", |_| copy_async::copy(shared::<u32>(0), Global::NULL, 0)),
    ("cp.async", |_| copy_async::copy(shared::<[u32; 4]>(0), Global::NULL, 0)),
    ("cp.async", |_| copy_async::copy_or_zero(shared::<u32>(0), Global::NULL, false)),
    ("cp.async.commit_group", |_| copy_async::commit()),
    ("cp.async.wait_group", |_| copy_async::wait::<0>()),
    ("mma.sync", |_| mma::multiply_add::<Bf16>(&mut [0.0; 4], [0; 4], [0; 2])),
    ("mbarrier.init", |_| barrier().init(1)),
    ("mbarrier.arrive", |_| barrier().arrive()),
    ("createpolicy", |args| _ = tensor(args).evicted_first_if(true)),
];

const FROM_HOPPER: &[Use] = &[
    ("elect.sync", |_| _ = warp::elect()),
    ("%cluster_ctarank", |_| _ = cluster::block_rank()),
    ("barrier.cluster.arrive", |_| cluster::arrive()),
    ("barrier.cluster.wait", |_| cluster::wait()),
    ("mbarrier.arrive.expect_tx", |_| barrier().arrive_expecting(16)),
    ("mbarrier.arrive.shared::cluster", |_| barrier().arrive_in_block(0)),
    ("mbarrier.try_wait", |_| barrier().wait(1)),
    ("mbarrier.arrive.release.cluster", |_| barrier().publish_to_block(0)),
    ("mbarrier.try_wait", |_| barrier().wait_for_blocks(1)),
    ("mapa", |_| _ = shared::<u32>(0).in_block(0)),
    ("ld.shared::cluster", |_| _ = Remote::<u32>::from_address(0).load()),
    ("st.shared::cluster", |_| Remote::from_address(0).store(0u32)),
    ("cp.async.bulk.tensor", |args| tensor(args).load_im2col(shared(0), [0; 4], [0; 2], barrier())),
    ("cp.async.bulk.tensor", |args| {
        tensor(args).multicast_im2col(shared(0), [0; 4], [0; 2], barrier(), 1);
    }),
    ("stmatrix", |_| mma::store_matrices(shared(0), [0; 4])),
    ("setmaxnreg", |_| thread::release_registers::<24>()),
    ("setmaxnreg", |_| thread::claim_registers::<232>()),
    ("prefetch.tensormap", |args| tensor(args).prefetch()),
    ("cp.async.bulk.tensor", |args| tensor(args).load(shared(0), [0; 2], barrier())),
    ("cp.async.bulk.tensor", |args| tensor(args).multicast(shared(0), [0; 2], barrier(), 1)),
    ("cp.async.bulk.tensor", |args| tensor(args).store(shared(0), [0; 3])),
    ("cp.async.bulk.commit_group", |_| tma::commit_stores()),
    ("cp.async.bulk.wait_group", |_| tma::wait_for_stores::<0>()),
    ("fence.proxy.async", |_| tma::fence_shared()),
    ("wgmma.fence", |_| wgmma::fence()),
    ("wgmma.commit_group", |_| wgmma::commit()),
    ("wgmma.wait_group", |_| wgmma::wait::<0>()),
    ("wgmma.mma_async", |_| {
        Accumulator::<8>::default().multiply::<Bf16, false, false>(operand(), operand(), false);
    }),
    ("wgmma.mma_async", |_| {
        Accumulator::<8>::default().multiply_tf32_fragment([0; 4], operand(), false);
    }),
];

#[test]
fn an_instruction_needs_its_architecture() {
    for (uses, needed, name) in
        [(FROM_AMPERE, Arch::Sm80, "needs sm_80"), (FROM_HOPPER, Arch::Sm90a, "needs sm_90a")]
    {
        for kernel in [&TURING, &AMPERE, &HOPPER] {
            let declared = format!("declared for sm_{}", kernel.info.arch as u32);
            for &(instruction, body) in uses {
                let message = run(kernel, body).map(|fault| fault.to_string()).unwrap_or_default();
                let parts = [instruction, name, &declared, "declarations.rs"];
                let is_refused = parts.iter().all(|part| message.contains(part));
                assert_eq!(is_refused, kernel.info.arch < needed, "{instruction}: {message}");
            }
        }
    }
}

#[test]
fn a_tensor_map_is_found_from_the_whole_parameter() {
    assert_eq!(run(&HOPPER, |args| tensor(args).prefetch()), None);
    let wrong: [Use; 5] = [
        ("whole kernel parameter", |args| _ = Tensor::new(&args.back, &args.back.first)),
        ("whole kernel parameter", |args| _ = Tensor::new(&args.front, &args.front.first)),
        ("whole kernel parameter", |args| _ = Tensor::new(&args, &args.front.first)),
        ("does not lie in", |args| _ = Tensor::new(args, &{ args.front.first })),
        ("multiple of 64", |args| _ = Tensor::new(args, &args.misplaced)),
    ];
    for (words, body) in wrong {
        let fault = run(&HOPPER, body).expect(words);
        assert!(fault.detail.contains(words) && fault.kind != FaultKind::Panic, "{fault}");
    }
}

#[test]
fn the_macro_hides_none_of_the_callers_names() {
    const INFO: u32 = 64;
    fn entry(out: &Global<u32>) {
        out.atomic_add(1);
    }
    static ENTRY: Kernel<Global<u32>> = kernel!("x", entry, Global<u32>, threads: INFO);
    let mut rig = Rig::new(1, ENTRY.info.threads, 0);
    let out = rig.zeros(1);
    rig.run(|| ENTRY.body().unwrap()(&out)).unwrap();
    assert_eq!(rig.download(out, 1), [64]);
}
