//! The family that feeds tensor cores straight from global memory, for products of a microsecond.

use ferrotile_kernels::gemm::short::{PIECE_BYTES, ShortArgs, Vectors};
use ferrotile_kernels::gemm::{Divisor, Major, StandardEpilogue};

use super::cost::{self, LAUNCH, Load};
use super::plan::Plan;
use super::problem::{Problem, Store};
use super::product::Product;
use crate::ops::dispatch::{Constant, Family, Model, Nanoseconds};
use crate::{DeviceInfo, Kernel, LaunchShape, Result, Work};

const fn constant(name: &'static str, guess: f32) -> Constant {
    Constant::new("short", name, guess)
}

/// The bytes a nanosecond that an SM loads: in vectors along k, along the lines, and in none.
const K_RATE: Constant = constant("k rate", 50.0);
const LINES_RATE: Constant = constant("lines rate", 35.0);
const ELEMENT_RATE: Constant = constant("element rate", 8.0);
/// How many times as often a warp waits for memory if it has no vectors.
const ELEMENT_TRIPS: Constant = constant("element trips", 4.0);
/// The elements a nanosecond that an SM writes: in runs of four, and one at a time.
const WRITE_RATES: [Constant; 2] = [constant("run writes", 10.0), constant("element writes", 4.0)];

pub(super) struct Short(pub &'static Kernel<ShortArgs>);

/// How A and B will be read. A copy is read by elements, as nothing here says how it will lie.
fn vectors(plan: &Plan) -> [Vectors; 2] {
    let each = [0, 1].map(|index| {
        let side = plan.class.sides[index];
        let is_whole = |length: u32| length.is_multiple_of(PIECE_BYTES / side.float.bytes());
        match side.aligned.filter(|_| !plan.repacks[index]) {
            _ if !is_whole(plan.class.k) => Vectors::None,
            Some(Major::K) => Vectors::AlongK,
            Some(Major::Mn) if is_whole(side.rows) => Vectors::AlongLines,
            Some(Major::Mn | Major::Either) | None => Vectors::None,
        }
    });
    if each.contains(&Vectors::None) { [Vectors::None; 2] } else { each }
}

impl Family<Problem> for Short {
    type Prepared = Product;

    fn plans(&self, plain: Plan, _: &DeviceInfo) -> Vec<Plan> {
        vec![plain.with_needed_repacks()]
    }

    fn cost(&self, plan: &Plan, model: &Model<'_>) -> Nanoseconds {
        let Some(load) = Load::of(plan, model) else { return model.get(LAUNCH).into() };
        let (vectors, k) = (vectors(plan), plan.class.k as f32);
        let reading = |operand: usize| {
            let rate = match vectors[operand] {
                Vectors::AlongK => K_RATE,
                Vectors::AlongLines => LINES_RATE,
                Vectors::None => ELEMENT_RATE,
            };
            let bytes = plan.kernel.tile[operand] * plan.kernel.operand_type().bytes();
            k * bytes as f32 / model.get(rate)
        };
        let rate = WRITE_RATES[usize::from(plan.class.store == Store::Elements)];
        let writing = load.lines[0] * load.lines[1] / model.get(rate);
        let trips = match vectors[0] {
            Vectors::None => (k / plan.kernel.tile[2] as f32 * model.get(ELEMENT_TRIPS)).max(1.0),
            Vectors::AlongK | Vectors::AlongLines => plan.steps() as f32,
        };
        let on_chip = load.rounds * (load.speed.fixed_ns + trips * load.speed.step_ns)
            + load.tiles * (reading(0) + reading(1) + writing);
        (cost::repacking(plan, model) + model.get(LAUNCH) + load.with_traffic(on_chip)).into()
    }

    unsafe fn prepare(
        &self,
        work: &mut Work<'_>,
        plan: &Plan,
        problem: &Problem,
    ) -> Result<Product> {
        // SAFETY: the caller's.
        unsafe { Product::repacked(work, plan, problem) }
    }

    unsafe fn launch(&self, work: &mut Work<'_>, plan: &Plan, product: Product) -> Result<()> {
        let shape = LaunchShape::linear(plan.groups() as u32, self.0.info.threads);
        let tiles = [0, 1].map(|i| Divisor::new(plan.groups_along(i)));
        let gemm = product.args();
        let StandardEpilogue { alpha, relu, bias, c_type, .. } = gemm.epilogue;
        let is_plain = plan.class.store == Store::Tma
            && (alpha, relu) == (1.0, 0)
            && bias.base.is_null()
            && c_type == plan.kernel.operand_type();
        let args = ShortArgs { gemm, tiles, vectors: vectors(plan), is_plain: is_plain.into() };
        // SAFETY: the caller's, and the class says along which axis each operand is aligned.
        unsafe { work.launch(self.0, shape, &args) }
    }
}
