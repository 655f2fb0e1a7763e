//! The models on offer: each is loaded on first use, and unloaded when idle or in the way.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use trefoil::{Model, ModelOptions, Stats};

use crate::error::{ApiError, ApiResult, blocking};
use crate::metrics::{Metrics, ModelMetrics};
use crate::{Config, Error, ServedModel};

/// How often models are checked for idleness, unless their timeout is shorter.
const IDLE_CHECK: Duration = Duration::from_secs(1);

pub(crate) struct Pool {
    pub(crate) entries: Vec<Arc<Entry>>,
    options: ModelOptions,
    memory_bytes: Option<usize>,
    idle_timeout: Option<Duration>,
    /// Models load one at a time, so that each sees the memory that the last one took.
    loading: Arc<tokio::sync::Mutex<()>>,
}

pub(crate) struct Entry {
    served: ServedModel,
    pub(crate) metrics: ModelMetrics,
    /// Known from the first load on.
    pub(crate) traits: OnceLock<Traits>,
    /// One for each reply that runs or waits. The engine's own bound comes too late for requests
    /// that wait for a load, and would admit only some of a request's `n` replies.
    places: Arc<Semaphore>,
    capacity: usize,
    resident: Mutex<Option<Resident>>,
}

pub(crate) struct Traits {
    pub(crate) has_template: bool,
    pub(crate) vocabulary: usize,
    pub(crate) context: usize,
}

struct Resident {
    /// Each lease holds a clone.
    model: Arc<Model>,
    bytes: usize,
    last_used: Instant,
    /// What the metrics have counted already.
    counted: Stats,
}

/// Keeps a model loaded, and places in its queue taken.
pub(crate) struct Lease {
    pub(crate) entry: Arc<Entry>,
    pub(crate) model: Arc<Model>,
    places: OwnedSemaphorePermit,
}

impl Lease {
    /// One of the replies has ended.
    pub(crate) fn give_back_place(&mut self) {
        drop(self.places.split(1));
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(resident) = &mut *self.entry.resident() {
            resident.last_used = Instant::now();
        }
    }
}

impl Entry {
    pub(crate) fn name(&self) -> &str {
        &self.served.name
    }

    pub(crate) fn is_loaded(&self) -> bool {
        self.resident().is_some()
    }

    fn resident(&self) -> MutexGuard<'_, Option<Resident>> {
        self.resident.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn model(&self) -> Option<Arc<Model>> {
        self.resident().as_ref().map(|resident| Arc::clone(&resident.model))
    }

    fn idle_since(&self) -> Option<Instant> {
        self.resident().as_ref().filter(|resident| resident.is_idle()).map(|idle| idle.last_used)
    }

    pub(crate) fn update_metrics(&self) {
        let mut resident = self.resident();
        self.metrics.show_load(resident.as_mut().map(|resident| resident.count(&self.metrics)));
    }

    /// Does nothing if the model is in use. Blocks until its threads have ended.
    fn unload(&self) {
        let taken = self.resident().take_if(|resident| resident.is_idle());
        if let Some(mut resident) = taken {
            resident.count(&self.metrics);
            tracing::info!(model = self.name(), "unloaded");
        }
    }

    fn take_places(&self, replies: usize) -> ApiResult<OwnedSemaphorePermit> {
        let capacity = self.capacity;
        if replies > capacity {
            let problem = format!("asks for {replies} replies, but the queue holds {capacity}");
            return Err(ApiError::invalid("n", problem));
        }
        Arc::clone(&self.places).try_acquire_many_owned(replies as u32).map_err(|_| {
            self.metrics.count_refusal();
            let message = format!("the queue of {capacity} replies is full; try again shortly");
            ApiError::unavailable("queue_full", message)
        })
    }
}

impl Resident {
    fn is_idle(&self) -> bool {
        Arc::strong_count(&self.model) == 1
    }

    fn count(&mut self, metrics: &ModelMetrics) -> &Stats {
        let before = std::mem::replace(&mut self.counted, self.model.stats());
        metrics.count_work(&before, &self.counted);
        &self.counted
    }
}

