//! The handle through which a model is used.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use trefoil_load::Source;

use super::generation::Generation;
use super::info::Info;
use super::sequence::Sequence;
use crate::loaded::LoadedModel;
use crate::schedule::SchedulerThread;
use crate::types::sync::lock;
use crate::types::{
    Canceller, Error, ModelOptions, Prompt, Request, Result, Sampling, Stats, Task,
};

/// A loaded model. Clones share it; its memory and threads are freed when the last one is dropped.
///
/// Requests from any number of threads are batched together, and each gets exactly the reply that
/// it would get alone.
#[derive(Clone)]
pub struct Model {
    pub(crate) loaded: Arc<LoadedModel>,
    pub(crate) scheduler: Arc<SchedulerThread>,
}

impl Model {
    /// Loads a model with the default options. See [`ModelOptions::load`].
    pub fn load(model: impl AsRef<Path>) -> Result<Self> {
        ModelOptions::default().load(model)
    }

    pub(crate) fn new(source: &Source, options: &ModelOptions) -> Result<Self> {
        let loaded = Arc::new(LoadedModel::new(source, options)?);
        Ok(Self { scheduler: Arc::new(SchedulerThread::start(Arc::clone(&loaded))?), loaded })
    }

    /// What it can be asked for.
    pub fn tasks(&self) -> &[Task] {
        &self.loaded.tasks
    }

    /// [`Error::WrongTask`], unless it can be asked for this.
    pub fn check_task(&self, task: Task) -> Result<()> {
        self.loaded.check_task(task)
    }

    /// Starts a reply. The prompt is tokenized on this thread, and the rest happens on the model's.
    pub fn generate(&self, request: Request) -> Result<Generation> {
        Generation::start(&self.loaded, &self.scheduler, request, None)
    }

    /// Like [`Self::generate`], for async code: neither this call nor the stream ever blocks.
    /// It works on any runtime. Dropping the stream cancels the reply.
    #[cfg(feature = "async")]
    pub fn stream(
        &self,
        request: Request,
    ) -> impl futures_core::Stream<Item = Result<crate::types::Event>> + Send + Unpin + use<> {
        self.stream_choices(request, 1).remove(0)
    }

    /// Several replies to one request, numbered from its `sampling.choice`. The prompt is tokenized
    /// and the constraint compiled once; if that fails, the first stream has the error and the
    /// others are empty.
    #[cfg(feature = "async")]
    pub fn stream_choices(
        &self,
        request: Request,
        choices: usize,
    ) -> Vec<impl futures_core::Stream<Item = Result<crate::types::Event>> + Send + Unpin + use<>>
    {
        let Self { loaded, scheduler } = self.clone();
        super::generation::streams(loaded, scheduler, request, choices)
    }

    /// An empty sequence, for single steps or for a cache of one's own.
    pub fn sequence(&self) -> Sequence {
        Sequence::new(Arc::clone(&self.loaded), Arc::clone(&self.scheduler))
    }

    /// Does now what would otherwise slow the first request: reads every weight, and builds the
    /// copies that make decoding faster.
    pub fn warm_up(&self) -> Result<()> {
        if !self.loaded.checkpoint.spec.generates {
            return self.pool(vec![vec![0]], 1, false, Canceller::default()).map(drop);
        }
        self.sequence().step(0)?;
        self.loaded.prepare_to_decode(&mut self.loaded.executor(), self.loaded.may_screen(1))
    }

    /// The ids that a prompt becomes. It is an error if they do not fit the context.
    pub fn encode(&self, prompt: &Prompt) -> Result<Vec<u32>> {
        self.loaded.encode(prompt)
    }

    /// The ids of a text of any length, without BOS. The names of special tokens stay text.
    pub fn tokenize(&self, text: &str) -> Result<Vec<u32>> {
        self.loaded.checkpoint.text.tokenizer.encode(text).map_err(Error::text)
    }

    /// Like [`Self::tokenize`], but the names of special tokens are those tokens.
    pub fn tokenize_special(&self, text: &str) -> Result<Vec<u32>> {
        self.loaded.checkpoint.text.tokenizer.encode_special(text).map_err(Error::text)
    }

    /// The text of these ids, with the names of special tokens.
    pub fn detokenize_special(&self, ids: &[u32]) -> String {
        self.loaded.checkpoint.text.tokenizer.decode_special(ids)
    }

    /// The text of these ids, without special tokens.
    pub fn detokenize(&self, ids: &[u32]) -> String {
        self.loaded.checkpoint.text.tokenizer.decode(ids)
    }

