//! From a row of a sweep back to its plans, as functions of the model's constants.

use ferrotile::ops::{Constant, Gemm};
use ferrotile::{DType, DeviceInfo, Error, Precision, Result, View, bf16, f16};

use super::draw::MOST_ELEMENTS;
use super::file::Row;
use crate::candidates::AnyPlan;
use crate::conv_shape::Order;
use crate::{ConvShape, Operator, Pass, Shape, Task};

/// A plan's microseconds, given the value of each constant.
pub(super) type Cost = Box<dyn Fn(&dyn Fn(Constant) -> f32) -> f64 + Send + Sync>;

/// The text and the cost of each plan that the problem of `row` has in this build.
pub(super) fn costs(row: &Row, card: &DeviceInfo, spacer_us: f64) -> Result<Vec<(String, Cost)>> {
    fn boxed<P: AnyPlan>(plans: &[P], card: &DeviceInfo, spacer_us: f64) -> Vec<(String, Cost)> {
        let each = |&plan: &P| -> (String, Cost) {
            let card = card.clone();
            let cost = move |values: &dyn Fn(Constant) -> f32| {
                AnyPlan::seconds_with(&plan, &card, values) * 1e6 + spacer_us
            };
            (plan.to_string(), Box::new(cost))
        };
        plans.iter().map(each).collect()
    }
    let refuse = |why: String| Error::argument("fit", format!("`{}`: {why}", row.shape));
    let precision: Precision = row.precision.parse()?;
    // Plans depend on where operands lie, and never read them. Untouched pages cost nothing.
    let memory = vec![0u32; MOST_ELEMENTS + 64];
    let memory = &memory[memory.as_ptr().align_offset(256)..];
    let dense = |shape: &[usize]| {
        let len = shape.iter().try_fold(1usize, |len, &size| len.checked_mul(size));
        let len = len.filter(|&len| len <= MOST_ELEMENTS);
        let len = len.ok_or_else(|| refuse("it is larger than a sweep's problems".into()))?;
        match precision.storage() {
            DType::BF16 => View::from_slice(&bytemuck::cast_slice::<_, bf16>(memory)[..len], shape),
            DType::F16 => View::from_slice(&bytemuck::cast_slice::<_, f16>(memory)[..len], shape),
            _ => View::from_slice(&bytemuck::cast_slice::<_, f32>(memory)[..len], shape),
        }
    };
    if let Some(form) = &row.layer {
        let operator = Operator::layers().find(|layer| layer.form().as_ref() == Some(form));
        let operator = operator.ok_or_else(|| refuse(format!("`{form}` is no fused layer")))?;
        let Shape { m, n, k, .. } = row.shape.parse().map_err(refuse)?;
        let width = Task { operator, precision, sizes: [m, n, k] }.product_sizes()[1];
        let (gemm, y) = (Gemm::new().precision(precision).bias(dense(&[width])?), dense(&[m, n])?);
        let layer = operator.activation().map_or(gemm.residual(y), |of| gemm.activation(of));
        let routes = layer.routes_on(card, [dense(&[m, k])?, dense(&[width, k])?.t(), y])?;
        return Ok(boxed(&routes, card, spacer_us));
    }
    let Some(pass) = row.pass else {
        let shape @ Shape { batch, m, n, k, .. } = row.shape.parse().map_err(refuse)?;
        let [a, b] = shape.operands(dense(&[batch, m, k])?, dense(&[batch, k, n])?)?;
        let plans = Gemm::new().precision(precision).plans_on(card, [a, b, dense(&[batch, m, n])?]);
        return Ok(boxed(&plans?, card, spacer_us));
    };
    let shape: ConvShape = row.shape.parse().map_err(refuse)?;
    let order = Order::ChannelsLast;
    let [x, w, y] = shape.stored(order)?.map(|stored| dense(&stored)?.permute(&order.axes()));
    let passes = shape.operator(precision).plans_on(card, [x?, w?, y?])?;
    let parts = Pass::ALL.into_iter().zip(passes).filter(|(each, _)| *each == pass);
    Ok(boxed(&parts.flat_map(|(_, parts)| parts.concat()).collect::<Vec<_>>(), card, spacer_us))
}
