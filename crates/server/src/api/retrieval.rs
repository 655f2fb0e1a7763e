//! Requests to `/v1/embeddings` and `/v1/rerank`, and their answers.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use trefoil::{Canceller, EmbedRequest, Error, Model, Prompt, Ranked, Receipt, RerankRequest};

use super::json::{self, Object, check_range};
use super::prompts::Prompts;
use super::tokenize::check_size;
use crate::archive::Archive;
use crate::error::{ApiError, ApiResult};
use crate::reply::unique_id;

/// The most inputs or documents in a request, as at OpenAI.
const MAX_INPUTS: usize = 2048;

/// Fields of OpenAI's, Cohere's, Jina's, llama.cpp's and vLLM's that would change the answer.
const UNSUPPORTED: [&str; 8] = [
    "embd_normalize",
    "input_type",
    "instruction",
    "max_chunks_per_doc",
    "messages",
    "rank_fields",
    "task",
    "truncate_prompt_tokens",
];

const LANGCHAIN_ADVICE: &str = "LangChain's OpenAIEmbeddings sends the ids of OpenAI's vocabulary \
    unless it is given check_embedding_ctx_length=False";

/// A checked request to either route.
pub(crate) struct Retrieval {
    pub(crate) model: Option<String>,
    work: Work,
}

enum Work {
    Embed { request: EmbedRequest, as_base64: bool },
    Rerank { request: RerankRequest, top_n: usize, returns_documents: bool, cut_at: Option<usize> },
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SharedFields {
    model: Option<String>,
    truncate: bool,
    receipt: bool,
}

#[derive(Deserialize)]
struct EmbeddingFields {
    input: Prompts,
    #[serde(alias = "embedding_type")]
    encoding_format: Option<String>,
    dimensions: Option<usize>,
    normalized: Option<bool>,
}

#[derive(Deserialize)]
struct RerankFields {
    query: String,
    documents: Vec<Document>,
    #[serde(alias = "top_k")]
    top_n: Option<usize>,
    max_tokens_per_doc: Option<usize>,
    #[serde(default)]
    return_documents: bool,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "invalid type: expected a string, or an object with a text")]
enum Document {
    Text(String),
    Object { text: String },
}

fn shared_fields(body: &Object) -> ApiResult<SharedFields> {
    let is_given = |name: &&str| body.get(*name).is_some_and(|value| !value.is_null());
    match UNSUPPORTED.into_iter().find(is_given) {
        Some(name) => Err(ApiError::unsupported(name, "is not supported")),
        None => json::read(body),
    }
}

fn check_count(name: &str, count: usize) -> ApiResult<()> {
    if count > MAX_INPUTS {
        return Err(ApiError::invalid(
            name,
            format!("has {count} items; the limit is {MAX_INPUTS}"),
        ));
    }
    Ok(())
}

pub(crate) fn embeddings(body: &Object) -> ApiResult<Retrieval> {
    let EmbeddingFields { input, encoding_format, dimensions, normalized } = json::read(body)?;
    let SharedFields { model, truncate, receipt } = shared_fields(body)?;
    if normalized == Some(false) {
        return Err(ApiError::unsupported("normalized", "must be true: every vector has length 1"));
    }
    let as_base64 = match encoding_format.as_deref() {
        None | Some("float") => false,
        Some("base64") => true,
        Some(_) => return Err(ApiError::invalid("encoding_format", "must be float or base64")),
    };
    let mut request = EmbedRequest::default();
    request.inputs = input.into();
    request.dimensions = dimensions;
    request.truncate = truncate;
    request.receipt = receipt;
    check_count("input", request.inputs.len())?;
    for (index, input) in request.inputs.iter().enumerate() {
        match input {
            Prompt::Text(text) => check_size(&format!("input[{index}]"), text)?,
            Prompt::Ids(ids) if ids.is_empty() => {
                return Err(ApiError::invalid("input", "must not be, or hold, an empty list"));
            }
            _ => {}
        }
    }
    Ok(Retrieval { model, work: Work::Embed { request, as_base64 } })
}

pub(crate) fn rerank(body: &Object) -> ApiResult<Retrieval> {
    let RerankFields { query, documents, top_n, max_tokens_per_doc: cut_at, return_documents } =
        json::read(body)?;
    let SharedFields { model, truncate, receipt } = shared_fields(body)?;
    check_count("documents", documents.len())?;
    check_range("top_n", top_n, 1..=usize::MAX)?;
    check_size("query", &query)?;
    let texts =
        documents.into_iter().map(|(Document::Text(text) | Document::Object { text })| text);
    let mut request = RerankRequest::new(query, texts);
    request.truncate = truncate || cut_at.is_some();
    request.receipt = receipt;
    for (index, text) in request.documents.iter().enumerate() {
        check_size(&format!("documents[{index}]"), text)?;
    }
    let top_n = top_n.unwrap_or(usize::MAX);
    Ok(Retrieval {
        model,
        work: Work::Rerank { request, top_n, returns_documents: return_documents, cut_at },
    })
}

