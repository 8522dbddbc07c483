//! One suite for every device, every registered matmul kernel, and the fused, 8-bit, grouped and
//! batch-invariant products.
//!
//! Each test is a kind of input that has broken other libraries, or a seeded random search, checked
//! against f64. A new kernel is covered as soon as its family lists it.
//!
//! | Variable | Effect |
//! | --- | --- |
//! | `FERROTILE_TEST_KERNEL=a,b` | only kernels whose name contains `a` or `b`; `default` is dispatch |
//! | `FERROTILE_TEST_SEED=N` | other random cases, and another schedule on `sim` |
//! | `FERROTILE_TEST_SMALL=1` | the sizes of `sim` on the GPU too, for the sanitizer |
//! | `FERROTILE_TEST_SHARE=I/N` | every N-th kernel from the I-th, to spread a run over processes |

mod add;
mod cases;
mod eight_bit;
mod fused;
mod grouped;
mod huge;
mod invariant;
mod layer;
mod loading;
mod matrix;
#[cfg(feature = "sim")]
mod mutation;
mod pipeline;
mod product;
mod quantize;
mod random;
mod reference;
mod scaled;
mod suite;
#[cfg(feature = "sim")]
mod workloads;

/// Makes each function of a [`suite::Suite`] a test on every device.
macro_rules! on_every_device {
    ($($module:ident::$test:ident),* $(,)?) => {
        on_every_device!(@on cpu, Cpu, #[test], $($module::$test)*);
        #[cfg(feature = "sim")]
        on_every_device!(@on sim, Sim, #[test], $($module::$test)*);
        on_every_device!(@on cuda, Cuda, #[test] #[ignore = "needs a GPU"], $($module::$test)*);
    };
    (@on $device:ident, $kind:ident, #[test] $(#[$ignore:meta])?, $($tests:tt)*) => {
        mod $device {
            on_every_device!(@each $kind, [$(#[$ignore])?], $($tests)*);
        }
    };
    (@each $kind:ident, $attributes:tt, $($module:ident::$test:ident)*) => {
        $(on_every_device!(@one $kind, $attributes, $module::$test);)*
    };
    (@one $kind:ident, [$($attribute:tt)*], $module:ident::$test:ident) => {
        #[test]
        $($attribute)*
        fn $test() {
            let suite = crate::suite::Suite::open(ferrotile::DeviceKind::$kind);
            crate::$module::$test(&suite);
            suite.finish();
        }
    };
}

on_every_device! {
    cases::beta_zero_never_reads_c,
    cases::empty_axes,
    cases::rows_of_no_multiple_of_16_bytes,
    cases::misaligned_bases,
    cases::fewer_outputs_than_threads,
    cases::views,
    cases::operands_round_to_nearest,
    cases::split_k_repeats_bit_for_bit,
    cases::split_k_applies_the_epilogue_once,
    pipeline::pipeline_slots,
    pipeline::edges_across_a_tile,
    cases::alternating_shapes_and_buffers,
    cases::extreme_values,
    random::random_products,
    random::under_other_cards_limits,
    add::random_sums,
    fused::fused_kernels,
    fused::fused_kernels_in_every_cluster,
    fused::layers_with_empty_axes,
    fused::random_layers,
    fused::random_activations_and_gradients,
    fused::aligned_gradients_with_their_sums,
    scaled::fp8_kernels,
    scaled::scaled_products_with_empty_axes,
    scaled::random_scaled_products,
    quantize::quantizing_nothing_and_zeros,
    quantize::random_quantizing,
    grouped::large_tiles_stop_at_each_end,
    grouped::small_tiles_walk_many_groups,
    grouped::wild_ends_stay_inside,
    grouped::groups_with_empty_axes,
    grouped::random_groups,
    invariant::a_row_keeps_its_bits,
    invariant::random_rows_keep_their_bits,
    random::other_products_under_other_cards_limits,
}
