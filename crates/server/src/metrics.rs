//! What `/metrics` reports.

use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry, Unit};
use trefoil::Stats;

type Labels = Vec<(&'static str, String)>;
type Histograms = Family<Labels, Histogram, fn() -> Histogram>;

/// Every measure, labelled by model. Counters outlast a model's unloading.
#[derive(Clone)]
pub(crate) struct Metrics {
    first_token: Histograms,
    between_tokens: Histograms,
    loads: Family<Labels, Counter>,
    refusals: Family<Labels, Counter>,
    receipts: Family<Labels, Counter>,
    endings: Family<Labels, Counter>,
    prompt_tokens: Family<Labels, Counter>,
    cached_tokens: Family<Labels, Counter>,
    generated_tokens: Family<Labels, Counter>,
    kernel_calls: Family<Labels, Counter>,
    loaded: Family<Labels, Gauge>,
    running: Family<Labels, Gauge>,
    waiting: Family<Labels, Gauge>,
    cache_bytes: Family<Labels, Gauge>,
}

fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

fn add_seconds(registry: &mut Registry, name: &str, help: &str) -> Histograms {
    let metric =
        Histograms::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 2.0, 18)));
    registry.register_with_unit(name, help, Unit::Seconds, metric.clone());
    metric
}

impl Metrics {
    pub(crate) fn register(registry: &mut Registry) -> Self {
        Self {
            first_token: add_seconds(registry, "time_to_first_token", "From a request's arrival"),
            between_tokens: add_seconds(registry, "time_between_tokens", "Within a reply"),
            loads: add(registry, "model_loads", "Times that the model was loaded"),
            refusals: add(registry, "queue_refusals", "Requests that met a full queue"),
            receipts: add(
                registry,
                "receipts",
                "Receipts for the folder, by whether they were written",
            ),
            endings: add(registry, "replies", "Replies, by how they ended"),
            prompt_tokens: add(registry, "prompt_tokens", "Tokens of prompts"),
            cached_tokens: add(registry, "cached_tokens", "Prompt tokens found in the cache"),
            generated_tokens: add(registry, "generated_tokens", "Tokens of replies"),
            kernel_calls: add(registry, "kernel_calls", "Calls, once for each reply served"),
            loaded: add(registry, "model_loaded", "1 if the model is in memory"),
            running: add(registry, "replies_running", "Replies that hold a slot"),
            waiting: add(registry, "replies_waiting", "Replies that wait for a slot"),
            cache_bytes: add(registry, "cache_bytes", "Memory in KV caches, at most"),
        }
    }

    pub(crate) fn of(&self, model: &str) -> ModelMetrics {
        ModelMetrics { all: self.clone(), model: vec![("model", model.to_owned())] }
    }
}

/// Writes the measures of one model.
pub(crate) struct ModelMetrics {
    all: Metrics,
    model: Labels,
}

impl ModelMetrics {
    fn labelled(&self, name: &'static str, value: &str) -> Labels {
        self.model.iter().cloned().chain([(name, value.to_owned())]).collect()
    }

    pub(crate) fn time_first_token(&self, time: Duration) {
        self.all.first_token.get_or_create(&self.model).observe(time.as_secs_f64());
    }

    pub(crate) fn time_next_token(&self, time: Duration) {
        self.all.between_tokens.get_or_create(&self.model).observe(time.as_secs_f64());
    }

    pub(crate) fn count_load(&self) {
        self.all.loads.get_or_create(&self.model).inc();
    }

    pub(crate) fn count_refusal(&self) {
        self.all.refusals.get_or_create(&self.model).inc();
    }

    pub(crate) fn count_receipt(&self, was_written: bool) {
        let outcome = if was_written { "written" } else { "lost" };
        self.all.receipts.get_or_create(&self.labelled("outcome", outcome)).inc();
    }

    pub(crate) fn count_endings(&self, reason: &str, replies: usize) {
        self.all.endings.get_or_create(&self.labelled("reason", reason)).inc_by(replies as u64);
    }

    /// Adds the work that the engine did between two readings.
    pub(crate) fn count_work(&self, before: &Stats, now: &Stats) {
        let Self { all, model } = self;
        all.prompt_tokens.get_or_create(model).inc_by(now.prompt_tokens - before.prompt_tokens);
        all.cached_tokens.get_or_create(model).inc_by(now.cached_tokens - before.cached_tokens);
        all.generated_tokens
            .get_or_create(model)
            .inc_by(now.generated_tokens - before.generated_tokens);
        for (kernel, calls) in &now.kernel_calls {
            let counted = before.kernel_calls.iter().find(|(id, _)| id == kernel);
            all.kernel_calls
                .get_or_create(&self.labelled("kernel", kernel))
                .inc_by(calls - counted.map_or(0, |(_, calls)| *calls));
        }
    }

    /// `None` means that the model is not loaded.
    pub(crate) fn show_load(&self, stats: Option<&Stats>) {
        let Self { all, model } = self;
        all.loaded.get_or_create(model).set(stats.is_some().into());
        all.running.get_or_create(model).set(stats.map_or(0, |stats| stats.running as i64));
        all.waiting.get_or_create(model).set(stats.map_or(0, |stats| stats.waiting as i64));
        all.cache_bytes.get_or_create(model).set(stats.map_or(0, |stats| stats.cache_bytes as i64));
    }
}