/// As an f32, a number is written with the fewest digits that give its bits back. A `Value` would
/// widen it.
#[derive(Serialize)]
struct Answer<'a> {
    id: String,
    object: &'static str,
    model: &'a str,
    #[serde(flatten)]
    list: List,
    usage: Value,
    truncated: Vec<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    receipt: Option<Receipt>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum List {
    Data(Vec<Embedded>),
    Results(Vec<Reranked>),
}

#[derive(Serialize)]
struct Embedded {
    object: &'static str,
    index: usize,
    embedding: Vector,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Vector {
    Floats(Vec<f32>),
    Base64(String),
}

#[derive(Serialize)]
struct Reranked {
    index: usize,
    relevance_score: f32,
    logit: f32,
    #[serde(skip_serializing_if = "Option::is_none")]
    document: Option<Value>,
}

impl Retrieval {
    pub(crate) fn canceller(&self) -> Canceller {
        match &self.work {
            Work::Embed { request, .. } => request.canceller.clone(),
            Work::Rerank { request, .. } => request.canceller.clone(),
        }
    }

    /// Blocks until it has the answer's JSON. `name` is what the server calls the model.
    pub(crate) fn run(
        mut self,
        model: &Model,
        name: &str,
        archive: Option<Archive>,
    ) -> ApiResult<String> {
        let (wants_receipt, prefix) = match &mut self.work {
            Work::Embed { request, .. } => (&mut request.receipt, "embeddings-"),
            Work::Rerank { request, .. } => (&mut request.receipt, "rerank-"),
        };
        let shows_receipt = *wants_receipt;
        *wants_receipt |= archive.is_some();
        let (list, tokens, receipt, truncated) = match self.work {
            Work::Embed { request, as_base64 } => {
                let found = model.embed(request).map_err(|error| refusal(error, "input"))?;
                let receipt = found.receipt();
                let item = |(index, vector)| Embedded {
                    object: "embedding",
                    index,
                    embedding: encode(vector, as_base64),
                };
                let data = found.vectors.into_iter().enumerate().map(item).collect();
                (List::Data(data), found.tokens, receipt, found.truncated)
            }
            Work::Rerank { request, top_n, returns_documents, cut_at } => {
                if cut_at.is_some_and(|tokens| tokens < model.context()) {
                    let problem = format!("must be at least the context, {}", model.context());
                    return Err(ApiError::unsupported("max_tokens_per_doc", problem));
                }
                let texts = returns_documents.then(|| request.documents.clone());
                let found = model.rerank(request).map_err(|error| refusal(error, "documents"))?;
                let item = |&Ranked { index, score, logit, .. }| {
                    let document = texts.as_ref().map(|texts| json!({ "text": texts[index] }));
                    Reranked { index, relevance_score: score, logit, document }
                };
                let results = found.results.iter().take(top_n).map(item).collect();
                (List::Results(results), found.tokens, found.receipt(), found.truncated)
            }
        };
        let id = unique_id(prefix);
        archive.iter().zip(&receipt).for_each(|(archive, receipt)| archive.keep(&id, receipt));
        let receipt = receipt.filter(|_| shows_receipt);
        let usage = json!({ "prompt_tokens": tokens, "total_tokens": tokens });
        let answer = Answer { id, object: "list", model: name, list, usage, truncated, receipt };
        serde_json::to_string(&answer).map_err(ApiError::internal)
    }
}

fn encode(vector: Vec<f32>, as_base64: bool) -> Vector {
    if !as_base64 {
        return Vector::Floats(vector);
    }
    let bytes: Vec<_> = vector.iter().flat_map(|value| value.to_le_bytes()).collect();
    Vector::Base64(BASE64_STANDARD.encode(bytes))
}

/// `list` is the field that holds the inputs.
fn refusal(error: Error, list: &str) -> ApiError {
    let Error::Input { index, cause, .. } = error else {
        return ApiError::from_engine(&error, list);
    };
    let param = format!("{list}[{index}]");
    match *cause {
        Error::InputTooLong { tokens, limit, .. } => {
            let problem = format!(
                "comes to {tokens} tokens, but the limit is {limit}; split it, or send \"truncate\": true"
            );
            ApiError::field("context_length_exceeded", &param, &problem)
        }
        Error::UnknownToken { .. } => {
            ApiError::invalid(&param, format!("is not of this model: {cause}. {LANGCHAIN_ADVICE}"))
        }
        _ => ApiError::from_engine(&cause, &param),
    }
}
