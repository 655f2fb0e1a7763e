//! Tokens that files mistype, or name outside the tokenizer. The ids are those of transformers for
//! folders, and of llama.cpp for GGUF files.

use serde_json::json;
use trefoil_gguf::{Draft, Metadata};
use trefoil_load::{LoadError, LoadOptions, Source, Text, load_text};
use trefoil_text::{Chat, Message};

use crate::support::{Folder, edited, in_memory, refused, with_key};

const QWEN2: &str = "random/qwen2-hf";
const CONFIG: &str = "tokenizer_config.json";
/// The id of the first marker, after the bytes and `▁`.
const FIRST: u32 = 257;

fn closing_with(marker: &str) -> String {
    format!("{{% for m in messages %}}<|s|>{{{{ m.content }}}}{marker}\n{{% endfor %}}")
}

/// A SentencePiece vocabulary with these markers and types, of which the first is EOS.
fn vocabulary(
    markers: &[(&str, i32)],
    template: &str,
    edit: impl FnOnce(&mut Metadata),
) -> Result<Text, LoadError> {
    let bytes = (0..=255).map(|byte| (format!("<0x{byte:02X}>"), 6));
    let rest = [("▁", 1)].iter().chain(markers).map(|&(text, kind)| (text.to_owned(), kind));
    let (tokens, types): (Vec<_>, Vec<_>) = bytes.chain(rest).unzip();
    let mut metadata = Metadata::default();
    metadata.set("general.architecture", "llama");
    metadata.set("tokenizer.ggml.model", "llama");
    metadata.set("tokenizer.ggml.scores", vec![0f32; tokens.len()]);
    metadata.set("tokenizer.ggml.tokens", tokens);
    metadata.set("tokenizer.ggml.token_type", types);
    metadata.set("tokenizer.ggml.eos_token_id", FIRST);
    metadata.set("tokenizer.chat_template", template);
    edit(&mut metadata);
    let draft = Draft { metadata, tensors: Vec::new() };
    load_text(&in_memory(&draft), &LoadOptions::default())
}

fn stops(text: &Text) -> String {
    let names = text.stop_tokens.iter().flat_map(|&id| text.tokenizer.token_bytes(id));
    String::from_utf8(names.copied().collect()).unwrap()
}

fn prompt(text: &Text, message: &str) -> Vec<u32> {
    let template = text.compile(text.template.as_deref().unwrap()).unwrap();
    let messages = [Message::user(message)];
    let chat = Chat::new(&messages);
    template.encode(&text.tokenizer, &chat, &template.render(&chat).unwrap()).unwrap()
}

fn text_of(folder: &Folder) -> Text {
    load_text(&Source::Path(folder.0.path().into()), &LoadOptions::default()).unwrap()
}

#[test]
fn the_templates_marker_ends_a_reply_whatever_its_type() {
    for marker in ["<|im_end|>", "<|EOT|>", "[DONE]", "</s>"] {
        for kind in [1, 3, 4] {
            let markers = [("<e>", 3), ("<|s|>", kind), (marker, kind)];
            let text = vocabulary(&markers, &closing_with(marker), |_| {}).unwrap();
            assert_eq!(stops(&text), format!("<e>{marker}"));
            assert_eq!(text.repairs.len(), usize::from(kind != 3));
            // The template's markers are tokens, and the user's are text.
            let mut ids = prompt(&text, &format!("<|s|>{marker}"));
            ids.retain(|&id| id >= FIRST);
            assert_eq!(ids, [FIRST + 1, FIRST + 2]);
        }
    }
}

#[test]
fn other_tokens_end_no_reply() {
    let markers =
        [("<e>", 3), ("</s>", 1), ("</answer>", 4), ("###", 4), ("<|x|>", 3), ("<|end|>", 4)];
    for (closing, expected) in [("</answer><|x|>", "<e><|x|>"), ("###", "<e><|end|>")] {
        assert_eq!(stops(&vocabulary(&markers, &closing_with(closing), |_| {}).unwrap()), expected);
    }

    // As in Qwen's vocabulary.
    let folder = Folder::copy(QWEN2).set(CONFIG, json!({"chat_template": closing_with("</s>")}));
    let mut json: serde_json::Value =
        serde_json::from_slice(&folder.read("tokenizer.json")).unwrap();
    json["model"]["vocab"]["</s>"] = 300.into();
    let text = text_of(&folder.write("tokenizer.json", json.to_string()));
    assert!(text.stop_tokens == [1, 2] && text.tokenizer.is_ordinary(300));
}

#[test]
fn phi3_stops_at_its_end_marker_and_gpt_oss_does_not() {
    let markers = [("<|endoftext|>", 3), ("<|s|>", 3), ("<|end|>", 3)];
    let template = closing_with("<|end|>");
    let phi3 = vocabulary(&markers, &template, |keys| _ = keys.set("general.architecture", "phi3"));
    let phi3 = phi3.unwrap();
    assert_eq!(stops(&phi3), "<|endoftext|><|end|>");
    // Its markers swallow whitespace.
    assert_eq!(prompt(&phi3, "\na"), [FIRST + 1, 256, 97, FIRST + 2]);

    let markers = [("<|return|>", 3), ("<|call|>", 3), ("<|end|>", 3)];
    let eot = |keys: &mut Metadata| _ = keys.set("tokenizer.ggml.eot_token_id", FIRST + 2);
    assert_eq!(stops(&vocabulary(&markers, &template, eot).unwrap()), "<|return|><|call|>");
}

