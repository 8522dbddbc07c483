//! `linear` with an activation and a residual, and the activation's gradient.

use std::sync::atomic::{AtomicBool, Ordering};

use ferrotile::ops::{Activation, FusedGemm};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::call::{Call, Gradients, backward_tensors};
use crate::method::{Method, Operator};
use crate::operand::{Operand, Order};
use crate::products::{check_bias, linear_gradients, linear_shape, operand};
use crate::tensor::{Object, Tensor, tuple_text};

/// `activation(x * weightᵀ + bias) + residual`, and the activation's argument if it is to `keep` it.
#[pyfunction]
#[expect(clippy::too_many_arguments, reason = "they are the operator's")]
pub fn fused_linear<'py>(
    x: &Object<'py>,
    weight: &Object<'py>,
    bias: Option<&Object<'py>>,
    residual: Option<&Object<'py>>,
    activation: Option<&str>,
    keep: bool,
    precision: Option<&str>,
    kernel: Option<&str>,
) -> PyResult<(Object<'py>, Option<Object<'py>>)> {
    let x = Tensor::read(x)?;
    let weight = x.read_beside("linear", weight)?;
    let beside = |object: Option<_>| object.map(|o| x.read_beside("linear", o)).transpose();
    let (bias, residual) = (beside(bias)?, beside(residual)?);
    let method = Method::new(Operator::Matmul, &x, precision, kernel)?;
    let activation = activation.map(str::parse::<Activation>).transpose().map_err(value_error)?;
    let wide = linear_shape(&x, &weight)?;
    check_bias("linear", bias.as_ref(), &weight)?;
    let mut shape = wide.clone();
    if let (Some(activation), Some(width)) = (activation, shape.last_mut()) {
        *width = activation.output_width(*width).map_err(value_error)?;
    }
    if let Some(residual) = residual.as_ref().filter(|residual| residual.shape() != shape) {
        let (residual, output) = (tuple_text(residual.shape()), tuple_text(&shape));
        return Err(value_error(format!("linear cannot add residual {residual} to {output}")));
    }
    let y = x.new_empty(&shape, Order::RowMajor, x.dtype())?;
    let before = keep.then(|| x.new_empty(&wide, Order::RowMajor, x.dtype())).transpose()?;

    let rows = |tensor: &Option<Tensor<'py>>| tensor.as_ref().map(Tensor::rows).transpose();
    let (x_rows, y_rows, residual, kept) = (x.rows()?, y.rows()?, rows(&residual)?, rows(&before)?);
    let (input, weight, output) = (&x_rows.operand, &weight.operand, &y_rows.operand);
    let (bias, residual, kept) = (operand(&bias), operand(&residual), operand(&kept));
    x.site()?.run(&|stream| {
        let mut layer = FusedGemm::from(match bias {
            Some(bias) => method.gemm().bias(bias.input(stream)?),
            None => method.gemm(),
        });
        layer = activation.into_iter().fold(layer, FusedGemm::activation);
        if let Some(residual) = residual {
            layer = layer.residual(residual.input(stream)?);
        }
        let (a, b, c) = (input.input(stream)?, weight.input(stream)?.t(), output.output(stream)?);
        match kept {
            Some(kept) => layer.run_keeping(stream, a, b, c, kept.output(stream)?),
            None => layer.run(stream, a, b, c),
        }
    })?;
    Ok((y.object, before.map(|before| before.object)))
}

/// The gradient of the value `before` the activation, given that of its result.
#[pyfunction]
pub fn activation_gradient<'py>(
    before: &Object<'py>,
    dy: &Object<'py>,
    activation: &str,
) -> PyResult<Object<'py>> {
    let before = Tensor::read(before)?;
    let dy = before.read_beside("activation_gradient", dy)?;
    Ok(gradient_and_sums(&before, &dy, activation, None)?.0.object)
}

/// [`activation_gradient`] and then `linear_backward`, which likewise may give `None`.
#[pyfunction]
#[expect(clippy::too_many_arguments, reason = "they are those of the two")]
pub fn fused_linear_backward<'py>(
    call: &Call,
    before: &Object<'py>,
    dy: &Object<'py>,
    activation: &str,
    x: Option<&Object<'py>>,
    weight: Option<&Object<'py>>,
    precision: Option<&str>,
    kernel: Option<&str>,
) -> PyResult<Option<Gradients<'py>>> {
    let Some((dy, saved)) = backward_tensors(dy, [x, weight])? else { return Ok(None) };
    let Some(before) = Tensor::read_plain(before)?.filter(|before| before.device == dy.device)
    else {
        return Ok(None);
    };
    let method = Method::new(Operator::Matmul, &dy, precision, kernel)?;
    let [x, weight, bias] = call.wanted.each_ref().map(Option::as_ref);
    let (dz, summed) = gradient_and_sums(&before, &dy, activation, bias)?;
    let wanted = [x, weight, bias.filter(|_| summed.is_none())];
    let (dx, dw, db) = linear_gradients(wanted, (dz, saved), method)?;
    Ok(Some((dx, dw, db.or(summed.map(|db| db.object)))))
}

/// The gradient of `before`, and that of `bias` if the same pass can find it.
fn gradient_and_sums<'py>(
    before: &Tensor<'py>,
    dy: &Tensor<'py>,
    activation: &str,
    bias: Option<&Operand>,
) -> PyResult<(Tensor<'py>, Option<Tensor<'py>>)> {
    let activation: Activation = activation.parse().map_err(value_error)?;
    let result = before.new_empty(before.shape(), Order::RowMajor, before.dtype())?;
    let sums = bias.map(|bias| before.new_empty(&bias.shape, Order::RowMajor, bias.dtype));
    let (sums, rows) = (sums.transpose()?, [before.rows()?, dy.rows()?, result.rows()?]);
    let ([x, dy, dx], db) = (rows.each_ref().map(|tensor| &tensor.operand), operand(&sums));
    let has_summed = AtomicBool::new(false);
    before.site()?.run(&|stream| {
        let inputs = [x.input(stream)?, dy.input(stream)?];
        let (dx, db) = (dx.output(stream)?, db.map(|db| db.output(stream)).transpose()?);
        has_summed.store(activation.gradient_with_sums(stream, inputs, dx, db)?, Ordering::Relaxed);
        Ok(())
    })?;
    Ok((result, sums.filter(|_| has_summed.into_inner())))
}

fn value_error(problem: impl ToString) -> PyErr {
    PyValueError::new_err(problem.to_string())
}