    /// The bytes that a token stands for, which may be part of a character. A special token gives
    /// its name.
    pub fn token_bytes(&self, id: u32) -> &[u8] {
        self.loaded.checkpoint.text.tokenizer.token_bytes(id)
    }

    /// The token that this model wants before a text, if any.
    pub fn bos(&self) -> Option<u32> {
        self.loaded.checkpoint.text.bos.filter(|_| self.loaded.checkpoint.text.add_bos)
    }

    /// The token that a model which writes no text wants after one, such as BERT's `[SEP]`.
    pub fn closing_token(&self) -> Option<u32> {
        self.loaded.checkpoint.text.closing.filter(|_| !self.loaded.checkpoint.spec.generates)
    }

    /// The Jinja source of the chat template in force. Without one, the model only continues text.
    pub fn chat_template(&self) -> Option<&str> {
        self.loaded.template_source()
    }

    /// The sampling that the model's makers recommend. Where they are silent: temperature 0.8,
    /// top-k 40, top-p 0.95 and min-p 0.05.
    pub fn recommended_sampling(&self) -> Sampling {
        let own = &self.loaded.checkpoint.sampling;
        let plain = Sampling::default();
        let (top_p, min_p) =
            if own.temperature.is_some() { (plain.top_p, plain.min_p) } else { (0.95, 0.05) };
        Sampling {
            temperature: own.temperature.unwrap_or(0.8),
            top_k: own.top_k.unwrap_or(plain.top_k),
            top_p: own.top_p.unwrap_or(top_p),
            min_p: own.min_p.unwrap_or(min_p),
            repeat_penalty: own.repeat_penalty.unwrap_or(plain.repeat_penalty),
            ..plain
        }
    }

    /// The most tokens in a sequence.
    pub fn context(&self) -> usize {
        self.loaded.budget.context
    }

    /// Describes the model, and how it runs here.
    pub fn info(&self) -> Info {
        self.loaded.info()
    }

    /// The SHA-256 of the model's file, in hex. Where several files decide the logits (a folder, a
    /// split file, a TL file and its tiling), it is that of them all in turn. The first call reads them.
    pub fn sha256(&self) -> &str {
        self.loaded.sha256.get()
    }

    /// [`Error::FileChanged`], if one of its files has been written over in place, as `cp` does.
    /// Every request then fails so, and the model must be loaded again.
    pub fn check_files(&self) -> Result<()> {
        self.loaded.check_files()
    }

    /// The load now, and the work done so far.
    pub fn stats(&self) -> Stats {
        self.scheduler.queue.stats()
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model").field("path", &self.loaded.name).finish_non_exhaustive()
    }
}

/// A model that loads when it is first used. See [`ModelOptions::load_lazily`].
#[derive(Debug)]
pub struct LazyModel {
    source: PathBuf,
    options: ModelOptions,
    loaded: Mutex<Option<Model>>,
}

impl LazyModel {
    pub(crate) fn new(source: PathBuf, options: ModelOptions) -> Self {
        Self { source, options, loaded: Mutex::new(None) }
    }

    /// The model. Threads that arrive together share one load; after a failure, the next tries again.
    pub fn get(&self) -> Result<Model> {
        let mut loaded = lock(&self.loaded);
        match &*loaded {
            Some(model) => Ok(model.clone()),
            None => Ok(loaded.insert(self.options.load(&self.source)?).clone()),
        }
    }
}

impl ModelOptions {
    /// Loads a GGUF file, a Hugging Face model folder or, with the `hub` feature, a hub name such as
    /// `owner/repo` or `owner/repo:Q4_K_M`.
    ///
    /// Files are mapped, not copied: they may be replaced while the model lives. See
    /// [`Model::check_files`] for one that is rewritten.
    pub fn load(&self, model: impl AsRef<Path>) -> Result<Model> {
        Model::new(&Source::Path(super::source::resolve(model.as_ref())?), self)
    }

    /// Loads a GGUF file that is in memory, such as one from `include_bytes!`. Receipts and errors
    /// call it `name`.
    pub fn load_bytes(&self, name: &str, gguf: impl AsRef<[u8]> + Send + 'static) -> Result<Model> {
        Model::new(
            &Source::Bytes { name: name.to_owned(), bytes: bytes::Bytes::from_owner(gguf) },
            self,
        )
    }

    /// Like [`Self::load`], but not until the model is first used.
    pub fn load_lazily(&self, model: impl Into<PathBuf>) -> LazyModel {
        LazyModel::new(model.into(), self.clone())
    }
}
