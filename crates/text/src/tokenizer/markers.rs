//! The control tokens whose meaning is known from their names.

use super::controls::Controls;

/// The markers with which model families end a turn or a text.
pub const END_OF_TURN: [&str; 15] = [
    "<|eot_id|>",
    "<|eom_id|>",
    "<|end_of_text|>",
    "<|im_end|>",
    "<|end|>",
    "<|return|>",
    "<|call|>",
    "<|endoftext|>",
    "<end_of_turn>",
    "<turn|>",
    "<|tool_response>",
    "<eos>",
    "<EOT>",
    "<｜end▁of▁sentence｜>",
    "</s>",
];

/// Markers that give a reply its parts, and so appear in its text.
const STRUCTURE: [&str; 9] = [
    "<think>",
    "</think>",
    "[THINK]",
    "[/THINK]",
    "<|channel>",
    "<channel|>",
    "<|tool_call>",
    "<tool_call|>",
    "<|\"|>",
];

/// The same for Harmony, the format of gpt-oss. A reply is several messages, each up to `<|end|>`.
const HARMONY: [&str; 5] = ["<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>"];

/// Gemma 4's control tokens that llama.cpp's converter types as text, so that it prints them.
pub(super) const GEMMA4_PRINTED: [&str; 7] = [
    "<|channel>",
    "<channel|>",
    "<|tool_call>",
    "<tool_call|>",
    "<|tool_response>",
    "<tool_response|>",
    "<|\"|>",
];

/// The ids of the control tokens that appear in a reply's text.
pub(super) fn structure_ids(controls: &Controls) -> Vec<u32> {
    let is_harmony = ["<|return|>", "<|call|>"].iter().all(|name| controls.id(name).is_some());
    let names = STRUCTURE.iter().chain(HARMONY.iter().filter(|_| is_harmony));
    names.filter_map(|name| controls.id(name)).collect()
}
