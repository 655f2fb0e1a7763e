//! The GGUF keys of Prism's rotation. A model that ignored one would write fluent nonsense, so
//! whatever is not implemented here is refused.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use trefoil_gguf::Metadata;
use trefoil_kernels::LANES;

use crate::delta_net::HeadOrder;
use crate::error::{SpecError, quoted};
use crate::family::Description;
use crate::hadamard::{Hadamard, weight_name};
use crate::keys::Keys;
use crate::spec::Mixer;
use crate::tensors::{FUSED, Kind, Role};

const TRANSFORM: &str = "normalized-sylvester-walsh-hadamard";
const AXIS: &str = "input-last-dimension";
const EMBEDDING: &str = "token_embd.weight";
const HEAD: &str = "output.weight";

impl Description {
    /// Adds the rotation that `keys` describe: those under [`Hadamard::PREFIX`]. `tensors` are the
    /// names that the file has.
    pub fn read_rotation(
        &mut self,
        mut keys: Keys,
        tensors: &BTreeSet<&str>,
    ) -> Result<(), SpecError> {
        let mut hadamard = read(&mut keys)?;
        keys.finish(|_, _| false)?;
        let inconsistent = |key: &str, problem: &str| {
            Err(SpecError::Inconsistent(format!("{} {problem}", keys.full_name(key))))
        };
        if hadamard.is_tied != (hadamard.rotates_embedding && !tensors.contains(HEAD)) {
            let rule = "must be true exactly if the embedding is rotated and there is no";
            return inconsistent("tied_output", &format!("{rule} {HEAD}"));
        }
        let absent = hadamard.weight_names.iter().find(|name| !tensors.contains(name.as_str()));
        if let Some(name) = absent {
            let problem = format!("lists {}, which the file does not have", quoted(name));
            return inconsistent("weight_names", &problem);
        }
        hadamard.weight_names.retain(|name| !self.is_in_mtp_block(name));
        self.unfuse(&mut hadamard.weight_names);

        let inputs = self.input_widths();
        let embedding = hadamard.rotates_embedding.then_some((EMBEDDING, Some(self.spec.width)));
        let listed = hadamard.weight_names.iter().map(|name| (&**name, inputs.get(name).copied()));
        for (name, width) in listed.chain(embedding) {
            let name = quoted(name);
            let Some(width) = width else {
                let problem = format!("lists {name}, whose input cannot be rotated");
                return inconsistent("weight_names", &problem);
            };
            if !width.is_multiple_of(hadamard.block) {
                let problem = format!("does not divide {width}, the width of {name}");
                return inconsistent("block_size", &problem);
            }
            if !hadamard.signs.is_empty() && hadamard.signs(width).is_none() {
                return inconsistent("sign_widths", &format!("lacks {width}, the width of {name}"));
            }
        }
        self.group_values(&hadamard);
        self.spec.hadamard = Some(hadamard);
        Ok(())
    }

    /// Replaces the name of each fused tensor with those of its parts.
    fn unfuse(&self, names: &mut BTreeSet<String>) {
        for (index, layer) in self.spec.layers.iter().enumerate() {
            for (fused, roles) in FUSED {
                if let Some(parts) = layer.tensors_for(roles)
                    && names.remove(&weight_name(index, fused.gguf))
                {
                    let modules = parts.into_iter().map(|part| self.family.names(part).gguf);
                    names.extend(modules.map(|module| weight_name(index, module)));
                }
            }
        }
    }

    /// The matrices that may be rotated, each with the width of its input.
    fn input_widths(&self) -> BTreeMap<String, usize> {
        let mut widths = BTreeMap::from([(HEAD.to_owned(), self.spec.width)]);
        for (index, layer) in self.spec.layers.iter().enumerate() {
            for tensor in layer.tensors().filter(|tensor| !tensor.role.is_small()) {
                if let Kind::Projection { cols, .. } = tensor.kind {
                    let name = weight_name(index, self.family.names(tensor).gguf);
                    widths.insert(name, self.spec.size(layer, cols));
                }
            }
        }
        widths
    }

    /// The columns of a rotated matrix are mixed, so a converter could not reorder them.
    fn group_values(&mut self, hadamard: &Hadamard) {
        for (index, layer) in self.spec.layers.iter_mut().enumerate() {
            let output = layer.tensors().find(|tensor| tensor.role == Role::DeltaOutput);
            if let (Mixer::DeltaNet(net), Some(output)) = (&mut layer.mixer, output)
                && hadamard.groups_values
                && hadamard.rotates(index, self.family.names(output).gguf)
            {
                net.output_order = HeadOrder::Grouped;
            }
        }
    }
}

