//! Reads requests to `/v1/embeddings` and `/v1/rerank`.

mod answer;

use serde::Deserialize;
use trefoil::{Canceller, EmbedRequest, Prompt, RerankRequest, Task};

use super::json::{self, Object, check_range, check_text_size};
use super::prompts::Prompts;
use crate::error::{ApiError, ApiResult};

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

/// A checked request to either route.
pub(crate) struct Retrieval {
    pub(crate) model: Option<String>,
    /// Whether the client wants a receipt. The archive may want one anyway.
    shows_receipt: bool,
    work: Work,
}

enum Work {
    Embed(Embed),
    Rerank(Rerank),
}

struct Embed {
    request: EmbedRequest,
    as_base64: bool,
}

struct Rerank {
    request: RerankRequest,
    top_n: usize,
    return_documents: bool,
    max_tokens_per_doc: Option<usize>,
}

impl Retrieval {
    pub(crate) fn task(&self) -> Task {
        match self.work {
            Work::Embed(_) => Task::Embed,
            Work::Rerank(_) => Task::Rerank,
        }
    }

    pub(crate) fn canceller(&self) -> Canceller {
        match &self.work {
            Work::Embed(embed) => embed.request.canceller.clone(),
            Work::Rerank(rerank) => rerank.request.canceller.clone(),
        }
    }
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
    match UNSUPPORTED.into_iter().find(|name| json::given(body, name).is_some()) {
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
    check_count("input", request.inputs.len())?;
    for (index, input) in request.inputs.iter().enumerate() {
        match input {
            Prompt::Text(text) => check_text_size(&format!("input[{index}]"), text)?,
            Prompt::Ids(ids) if ids.is_empty() => {
                return Err(ApiError::invalid("input", "must not be, or hold, an empty list"));
            }
            _ => {}
        }
    }
    Ok(Retrieval { model, shows_receipt: receipt, work: Work::Embed(Embed { request, as_base64 }) })
}

pub(crate) fn rerank(body: &Object) -> ApiResult<Retrieval> {
    let RerankFields { query, documents, top_n, max_tokens_per_doc, return_documents } =
        json::read(body)?;
    let SharedFields { model, truncate, receipt } = shared_fields(body)?;
    check_count("documents", documents.len())?;
    check_range("top_n", top_n, 1..=usize::MAX)?;
    check_text_size("query", &query)?;
    let texts =
        documents.into_iter().map(|(Document::Text(text) | Document::Object { text })| text);
    let mut request = RerankRequest::new(query, texts);
    request.truncate = truncate || max_tokens_per_doc.is_some();
    for (index, text) in request.documents.iter().enumerate() {
        check_text_size(&format!("documents[{index}]"), text)?;
    }
    let top_n = top_n.unwrap_or(usize::MAX);
    let work = Work::Rerank(Rerank { request, top_n, return_documents, max_tokens_per_doc });
    Ok(Retrieval { model, shows_receipt: receipt, work })
}