impl Pool {
    pub(crate) fn new(
        config: &Config,
        models: Vec<ServedModel>,
        metrics: &Metrics,
    ) -> Result<Self, Error> {
        let mut options = config.options.clone();
        let max_waiting = std::mem::replace(&mut options.max_waiting, usize::MAX);
        let capacity =
            max_waiting.saturating_add(options.parallel.get()).min(Semaphore::MAX_PERMITS);
        let mut entries = Vec::<Arc<Entry>>::new();
        for served in models {
            if entries.iter().any(|entry| entry.name() == served.name) {
                return Err(Error::SameName(served.name));
            }
            entries.push(Arc::new(Entry {
                metrics: metrics.of(&served.name),
                served,
                traits: OnceLock::new(),
                places: Arc::new(Semaphore::new(capacity)),
                capacity,
                resident: Mutex::new(None),
            }));
        }
        if entries.is_empty() {
            return Err(Error::NoModel);
        }
        let Config { memory_bytes, idle_timeout, .. } = *config;
        Ok(Self { entries, options, memory_bytes, idle_timeout, loading: Arc::default() })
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

    /// A warm model, with room in its queue for this many replies.
    pub(crate) async fn lease(
        self: &Arc<Self>,
        name: Option<&str>,
        replies: usize,
    ) -> ApiResult<Lease> {
        let entry = Arc::clone(self.find(name)?);
        let places = entry.take_places(replies)?;
        if let Some(model) = entry.model() {
            return Ok(Lease { entry, model, places });
        }
        let (turn, pool) = (Arc::clone(&self.loading).lock_owned().await, Arc::clone(self));
        // The load runs to its end even if this client leaves.
        blocking(move || {
            let _turn = turn;
            let model = entry.model().map_or_else(|| pool.load(&entry), Ok)?;
            Ok(Lease { entry, model, places })
        })
        .await
    }

    fn load(&self, entry: &Entry) -> ApiResult<Arc<Model>> {
        let failed = |error: trefoil::Error| {
            ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "model_not_loaded", error.to_string())
        };
        let model = loop {
            let attempt = (entry.served.load)(&self.options);
            let is_cramped = match &attempt {
                Ok(model) => self.context_was_lowered(model),
                Err(error) => matches!(error, trefoil::Error::OutOfMemory { .. }),
            };
            if !(is_cramped && self.unload_stalest()) {
                break attempt.map_err(failed)?;
            }
        };
        // So far the weights are only mapped: it is the warm-up that takes the memory.
        let info = model.info();
        let bytes = info.weight_bytes.saturating_add(info.cache_budget_bytes);
        self.make_room(entry.name(), bytes)?;
        model.warm_up().map_err(failed)?;

        entry.metrics.count_load();
        entry.traits.get_or_init(|| Traits {
            has_template: model.chat_template().is_some(),
            vocabulary: info.shape.vocabulary,
            context: info.context,
        });
        let (model, last_used, counted) = (Arc::new(model), Instant::now(), Stats::default());
        *entry.resident() = Some(Resident { model: Arc::clone(&model), bytes, last_used, counted });
        Ok(model)
    }

    fn context_was_lowered(&self, model: &Model) -> bool {
        let was_free = self.options.context.is_none() && self.options.cache_bytes.is_none();
        was_free && model.context() < model.info().trained_context
    }

    fn make_room(&self, name: &str, bytes: usize) -> ApiResult<()> {
        let Some(budget) = self.memory_bytes else { return Ok(()) };
        let needs = format!("{name} needs {} MB with its caches", bytes.div_ceil(1_000_000));
        let Some(for_others) = budget.checked_sub(bytes) else {
            let message = format!(
                "{needs}, but --memory is {} MB; raise that, or lower --cache-memory",
                budget / 1_000_000
            );
            return Err(ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "no_memory", message));
        };
        let bytes_of = |entry: &Arc<Entry>| entry.resident().as_ref().map_or(0, |it| it.bytes);
        while self.entries.iter().map(bytes_of).sum::<usize>() > for_others {
            if !self.unload_stalest() {
                let message = format!("{needs}, which busy models hold; try again shortly");
                return Err(ApiError::unavailable("no_memory", message));
            }
        }
        Ok(())
    }

    /// Unloads the model that has been idle for longest, and says whether there was one.
    fn unload_stalest(&self) -> bool {
        let idle = self.entries.iter().filter_map(|entry| Some((entry.idle_since()?, entry)));
        idle.min_by_key(|(since, _)| *since).inspect(|(_, entry)| entry.unload()).is_some()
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
