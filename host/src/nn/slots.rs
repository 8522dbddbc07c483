//! The places of a network's parameters in one array, which one launch can update.

use std::collections::HashSet;

use ferrotile_kernels::layers::optimizer::MAX_BIASES;

use super::{Linear, Sequential, Storage, plan};
use crate::{Error, Result, Tensor, View};

/// One parameter's place.
#[derive(Debug)]
pub(crate) struct Slot {
    pub name: String,
    pub storage: Storage,
    pub(super) layer: usize,
    /// Whether it is a bias whose gradient the optimiser's launch can sum. Those lie last.
    pub(super) is_deferrable: bool,
}

/// Places the parameters in one array, and returns them in layer order, with its length.
pub(super) fn lay_out(from: &Sequential) -> Result<(Vec<Slot>, usize)> {
    let (mut slots, mut names, mut deferred) = (Vec::new(), HashSet::new(), 0);
    for (layer, parameters) in from.parameters().enumerate() {
        let is_linear = plan::downcast::<Linear>(&from.layers, layer).is_some();
        for (index, parameter) in parameters.iter().enumerate() {
            let name = parameter.name().to_owned();
            if !names.insert(name.clone()) {
                return Err(Error::argument(
                    "network",
                    format!("two parameters are called `{name}`"),
                ));
            }
            let is_deferrable = is_linear && index == 1 && deferred < MAX_BIASES;
            deferred += usize::from(is_deferrable);
            let storage = Storage::new(parameter.shape(), true)?;
            slots.push(Slot { name, storage, layer, is_deferrable });
        }
    }
    let mut length = 0;
    for last in [false, true] {
        for slot in slots.iter_mut().filter(|slot| slot.is_deferrable == last) {
            slot.storage.start = length;
            length += slot.storage.len;
        }
    }
    Ok((slots, length))
}

pub(super) fn find<'a>(slots: &'a [Slot], name: &str) -> Result<&'a Storage> {
    let slot = slots.iter().find(|slot| slot.name == name);
    let missing = || Error::argument("network", format!("it has no parameter `{name}`"));
    slot.map(|slot| &slot.storage).ok_or_else(missing)
}

/// The parameters of one layer.
pub(super) fn views<'a>(slots: &[Slot], layer: usize, array: &'a Tensor) -> Result<Vec<View<'a>>> {
    slots.iter().filter(|slot| slot.layer == layer).map(|slot| slot.storage.view(array)).collect()
}
