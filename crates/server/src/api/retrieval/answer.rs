//! Runs a request for vectors or a ranking, and writes its answer.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Serialize;
use serde_json::{Value, json};
use trefoil::{Error, Model, Ranked, Receipt};

use super::{Embed, Rerank, Retrieval, Work};
use crate::archive::Archive;
use crate::error::{ApiError, ApiResult};
use crate::reply::unique_id;

const LANGCHAIN_ADVICE: &str = "LangChain's OpenAIEmbeddings sends the ids of OpenAI's vocabulary \
    unless it is given check_embedding_ctx_length=False";

/// Not a `Value`, which would widen each f32: as an f32, a number is written with the fewest digits
/// that give its bits back.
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

/// What the model gave for either kind of work.
struct Outcome {
    id_prefix: &'static str,
    list: List,
    tokens: usize,
    truncated: Vec<usize>,
    receipt: Option<Receipt>,
}

impl Retrieval {
    /// Blocks until it has the answer's JSON. `name` is what the server calls the model.
    pub(crate) fn run(
        self,
        model: &Model,
        name: &str,
        archive: Option<Archive>,
    ) -> ApiResult<String> {
        let needs_receipt = self.shows_receipt || archive.is_some();
        let Outcome { id_prefix, list, tokens, truncated, receipt } = match self.work {
            Work::Embed(embed) => embed.run(model, needs_receipt)?,
            Work::Rerank(rerank) => rerank.run(model, needs_receipt)?,
        };
        let id = unique_id(id_prefix);
        if let Some((archive, receipt)) = archive.zip(receipt.as_ref()) {
            archive.keep(&id, receipt);
        }
        let receipt = receipt.filter(|_| self.shows_receipt);
        let usage = json!({ "prompt_tokens": tokens, "total_tokens": tokens });
        let answer = Answer { id, object: "list", model: name, list, usage, truncated, receipt };
        serde_json::to_string(&answer).map_err(ApiError::internal)
    }
}

impl Embed {
    fn run(mut self, model: &Model, needs_receipt: bool) -> ApiResult<Outcome> {
        self.request.receipt = needs_receipt;
        let found = model.embed(self.request).map_err(|error| refusal(error, "input"))?;
        let item = |(index, vector)| Embedded {
            object: "embedding",
            index,
            embedding: encode(vector, self.as_base64),
        };
        Ok(Outcome {
            id_prefix: "embeddings-",
            receipt: found.receipt(),
            list: List::Data(found.vectors.into_iter().enumerate().map(item).collect()),
            tokens: found.tokens,
            truncated: found.truncated,
        })
    }
}

impl Rerank {
    fn run(mut self, model: &Model, needs_receipt: bool) -> ApiResult<Outcome> {
        if self.max_tokens_per_doc.is_some_and(|tokens| tokens < model.context()) {
            let problem = format!("must be at least the context, {}", model.context());
            return Err(ApiError::unsupported("max_tokens_per_doc", problem));
        }
        self.request.receipt = needs_receipt;
        let texts = self.return_documents.then(|| self.request.documents.clone());
        let found = model.rerank(self.request).map_err(|error| refusal(error, "documents"))?;
        let item = |&Ranked { index, score, logit, .. }| {
            let document = texts.as_ref().map(|texts| json!({ "text": texts[index] }));
            Reranked { index, relevance_score: score, logit, document }
        };
        Ok(Outcome {
            id_prefix: "rerank-",
            receipt: found.receipt(),
            list: List::Results(found.results.iter().take(self.top_n).map(item).collect()),
            tokens: found.tokens,
            truncated: found.truncated,
        })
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
