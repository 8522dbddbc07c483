//! Layers, and networks that are a sequence of them.
//!
//! [`Trainer`](crate::train::Trainer) runs a whole training. One step by hand reads:
//!
//! ```
//! use ferrotile::nn::{Linear, Mode, Relu, Sequential};
//! use ferrotile::ops::CrossEntropy;
//! use ferrotile::optim::{Optimizer, Rule};
//! use ferrotile::{DType, Device, Tensor};
//!
//! let stream = Device::auto().stream()?;
//! let layers = Sequential::new().then(Linear::new(2, 8)).then(Relu).then(Linear::new(8, 2));
//! let mut network = layers.build(&stream, &[4, 2], 1)?;
//! let mut optimizer = Optimizer::new(&stream, &network, Rule::ADAM, 0.01)?;
//!
//! let x = Tensor::from_slice(&stream, &[4, 2], &[0f32, 0., 0., 1., 1., 0., 1., 1.])?;
//! let labels = Tensor::from_slice(&stream, &[4], &[0u32, 1, 1, 0])?;
//! let mut losses = Tensor::zeros(&stream, &[4], DType::F32)?;
//! let mut gradient = Tensor::zeros(&stream, &[4, 2], DType::F32)?;
//!
//! let logits = network.forward(&stream, x.view(), Mode::Training)?;
//! let loss = CrossEntropy::new().gradient(gradient.view_mut());
//! loss.run(&stream, logits, labels.view(), losses.view_mut())?;
//! network.backward(&stream, x.view(), gradient.view())?;
//! optimizer.step(&stream, &mut network)?;
//! # Ok::<(), ferrotile::Error>(())
//! ```

mod activation;
mod backward;
mod context;
mod conv;
mod flatten;
mod forward;
mod layer;
mod learn;
mod linear;
mod matrices;
mod network;
mod parameter;
mod plan;
mod pool;
mod sequential;
mod slots;
mod smooth;
mod storage;
mod update;

pub use activation::{Dropout, LogSoftmax, Relu};
pub use context::Context;
pub use conv::Conv2d;
pub use flatten::Flatten;
pub use layer::{Backward, Layer};
pub(crate) use learn::Lesson;
pub use linear::Linear;
pub use network::{Mode, Network};
pub use parameter::Parameter;
pub use pool::MaxPool2d;
pub use sequential::Sequential;
pub use smooth::{Gelu, GeluTanh, Silu};
pub(crate) use storage::{Arrangement, Batch, Storage};
