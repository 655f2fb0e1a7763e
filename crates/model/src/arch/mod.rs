//! The families. Each is one file here, and an entry in [`FAMILIES`].

mod bert;
mod bitnet;
mod gemma;
mod gemma4;
mod gemma_embedding;
mod gpt_oss;
mod granite;
mod lfm2;
mod llama;
mod maple;
mod minicpm;
mod mistral;
mod mistral3;
mod nomic_bert;
mod phi3;
mod qwen;
mod qwen35;
mod qwen_moe;
mod smollm3;

use crate::error::SpecError;
use crate::family::Family;
use crate::keys::Keys;

const FAMILIES: &[&Family] = &[
    &bert::BERT,
    &bitnet::BITNET,
    &gemma::GEMMA3,
    &gemma4::GEMMA4,
    &gemma4::GEMMA4_UNIFIED,
    &gemma_embedding::GEMMA_EMBEDDING,
    &gpt_oss::GPT_OSS,
    &granite::GRANITE,
    &lfm2::LFM2,
    &lfm2::LFM2_MOE,
    &llama::LLAMA,
    &maple::MAPLE,
    &minicpm::MINICPM,
    &mistral::MISTRAL,
    &mistral3::MISTRAL3,
    &nomic_bert::NOMIC_BERT,
    &phi3::PHI3,
    &qwen::QWEN2,
    &qwen::QWEN3,
    &qwen35::QWEN35,
    &qwen_moe::QWEN3_MOE,
    &qwen_moe::QWEN35_MOE,
    &smollm3::SMOLLM3,
];

/// The family that a GGUF file's `general.architecture` names, with that name.
pub fn family_of_gguf(architecture: &str) -> Result<(&'static Family, &'static str), SpecError> {
    find("the architecture", architecture, |family| family.gguf_names.to_vec())
}

/// The family that a `config.json` describes.
pub fn family_of_config(keys: &Keys) -> Result<&'static Family, SpecError> {
    let model_type = keys.peek("model_type").ok_or_else(|| keys.missing("model_type"))?;
    let name = model_type.as_str();
    let name = name.ok_or_else(|| keys.unusable("model_type", model_type, "a string"))?;
    let (family, _) = find("model_type", name, |family| {
        let wrapper = family.wrapper.as_ref().map(|wrapper| wrapper.model_type);
        family.model_types.iter().copied().chain(wrapper).collect()
    })?;
    Ok(match family {
        _ if bitnet::is_one_bit_llm(keys) => &bitnet::BITNET,
        _ if gemma_embedding::is_described_by(keys) => &gemma_embedding::GEMMA_EMBEDDING,
        _ => family,
    })
}

fn find(
    what: &str,
    name: &str,
    names: fn(&Family) -> Vec<&'static str>,
) -> Result<(&'static Family, &'static str), SpecError> {
    let known: Vec<_> = (FAMILIES.iter())
        .flat_map(|&family| names(family).into_iter().map(move |name| (family, name)))
        .collect();
    known.iter().copied().find(|&(_, known)| known == name).ok_or_else(|| {
        let supported: Vec<_> = known.iter().map(|&(_, name)| name).collect();
        SpecError::unsupported(what, name, &supported.join(", "))
    })
}
