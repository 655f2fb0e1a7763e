//! The repairs of the published 2B-4T file, on the tiny model, which has the same gaps.

use trefoil_gguf::{Draft, Metadata, Strings, Tensor, TensorType};
use trefoil_kernels::{Activation, RopePairing};
use trefoil_load::{Checkpoint, LoadOptions, Repair};
use trefoil_text::BITNET_TEMPLATE;

use crate::support::{draft, edited, fixture, in_memory, load_fixture};

const TINY: &str = "tiny/relu2-i2_s.gguf";
const ALL: [&str; 5] =
    ["pre-tokenizer", "stop tokens", "chat template", "activation", "RoPE pairing"];
/// The form of the published file's template.
const PUBLISHED_TEMPLATE: &str = "{% for message in messages %}{% if message.role == 'user' %}\
    {{ 'Human: ' + message.content + '\\n\\nBITNETAssistant: ' + eos_token }}{% endif %}{% endfor %}";

fn items(model: &Checkpoint) -> Vec<&str> {
    model.repairs.iter().map(|repair| repair.item).collect()
}

fn rename(draft: &mut Draft, architecture: &str) {
    let mut renamed = Metadata::default();
    for (key, value) in draft.metadata.iter() {
        renamed.set(key.replace("bitnet-b1.58", architecture), value.clone());
    }
    renamed.set("general.architecture", architecture);
    draft.metadata = renamed;
}

#[test]
fn both_published_revisions_get_all_five() {
    for (architecture, own_head) in [("bitnet-b1.58", false), ("bitnet-25", true)] {
        let model = edited(TINY, |draft| {
            rename(draft, architecture);
            draft.metadata.set("tokenizer.chat_template", PUBLISHED_TEMPLATE);
            if own_head {
                let copy = draft.tensor_mut("token_embd.weight").unwrap().clone();
                draft.tensors.push(Tensor { name: "output.weight".into(), ..copy });
            }
        });
        let model = model.unwrap();
        assert_eq!(items(&model), ALL);
        assert_eq!(
            model.repairs[3].to_string(),
            "activation: the file says nothing; using squared ReLU"
        );
        let Checkpoint { spec, text, weights, .. } = model;
        assert_eq!(spec.architecture, architecture);
        assert_eq!(spec.first_parts().1.activation, Activation::SquaredRelu);
        assert_eq!(spec.ropes[0].pairing, RopePairing::HalfSplit);
        assert_eq!(text.template.as_deref(), Some(BITNET_TEMPLATE));
        assert_eq!(text.stop_tokens, [1, 2]);
        assert_eq!(weights.head().data().as_ptr() != weights.embedding.data().as_ptr(), own_head);

        let read = |name| std::fs::read_to_string(fixture(name)).unwrap();
        let ids: Vec<u32> =
            read("tiny/tokens.txt").split_whitespace().map(|id| id.parse().unwrap()).collect();
        assert_eq!(text.tokenizer.encode(&read("tiny/heldout.txt")).unwrap()[..95], ids[1..]);
    }
}

#[test]
fn what_a_file_says_well_is_kept() {
    let model = edited(TINY, |draft| {
        draft.metadata.set("tokenizer.ggml.pre", "gpt-2");
        draft.metadata.set("tokenizer.ggml.eot_token_id", 2u32);
        draft.metadata.set("tokenizer.chat_template", "Human: {{ messages }}");
        draft.metadata.set("bitnet-b1.58.hidden_activation", "silu");
    });
    let model = model.unwrap();
    assert_eq!(items(&model), ["RoPE pairing"]);
    assert_eq!(model.spec.first_parts().1.activation, Activation::Silu);
    assert_eq!(model.text.template.as_deref(), Some("Human: {{ messages }}"));
    assert_eq!(items(&load_fixture("tiny/silu-i2_s.gguf")), ["stop tokens"]);
}

#[test]
fn the_1bitllm_vocabulary_means_silu() {
    for (count, activation) in [(32_002, Activation::Silu), (32_000, Activation::SquaredRelu)] {
        let model = edited(TINY, |draft| {
            let tokens: Vec<_> = (0..count).map(|id| format!("t{id}")).collect();
            draft.metadata.set("tokenizer.ggml.model", "llama");
            draft.metadata.set("tokenizer.ggml.tokens", tokens);
            draft.metadata.set("tokenizer.ggml.scores", vec![0f32; count]);
            draft.metadata.remove("tokenizer.ggml.token_type");
            draft.metadata.remove("bitnet-b1.58.vocab_size");
            let zeros = vec![0; count * 256 / 128 * 18];
            *draft.tensor_mut("token_embd.weight").unwrap() =
                Tensor::new("token_embd.weight", TensorType::Q1_0, [256, count], zeros);
        });
        assert_eq!(model.unwrap().spec.first_parts().1.activation, activation);
    }
}

#[test]
fn only_llama3s_vocabulary_gets_its_pre_tokenizer_and_others_get_a_note() {
    for (pre, found) in [(None, "nothing"), (Some("default"), "default")] {
        let mut draft = draft(TINY);
        pre.map(|name| draft.metadata.set("tokenizer.ggml.pre", name));
        let load = |draft: &Draft| trefoil_load::load(&in_memory(draft), &LoadOptions::default());
        let repair = load(&draft).unwrap().repairs.remove(0);
        assert_eq!((&*repair.found, &*repair.used), (found, "llama-bpe"));

        let tokens = draft.metadata.require::<Strings>("tokenizer.ggml.tokens").unwrap();
        let tokens: Vec<_> = tokens.map(|token| token.replace("eot_id", "im_end")).collect();
        draft.metadata.set("tokenizer.ggml.tokens", tokens);
        let repair = load(&draft).unwrap().repairs.pop().unwrap();
        assert_eq!(
            (repair.item, &*repair.found, &*repair.used),
            ("pre-tokenizer", found, Repair::GUESS)
        );
    }
}
