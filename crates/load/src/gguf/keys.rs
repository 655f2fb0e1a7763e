//! The keys of a GGUF file: those of the file as a whole, and the way to its family's own.

use serde_json::Value as Json;
use trefoil_gguf::{Metadata, Value};
use trefoil_model::{Description, Hadamard, Keys, MAX_LAYERS, Size, family_of_gguf};

use crate::assemble::stored::Stored;
use crate::error::Problem;
use crate::repairs::Claims;
use crate::sampling::SamplingDefaults;
use crate::text::keys::TOKENS;

/// In a summary, a longer array is only described.
const MAX_LISTED_ITEMS: usize = 16;
/// The longest list of a rotation: its signs. The largest Bonsai 2 has 28,672.
const MAX_ROTATION_ITEMS: usize = 1 << 17;

/// The starts of keys that leave the logits alone: descriptions, and the notes of quantizers,
/// trainers and publishers. Any other unknown key may change them.
const HARMLESS_PREFIXES: [&str; 8] = [
    "general.",
    "tokenizer.",
    "quantize.",
    "imatrix.",
    "training.",
    "mradermacher.",
    "unsloth.",
    "trefoil.tl.",
];

/// Picks the family and reads its spec. Takes any tensors of RoPE's out of `tensors`.
pub(super) fn read(
    metadata: &Metadata,
    claims: &Claims,
    tensors: &mut Vec<Stored>,
) -> Result<(Description, SamplingDefaults), Problem> {
    let mut keys = Keys::new(metadata.iter().map(|(key, value)| {
        let most_items = match key {
            _ if is_harmless(key) => MAX_LISTED_ITEMS,
            _ if key.starts_with(Hadamard::PREFIX) => MAX_ROTATION_ITEMS,
            // A family may read a list with an item for each layer.
            _ => MAX_LAYERS,
        };
        (key.to_owned(), json(value, most_items))
    }));
    let kind = keys.string("general.type")?;
    if kind.as_deref() == Some("adapter") || keys.take("adapter.type").is_some() {
        return Err(Problem::Adapter);
    }
    if tensors.is_empty() && keys.take(TOKENS).is_some() {
        return Err(Problem::VocabularyOnly);
    }
    let (family, name) = family_of_gguf(&keys.require("general.architecture", Keys::string)?)?;
    let sampling = &mut keys.section("general.sampling.");
    let sampling = SamplingDefaults::read(sampling, "temp", "penalty_repeat")?;
    let mut own = keys.section(&format!("{name}."));
    let rotation = family.may_be_rotated.then(|| keys.section(Hadamard::PREFIX));
    keys.finish(|key, _| is_harmless(key))?;

    if let Some(activation) = claims.missing_activation {
        own.default_to("hidden_activation", activation);
    }
    let mut model = family.read_gguf(name, own, |name, len| take_vector(tensors, name, len))?;
    if let Some(rotation) = rotation.filter(|keys| keys.iter().next().is_some()) {
        model.read_rotation(rotation, &tensors.iter().map(|it| it.name.as_str()).collect())?;
    }
    Ok((model, sampling))
}

fn is_harmless(key: &str) -> bool {
    HARMLESS_PREFIXES.iter().any(|prefix| key.starts_with(prefix))
}

fn take_vector(
    tensors: &mut Vec<Stored>,
    name: &str,
    len: &Size,
) -> Result<Option<Vec<f32>>, Problem> {
    let index = tensors.iter().position(|tensor| tensor.name == name);
    index.map(|index| tensors.remove(index).vector(len)).transpose()
}

/// Every key, with long arrays only described.
pub(super) fn summary(metadata: &Metadata) -> Vec<(String, Json)> {
    metadata.iter().map(|(key, value)| (key.to_owned(), json(value, MAX_LISTED_ITEMS))).collect()
}

fn json(value: &Value, most_items: usize) -> Json {
    match value {
        Value::Bool(flag) => (*flag).into(),
        Value::String(text) => text.as_str().into(),
        Value::Array(array) if array.len() <= most_items => {
            array.iter().map(|item| json(&item, MAX_LISTED_ITEMS)).collect()
        }
        // Going through decimal turns an f32 back into the number that its writer had, 1e-5 and
        // not 9.99999974e-6. NaN and long arrays stay text.
        _ => {
            let text = value.to_string();
            text.parse().map_or(Json::String(text), Json::Number)
        }
    }
}
