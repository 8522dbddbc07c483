//! The native half of the Python package: runs operators on memory and streams that PyTorch owns.
//!
//! It reaches tensors through their Python methods alone, and so links to no part of PyTorch.
//! Each function checks its operands, has PyTorch allocate the results, and launches.

mod bias;
mod call;
mod convolution;
mod fork;
mod fp8;
mod fused;
mod grouped;
mod method;
mod operand;
mod pieces;
mod products;
mod site;
mod tensor;
mod torch;
mod workspace;

use ferrotile::Precision;
use pyo3::prelude::*;

#[pymodule]
#[pyo3(name = "_native")]
fn native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    fork::note_import();
    let precisions = Precision::ALL.iter().map(|precision| precision.name());
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add("PRECISIONS", precisions.chain([method::AS_TORCH]).collect::<Vec<_>>())?;
    module.add("BATCH_INVARIANT", method::BATCH_INVARIANT)?;
    module.add_function(wrap_pyfunction!(call::examine, module)?)?;
    module.add_function(wrap_pyfunction!(products::matmul, module)?)?;
    module.add_function(wrap_pyfunction!(products::linear, module)?)?;
    module.add_function(wrap_pyfunction!(products::linear_backward, module)?)?;
    module.add_function(wrap_pyfunction!(fp8::scaled_matmul, module)?)?;
    module.add_function(wrap_pyfunction!(fp8::quantize, module)?)?;
    module.add_function(wrap_pyfunction!(fused::fused_linear, module)?)?;
    module.add_function(wrap_pyfunction!(fused::activation_gradient, module)?)?;
    module.add_function(wrap_pyfunction!(fused::fused_linear_backward, module)?)?;
    module.add_function(wrap_pyfunction!(grouped::grouped_matmul, module)?)?;
    module.add_function(wrap_pyfunction!(grouped::grouped_weight_gradient, module)?)?;
    module.add_function(wrap_pyfunction!(convolution::conv2d, module)?)?;
    module.add_function(wrap_pyfunction!(convolution::conv2d_input_gradient, module)?)?;
    module.add_function(wrap_pyfunction!(convolution::conv2d_weight_gradient, module)?)?;
    module.add_function(wrap_pyfunction!(convolution::conv2d_backward, module)?)
}
