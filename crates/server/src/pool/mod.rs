//! The models on offer: each is loaded on first use, and unloaded when idle or in the way.

mod entry;

use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use trefoil::{Info, Model, ModelOptions, Task};

pub(crate) use self::entry::{Entry, Lease};
use crate::error::{ApiError, ApiResult};
use crate::metrics::Metrics;
use crate::{Config, Error, Memory, ServedModel};

/// How often models are checked for idleness, unless their timeout is shorter.
const IDLE_CHECK: Duration = Duration::from_secs(1);
const MEGABYTE: usize = 1_000_000;

pub(crate) struct Pool {
    pub(crate) entries: Vec<Arc<Entry>>,
    options: ModelOptions,
    memory: Memory,
    idle_timeout: Option<Duration>,
    /// Models load one at a time, so that each sees the memory that the last one took.
    loading: Arc<tokio::sync::Mutex<()>>,
}

impl Pool {
    pub(crate) fn new(
        config: &Config,
        models: Vec<ServedModel>,
        metrics: &Metrics,
    ) -> Result<Self, Error> {
        let capacity = config.max_waiting.saturating_add(config.options.parallel.get());
        let mut entries = Vec::<Arc<Entry>>::new();
        for served in models {
            if entries.iter().any(|entry| entry.name() == served.name) {
                return Err(Error::SameName(served.name));
            }
            let metrics = metrics.of(&served.name);
            entries.push(Arc::new(Entry::new(served, metrics, capacity)));
        }
        if entries.is_empty() {
            return Err(Error::NoModel);
        }
        let mut options = config.options.clone();
        options.share_threads |= entries.len() > 1;
        if let Memory::Available(bytes) = config.memory
            && entries.len() > 1
        {
            options.share_memory = Some(bytes);
        }
        Ok(Self {
            entries,
            options,
            memory: config.memory,
            idle_timeout: config.idle_timeout,
            loading: Arc::default(),
        })
    }

    /// Without a name, the first model.
    pub(crate) fn find(&self, name: Option<&str>) -> ApiResult<&Arc<Entry>> {
        let Some(name) = name else { return Ok(&self.entries[0]) };
        self.entries.iter().find(|entry| entry.name() == name).ok_or_else(|| {
            let names: Vec<_> = self.entries.iter().map(|entry| entry.name()).collect();
            let message = format!("there is no model {name:?}; there is {}", names.join(", "));
            ApiError::new(StatusCode::NOT_FOUND, "model_not_found", message).about("model")
        })
    }

    /// The first model that is known to do this. Nothing is loaded to find out.
    pub(crate) fn first_for(&self, task: Task) -> Option<&Arc<Entry>> {
        self.entries.iter().find(|entry| entry.tasks().is_some_and(|tasks| tasks.contains(&task)))
    }

    /// A warm model, with room in its queue for this many replies.
    pub(crate) async fn lease(
        self: &Arc<Self>,
        name: Option<&str>,
        replies: usize,
    ) -> ApiResult<Lease> {
        let entry = Arc::clone(self.find(name)?);
        let places = entry.take_places(replies)?;
        let model = self.warm(&entry).await?;
        Ok(Lease { entry, model, places })
    }

    /// The entry's model, which is loaded if need be. A load goes on even if its caller leaves.
    pub(crate) async fn warm(self: &Arc<Self>, entry: &Arc<Entry>) -> Result<Arc<Model>, Error> {
        if let Some(model) = entry.model() {
            return Ok(model);
        }
        let turn = Arc::clone(&self.loading).lock_owned().await;
        let pool = Arc::clone(self);
        let entry = Arc::clone(entry);
        let load = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            entry.model().map_or_else(|| pool.load(&entry), Ok)
        });
        load.await.map_err(|panic| Error::System(panic.into()))?
    }

    fn load(&self, entry: &Entry) -> Result<Arc<Model>, Error> {
        // If it is still loaded, its file has been written over.
        entry.force_unload();
        let mut options = self.options.clone();
        let model = loop {
            let attempt = entry.load(&options);
            if options.skip_zeros
                && attempt.as_ref().is_ok_and(|model| self.must_do_without_copy(model))
            {
                options.skip_zeros = false;
                continue;
            }
            let is_cramped = match &attempt {
                Ok(model) => self.context_was_lowered(model),
                Err(error) => matches!(error, trefoil::Error::OutOfMemory { .. }),
            };
            if !(is_cramped && self.unload_stalest()) {
                break attempt?;
            }
        };
        // So far the weights are only mapped: it is the warm-up that takes the memory.
        let info = model.info();
        self.make_room(entry.name(), &info)?;
        model.warm_up()?;
        Ok(entry.keep(model, &info))
    }

    /// The copy for skipping zeros only speeds decoding, so it must not cost this model, or another, its place.
    fn must_do_without_copy(&self, model: &Model) -> bool {
        let Memory::Budget(bytes) = self.memory else { return false };
        let info = model.info();
        let others = self.entries.iter().map(|entry| entry.bytes_reserved());
        let all = others
            .chain([info.weight_bytes, info.cache_budget_bytes])
            .fold(0, usize::saturating_add);
        all > bytes && all - info.skip_zeros_bytes <= bytes
    }

    fn context_was_lowered(&self, model: &Model) -> bool {
        let was_free = self.options.context.is_none() && self.options.cache_bytes.is_none();
        was_free && model.context() < model.info().trained_context
    }

    fn make_room(&self, name: &str, info: &Info) -> Result<(), Error> {
        match self.memory {
            Memory::Available(bytes) => {
                let needed = info.weight_bytes.saturating_add(info.cache_bytes);
                self.shrink_to(bytes.saturating_sub(needed), Entry::bytes_in_use);
                Ok(())
            }
            Memory::Budget(bytes) => {
                let needed = info.weight_bytes.saturating_add(info.cache_budget_bytes);
                let name = name.to_owned();
                let needed_mb = needed.div_ceil(MEGABYTE);
                match bytes.checked_sub(needed) {
                    None => Err(Error::OverBudget { name, needed_mb, budget_mb: bytes / MEGABYTE }),
                    Some(rest) if self.shrink_to(rest, Entry::bytes_reserved) => Ok(()),
                    Some(_) => Err(Error::MemoryInUse { name, needed_mb }),
                }
            }
        }
    }

    /// Unloads idle models until the rest fit in `bytes`, and says whether they do.
    fn shrink_to(&self, bytes: usize, size: fn(&Entry) -> usize) -> bool {
        while self.entries.iter().map(|entry| size(entry)).fold(0, usize::saturating_add) > bytes {
            if !self.unload_stalest() {
                return false;
            }
        }
        true
    }

    /// Unloads the model that has been idle for longest, and says whether there was one.
    fn unload_stalest(&self) -> bool {
        let idle = self.entries.iter().filter_map(|entry| Some((entry.idle_since()?, entry)));
        let Some((_, stalest)) = idle.min_by_key(|(since, _)| *since) else { return false };
        stalest.unload();
        true
    }

    /// Never returns.
    pub(crate) async fn unload_idle_models<T>(&self) -> T {
        let Some(timeout) = self.idle_timeout else { return std::future::pending().await };
        loop {
            tokio::time::sleep(timeout.min(IDLE_CHECK)).await;
            for entry in &self.entries {
                if entry.idle_since().is_some_and(|since| since.elapsed() >= timeout) {
                    let entry = Arc::clone(entry);
                    let _ = tokio::task::spawn_blocking(move || entry.unload()).await;
                }
            }
        }
    }
}
