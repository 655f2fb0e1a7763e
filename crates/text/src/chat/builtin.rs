//! Templates that ship with the engine.

/// Llama 3's chat format: `--template llama3-chat`.
pub const LLAMA3_TEMPLATE: &str = "<|begin_of_text|>\
    {% for message in messages %}\
        <|start_header_id|>{{ message.role }}<|end_header_id|>{{ '\n\n' }}\
        {{ message.content | trim }}<|eot_id|>\
    {% endfor %}\
    {% if add_generation_prompt %}\
        <|start_header_id|>assistant<|end_header_id|>{{ '\n\n' }}\
    {% endif %}";

/// The format on which BitNet b1.58 2B-4T was trained.
pub const BITNET_TEMPLATE: &str = "<|begin_of_text|>\
    {% for message in messages %}\
        {{ message.role | capitalize }}: {{ message.content | trim }}<|eot_id|>\
    {% endfor %}\
    {% if add_generation_prompt %}{{ 'Assistant: ' }}{% endif %}";

/// Whether this is the template in the published 2B-4T GGUF file, which drops system messages
/// and is not the one that the model knows. [`BITNET_TEMPLATE`] replaces it.
pub fn is_broken_bitnet_template(source: &str) -> bool {
    source.contains("Human: ") && source.contains("BITNETAssistant: ")
}
