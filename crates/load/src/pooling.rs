//! What makes a model an embedder or a reranker, where its keys are silent or wrong.

use trefoil_model::{Description, ModelSpec, Pooled, Pooling, Presence, SpecError};

use crate::assemble::stored::Stored;
use crate::error::Problem;
use crate::repairs::Repair;
use crate::text::Text;

/// How a tensor's name ends that only BitNet-embedding's GGUF files have.
pub(crate) const INPUT_NORM: &str = ".attn_q_norm_in.weight";
const QWEN3: &str = "qwen3";
const END_OF_TEXT: &str = "<|endoftext|>";

/// The prompt that Qwen3-Reranker was trained on, around the query and the document.
const QWEN3_RERANK_PROMPT: [&str; 3] = [
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and \
     the Instruct provided. Note that the answer can only be \"yes\" or \"no\".<|im_end|>\n\
     <|im_start|>user\n<Instruct>: Given a web search query, retrieve relevant passages that \
     answer the query\n<Query>: ",
    "\n<Document>: ",
    "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n",
];

/// Completes what the keys say with what the tensors' names do.
pub(crate) fn settle(model: &mut Description, tensors: &[Stored]) -> Result<Vec<Repair>, Problem> {
    let Description { family, spec, optional, .. } = model;
    let has = |ending: &str| tensors.iter().any(|tensor| tensor.name.ends_with(ending));
    let has_pooled = |part: Pooled| {
        let names = part.names();
        [names.gguf, names.safetensors[0]].iter().any(|name| has(&format!("{name}.weight")))
    };
    let mut repairs = Vec::new();
    // BitNet-embedding's converter writes "mean" where it finds no pooling.
    if family.may_pool && (has(INPUT_NORM) || has(".q_proj.norm.weight")) {
        optional.has_input_norms = true;
        spec.generates = false;
        if let found @ (None | Some(Pooling::Mean | Pooling::First | Pooling::Rank)) =
            spec.pooling.replace(Pooling::Last)
        {
            let found = found.map_or("nothing", Pooling::name).into();
            repairs.push(Repair { item: "pooling", found, used: "last, as in training".into() });
        }
    }
    if spec.architecture == "gemma-embedding" && !has_pooled(Pooled::Dense2) {
        let found = "nothing".into();
        repairs.push(Repair {
            item: "projections after pooling",
            found,
            used: Repair::LACK.into(),
        });
    }
    if !spec.generates {
        optional.head = Presence::Optional;
    }
    match spec.pooling {
        None if !spec.generates => Err(Problem::NoPooling),
        Some(Pooling::Rank) if !spec.is_causal() && !has_pooled(Pooled::Pooler) => {
            Err(Problem::NoPooler)
        }
        _ => Ok(repairs),
    }
}

/// Some GGUF files of Qwen3-Embedding differ from a language model's in nothing but this name.
pub(crate) fn settle_by_name(spec: &mut ModelSpec, name: &str) -> Option<Repair> {
    let is_named = name.to_lowercase().replace(' ', "-").contains("qwen3-embedding");
    (spec.architecture == QWEN3 && spec.pooling.is_none() && is_named).then(|| {
        spec.pooling = Some(Pooling::Last);
        Repair { item: "pooling", found: "nothing".into(), used: "last, going by its name".into() }
    })
}

/// Refuses BitNet-embedding's float masters, which its converter writes unless it is asked for I2_S.
pub(crate) fn check_ternary(tensors: &[Stored]) -> Result<(), Problem> {
    let query = tensors.iter().find(|tensor| tensor.name.ends_with(".attn_q.weight"));
    let Some((query, Ok(decode))) = query.map(|it| (it, it.decoder())) else { return Ok(()) };
    let [rows, cols] = query.dimensions()?;
    // So few that they share a scale in any ternary type that the file was made from.
    let mut values = vec![0.0; (rows * cols).min(32)];
    decode(&query.data, 0, &mut values);
    let largest = values.iter().fold(0.0, |largest, value| value.abs().max(largest));
    if values.iter().all(|&value| value == 0.0 || value.abs() == largest) {
        return Ok(());
    }
    let fault = "holds float masters, but the model was trained to be ternary; use its folder, or \
        its I2_S file";
    Err(query.fault(fault.into()))
}

/// Gives a text that is pooled the tokens around it that its model was trained with.
pub(crate) fn complete_text(spec: &ModelSpec, text: &mut Text) -> Result<(), Problem> {
    let is_qwen3 = spec.architecture == QWEN3;
    let lacks = |what: &str| {
        Err(SpecError::Inconsistent(format!("is a reranker, but has no {what}")).into())
    };
    match spec.pooling {
        Some(Pooling::Last) if is_qwen3 => {
            if let Some(id) = text.tokenizer.token_id(END_OF_TEXT)
                && text.closing != Some(id)
            {
                let found =
                    text.closing.replace(id).map_or("nothing".into(), |id| format!("id {id}"));
                text.repairs.push(Repair { item: "last token", found, used: END_OF_TEXT.into() });
            }
        }
        Some(Pooling::Rank) if spec.is_causal() && text.rerank_prompt.is_none() => match is_qwen3 {
            true => text.rerank_prompt = Some(QWEN3_RERANK_PROMPT.map(str::to_owned)),
            false => return lacks("template named rerank"),
        },
        Some(Pooling::Rank) if !spec.is_causal() && text.closing.is_none() => {
            return lacks("token to end the query");
        }
        _ => {}
    }
    Ok(())
}
