//! What makes a model an embedder or a reranker.

use serde_json::{Value, json};
use trefoil_load::Repair;
use trefoil_model::Pooling;

use crate::support::*;

const BERT: &str = "retrieval/bert-hf";
const POOLING: &str = "1_Pooling/config.json";

fn repaired<'a>(repairs: &'a [Repair], item: &str) -> (&'a str, &'a str) {
    let repair = repairs.iter().find(|repair| repair.item == item).expect(item);
    (&repair.found, &repair.used)
}

#[test]
fn a_folders_pooling_is_read_in_both_forms() {
    let with = |keys: Value| Folder::copy(BERT).write(POOLING, keys.to_string()).load();
    for (keys, pooling) in [
        (
            json!({ "pooling_mode_cls_token": true, "pooling_mode_mean_tokens": false }),
            Pooling::First,
        ),
        (json!({ "pooling_mode": "lasttoken", "embedding_dimension": 32 }), Pooling::Last),
    ] {
        assert_eq!(with(keys).unwrap().spec.pooling, Some(pooling));
    }
    refused(with(json!({ "pooling_mode_max_tokens": true })), &["1_Pooling", "max_tokens", "mean"]);
    let both = json!({ "pooling_mode_cls_token": true, "pooling_mode_mean_tokens": true });
    refused(with(both), &["cls_token and mean_tokens"]);
}

#[test]
fn a_pooling_is_never_guessed() {
    refused(Folder::copy(BERT).remove("modules.json").load(), &["how to pool", "modules.json"]);
    refused(Folder::copy(BERT).remove(POOLING).load(), &["1_Pooling"]);
    refused(with_key("retrieval/bert.gguf", "bert.pooling_type", 0u32), &["pooling_type"]);
    refused(load_path(fixture("retrieval/bert-reranker.gguf")), &["pooler", "trefoil convert"]);
}

#[test]
fn a_module_that_would_change_the_vector_is_not_passed_over() {
    for (class, path) in
        [("LayerNorm", "2_LayerNorm"), ("Dense", "2_Dense"), ("Pooling", "../1_Pooling")]
    {
        let modules =
            json!([{ "type": format!("sentence_transformers.models.{class}"), "path": path }]);
        refused(
            Folder::copy(BERT).write("modules.json", modules.to_string()).load(),
            &["modules.json", class],
        );
    }
    let tanh = json!({ "activation_function": "torch.nn.modules.activation.Tanh" });
    let folder = Folder::copy("retrieval/gemma-embedding-hf").set("2_Dense/config.json", tanh);
    refused(folder.load(), &["2_Dense", "Tanh"]);
}

#[test]
fn a_language_model_with_broken_modules_still_opens() {
    let model =
        Folder::copy("retrieval/qwen3-reranker-hf").write("modules.json", "{").load().unwrap();
    assert!(model.spec.generates && model.spec.pooling.is_none());
    assert_eq!(repaired(&model.repairs, "modules").1, "none of them");
}

#[test]
fn bitnet_embedding_pools_its_last_token_whatever_its_file_says() {
    let model = with_key("retrieval/bitnet-qwen3.gguf", "qwen3.pooling_type", 1u32).unwrap();
    assert_eq!(model.spec.pooling, Some(Pooling::Last));
    assert_eq!(repaired(&model.repairs, "pooling").0, "mean");
}

#[test]
fn qwen3_embedding_ends_a_text_as_in_training() {
    let name = "retrieval/qwen3-embedding.gguf";
    let model = with_key(name, "tokenizer.ggml.add_eos_token", false).unwrap();
    assert_eq!(model.text.closing, model.text.tokenizer.token_id("<|endoftext|>"));
    assert_eq!(repaired(&model.repairs, "last token"), ("nothing", "<|endoftext|>"));
}

#[test]
fn embedding_gemma_without_its_projections_says_so() {
    let drop_dense =
        |draft: &mut trefoil_gguf::Draft| draft.tensors.retain(|it| !it.name.starts_with("dense"));
    let model = edited("retrieval/gemma-embedding.gguf", drop_dense).unwrap();
    assert_eq!(repaired(&model.repairs, "projections after pooling").1, Repair::LACK);
}

#[test]
fn qwen3_embedding_without_a_pooling_is_known_by_its_name() {
    for (name, pooling) in [("Qwen3 Embedding 0.6B", Some(Pooling::Last)), ("Qwen3 0.6B", None)] {
        let model = edited("retrieval/qwen3-embedding.gguf", |draft| {
            draft.metadata.remove("qwen3.pooling_type");
            draft.metadata.set("general.name", name);
        });
        assert_eq!(model.unwrap().spec.pooling, pooling);
    }
}

#[test]
fn nomics_dynamic_rope_changes_nothing_within_the_context() {
    let name = "retrieval/nomic-bert-hf";
    let rope = json!({ "rope_type": "dynamic", "factor": 2.0, "rope_theta": 1000.0 });
    let spec = with_config(name, json!({ "rope_parameters": rope })).unwrap().spec;
    assert_eq!((spec.ropes, spec.context), (load_fixture(name).spec.ropes, 2048));
}

#[test]
fn bitnet_embeddings_float_masters_are_refused_in_gguf() {
    let with_query = |values: [f32; 4]| {
        edited("retrieval/bitnet-qwen3.gguf", |draft| {
            let query = draft.tensor_mut("blk.0.attn_q.weight").unwrap();
            let values = values.repeat(query.shape.iter().product::<usize>() / 4);
            *query =
                trefoil_gguf::Tensor { shape: query.shape.clone(), ..vector(&query.name, &values) };
        })
    };
    refused(with_query([0.5, -0.25, 0.0, 0.5]), &["attn_q", "float masters", "I2_S"]);
    with_query([0.5, -0.5, 0.0, 0.5]).unwrap();
}

#[test]
fn bitnet_embedding_merges_runs_of_spaces_first() {
    const TYPES: &str = "tokenizer.ggml.token_type";
    const TOKENS: &str = "tokenizer.ggml.tokens";
    let model = edited("retrieval/bitnet-gemma3.gguf", |draft| {
        let tokens = draft.metadata.require::<trefoil_gguf::Strings>(TOKENS).unwrap();
        let mut tokens: Vec<_> = tokens.map(str::to_owned).collect();
        let mut types = draft.metadata.require::<Vec<i32>>(TYPES).unwrap();
        for (id, run) in [(338, "▁▁"), (339, "▁▁▁")] {
            (tokens[id], types[id]) = (run.into(), 4);
        }
        draft.metadata.set(TOKENS, tokens);
        draft.metadata.set(TYPES, types);
    });
    let tokenizer = model.unwrap().text.tokenizer;
    let letter = tokenizer.token_id("t").unwrap();
    assert_eq!(tokenizer.encode("t  t   t").unwrap(), [letter, 338, letter, 339, letter]);
}

#[test]
fn only_a_folders_own_name_makes_it_a_reranker() {
    for (path, ranks) in [
        ("Qwen3-Reranker-0.6B", true),
        ("models--Qwen--Qwen3-Reranker-0.6B/snapshots/abc", true),
        ("qwen3-reranker-trials/chat", false),
    ] {
        let (folder, root) = (Folder::copy("retrieval/qwen3-reranker-hf"), Folder::empty());
        let (folder, path) = (folder.remove("modules.json"), root.0.path().join(path));
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::rename(folder.0.path(), &path).unwrap();
        match ranks {
            // The fixture's vocabulary ends before Qwen's "yes".
            true => refused(load_path(path), &["answers with token 9693"]),
            false => assert_eq!(load_path(path).unwrap().spec.pooling, None),
        }
    }
}
