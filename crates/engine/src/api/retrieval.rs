//! Embedding and reranking.

use trefoil_kernels::exp;

use super::model::Model;
use crate::loaded::Framed;
use crate::schedule::{Outputs, PoolingJob};
use crate::types::{
    Canceller, EmbedRequest, Embeddings, Error, Ranked, Ranking, RerankRequest, Result, Task,
};

/// A request's inputs, as ids that fit the context.
#[derive(Default)]
struct Inputs {
    ids: Vec<Vec<u32>>,
    tokens: usize,
    truncated: Vec<usize>,
}

impl Model {
    /// Waits for the vectors of some texts. Each has the same bits alone, in any batch, and on any CPU.
    ///
    /// ```
    /// # let model = trefoil::Model::load(concat!(env!("CARGO_MANIFEST_DIR"), "/../../fixtures/retrieval/bert.gguf"))?;
    /// let vectors = model.embed(trefoil::EmbedRequest::new(["a truth", "a fortune"]))?.vectors;
    /// let cosine: f32 = vectors[0].iter().zip(&vectors[1]).map(|(a, b)| a * b).sum();
    /// assert!(cosine < 1.0);
    /// # Ok::<(), trefoil::Error>(())
    /// ```
    pub fn embed(&self, request: EmbedRequest) -> Result<Embeddings> {
        let EmbedRequest { inputs, dimensions, truncate, receipt, canceller } = request;
        self.loaded.check_task(Task::Embed)?;
        let width = self.loaded.pooled_width();
        let dimensions = dimensions.unwrap_or(width);
        if !(1..=width).contains(&dimensions) {
            let problem = format!("must be from 1 to this model's {width}, not {dimensions}");
            return Err(Error::invalid("dimensions", problem));
        }
        let framed = inputs.iter().map(|input| self.loaded.frame_input(input));
        let Inputs { ids, tokens, truncated } = self.fit(framed, truncate, &canceller)?;
        let Outputs { values, receipt } = self.pool(ids, dimensions, receipt, canceller)?;
        Ok(Embeddings { vectors: values, tokens, truncated, receipt })
    }

    /// Waits for each document's relevance to a query, which depends on no other document.
    pub fn rerank(&self, request: RerankRequest) -> Result<Ranking> {
        let RerankRequest { query, documents, truncate, receipt, canceller } = request;
        self.loaded.check_task(Task::Rerank)?;
        let alone = self.loaded.frame_pair(&query, "")?.ids.len();
        let limit = self.context();
        if alone >= limit {
            let problem =
                format!("comes to {alone} tokens, which leaves a document none of {limit}");
            return Err(Error::invalid("query", problem));
        }
        let framed = documents.iter().map(|document| self.loaded.frame_pair(&query, document));
        let Inputs { ids, tokens, truncated } = self.fit(framed, truncate, &canceller)?;
        let Outputs { values, receipt } = self.pool(ids, 1, receipt, canceller)?;
        let ranked = |(index, logit): (usize, f32)| Ranked {
            index,
            score: 1.0 / (1.0 + exp(-logit)),
            logit,
        };
        let mut results: Vec<_> = values.concat().into_iter().enumerate().map(ranked).collect();
        results.sort_by(|a, b| b.logit.total_cmp(&a.logit));
        Ok(Ranking { results, tokens, truncated, receipt })
    }

    fn fit(
        &self,
        framed: impl Iterator<Item = Result<Framed>>,
        truncate: bool,
        canceller: &Canceller,
    ) -> Result<Inputs> {
        let mut inputs = Inputs::default();
        for (index, framed) in framed.enumerate() {
            if let Some(reason) = canceller.interruption(None) {
                return Err(Error::Interrupted(reason));
            }
            let mut framed = framed.map_err(|cause| cause.in_input(index))?;
            let was_cut =
                framed.fit(self.context(), truncate).map_err(|cause| cause.in_input(index))?;
            if was_cut && self.loaded.budget.was_lowered {
                let problem = format!(
                    "would cut input {index} at {} tokens, a context that was lowered to fit \
                     memory; set the context, so that every machine cuts alike",
                    self.context()
                );
                return Err(Error::invalid("truncate", problem));
            }
            inputs.truncated.extend(was_cut.then_some(index));
            inputs.tokens += framed.ids.len();
            inputs.ids.push(framed.ids);
        }
        Ok(inputs)
    }

    pub(super) fn pool(
        &self,
        ids: Vec<Vec<u32>>,
        dimensions: usize,
        receipt: bool,
        canceller: Canceller,
    ) -> Result<Outputs> {
        if receipt {
            self.loaded.sha256.start();
        }
        let (job, outputs) = PoolingJob::new(ids, dimensions, receipt, canceller);
        self.scheduler.queue.submit(job)?;
        outputs.recv().unwrap_or(Err(Error::Internal))
    }
}
