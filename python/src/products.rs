//! `matmul`, `linear`, and the backward pass of `linear`.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::bias::BiasGradient;
use crate::call::{Call, Gradients, Tensors, backward_tensors, gradients};
use crate::method::{Method, Operator};
use crate::operand::{Operand, Order};
use crate::pieces::{lone_weight_gradient, multiply};
use crate::tensor::{Object, Tensor, tuple_text};

/// The product of matrices, or of batches of them that broadcast.
#[pyfunction]
pub fn matmul<'py>(
    a: &Object<'py>,
    b: &Object<'py>,
    precision: Option<&str>,
    kernel: Option<&str>,
) -> PyResult<Object<'py>> {
    let a = Tensor::read(a)?;
    let b = a.read_beside("matmul", b)?;
    let method = Method::new(Operator::Matmul, &a, precision, kernel)?;
    let refuse = |what: &str, joiner: &str| {
        let (left, right) = (tuple_text(a.shape()), tuple_text(b.shape()));
        PyValueError::new_err(format!("matmul cannot {what} {left} {joiner} {right}"))
    };
    let (a_batch, b_batch, [m, n]) = match (a.shape(), b.shape()) {
        ([a_batch @ .., m, k], [b_batch @ .., rows, n]) if k == rows => {
            (a_batch, b_batch, [*m, *n])
        }
        _ => return Err(refuse("multiply", "by")),
    };
    let batch =
        broadcast(a_batch, b_batch).ok_or_else(|| refuse("broadcast the batches of", "and"))?;
    let c = a.new_empty(&[&batch[..], &[m, n]].concat(), Order::RowMajor, a.dtype())?;

    // One matrix that serves a whole batch is read once, in one tall product.
    let is_single = |batch: &[usize]| batch.iter().all(|&size| size == 1);
    let [a_part, b_part, c_part] = if is_single(b_batch) {
        [a.rows()?, b.rows()?, c.rows()?]
    } else if is_single(a_batch) && n == 1 {
        let as_rows = |columns: &Tensor<'py>| Tensor::read(&columns.object.getattr("mT")?)?.rows();
        let mut a = a.rows()?;
        a.operand.shape.reverse();
        a.operand.strides.reverse();
        [as_rows(&b)?, a, as_rows(&c)?]
    } else if let Some(parts) = in_two_axes([&a, &b, &c], &batch)
        && a.site()?.suits_two_batch_axes()?
    {
        parts
    } else {
        [a.stacked(&batch)?, b.stacked(&batch)?, c.stacked(&batch)?]
    };
    let (left, right, product) = (&a_part.operand, &b_part.operand, &c_part.operand);
    a.site()?.run(&|stream| {
        let factors = [left.input(stream)?, right.input(stream)?];
        multiply(stream, method, factors, None, product.output(stream)?)
    })?;
    Ok(c.object)
}

/// The tensors with two batch axes, if one would take a copy and two do not: as for the heads of
/// attention.
fn in_two_axes<'py>(tensors: [&Tensor<'py>; 3], batch: &[usize]) -> Option<[Tensor<'py>; 3]> {
    let [a, b, c] = tensors.map(|tensor| tensor.operand.repeated(batch));
    if a.folded(2).is_some() && b.folded(2).is_some() {
        return None;
    }
    (1..batch.len()).find_map(|cut| {
        let folded = |index: usize, whole: &Operand| {
            whole.folded_in_two(cut).map(|operand| tensors[index].seen_as(operand))
        };
        Some([folded(0, &a)?, folded(1, &b)?, folded(2, &c)?])
    })
}

fn broadcast(a: &[usize], b: &[usize]) -> Option<Vec<usize>> {
    let (long, short) = if a.len() < b.len() { (b, a) } else { (a, b) };
    let mut batch = long.to_vec();
    for (size, &other) in batch.iter_mut().rev().zip(short.iter().rev()) {
        if *size == 1 {
            *size = other;
        } else if other != 1 && other != *size {
            return None;
        }
    }
    Some(batch)
}

/// `x * weightᵀ + bias`, in the dtype of `x`.
#[pyfunction]
pub fn linear<'py>(
    x: &Object<'py>,
    weight: &Object<'py>,
    bias: Option<&Object<'py>>,
    precision: Option<&str>,
    kernel: Option<&str>,
) -> PyResult<Object<'py>> {
    let x = Tensor::read(x)?;
    let weight = x.read_beside("linear", weight)?;
    let bias = bias.map(|bias| x.read_beside("linear", bias)).transpose()?;
    let method = Method::new(Operator::Matmul, &x, precision, kernel)?;
    let shape = linear_shape(&x, &weight)?;
    check_bias("linear", bias.as_ref(), &weight)?;
    let y = x.new_empty(&shape, Order::RowMajor, x.dtype())?;

    let (x_rows, y_rows) = (x.rows()?, y.rows()?);
    let (input, weight, output) = (&x_rows.operand, &weight.operand, &y_rows.operand);
    let bias = operand(&bias);
    x.site()?.run(&|stream| {
        let factors = [input.input(stream)?, weight.input(stream)?.t()];
        let bias = bias.map(|bias| bias.input(stream)).transpose()?;
        multiply(stream, method, factors, bias, output.output(stream)?)
    })?;
    Ok(y.object)
}

