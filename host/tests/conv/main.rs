//! Convolution on every device, by both paths and in every precision, against f64.
//!
//! `FERROTILE_TEST_SEED=N` draws other random cases, and `FERROTILE_TEST_SMALL=1` keeps the GPU to
//! the sizes of `sim`, for the sanitizer.

mod case;
mod errors;
mod huge;
mod known;
mod non_finite;
mod random;
mod routes;
mod split;
mod stored;

use ferrotile::{Device, DeviceKind, DeviceOptions};

fn seed() -> u64 {
    std::env::var("FERROTILE_TEST_SEED").map_or(0, |seed| seed.parse().expect("a number"))
}

fn options() -> DeviceOptions {
    Device::options().sim_seed(seed()).sim_sm_count(2)
}

/// `full` on a GPU at full speed, and `small` elsewhere.
fn size(device: &Device, small: usize, full: usize) -> usize {
    let slowed = std::env::var_os("FERROTILE_TEST_SMALL").is_some();
    if device.kind() == DeviceKind::Cuda && !slowed { full } else { small }
}

/// Makes each function of a device a test on every device.
macro_rules! on_every_device {
    ($($module:ident::$test:ident),* $(,)?) => {$(
        mod $test {
            fn on(name: &str) {
                crate::$module::$test(&crate::options().open(name).unwrap());
            }

            #[test]
            fn cpu() {
                on("cpu");
            }

            #[test]
            #[cfg(feature = "sim")]
            fn sim() {
                on("sim");
            }

            #[test]
            #[ignore = "needs a GPU"]
            fn cuda() {
                on("cuda");
            }
        }
    )*};
}

on_every_device! {
    known::one_by_one_shortcut,
    known::stride_leaves_a_remainder,
    known::nothing_is_square,
    known::gradient_of_a_sum,
    known::operands_round_to_nearest,
    known::nan_reaches_only_its_windows,
    non_finite::beside_the_gaps_of_a_band,
    non_finite::in_any_operand,
    errors::impossible_geometry,
    errors::mismatched_operands,
    routes::clusters_share_either_operand,
    routes::bands_of_half_planes_in_any_type,
    routes::whole_stages_are_read_in_place,
    routes::one_by_one_is_a_matmul,
    routes::few_channels_are_folded,
    routes::planes_at_a_stride,
    routes::windows_past_the_reach_of_tma,
    split::parts_in_every_tile_and_cluster,
    split::parts_of_any_geometry_and_layout,
    split::any_data_in_range_is_accurate,
    split::data_out_of_range_falls_back,
    split::phases_split_their_own_taps,
    split::groups_of_images_add_up,
    split::a_graph_decides_at_each_replay,
    random::empty_axes,
    random::any_geometry_and_layout,
    random::round_sizes,
    random::every_kernel,
    random::a_small_workspace,
    random::a_named_kernel,
    random::many_sms,
    random::other_cards_limits,
    random::bits_repeat_in_a_graph,
}
