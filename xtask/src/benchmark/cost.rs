//! What a token costs in a model.

use std::path::Path;

use anyhow::{Context, Result};
use trefoil_gguf::{Gguf, TensorInfo};

/// Trefoil reads a head through its 4-bit screen only if it has so many rows, and bits a weight.
const SCREEN_MIN_ROWS: usize = 2048;
const SCREEN_MIN_BITS: usize = 6;

/// The least work in one token, from which the ceilings on speed follow. A sequence's own state,
/// whether keys and values or a recurrent one, is not counted.
#[derive(Clone, Copy)]
pub(super) struct Cost {
    /// Multiply-adds in the layers' matrices, for a prompt token.
    pub(super) macs: usize,
    /// Bytes in the layers and in the head or its screen's first stage, if no zeros are skipped.
    pub(super) bytes: usize,
    pub(super) is_screened: bool,
}

impl Cost {
    pub(super) fn of_file(model: &Path, may_screen: bool) -> Result<Self> {
        let file = Gguf::open(model)?;
        let mut tensors: Vec<_> = file.tensors().iter().map(|it| it.info()).collect();
        // A block for multi-token prediction is in the file, but never runs.
        let unused = file.tensors().iter().filter_map(|it| it.name.split_once("nextn."));
        for (block, _) in unused {
            tensors.retain(|tensor| !tensor.name.starts_with(block));
        }
        let mut keys = file.metadata().iter();
        let used = keys.find(|(key, _)| key.ends_with(".expert_used_count"));
        let used = used.map(|(_, value)| value.to_string().parse()).transpose()?;
        Self::of(&tensors, used.unwrap_or(0), may_screen)
    }

    fn of(tensors: &[TensorInfo], used_experts: usize, may_screen: bool) -> Result<Self> {
        let weights = |tensor: &TensorInfo| tensor.shape.iter().product::<usize>();
        let named = |name| tensors.iter().find(|tensor| tensor.name == name);
        let head =
            named("output.weight").or(named("token_embd.weight")).context("it has no head")?;
        let stored = head.ty.byte_size(&head.shape)?;
        let is_screened = may_screen
            && head.shape.get(1) >= Some(&SCREEN_MIN_ROWS)
            && stored * 8 >= weights(head) * SCREEN_MIN_BITS;
        let bytes = if is_screened { weights(head) * 3 / 8 } else { stored };
        let mut cost = Self { macs: 0, bytes, is_screened };
        for tensor in tensors.iter().filter(|tensor| tensor.name.starts_with("blk.")) {
            let mut tensor = tensor.clone();
            if let [_, _, experts] = &mut tensor.shape[..] {
                *experts = used_experts;
            }
            cost.macs += if tensor.shape.len() > 1 { weights(&tensor) } else { 0 };
            cost.bytes += tensor.ty.byte_size(&tensor.shape)?;
        }
        Ok(cost)
    }
}

#[cfg(test)]
mod tests {
    use super::super::model::Shape;
    use super::*;

    fn in_millions(shape: Shape, may_screen: bool) -> [f64; 2] {
        let cost = Cost::of(&shape.for_us().tensors, 8, may_screen).unwrap();
        [cost.macs, cost.bytes].map(|count| (count as f64 / 1e6).round())
    }

    #[test]
    fn a_token_of_2b4t_costs_2084_million_macs_and_646_megabytes() {
        let cost = Cost::of(&Shape::Bitnet.for_us().tensors, 0, true).unwrap();
        assert_eq!(cost.macs, 30 * 2560 * (2 * 2560 + 2 * 640 + 3 * 6912));
        assert_eq!(in_millions(Shape::Bitnet, true), [2084.0, 646.0]);
        // The head is 657 MB, and its screen's first stage 123.
        assert_eq!(in_millions(Shape::Bitnet, false), [2084.0, 1179.0]);
    }

    #[test]
    fn bonsai_2s_ternary_head_counts_as_it_is_stored() {
        assert_eq!(in_millions(Shape::Bonsai2, true), [1373.0, 506.0]);
    }

    #[test]
    fn only_the_chosen_experts_count() {
        // Twelve layers, each with attention, a router, and 8 experts of 3 × 768 × 2048.
        assert_eq!(in_millions(Shape::Experts, true)[0], 683.0);
    }

    #[test]
    fn the_block_for_multi_token_prediction_costs_nothing() {
        let file = concat!(env!("CARGO_MANIFEST_DIR"), "/../fixtures/hybrid/qwen35.gguf");
        let channels = (2 + 2 + 6) * 16;
        let delta_net = 32 * (channels + 2 * 6 * 16 + 2 * 6) + 4 * channels;
        let attention = 32 * (3 * 4 + 2 * 2) * 64;
        let macs = 6 * delta_net + 2 * attention + 8 * 3 * 32 * 96;
        assert_eq!(Cost::of_file(Path::new(file), true).unwrap().macs, macs);
    }
}
