//! One served model: its queue, and whether it is loaded.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use trefoil::{Info, Model, ModelOptions, Stats, Task};

use crate::ServedModel;
use crate::error::{ApiError, ApiResult};
use crate::metrics::ModelMetrics;

pub(crate) struct Entry {
    served: ServedModel,
    pub(crate) metrics: ModelMetrics,
    /// A permit for each reply that runs or waits. The engine's own queue limit is not enough: it
    /// misses requests that wait for a load, and could admit only some of a request's `n` replies.
    places: Arc<Semaphore>,
    capacity: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    traits: Option<Traits>,
    resident: Option<Resident>,
}

/// Facts about a model from its latest load, which stay known after it is unloaded.
#[derive(Clone)]
pub(crate) struct Traits {
    tasks: Vec<Task>,
    pub(crate) has_template: bool,
    pub(crate) vocabulary: usize,
    pub(crate) context: usize,
}

struct Resident {
    /// Each lease holds a clone.
    model: Arc<Model>,
    weight_bytes: usize,
    cache_budget_bytes: usize,
    last_used: Instant,
    /// What the metrics have counted already.
    counted: Stats,
}

/// Keeps a model loaded, and places in its queue taken.
pub(crate) struct Lease {
    pub(crate) entry: Arc<Entry>,
    pub(crate) model: Arc<Model>,
    pub(super) places: OwnedSemaphorePermit,
}

impl Lease {
    /// One of the replies has ended.
    pub(crate) fn give_back_place(&mut self) {
        drop(self.places.split(1));
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(resident) = &mut self.entry.state().resident {
            resident.last_used = Instant::now();
        }
    }
}

impl Entry {
    pub(super) fn new(served: ServedModel, metrics: ModelMetrics, capacity: usize) -> Self {
        let places = Arc::new(Semaphore::new(capacity.min(Semaphore::MAX_PERMITS)));
        Self { served, metrics, places, capacity, state: Mutex::default() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn name(&self) -> &str {
        &self.served.name
    }

    pub(crate) fn traits(&self) -> Option<Traits> {
        self.state().traits.clone()
    }

    /// `None` until it has been loaded, unless the server was told them.
    pub(crate) fn tasks(&self) -> Option<Vec<Task>> {
        self.traits().map(|traits| traits.tasks).or_else(|| self.served.tasks.clone())
    }

    /// 0 until it has been loaded.
    pub(crate) fn vocabulary(&self) -> usize {
        self.state().traits.as_ref().map_or(0, |traits| traits.vocabulary)
    }

    pub(crate) fn is_loaded(&self) -> bool {
        self.state().resident.is_some()
    }

    /// `None` also if its file has been written over since it was loaded.
    pub(super) fn model(&self) -> Option<Arc<Model>> {
        let model = self.state().resident.as_ref().map(|resident| Arc::clone(&resident.model));
        model.filter(|model| model.check_files().is_ok())
    }

    pub(super) fn idle_since(&self) -> Option<Instant> {
        self.state().resident.as_ref().filter(|it| it.is_idle()).map(|idle| idle.last_used)
    }

    /// The weights, and the caches as they are now.
    pub(super) fn bytes_in_use(&self) -> usize {
        self.state()
            .resident
            .as_ref()
            .map_or(0, |it| it.weight_bytes + it.model.stats().cache_bytes)
    }

    /// The weights, and the caches as large as they may grow.
    pub(super) fn bytes_reserved(&self) -> usize {
        let reserved = |it: &Resident| it.weight_bytes.saturating_add(it.cache_budget_bytes);
        self.state().resident.as_ref().map_or(0, reserved)
    }

    pub(crate) fn update_metrics(&self) {
        let resident = &mut self.state().resident;
        self.metrics
            .show_load(resident.as_mut().map(|resident| resident.update_counters(&self.metrics)));
    }

    pub(super) fn load(&self, options: &ModelOptions) -> trefoil::Result<Model> {
        (self.served.load)(options)
    }

    /// Keeps a model that has been loaded, until it is unloaded.
    pub(super) fn keep(&self, model: Model, info: &Info) -> Arc<Model> {
        self.metrics.count_load();
        let model = Arc::new(model);
        let traits = Traits {
            tasks: info.tasks.clone(),
            has_template: model.chat_template().is_some(),
            vocabulary: info.shape.vocabulary,
            context: info.context,
        };
        let resident = Resident {
            model: Arc::clone(&model),
            weight_bytes: info.weight_bytes,
            cache_budget_bytes: info.cache_budget_bytes,
            last_used: Instant::now(),
            counted: Stats::default(),
        };
        *self.state() = State { traits: Some(traits), resident: Some(resident) };
        model
    }

    /// Does nothing if the model is in use. Blocks until its threads have ended.
    pub(super) fn unload(&self) {
        let taken = self.state().resident.take_if(|resident| resident.is_idle());
        if let Some(mut resident) = taken {
            resident.update_counters(&self.metrics);
        }
    }

    /// Unloads it even if it is in use. Its leases keep it alive until they end.
    pub(super) fn force_unload(&self) {
        let taken = self.state().resident.take();
        if let Some(mut resident) = taken {
            resident.update_counters(&self.metrics);
        }
    }

    pub(super) fn take_places(&self, replies: usize) -> ApiResult<OwnedSemaphorePermit> {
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

    /// Counts the work done since the last call, and gives the latest figures.
    fn update_counters(&mut self, metrics: &ModelMetrics) -> &Stats {
        let before = std::mem::replace(&mut self.counted, self.model.stats());
        metrics.count_work(&before, &self.counted);
        &self.counted
    }
}