/// Takes the keys, and checks all that needs no model.
fn read(keys: &mut Keys) -> Result<Hadamard, SpecError> {
    let is_tied = keys.flag("tied_output")?.unwrap_or(false);
    let wanted = "1 without tied_output, or 2 with it";
    let fits = |version: &Value| (*version == 1 + u8::from(is_tied)).then_some(());
    keys.take_as("version", wanted, fits)?.ok_or_else(|| keys.missing("version"))?;

    let block = keys.require("block_size", Keys::count)?;
    if !block.is_power_of_two() || block < LANES {
        let wanted = format!("a power of two, and at least {LANES}");
        return Err(keys.unusable("block_size", &block.into(), &wanted));
    }
    one_of(keys, "transform", &[TRANSFORM])?;
    one_of(keys, "axis", &[AXIS])?;
    let signs = match one_of(keys, "sign_mode", &["identity", "explicit"])? {
        "explicit" => signs(keys)?,
        _ => {
            // Empty lists say nothing. Any others are left, to be refused.
            for key in ["sign_widths", "sign_values"] {
                if keys.peek(key).and_then(Value::as_array).is_some_and(Vec::is_empty) {
                    keys.take(key);
                }
            }
            BTreeMap::new()
        }
    };

    let weight_names = keys.take_as("weight_names", "a list of distinct names", |value| {
        let names = list(value, |name| name.as_str().map(str::to_owned))?;
        let count = names.len();
        Some(BTreeSet::from_iter(names)).filter(|names| count > 0 && names.len() == count)
    })?;
    let wanted = format!("a list of at most {EMBEDDING}");
    let rotates_embedding =
        keys.take_as("inverse_weight_names", &wanted, |value| match &value.as_array()?[..] {
            [] => Some(false),
            [name] => (name == EMBEDDING).then_some(true),
            _ => None,
        })?;
    Ok(Hadamard {
        block,
        signs,
        weight_names: weight_names.ok_or_else(|| keys.missing("weight_names"))?,
        rotates_embedding: rotates_embedding.unwrap_or(false),
        is_tied,
        groups_values: keys.flag("gdn_v_grouped")?.unwrap_or(false),
    })
}

fn one_of(keys: &mut Keys, key: &str, choices: &[&'static str]) -> Result<&'static str, SpecError> {
    let found = keys.require(key, Keys::string)?;
    let choice = choices.iter().copied().find(|&choice| choice == found);
    choice.ok_or_else(|| SpecError::unsupported(&keys.full_name(key), &found, &choices.join(", ")))
}

/// The file lists some widths, and then a vector of each, end to end.
fn signs(keys: &mut Keys) -> Result<BTreeMap<usize, Vec<f32>>, SpecError> {
    let values = keys.take_as("sign_values", "a list of 1 and -1", |value| {
        list(value, |sign| sign.as_i64().filter(|sign| [1, -1].contains(sign)).map(|it| it as f32))
    })?;
    let values = values.ok_or_else(|| keys.missing("sign_values"))?;
    let wanted = format!("distinct widths that add up to {}, the number of signs", values.len());
    let signs = keys.take_as("sign_widths", &wanted, |value| {
        let mut rest = &values[..];
        let mut signs = BTreeMap::new();
        for width in list(value, |width| usize::try_from(width.as_u64()?).ok())? {
            if signs.insert(width, rest.split_off(..width)?.to_vec()).is_some() {
                return None;
            }
        }
        (rest.is_empty() && !values.is_empty()).then_some(signs)
    })?;
    signs.ok_or_else(|| keys.missing("sign_widths"))
}

fn list<T>(value: &Value, item: impl Fn(&Value) -> Option<T>) -> Option<Vec<T>> {
    value.as_array()?.iter().map(item).collect()
}

impl Hadamard {
    /// Adds the keys that describe it to a GGUF file's.
    pub fn write_gguf(&self, metadata: &mut Metadata) {
        let mut set = |key: &str, value: trefoil_gguf::Value| {
            metadata.set(format!("{}{key}", Self::PREFIX), value);
        };
        set("version", (1 + u32::from(self.is_tied)).into());
        set("tied_output", self.is_tied.into());
        set("block_size", (self.block as u32).into());
        set("transform", TRANSFORM.into());
        set("axis", AXIS.into());
        set("sign_mode", if self.signs.is_empty() { "identity" } else { "explicit" }.into());
        if !self.signs.is_empty() {
            let widths: Vec<_> = self.signs.keys().map(|&width| width as i32).collect();
            let values: Vec<_> = self.signs.values().flatten().map(|&sign| sign as i32).collect();
            set("sign_widths", widths.into());
            set("sign_values", values.into());
        }
        set("weight_names", Vec::from_iter(self.weight_names.iter().cloned()).into());
        if self.rotates_embedding {
            set("inverse_weight_names", vec![EMBEDDING.to_owned()].into());
        }
        set("gdn_v_grouped", self.groups_values.into());
    }
}
