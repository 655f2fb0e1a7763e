//! Looking tensors up by name. Each is taken once, so what is left at the end has no place.

use std::collections::BTreeMap;

use trefoil_model::{BLOCK, Family, Names, Presence, Size, SpecError};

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
    pub(super) fn of_safetensors(tensors: Vec<Stored>, family: &Family) -> Result<Self, Problem> {
        let named = tensors.into_iter().filter_map(|it| Some((family.usual_name(&it.name)?, it)));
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

    /// Drops a part that is not run, if it is there.
    pub(super) fn discard(&mut self, names: Names, part: &str) {
        _ = self.require(names, part);
    }

    /// Takes the gains of the norm that a projection applies to its own input.
    pub(super) fn require_input_norm(&mut self, names: Names) -> Result<Stored, Problem> {
        self.remove(names, if self.is_gguf { "_norm_in.weight" } else { ".norm.weight" })
    }

    /// Takes a tensor that is no part of a module.
    pub(super) fn require_whole(&mut self, names: Names) -> Result<Stored, Problem> {
        self.remove(names, "")
    }

    /// Takes the tensor whose name within the layer is this.
    pub(super) fn take_named(&mut self, name: &str) -> Option<Stored> {
        self.by_name.remove(&format!("{}{name}", self.prefix))
    }

    /// The same, if it must be there.
    pub(super) fn require_named(&mut self, name: &str) -> Result<Stored, Problem> {
        self.take_named(name)
            .ok_or_else(|| Problem::MissingTensor(format!("{}{name}", self.prefix)))
    }

    /// Adds a tensor under that name.
    pub(super) fn put_named(&mut self, name: &str, tensor: Stored) {
        self.by_name.insert(format!("{}{name}", self.prefix), tensor);
    }

    fn modules<'a>(&self, names: &'a Names) -> &'a [&'static str] {
        if self.is_gguf { std::slice::from_ref(&names.gguf) } else { names.safetensors }
    }

    /// The name within the layer of a tensor that is there.
    fn find(&self, names: Names, ending: &str) -> Option<String> {
        let mut all = self.modules(&names).iter().map(|module| format!("{module}{ending}"));
        all.find(|name| self.by_name.contains_key(&format!("{}{name}", self.prefix)))
    }

    fn remove(&mut self, names: Names, ending: &str) -> Result<Stored, Problem> {
        let usual = || format!("{}{ending}", self.modules(&names)[0]);
        let name = self.find(names, ending).unwrap_or_else(usual);
        self.require_named(&name)
    }

    /// If a module lacks this part, gives it that of the `other`.
    pub(super) fn default_to(&mut self, names: Names, other: Names, part: &str) {
        let ending = format!(".{part}");
        if let (None, Some(name)) = (self.find(names, &ending), self.find(other, &ending)) {
            let tensor = self.by_name[&format!("{}{name}", self.prefix)].clone();
            self.put_named(&format!("{}{ending}", self.modules(&names)[0]), tensor);
        }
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
    pub(super) fn split(&mut self, fused: Names, parts: &[(Names, Size)]) -> Result<(), Problem> {
        let Some(name) = self.find(fused, ".weight") else { return Ok(()) };
        // Phi's fused tensor has the name of one of its parts.
        let is_apart = |part| self.find(part, ".weight").is_some_and(|found| found != name);
        if !parts.iter().any(|&(part, _)| is_apart(part)) {
            let pieces =
                self.require_named(&name)?.split_rows(parts.iter().map(|(_, rows)| rows))?;
            for ((part, _), piece) in parts.iter().zip(pieces) {
                self.put_named(&format!("{}.weight", self.modules(part)[0]), piece);
            }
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
