//! The native half of the Python package: runs operators on memory and streams that PyTorch owns.
//!
//! It sees tensors only as addresses, shapes and strides, and so links to no part of PyTorch.
//! `ferrotile.torch` is its only caller, and vouches for those addresses.

mod fork;
mod operand;
mod site;

use ferrotile::ops::{Convolution, Gemm};
use ferrotile::{Precision, Result};
use operand::Operand;
use pyo3::prelude::*;
use site::Site;

/// The names of a precision and of a matmul kernel.
type Method<'a> = (Option<&'a str>, Option<&'a str>);

/// Stride, padding and dilation, each as height and width.
type Geometry = ([usize; 2], [usize; 2], [usize; 2]);

fn convolution<'a>(geometry: Geometry, (precision, kernel): Method<'a>) -> Result<Convolution<'a>> {
    let (stride, padding, dilation) = geometry;
    let mut conv = Convolution::new().stride(stride).padding(padding).dilation(dilation);
    if let Some(precision) = precision {
        conv = conv.precision(precision.parse()?);
    }
    Ok(kernel.map_or(conv, |kernel| conv.kernel(kernel)))
}

/// `c = a * b + bias`.
#[pyfunction]
fn gemm(
    site: Site<'_>,
    a: Operand,
    b: Operand,
    bias: Option<Operand>,
    c: Operand,
    precision: Option<&str>,
    kernel: Option<&str>,
) -> PyResult<()> {
    site.run(&|stream| {
        let mut gemm = Gemm::new();
        if let Some(precision) = precision {
            gemm = gemm.precision(precision.parse()?);
        }
        if let Some(kernel) = kernel {
            gemm = gemm.kernel(kernel);
        }
        if let Some(bias) = &bias {
            gemm = gemm.bias(bias.input(stream)?);
        }
        gemm.run(stream, a.input(stream)?, b.input(stream)?, c.output(stream)?)
    })
}

/// The convolution of `x` with `weight`, plus `bias`, into `y`.
#[pyfunction]
fn conv_forward(
    site: Site<'_>,
    operands: (Operand, Operand, Option<Operand>, Operand),
    geometry: Geometry,
    precision: Option<&str>,
    kernel: Option<&str>,
) -> PyResult<()> {
    let (x, weight, bias, y) = operands;
    site.run(&|stream| {
        let mut conv = convolution(geometry, (precision, kernel))?;
        if let Some(bias) = &bias {
            conv = conv.bias(bias.input(stream)?);
        }
        conv.forward(stream, x.input(stream)?, weight.input(stream)?, y.output(stream)?)
    })
}

/// From `dy` and `weight`, into `dx`.
#[pyfunction]
fn conv_input_gradient(
    site: Site<'_>,
    operands: (Operand, Operand, Operand),
    geometry: Geometry,
    precision: Option<&str>,
    kernel: Option<&str>,
) -> PyResult<()> {
    let (dy, weight, dx) = operands;
    site.run(&|stream| {
        let conv = convolution(geometry, (precision, kernel))?;
        conv.input_gradient(stream, dy.input(stream)?, weight.input(stream)?, dx.output(stream)?)
    })
}

/// From `x` and `dy`, into `dw` and `db`.
#[pyfunction]
fn conv_weight_gradient(
    site: Site<'_>,
    operands: (Operand, Operand, Operand, Operand),
    geometry: Geometry,
    precision: Option<&str>,
    kernel: Option<&str>,
) -> PyResult<()> {
    let (x, dy, dw, db) = operands;
    site.run(&|stream| {
        let conv = convolution(geometry, (precision, kernel))?;
        let (dw, db) = (dw.output(stream)?, db.output(stream)?);
        conv.weight_gradient(stream, x.input(stream)?, dy.input(stream)?, dw, Some(db))
    })
}

#[pymodule]
#[pyo3(name = "_native")]
fn native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    fork::note_import();
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add("PRECISIONS", Precision::ALL.iter().map(|p| p.name()).collect::<Vec<_>>())?;
    module.add_function(wrap_pyfunction!(gemm, module)?)?;
    module.add_function(wrap_pyfunction!(conv_forward, module)?)?;
    module.add_function(wrap_pyfunction!(conv_input_gradient, module)?)?;
    module.add_function(wrap_pyfunction!(conv_weight_gradient, module)?)
}
