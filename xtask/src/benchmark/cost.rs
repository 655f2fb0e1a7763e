//! What a token costs in a model.

use std::path::Path;

use anyhow::{Context, Result};
use trefoil_gguf::{Gguf, TensorInfo};

/// The least work in one token, from which the ceilings on speed follow.
#[derive(Clone, Copy)]
pub(super) struct Cost {
    /// Multiply-adds in the layers' projections, for a prompt token.
    pub(super) macs: usize,
    /// Bytes in the layers and in a 4-bit copy of the head, for a decoded token.
    pub(super) bytes: usize,
}

impl Cost {
    pub(super) fn of_file(model: &Path) -> Result<Self> {
        let tensors: Vec<_> = Gguf::open(model)?.tensors().iter().map(|it| it.info()).collect();
        Self::of(&tensors)
    }

    fn of(tensors: &[TensorInfo]) -> Result<Self> {
        let weights = |tensor: &TensorInfo| tensor.shape.iter().product::<usize>();
        let named = |name| tensors.iter().find(|tensor| tensor.name == name);
        let head =
            named("output.weight").or(named("token_embd.weight")).context("it has no head")?;
        let mut cost =
            Self { macs: 0, bytes: (weights(head) / 2).min(head.ty.byte_size(&head.shape)?) };
        for tensor in tensors.iter().filter(|tensor| tensor.name.starts_with("blk.")) {
            cost.macs += if tensor.shape.len() == 2 { weights(tensor) } else { 0 };
            cost.bytes += tensor.ty.byte_size(&tensor.shape)?;
        }
        Ok(cost)
    }
}

#[cfg(test)]
mod tests {
    use super::super::model::directory;
    use super::*;

    #[test]
    fn a_token_of_2b4t_costs_2084_million_macs_and_687_megabytes() {
        let cost = Cost::of(&directory()).unwrap();
        assert_eq!(cost.macs, 30 * 2560 * (2 * 2560 + 2 * 640 + 3 * 6912));
        assert_eq!([cost.macs, cost.bytes].map(|n| (n as f64 / 1e6).round()), [2084.0, 687.0]);
    }
}
