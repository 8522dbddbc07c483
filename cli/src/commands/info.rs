//! `ferrotile info`.

use clap::Args;
use ferrotile::data::cache_dir;
use ferrotile::ops::{MatmulKernel, tuning_file};
use ferrotile::{DeviceKind, Precision};
use serde_json::json;

use super::{Context, describe};
use crate::failure::Result;
use crate::table::or_dash;

/// Describe the device, and list the matmul kernels
#[derive(Args)]
#[command(after_help = "Examples:\n  ferrotile info\n  ferrotile info --device sim --json")]
pub struct Info;

impl Info {
    pub fn run(self, context: &Context) -> Result {
        let device = context.open_device()?;
        let (info, has_kernels) = (device.info(), device.kind() != DeviceKind::Cpu);
        let dotted = |(major, minor)| format!("{major}.{minor}");
        let (cache, tuning) = (cache_dir(), tuning_file());
        let [cache, tuning] = [cache, tuning].map(|path| Some(path?.display().to_string()));
        let kernels = MatmulKernel::all();
        let runs = |kernel: &MatmulKernel| info.can_run(kernel.info()).is_ok();

        let listed = kernels.iter().map(|kernel| {
            let precision = kernel.precision().name();
            json!({ "name": kernel.name(), "precision": precision, "tile": kernel.tile(), "runs": runs(kernel) })
        });
        context.console.record(&json!({
            "version": env!("CARGO_PKG_VERSION"),
            "device": device.to_string(),
            "name": info.name,
            "compute_capability": has_kernels.then(|| dotted(info.compute_capability)),
            "emulates": info.emulates.map(|card| card.to_string()),
            "driver": info.driver_version.map(dotted),
            "sm_count": info.sm_count,
            "memory_bytes": info.memory_bytes,
            "free_bytes": device.free_memory(),
            "l2_bytes": info.l2_bytes,
            "shared_bytes_per_block": info.shared_bytes_per_block,
            "shared_bytes_per_sm": info.shared_bytes_per_sm,
            "cache_dir": cache,
            "tuning_file": tuning,
            "kernels": listed.collect::<Vec<_>>(),
        }))?;

        let line =
            |key: &str, value: String| context.console.text(format_args!("{key:<20}{value}"));
        line("ferrotile", env!("CARGO_PKG_VERSION").into())?;
        line("device", describe(&device))?;
        if has_kernels {
            let imposed = info.emulates.map_or(String::new(), |card| format!(" (imposed: {card})"));
            line("compute capability", dotted(info.compute_capability) + &imposed)?;
            line("CUDA driver", or_dash(info.driver_version, dotted))?;
            line("multiprocessors", info.sm_count.to_string())?;
            line(
                "memory",
                format!("{} MiB, and {} MiB of L2", info.memory_bytes >> 20, info.l2_bytes >> 20),
            )?;
            let (block, sm) = (info.shared_bytes_per_block >> 10, info.shared_bytes_per_sm >> 10);
            line("shared memory", format!("{block} KiB a block, {sm} KiB an SM"))?;
        }
        line("cache", or_dash(cache, String::from))?;
        line("tuning file", or_dash(tuning, String::from))?;
        context.console.text(match has_kernels {
            true => "\nMatmul kernels that it runs, for --kernel:",
            false => "\nMatmul kernels, for --kernel with --device cuda or sim:",
        })?;
        for &precision in Precision::ALL {
            let usable =
                kernels.iter().filter(|k| k.precision() == precision && (runs(k) || !has_kernels));
            let names: Vec<_> = usable.map(MatmulKernel::name).collect();
            for (index, some) in names.chunks(4).enumerate() {
                line(if index == 0 { precision.name() } else { "" }, some.join(", "))?;
            }
        }
        Ok(())
    }
}