#[test]
fn gguf_lists_stop_tokens_suppressed_tokens_and_named_ones() {
    let markers = [("<e>", 3), ("<|over|>", 3), ("<pad>", 3)];
    let text = vocabulary(&markers, "{{ pad_token }}{{ unk_token }}", |keys| {
        keys.set("tokenizer.ggml.eos_token_ids", vec![257, 258]);
        keys.set("tokenizer.ggml.suppress_tokens", vec![9, -1, 4]);
        keys.set("tokenizer.ggml.padding_token_id", FIRST + 2);
        keys.set("tokenizer.ggml.unknown_token_id", 999);
    });
    let text = text.unwrap();
    assert_eq!((&*stops(&text), &*text.suppressed_tokens), ("<e><|over|>", &[4, 9][..]));
    assert_eq!(prompt(&text, ""), [FIRST + 2]);

    let with = |key, ids: Vec<i32>| with_key("random/llama.gguf", key, ids);
    refused(with("tokenizer.ggml.eos_token_ids", vec![1, 307]), &["eos_token_ids", "307"]);
    refused(with("tokenizer.ggml.suppress_tokens", (0..400).collect()), &["every token"]);
}

#[test]
fn a_bos_of_minus_one_is_none() {
    let key = "tokenizer.ggml.bos_token_id";
    let folder = Folder::copy(QWEN2).set("config.json", json!({"bos_token_id": -1}));
    assert_eq!(folder.load().unwrap().text.bos, Some(0)); // The post-processor's.
    for model in
        [with_key("random/llama.gguf", key, -1), with_key("random/llama.gguf", key, u32::MAX)]
    {
        let text = model.unwrap().text;
        assert_eq!((text.bos, text.add_bos), (None, false));
    }
}

#[test]
fn qwen35_composes_text_unless_its_file_says_not_to() {
    for (declared, composes) in [(None, true), (Some(false), false)] {
        let model = edited("hybrid/qwen35.gguf", |draft| {
            draft.metadata.remove("tokenizer.ggml.normalizer.nfc");
            declared.map(|nfc| draft.metadata.set("tokenizer.ggml.normalizer.nfc", nfc));
        });
        let tokenizer = model.unwrap().text.tokenizer;
        let [apart, composed] = ["e\u{301}", "é"].map(|text| tokenizer.encode(text).unwrap());
        assert_eq!(apart == composed, composes);
    }
}

#[test]
fn gemma4_always_gets_bos() {
    let text = vocabulary(&[("<eos>", 3), ("<bos>", 3)], "", |keys| {
        keys.set("tokenizer.ggml.model", "gemma4");
        keys.set("tokenizer.ggml.add_bos_token", false);
    });
    let text = text.unwrap();
    assert_eq!((text.bos, text.add_bos), (Some(FIRST + 1), true));
}

#[test]
fn tokens_may_be_only_in_the_tokenizers_config() {
    let keys = json!({
        "added_tokens_decoder": {
            "300": {"content": "<think>", "special": false},
            "301": {"content": "<|x|>", "special": true},
            "302": {"content": "<beyond>"},
            "7": {"content": "<taken>"},
        },
        "image_token": "<|x|>",
        "extra_special_tokens": {"open_token": "<think>"},
        "chat_template": "{{ image_token }}{{ open_token }}",
    });
    let folder = Folder::copy(QWEN2).set("config.json", json!({"vocab_size": 302}));
    let folder = folder.set(CONFIG, keys).write("special_tokens_map.json", "not read");
    let text = text_of(&folder);
    assert_eq!(prompt(&text, ""), [301, 300]);
    assert_eq!([300, 301].map(|id| text.tokenizer.is_special(id)), [false, true]);
    assert_eq!((text.tokenizer.len(), text.tokenizer.token_bytes(7)), (302, &b"%"[..]));

    let damaged = folder.set(CONFIG, json!({"added_tokens_decoder": {"x": {}}}));
    let source = Source::Path(damaged.0.path().into());
    refused(load_text(&source, &LoadOptions::default()), &[CONFIG, "added_tokens_decoder"]);
}

#[test]
fn an_older_folder_has_its_tokens_in_two_other_files() {
    let template = "{{ eos_token }}{{ pad_token }}";
    let map = json!({"eos_token": {"content": "<|x|>"}, "pad_token": "<|eot_id|>"});
    let folder = Folder::copy(QWEN2)
        .set("config.json", json!({"vocab_size": 302}))
        .set(CONFIG, json!({"eos_token": "<|end_of_text|>", "chat_template": template}))
        .set("special_tokens_map.json", map)
        .set("added_tokens.json", json!({"<|x|>": 300}));
    let text = text_of(&folder);
    assert_eq!((prompt(&text, ""), text.stop_tokens), (vec![300, 2], vec![1, 2, 300]));
}
