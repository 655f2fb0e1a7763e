//! Looking tensors up by name. Each is taken once, so what is left at the end has no place.

use std::collections::BTreeMap;

use trefoil_model::{BLOCK, Names, Presence, Size, SpecError, Wrapper};

use super::stored::Stored;
use crate::error::Problem;

/// The tensors that nothing has taken yet.
pub(super) struct Unused {
    by_name: BTreeMap<String, Stored>,
    is_gguf: bool,
    /// What precedes the names that are looked up: nothing, or such as `blk.3.`.
    prefix: String,
}

impl Unused {
    pub(super) fn of_gguf(tensors: Vec<Stored>) -> Result<Self, Problem> {
        Self::new(tensors.into_iter().map(|tensor| (tensor.name.clone(), tensor)), true)
    }

    /// Of a multimodal model, keeps only the text part, under the names that it would have alone.
    pub(super) fn of_safetensors(
        tensors: Vec<Stored>,
        wrapper: Option<&Wrapper>,
    ) -> Result<Self, Problem> {
        let named = tensors.into_iter().filter_map(|tensor| match wrapper {
            Some(wrapper) => Some((wrapper.text_name(&tensor.name)?, tensor)),
            None => Some((tensor.name.clone(), tensor)),
        });
        Self::new(named, false)
    }

    fn new(named: impl Iterator<Item = (String, Stored)>, is_gguf: bool) -> Result<Self, Problem> {
        let mut by_name = BTreeMap::new();
        for (name, tensor) in named {
            if let Some(twin) = by_name.insert(name, tensor) {
                return Err(twin.fault("is in two of the model's files".to_owned()));
            }
        }
        Ok(Self { by_name, is_gguf, prefix: String::new() })
    }

    /// Looks names up in this layer from now on. `layers` is how many the keys promise.
    pub(super) fn enter_layer(&mut self, index: usize, layers: &Size) -> Result<(), SpecError> {
        if !self.has_layer(index) {
            return Err(SpecError::Inconsistent(format!(
                "{} is {}, but the tensors end after {index} layers",
                layers.origin, layers.value
            )));
        }
        self.prefix = self.layer_prefix(index);
        Ok(())
    }

    /// Takes a module's `weight`, `bias` or other `part`.
    pub(super) fn require(&mut self, names: Names, part: &str) -> Result<Stored, Problem> {
        self.remove(names, &format!(".{part}"))
    }

    /// Takes a tensor that is no part of a module.
    pub(super) fn require_whole(&mut self, names: Names) -> Result<Stored, Problem> {
        self.remove(names, "")
    }

    fn remove(&mut self, names: Names, ending: &str) -> Result<Stored, Problem> {
        let modules = if self.is_gguf { &[names.gguf] } else { names.safetensors };
        let full_name = |module: &str| format!("{}{module}{ending}", self.prefix);
        let found = modules.iter().find_map(|module| self.by_name.remove(&full_name(module)));
        found.ok_or_else(|| Problem::MissingTensor(full_name(modules[0])))
    }

    pub(super) fn take(
        &mut self,
        names: Names,
        part: &str,
        presence: Presence,
    ) -> Result<Option<Stored>, Problem> {
        match presence {
            Presence::Required => self.require(names, part).map(Some),
            Presence::Optional => Ok(self.require(names, part).ok()),
            Presence::Absent => Ok(None),
        }
    }

    /// If the module `fused` stands in for these others, gives each of them its rows.
    pub(super) fn split(&mut self, fused: &str, parts: &[(&str, Size)]) -> Result<(), Problem> {
        let full_name = |module: &str| format!("{}{module}.weight", self.prefix);
        if !parts.iter().any(|(module, _)| self.by_name.contains_key(&full_name(module)))
            && let Some(tensor) = self.by_name.remove(&full_name(fused))
        {
            let pieces = tensor.split_rows(parts.iter().map(|(_, rows)| rows))?;
            self.by_name.extend(parts.iter().map(|(module, _)| full_name(module)).zip(pieces));
        }
        Ok(())
    }

    /// Refuses any tensor that is left.
    pub(super) fn finish(mut self, layers: &Size) -> Result<(), Problem> {
        if self.has_layer(layers.value) {
            return Err(SpecError::Inconsistent(format!(
                "{} is {}, but there are tensors for more layers ({}*)",
                layers.origin,
                layers.value,
                self.layer_prefix(layers.value)
            ))
            .into());
        }
        match self.by_name.pop_first() {
            Some((_, Stored { name, .. })) => {
                Err(Problem::UnusedTensor { name, others: self.by_name.len() })
            }
            None => Ok(()),
        }
    }

    fn layer_prefix(&self, index: usize) -> String {
        format!("{}.{index}.", if self.is_gguf { BLOCK.gguf } else { BLOCK.safetensors[0] })
    }

    fn has_layer(&self, index: usize) -> bool {
        let prefix = self.layer_prefix(index);
        let next = self.by_name.range(prefix.clone()..).next();
        next.is_some_and(|(name, _)| name.starts_with(&prefix))
    }
}
