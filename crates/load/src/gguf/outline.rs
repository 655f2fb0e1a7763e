//! Judging a GGUF model by its headers alone.

use std::path::Path;

use bytes::Bytes;
use trefoil_gguf::{Outline, TensorInfo, TensorType};

use super::keys;
use crate::assemble::encoding::Encoding;
use crate::assemble::stored::Stored;
use crate::error::{At, LoadError};
use crate::options::LoadOptions;
use crate::pooling;
use crate::repairs::Claims;

/// Far more values than a head has pairs.
const MAX_STAND_IN_VALUES: usize = 1 << 16;

/// Refuses a model whose keys [`load`](crate::load) would refuse, for the same reason. The
/// tokenizer is not judged, since [`LoadOptions`] can replace it.
pub fn check_outline(outline: &Outline, name: &Path) -> Result<(), LoadError> {
    let mut claims = Claims::read(&outline.metadata, &LoadOptions::default()).at(name)?;
    claims.repair();
    let ones = Bytes::from(1f32.to_le_bytes().repeat(MAX_STAND_IN_VALUES));
    let mut tensors = outline.tensors.iter().filter_map(|tensor| stand_in(tensor, &ones)).collect();
    let (mut model, _) = keys::read(&outline.metadata, &claims, &mut tensors).at(name)?;
    pooling::settle(&mut model, &tensors).at(name).map(drop)
}

/// Reading the keys takes the tensors' names, and the values of RoPE's divisors. Ones stand in for
/// every vector, as they divide nothing. A matrix gets no bytes.
fn stand_in(tensor: &TensorInfo, ones: &Bytes) -> Option<Stored> {
    let (ty, data) = match tensor.shape[..] {
        [len] if len <= MAX_STAND_IN_VALUES => {
            (TensorType::F32, ones.slice(..len * size_of::<f32>()))
        }
        [_] => return None,
        _ => (tensor.ty, Bytes::new()),
    };
    let shape = tensor.shape.iter().rev().copied().collect();
    Some(Stored { name: tensor.name.clone(), encoding: Encoding::Typed(ty), shape, data })
}
