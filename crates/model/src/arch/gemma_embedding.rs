//! EmbeddingGemma: Gemma 3 without the causal mask. Its files state a window's whole span, of which
//! half lies on each side of a token.

use super::bert::as_encoder;
use super::gemma::GEMMA3;
use crate::family::Family;
use crate::keys::Keys;
use crate::spec::ModelSpec;

const BIDIRECTIONAL: &str = "use_bidirectional_attention";

pub(super) const GEMMA_EMBEDDING: Family = Family {
    architecture: "gemma-embedding",
    gguf_names: &["gemma-embedding"],
    model_types: &[],
    from_gguf: |gguf| (GEMMA3.from_gguf)(gguf).map(without_mask),
    to_gguf: |spec, gguf| {
        (GEMMA3.to_gguf)(spec, gguf);
        if let Some(window) = spec.attentions().find_map(|attention| attention.window) {
            gguf.set_size("attention.sliding_window", (2 * (window - 1)).max(1));
        }
    },
    from_config: |config| {
        config.keys.take(BIDIRECTIONAL);
        (GEMMA3.from_config)(config).map(without_mask)
    },
    wrapper: None,
    ..GEMMA3
};

/// Its folders call themselves Gemma 3, and only this key sets them apart.
pub(super) fn is_described_by(keys: &Keys) -> bool {
    keys.peek("model_type").is_some_and(|name| name == "gemma3_text")
        && keys.peek(BIDIRECTIONAL).is_some_and(|flag| flag == true)
}

fn without_mask(mut spec: ModelSpec) -> ModelSpec {
    for attention in spec.attentions_mut() {
        attention.window = attention.window.map(|span| span / 2 + 1);
    }
    as_encoder(spec)
}
