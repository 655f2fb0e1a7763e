//! The experts' matrices, which files keep apart, stacked, or stacked with gate and up together.

use trefoil_model::{Linear, Names, Presence, Role, Size};

use super::Assembler;
use super::lazy::LazyWeight;
use super::stored::Stored;
use crate::error::Problem;

/// The experts, and the rows and columns of each one's matrix.
pub(super) type Shape = [Size; 3];

impl Assembler<'_> {
    /// One projection of every expert in the layer.
    pub(super) fn experts(
        &mut self,
        role: Role,
        names: Names,
        shape: &Shape,
    ) -> Result<Vec<Linear<LazyWeight>>, Problem> {
        let [count, rows, cols] = shape;
        let family = self.model.family;
        let is_gguf = self.storage.is_gguf();
        if family.interleaves_experts && !is_gguf {
            return self.interleaved_experts(role, shape);
        }
        let module = family.experts_module;
        let (own, together) = match is_gguf {
            true => (format!("{}.weight", names.gguf), "ffn_gate_up_exps.weight".to_owned()),
            false => (format!("{module}.{}", stacked_name(role)), format!("{module}.gate_up_proj")),
        };
        let tensors = if let Some(both) = self.take_for(role, &together) {
            let halves =
                both.unstack(count)?.into_iter().map(|it| it.split_rows([rows; 2].into_iter()));
            let half = usize::from(role == Role::ExpertUp);
            halves.map(|halves| Ok(halves?.swap_remove(half))).collect::<Result<_, Problem>>()?
        } else if is_gguf {
            self.unused.require_named(&own)?.unstack(count)?
        } else if let Some(stack) = self.unused.take_named(&own) {
            stack.unstack(count)?
        } else {
            (0..count.value).map(|expert| self.apart(expert, names)).collect::<Result<_, _>>()?
        };
        if let Some(odd) = tensors.iter().find(|it| it.encoding != tensors[0].encoding) {
            return Err(odd.wrong_type(&format!("{}, as the first expert's", tensors[0].encoding)));
        }

        let presence = if is_gguf { self.model.optional.bias(role) } else { Presence::Absent };
        let biases = self.unused.take(names, "bias", presence)?.map(|all| all.unstack(count));
        let mut biases = biases.transpose()?.unwrap_or_default().into_iter();
        let linear = |tensor| {
            let weight = LazyWeight { is_read_on_demand: true, ..self.matrix(tensor, rows, cols)? };
            let bias = biases.next().map(|bias| bias.vector(rows)).transpose()?;
            Ok(Linear { bias, ..Linear::plain(weight) })
        };
        tensors.into_iter().map(linear).collect()
    }

    /// The tensor that holds gate and up together, if it is there. Up, which comes later, takes it.
    pub(super) fn take_for(&mut self, role: Role, name: &str) -> Option<Stored> {
        if role == Role::ExpertDown {
            return None;
        }
        let tensor = self.unused.take_named(name)?;
        if role == Role::ExpertGate {
            self.unused.put_named(name, tensor.clone());
        }
        Some(tensor)
    }

    fn apart(&mut self, expert: usize, names: Names) -> Result<Stored, Problem> {
        let name = |part| format!("{}.{expert}.{part}.weight", self.model.family.experts_module);
        let found = names.safetensors.iter().find_map(|part| self.unused.take_named(&name(part)));
        found.map_or_else(|| self.unused.require_named(&name(&names.safetensors[0])), Ok)
    }
}

/// What transformers calls the stack that holds this projection.
pub(super) fn stacked_name(role: Role) -> &'static str {
    if role == Role::ExpertDown { "down_proj" } else { "gate_up_proj" }
}
