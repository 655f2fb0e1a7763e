//! What a caller asks of an embedder or a reranker, and gets back.

use crate::types::receipt::{Pending, Receipt};
use crate::types::{Canceller, Prompt};

/// A request for the vectors of some texts.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct EmbedRequest {
    /// Texts, which get the model's own tokens around them, or exact ids.
    pub inputs: Vec<Prompt>,
    /// Keeps only the first values of each vector, which suits models that were trained for it.
    pub dimensions: Option<usize>,
    /// Cuts the end off an input that is beyond the context, which is otherwise an error.
    pub truncate: bool,
    /// Asks for [`Embeddings::receipt`].
    pub receipt: bool,
    /// Ends the request from any thread.
    pub canceller: Canceller,
}

impl EmbedRequest {
    /// For these texts, whole.
    pub fn new(texts: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let inputs = texts.into_iter().map(|text| Prompt::Text(text.into())).collect();
        Self { inputs, ..Self::default() }
    }
}

/// The vectors of some texts.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Embeddings {
    /// One for each input, in order. Each has length 1, so a dot product is a cosine.
    pub vectors: Vec<Vec<f32>>,
    /// The tokens of all inputs.
    pub tokens: usize,
    /// The indices of the inputs that were cut.
    pub truncated: Vec<usize>,
    pub(crate) receipt: Option<Pending>,
}

impl Embeddings {
    /// The receipt, if the request asked for one. A model's first waits for its SHA-256.
    pub fn receipt(&self) -> Option<Receipt> {
        self.receipt.as_ref().map(Pending::complete)
    }
}

/// A request to order documents by how well they answer a query.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RerankRequest {
    /// The query.
    pub query: String,
    /// The documents. Each must fit the context together with the query.
    pub documents: Vec<String>,
    /// Cuts the end off a document that does not fit, which is otherwise an error.
    pub truncate: bool,
    /// Asks for [`Ranking::receipt`].
    pub receipt: bool,
    /// Ends the request from any thread.
    pub canceller: Canceller,
}

impl RerankRequest {
    /// For these documents, whole.
    pub fn new(
        query: impl Into<String>,
        documents: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        let documents = documents.into_iter().map(Into::into).collect();
        Self { query: query.into(), documents, ..Self::default() }
    }
}

/// A document's relevance to a query.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Ranked {
    /// Its place in the request.
    pub index: usize,
    /// From 0 to 1: the sigmoid of `logit`.
    pub score: f32,
    /// The model's own output or, if that is "yes" and "no", the first logit less the second.
    pub logit: f32,
}

/// Documents in order of relevance.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Ranking {
    /// All of them, best first. Ties keep their order.
    pub results: Vec<Ranked>,
    /// The tokens of all documents, each with the query.
    pub tokens: usize,
    /// The indices of the documents that were cut.
    pub truncated: Vec<usize>,
    pub(crate) receipt: Option<Pending>,
}

impl Ranking {
    /// The receipt, if the request asked for one. A model's first waits for its SHA-256.
    pub fn receipt(&self) -> Option<Receipt> {
        self.receipt.as_ref().map(Pending::complete)
    }
}
