//! The passes of the exercise, as a layer that the library can train.

use ferrotile::nn::{Backward, Context, Flatten, Layer, Parameter, Relu, Sequential};
use ferrotile::{Error, Result, Stream, Tensor, View, ViewMut};

use crate::answers;

const OP: &str = "lab linear";

/// A network for MNIST, with one hidden layer of `hidden` units.
pub fn classifier(hidden: usize) -> Sequential {
    let input = Sequential::new().then(Flatten);
    input.then(Linear::new(28 * 28, hidden)).then(Relu).then(Linear::new(hidden, 10))
}

/// `y = x · Wᵀ + b`, on the lab's matmul.
#[derive(Debug)]
pub struct Linear {
    inputs: usize,
    outputs: usize,
    one: Option<Tensor>,
}

impl Linear {
    /// Takes `[batch, inputs]` to `[batch, outputs]`.
    pub fn new(inputs: usize, outputs: usize) -> Self {
        Self { inputs, outputs, one: None }
    }
}

impl Layer for Linear {
    fn output_shape(&self, input: &[usize]) -> Result<Vec<usize>> {
        Ok(vec![input[0], self.outputs])
    }

    fn parameters(&self) -> Vec<Parameter> {
        let bound = 1.0 / (self.inputs as f32).sqrt();
        vec![
            Parameter::uniform("weight", &[self.outputs, self.inputs], bound),
            Parameter::uniform("bias", &[1, self.outputs], bound),
        ]
    }

    fn prepare(&mut self, stream: &Stream, _: &[usize]) -> Result<()> {
        self.one = Some(Tensor::from_slice(stream, &[1, 1], &[1f32])?);
        Ok(())
    }

    fn forward(&mut self, context: &Context, x: View, learnt: &[View], y: ViewMut) -> Result<()> {
        answers::forward(context.stream(), x, learnt[0], learnt[1], y)
    }

    fn backward(&mut self, context: &Context, pass: Backward) -> Result<()> {
        let (stream, dy) = (context.stream(), pass.output_gradient);
        let (Some(one), Ok([dw, db])) = (&self.one, <[_; 2]>::try_from(pass.parameter_gradients))
        else {
            return Err(Error::argument(OP, "it needs `prepare`, and room for two gradients"));
        };
        if let Some(dx) = pass.input_gradient {
            answers::input_gradient(stream, dy, pass.parameters[0], dx)?;
        }
        answers::weight_gradient(stream, dy, pass.input, dw)?;
        answers::bias_gradient(stream, dy, one.view().broadcast_to(&[dy.shape()[0], 1])?, db)
    }
}