/// The shape of `x * weightᵀ`.
pub fn linear_shape(x: &Tensor<'_>, weight: &Tensor<'_>) -> PyResult<Vec<usize>> {
    match (x.shape(), weight.shape()) {
        ([lead @ .., k], [outputs, inputs]) if k == inputs => Ok([lead, &[*outputs]].concat()),
        (x, weight) => {
            let (x, weight) = (tuple_text(x), tuple_text(weight));
            Err(PyValueError::new_err(format!("linear cannot apply weight {weight} to input {x}")))
        }
    }
}

/// The gradients that `call` wants, each in its operand's dtype from before autocast; or `None` if
/// they have to go by the dispatcher.
#[pyfunction]
pub fn linear_backward<'py>(
    call: &Call,
    dy: &Object<'py>,
    x: Option<&Object<'py>>,
    weight: Option<&Object<'py>>,
    precision: Option<&str>,
    kernel: Option<&str>,
) -> PyResult<Option<Gradients<'py>>> {
    let Some((dy, saved)) = backward_tensors(dy, [x, weight])? else { return Ok(None) };
    let method = Method::new(Operator::Matmul, &dy, precision, kernel)?;
    linear_gradients(call.wanted.each_ref().map(Option::as_ref), (dy, saved), method).map(Some)
}

/// The gradients that are `wanted` of the input, the weight and the bias, each like that operand.
pub fn linear_gradients<'py>(
    wanted: [Option<&Operand>; 3],
    (dy, [x, weight]): Tensors<'py>,
    method: Method<'_>,
) -> PyResult<Gradients<'py>> {
    let rows = |tensor: &Option<Tensor<'py>>| tensor.as_ref().map(Tensor::rows).transpose();
    let (dy, x) = (dy.rows()?, rows(&x)?);
    let allocate = |index: usize, order: fn(&Operand) -> Order| {
        let like = wanted[index];
        like.map(|like| dy.new_empty(&like.shape, order(like), like.dtype)).transpose()
    };
    // Autograd copies a gradient that is laid out otherwise than its parameter.
    let (dx, dw) = (allocate(0, |_| Order::RowMajor)?, allocate(1, Operand::order)?);
    let dx_rows = rows(&dx)?;
    let db = wanted[2].map(|bias| BiasGradient::start(&dy, bias)).transpose()?;

    let gradient = &dy.operand;
    let (of_input, of_weight) =
        (operand(&weight).zip(operand(&dx_rows)), operand(&x).zip(operand(&dw)));
    let of_bias = db.as_ref().and_then(|db| db.launch.as_ref());
    dy.site()?.run(&|stream| {
        let dy = gradient.input(stream)?;
        if let Some((weight, dx)) = of_input {
            multiply(stream, method, [dy, weight.input(stream)?], None, dx.output(stream)?)?;
        }
        if let Some((x, dw)) = of_weight {
            let (x, dw) = (x.input(stream)?, dw.output(stream)?);
            match of_input {
                Some(_) => multiply(stream, method, [dy.t(), x], None, dw)?,
                None => lone_weight_gradient(stream, method, [dy, x], dw)?,
            }
        }
        of_bias.map_or(Ok(()), |launch| launch.run(stream, dy))
    })?;
    Ok(gradients([dx, dw, db.map(|db| db.sums)]))
}

pub fn operand<'a>(tensor: &'a Option<Tensor<'_>>) -> Option<&'a Operand> {
    tensor.as_ref().map(|tensor| &tensor.operand)
}

/// Refuses a bias that has not one value for each of the weight's outputs.
pub fn check_bias(op: &str, bias: Option<&Tensor<'_>>, weight: &Tensor<'_>) -> PyResult<()> {
    match bias {
        Some(bias) if bias.shape() != &weight.shape()[..1] => {
            let (bias, weight) = (tuple_text(bias.shape()), tuple_text(weight.shape()));
            Err(PyValueError::new_err(format!("{op} cannot use bias {bias} with weight {weight}")))
        }
        _ => Ok(()),
    }
}
