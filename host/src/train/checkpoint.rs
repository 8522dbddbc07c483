//! Moving a run between the device and a file.

use std::fmt;
use std::path::{Path, PathBuf};

use super::file::{self, Array, Arrays};
use super::record::Record;
use super::steps::Steps;
use super::task::Task;
use super::{Classifier, Model, Options, TrainError};
use crate::data::FileProblem;
use crate::nn::Network;
use crate::{Error, Result, Stream, Tensor};

/// Starts the names of the optimiser's tensors.
const OPTIMIZER: &str = "optimizer.";
/// What `torch.compile` and `DistributedDataParallel` put before the names of a `state_dict`.
const WRAPPERS: [&str; 2] = ["_orig_mod.", "module."];

/// A safetensors file, read and checked: one that [`Trainer::save`](super::Trainer::save) wrote,
/// or a plain PyTorch `state_dict`.
#[derive(Clone)]
pub struct Checkpoint {
    path: PathBuf,
    record: Option<Record>,
    arrays: Arrays,
}

impl Checkpoint {
    /// Reads the whole file.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref().to_owned();
        let unreadable = |problem| TrainError::Unreadable { path: path.clone(), problem };
        let (record, arrays) = file::read(&path).map_err(unreadable)?;
        if let Some(name) = first_not_finite(&arrays) {
            let problem = format!("`{name}` has values that are NaN or infinite");
            return Err(unreadable(FileProblem::Format(problem)).into());
        }
        let arrays = arrays.into_iter().map(|(name, array)| (unwrapped(&name).into(), array));
        Ok(Self { path, record, arrays: arrays.collect() })
    }

    /// The built-in model that it holds, if it holds one.
    pub fn model(&self) -> Option<Model> {
        self.identify().map(|(model, _)| model)
    }

    /// The options of its run; `None` for a plain `state_dict`.
    pub fn options(&self) -> Option<&Options> {
        self.record.as_ref().map(|record| &record.options)
    }

    pub(super) fn record(&self) -> Result<&Record> {
        let problem = "it is a plain state_dict, with weights but no record of a training run";
        self.record.as_ref().ok_or_else(|| self.mismatch(problem.into()))
    }

    pub(super) fn mismatch(&self, problem: String) -> Error {
        TrainError::CheckpointMismatch { path: self.path.clone(), problem }.into()
    }

    pub(super) fn identify(&self) -> Option<(Model, Task)> {
        let matrix = |name: &str| self.arrays.get(name)?.shape.as_slice().try_into().ok();
        Model::ALL.iter().find_map(|&model| {
            let task = match &self.record {
                Some(record) => {
                    (record.model.as_deref()? == model.name()).then_some(record.task)?
                }
                None => model.task_of(matrix).filter(|task| task.is_within_limits())?,
            };
            let parameters: Vec<_> = model.layers_for(task).ok()?.parameters().flatten().collect();
            let wanted: Vec<_> = parameters.iter().map(|p| (p.name(), p.shape())).collect();
            self.require_parameters(&wanted).ok().map(|()| (model, task))
        })
    }

    /// Replaces all of the network's parameters, or none.
    pub(super) fn load_parameters(&self, stream: &Stream, network: &mut Network) -> Result<()> {
        let wanted: Vec<_> =
            network.slots.iter().map(|slot| (&*slot.name, &*slot.storage.shape)).collect();
        self.require_parameters(&wanted)?;
        for slot in &network.slots {
            let values = &self.arrays[&slot.name].values;
            slot.storage.view_mut(&mut network.values)?.write(stream, values)?;
        }
        Ok(())
    }

    /// Replaces the parameters and the optimiser's state, or nothing.
    pub(super) fn load_run(&self, steps: &mut Steps) -> Result<()> {
        let Classifier { stream, network, .. } = &mut steps.classifier;
        let mut state = Vec::new();
        for (index, kind) in self.record()?.options.optimizer.state_names().iter().enumerate() {
            for slot in &network.slots {
                // A parameter that does not fit says more than its state would.
                self.values(&slot.name, &slot.storage.shape)?;
                let values = self.values(&state_name(&slot.name, kind), &slot.storage.shape)?;
                state.push((index, slot.storage.clone(), values));
            }
        }
        self.load_parameters(stream, network)?;
        state.into_iter().try_for_each(|(index, storage, values)| {
            storage.view_mut(&mut steps.optimizer.state[index])?.write(stream, values)
        })
    }

    /// Refuses the file unless its parameters have just these names and shapes.
    fn require_parameters(&self, wanted: &[(&str, &[usize])]) -> Result<()> {
        wanted.iter().try_for_each(|(name, shape)| self.values(name, shape).map(drop))?;
        let is_used = |name: &str| {
            name.starts_with(OPTIMIZER) || wanted.iter().any(|&(wanted, _)| wanted == name)
        };
        match self.arrays.keys().find(|name| !is_used(name)) {
            Some(name) => Err(self.mismatch(format!("the network has no place for its `{name}`"))),
            None => Ok(()),
        }
    }

    fn values(&self, name: &str, wanted: &[usize]) -> Result<&[f32]> {
        match self.arrays.get(name) {
            Some(Array { shape, values }) if shape == wanted => Ok(values),
            Some(Array { shape, .. }) => {
                Err(self
                    .mismatch(format!("its `{name}` is {shape:?}, and the network's {wanted:?}")))
            }
            None => Err(self.mismatch(format!("it has no tensor `{name}`"))),
        }
    }
}

impl fmt::Debug for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Checkpoint({} tensors from {})", self.arrays.len(), self.path.display())
    }
}

pub(super) fn save(path: &Path, record: &Record, steps: &Steps) -> Result<()> {
    let Classifier { stream, network, .. } = &steps.classifier;
    let mut arrays = Arrays::new();
    for slot in &network.slots {
        let download = |array: &Tensor| -> Result<Array> {
            let values = slot.storage.view(array)?.to_vec(stream)?;
            Ok(Array { shape: slot.storage.shape.clone(), values })
        };
        arrays.insert(slot.name.clone(), download(&network.values)?);
        for (kind, array) in
            record.options.optimizer.state_names().iter().zip(&steps.optimizer.state)
        {
            arrays.insert(state_name(&slot.name, kind), download(array)?);
        }
    }
    if first_not_finite(&arrays).is_some() {
        return Err(TrainError::Diverged { what: "a weight", step: record.progress.steps }.into());
    }
    let unwritable = |cause| TrainError::Unwritable { path: path.to_owned(), cause }.into();
    file::write(path, record, &arrays).map_err(unwritable)
}

fn state_name(parameter: &str, kind: &str) -> String {
    format!("{OPTIMIZER}{parameter}.{kind}")
}

fn unwrapped(mut name: &str) -> &str {
    while let Some(rest) = WRAPPERS.iter().find_map(|wrapper| name.strip_prefix(wrapper)) {
        name = rest;
    }
    name
}

fn first_not_finite(arrays: &Arrays) -> Option<&str> {
    let is_finite = |array: &Array| array.values.iter().all(|value| value.is_finite());
    arrays.iter().find(|(_, array)| !is_finite(array)).map(|(name, _)| name.as_str())
}
