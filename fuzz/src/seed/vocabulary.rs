//! The smallest vocabularies that can spell the targets' prompts.

use fastrand::Rng;
use serde_json::{Map, Value, json};
use trefoil_gguf::Metadata;

use crate::{one_in, pick};

const PRE_TOKENIZERS: [&str; 6] = ["llama-bpe", "gpt-2", "olmo", "smollm", "qwen2", "falcon3"];
const LETTERS: &str = "aehrstuy12";
/// The control tokens, which come first: BOS, EOS and the end of a turn.
const CONTROLS: usize = 3;

pub(super) struct Vocabulary {
    sentencepiece: bool,
    pub(super) tokens: Vec<String>,
    merges: Vec<String>,
}

impl Vocabulary {
    /// Mostly SentencePiece, which compiles no regular expression and so loads far sooner.
    pub(super) fn random(rng: &mut Rng) -> Self {
        Self::new(!one_in(rng, 6), one_in(rng, 4))
    }

    pub(super) fn new(sentencepiece: bool, every_byte: bool) -> Self {
        let (controls, space) = match sentencepiece {
            true => (["<s>", "</s>", "<|im_end|>"], "▁"),
            false => (["<|begin_of_text|>", "<|end_of_text|>", "<|eot_id|>"], "Ġ"),
        };
        let mut tokens: Vec<_> = controls.map(str::to_owned).into();
        if sentencepiece || !every_byte {
            tokens.extend(LETTERS.chars().chain(space.chars()).map(String::from));
        } else {
            let visible = ('!'..='~').chain('¡'..='¬').chain('®'..='\u{143}');
            tokens.extend(visible.map(String::from));
        }
        if sentencepiece && every_byte {
            tokens.extend((0..=u8::MAX).map(|byte| format!("<0x{byte:02X}>")));
        }
        let merges = vec!["h e".to_owned(), format!("{space} t"), format!("{space}t he")];
        tokens.extend(merges.iter().map(|merge| merge.replace(' ', "")));
        Self { sentencepiece, tokens, merges }
    }

    pub(super) fn describe(&self, rng: &mut Rng, metadata: &mut Metadata) {
        let ids = 0..self.tokens.len();
        let types = ids.clone().map(|id| if id < CONTROLS { 3 } else { 1 });
        metadata.set("tokenizer.ggml.tokens", self.tokens.clone());
        metadata.set("tokenizer.ggml.token_type", types.collect::<Vec<i32>>());
        metadata.set("tokenizer.ggml.bos_token_id", 0u32);
        metadata.set("tokenizer.ggml.eos_token_id", 1u32);
        if self.sentencepiece {
            metadata.set("tokenizer.ggml.model", "llama");
            metadata.set("tokenizer.ggml.scores", ids.map(|id| -(id as f32)).collect::<Vec<_>>());
        } else {
            metadata.set("tokenizer.ggml.model", "gpt2");
            metadata.set("tokenizer.ggml.pre", pick(rng, &PRE_TOKENIZERS));
            metadata.set("tokenizer.ggml.merges", self.merges.clone());
        }
    }

    /// As a `tokenizer.json`.
    pub(super) fn json(&self, rng: &mut Rng) -> Value {
        let ids: Map<_, _> = self.tokens.iter().cloned().zip((0..).map(Value::from)).collect();
        let added = (0..CONTROLS).map(|id| {
            json!({"id": id, "content": self.tokens[id], "special": id < 2 || rng.bool(),
                "lstrip": one_in(rng, 8), "rstrip": one_in(rng, 8),
                "single_word": one_in(rng, 8), "normalized": one_in(rng, 4)})
        });
        let added: Vec<_> = added.collect();
        let (normalizer, pre_tokenizer) = match (self.sentencepiece, rng.bool()) {
            (true, true) => {
                let replace =
                    json!({"type": "Replace", "pattern": {"String": " "}, "content": "▁"});
                // Llama 2 puts a space first, and Gemma does not.
                let steps = [json!({"type": "Prepend", "prepend": "▁"}), replace];
                let steps = &steps[rng.usize(..2)..];
                (json!({"normalizers": steps}), Value::Null)
            }
            (true, false) => {
                let stage = json!({"type": "Metaspace", "replacement": "▁",
                    "prepend_scheme": "first", "split": rng.bool()});
                (Value::Null, stage)
            }
            (false, nfc) => {
                let stages = json!([
                    {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": " ?[a-z]+(?!1)"}},
                    {"type": "ByteLevel", "add_prefix_space": false, "use_regex": false},
                ]);
                (json!(nfc.then(|| json!({"type": "NFC"}))), json!({"pretokenizers": stages}))
            }
        };
        json!({
            "added_tokens": added,
            "normalizer": normalizer,
            "pre_tokenizer": pre_tokenizer,
            "post_processor": {
                "single": [{"SpecialToken": {"id": "bos"}}],
                "special_tokens": {"bos": {"ids": [0]}},
            },
            "model": {
                "type": "BPE",
                "vocab": ids,
                "merges": self.merges,
                "byte_fallback": self.sentencepiece,
                "ignore_merges": one_in(rng, 4),
            },
        })
    }
}
