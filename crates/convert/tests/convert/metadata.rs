//! The keys of a converted file.

use serde_json::json;
use trefoil_convert::Target;
use trefoil_gguf::Strings;
use trefoil_kernels::Activation;
use trefoil_load::Source;

use crate::support::*;

fn string(converted: &Converted, key: &str) -> String {
    converted.gguf().metadata().require::<&str>(key).unwrap().to_owned()
}

#[test]
fn repairs_are_written_into_the_file() {
    let mut published = draft("tiny/relu2-i2_s.gguf");
    published.metadata.set("tokenizer.chat_template", "Human: {{ x }} BITNETAssistant: ");
    published.metadata.set("general.license", "mit");
    assert_eq!(load(&in_memory(&published)).repairs.len(), 5);
    let converted = convert(&in_memory(&published), Target::Tq2_0);
    assert_eq!(converted.notes.len(), 5);
    assert_eq!(string(&converted, "tokenizer.ggml.pre"), "llama-bpe");
    assert_eq!(string(&converted, "tokenizer.chat_template"), trefoil_text::BITNET_TEMPLATE);
    assert_eq!(string(&converted, "general.license"), "mit");
    // GGUF has no key for the pairing.
    let left: Vec<_> = converted.load().repairs.iter().map(|repair| repair.item).collect();
    assert_eq!(left, ["RoPE pairing"]);
}

#[test]
fn a_squared_relu_model_is_never_labelled_bitnet() {
    let mut mislabelled = draft("tiny/silu-i2_s.gguf");
    mislabelled.metadata.set("bitnet.hidden_activation", "relu2");
    for source in [source("tiny/relu2-hf"), source("tiny/relu2-i2_s.gguf"), in_memory(&mislabelled)]
    {
        let spec = convert(&source, Target::Tq2_0).load().spec;
        assert_eq!(spec.architecture, "bitnet-b1.58");
        assert_eq!(spec.first_parts().1.activation, Activation::SquaredRelu);
    }
    let mut silu = draft("tiny/relu2-i2_s.gguf");
    silu.metadata.set("bitnet-b1.58.hidden_activation", "silu");
    assert_eq!(convert(&in_memory(&silu), Target::Tq2_0).load().spec.architecture, "bitnet");
}

#[test]
fn tiny_gains_are_kept() {
    let name = "blk.0.ffn_sub_norm.weight";
    let gain = 1e-32f32.to_le_bytes();
    let gguf = convert(&patched("tiny/relu2-i2_s.gguf", name, 0, &gain), Target::Tl2).gguf();
    assert_eq!(gguf.tensor(name).unwrap().data[..4], gain);
}

#[test]
fn yarn_keeps_its_own_parameters() {
    let folder = edited_folder("random/yarn-hf", "config.json", |config| {
        config["rope_parameters"]["attention_factor"] = json!(0.7);
        config["rope_parameters"]["beta_fast"] = json!(8);
    });
    let source = Source::Path(folder.path().into());
    let converted = convert(&source, Target::F16);
    let rope = converted.load().spec.ropes.remove(0);
    assert_eq!(rope.frequencies, load(&source).spec.ropes[0].frequencies);
    assert!((rope.magnitude - 0.7).abs() < 1e-6);
    assert!(converted.notes[0].contains("beta_fast"));
}

#[test]
fn sampling_and_stop_tokens_are_kept() {
    let folder = edited_folder("random/qwen2-hf", "generation_config.json", |config| {
        *config = json!({ "eos_token_id": [1, 40, 41], "temperature": 0.7, "top_k": 20, "suppress_tokens": [7] });
    });
    let converted = convert(&Source::Path(folder.path().into()), Target::F16);
    let model = converted.load();
    assert_eq!((model.sampling.temperature, model.sampling.top_k), (Some(0.7), Some(20)));
    assert_eq!(model.text.stop_tokens, [1, 2, 40, 41]);
    assert_eq!(model.text.suppressed_tokens, [7]);
}

#[test]
fn what_only_the_tokenizers_config_says_is_kept() {
    let folder = edited_folder("random/qwen2-hf", "tokenizer_config.json", |config| {
        *config = json!({
            "added_tokens_decoder": {
                "2": {"content": "<|eot_id|>", "special": true, "lstrip": true, "rstrip": true},
                "295": {"content": "Ġp"},
            },
            "pad_token": "<|eot_id|>", "image_token": "<img>",
            "chat_template": "a {{ pad_token }}\n{{ image_token }}",
        });
    });
    let source = Source::Path(folder.path().into());
    let text = convert(&source, Target::F16).load().text;
    let template = text.compile(text.template.as_deref().unwrap()).unwrap();
    let chat = trefoil_text::Chat::new(&[]);
    let rendered = template.render(&chat).unwrap();
    assert_eq!(rendered, "a <|eot_id|>\n<img>");
    let encode = |text| template.encode(&load(&source).text.tokenizer, &chat, text).unwrap();
    let ids = template.encode(&text.tokenizer, &chat, &rendered).unwrap();
    assert_eq!(ids, encode("a<|eot_id|><img>"));
    assert_eq!(text.tokenizer.encode("Ġp").unwrap(), [295]);
}

#[test]
fn a_padded_embedding_gets_a_token_for_every_row() {
    let short = std::fs::read(fixture("random/qwen2-hf/tokenizer.json")).unwrap();
    let folder = edited_folder("tiny/silu-hf", "tokenizer.json", |tokenizer| {
        *tokenizer = serde_json::from_slice(&short).unwrap();
    });
    let converted = convert(&Source::Path(folder.path().into()), Target::I2s);
    let gguf = converted.gguf();
    let tokens: Strings = gguf.metadata().require("tokenizer.ggml.tokens").unwrap();
    assert_eq!((tokens.len(), tokens.last()), (2048, Some("[PAD2047]")));
    assert_eq!(converted.load().text.tokenizer.len(), 2048);
}

/// The text-only Gemma 3 models have such a token, for images.
#[test]
fn only_an_unneeded_control_token_may_lie_past_the_embedding() {
    let with_token = |content: &str, special: bool| {
        let folder = edited_folder("tiny/silu-hf", "tokenizer.json", |tokenizer| {
            let token = json!({"id": 2048, "content": content, "special": special});
            tokenizer["added_tokens"].as_array_mut().unwrap().push(token);
        });
        try_convert(&Source::Path(folder.path().into()), Target::I2s)
    };
    assert_eq!(with_token("<image_soft_token>", true).unwrap().load().text.tokenizer.len(), 2048);
    for (content, special) in [("<image_soft_token>", false), ("<end_of_turn>", true)] {
        let error = with_token(content, special).err().unwrap().to_string();
        assert!(error.contains("2049 tokens, but the embedding has only 2048"), "{error}");
    }
}
