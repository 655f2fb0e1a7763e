//! A loaded model, and the one set of threads and buffers that computes with it.

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use trefoil_kernels::attention::PAGE;
use trefoil_kernels::{InputFormat, Kernels};
use trefoil_load::{Checkpoint, LoadOptions, Source};
use trefoil_team::Team;

use crate::cache::KvCache;
use crate::constraint::{Compiler, Constrainer};
use crate::crew::Crew;
use crate::fingerprint::Fingerprint;
use crate::head::Head;
use crate::profile::Profile;
use crate::repack::repack;
use crate::transformer::{Buffers, Outcome, Track, forward};
use crate::{Constraint, Error, Isa, ModelOptions, Result, memory};

/// More threads than this is a mistake on any machine.
const MAX_THREADS: usize = 1024;

/// What every handle on a model shares.
pub(crate) struct Engine {
    pub(crate) model: Checkpoint,
    pub(crate) name: String,
    pub(crate) sha256: Fingerprint,
    pub(crate) options: ModelOptions,
    pub(crate) kernels: Kernels,
    pub(crate) threads: usize,
    pub(crate) context: usize,
    /// The memory for weights and the head's screen.
    pub(crate) fixed_bytes: usize,
    pub(crate) cache_budget: usize,
    machine: Mutex<Machine>,
    /// Held while waiting for `machine`, so that a busy scheduler cannot starve a [`crate::Sequence`].
    turnstile: Mutex<()>,
    compiler: OnceLock<Compiler>,
}

/// What a pass writes to. One pass runs at a time.
pub(crate) struct Machine {
    pub(crate) crew: Crew,
    pub(crate) buffers: Buffers,
    pub(crate) head: Head,
}

impl Machine {
    /// Runs the tracks through the transformer, and their wanted rows through the head.
    pub(crate) fn run(
        &mut self,
        model: &Checkpoint,
        tracks: &mut [Track],
        may_screen: bool,
        abandoned: &dyn Fn() -> bool,
    ) -> Result<Outcome> {
        let outcome = forward(model, &mut self.crew, &mut self.buffers, tracks, abandoned)?;
        if outcome == Outcome::Done {
            self.score(model, tracks, may_screen)?;
            tracks.iter_mut().for_each(Track::commit);
        }
        Ok(outcome)
    }

    /// Runs the latest pass's wanted rows through the head.
    pub(crate) fn score(
        &mut self,
        model: &Checkpoint,
        tracks: &mut [Track],
        may_screen: bool,
    ) -> Result<()> {
        self.head.score(&model.weights, &mut self.crew, self.buffers.states(), tracks, may_screen)
    }
}

/// Locks state that stays valid even if a holder panicked.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Engine {
    pub(crate) fn new(source: &Source, options: &ModelOptions) -> Result<Self> {
        let isa = options.isa.unwrap_or_else(Isa::best);
        let kernels = Kernels::new(isa).map_err(|_| Error::UnsupportedIsa(isa))?;
        let threads = options.threads.unwrap_or_else(trefoil_team::default_members);
        if threads.get() > MAX_THREADS {
            return Err(Error::invalid(
                "threads",
                format!("must be at most {MAX_THREADS}, not {threads}"),
            ));
        }

        let mut files = LoadOptions::default();
        (files.tokenizer, files.kernel_config) =
            (options.tokenizer.clone(), options.kernel_config.clone());
        let mut model =
            trefoil_load::load(source, &files).map_err(|error| Error::Load(error.into()))?;
        repack(&mut model, options.kernel)?;
        if options.strict {
            check_quantized(&model)?;
        }

        let screen =
            Head::screen_bytes(&model.weights).filter(|_| !options.exact_head).unwrap_or(0);
        let fixed_bytes = model.files.iter().map(|(_, bytes)| bytes.len()).sum::<usize>()
            + model.repacked_bytes
            + screen;
        let (context, cache_budget) =
            fit_memory(&model, options, fixed_bytes, memory::available().unwrap_or(usize::MAX))?;

        let crew = Crew {
            kernels,
            team: Team::new(threads).map_err(Error::System)?,
            profile: Profile::new(),
        };
        let name = match source {
            Source::Path(path) => path.display().to_string(),
            Source::Bytes { name, .. } => name.clone(),
        };
        tracing::info!(model = name, %isa, threads, context, "loaded");
        Ok(Self {
            sha256: Fingerprint::new(&model),
            model,
            name,
            options: options.clone(),
            kernels,
            threads: threads.get(),
            context,
            fixed_bytes,
            cache_budget,
            machine: Mutex::new(Machine {
                crew,
                buffers: Buffers::default(),
                head: Head::default(),
            }),
            turnstile: Mutex::new(()),
            compiler: OnceLock::new(),
        })
    }

    /// Waits for the machine's turn.
    pub(crate) fn machine(&self) -> MutexGuard<'_, Machine> {
        let _turn = lock(&self.turnstile);
        lock(&self.machine)
    }

    pub(crate) fn new_cache(&self) -> KvCache {
        KvCache::new(&self.model.config)
    }

    /// Whether the screen may serve a search for the best `count` tokens.
    pub(crate) fn may_screen(&self, count: usize) -> bool {
        !self.options.exact_head && Head::can_screen(&self.model.weights, count)
    }

    pub(crate) fn check_ids(&self, ids: impl IntoIterator<Item = u32>) -> Result<()> {
        let vocabulary = self.model.config.vocabulary;
        ids.into_iter()
            .find(|&id| id as usize >= vocabulary)
            .map_or(Ok(()), |id| Err(Error::UnknownToken { id, vocabulary }))
    }

    pub(crate) fn check_fits(&self, tokens: usize) -> Result<()> {
        match tokens <= self.context {
            true => Ok(()),
            false => Err(Error::PromptTooLong { tokens, at_least: false, context: self.context }),
        }
    }

    pub(crate) fn constrainer(
        &self,
        constraint: Option<&Constraint>,
    ) -> Result<Option<Constrainer>> {
        let Some(constraint) = constraint else { return Ok(None) };
        let compiler = match self.compiler.get() {
            Some(compiler) => compiler,
            None => {
                Compiler::new(&self.model).map(|compiler| self.compiler.get_or_init(|| compiler))?
            }
        };
        compiler.compile(constraint).map(Some)
    }
}

fn check_quantized(model: &Checkpoint) -> Result<()> {
    for (layer, weights) in model.weights.layers.iter().enumerate() {
        let mut layouts = weights.projections().into_iter().map(|linear| linear.weight.layout());
        if let Some(layout) = layouts.find(|layout| layout.input_format() == InputFormat::Floats) {
            return Err(Error::NotQuantized { layer, layout: layout.name() });
        }
    }
    Ok(())
}

/// Chooses the context and the bytes for all caches.
fn fit_memory(
    model: &Checkpoint,
    options: &ModelOptions,
    fixed: usize,
    available: usize,
) -> Result<(usize, usize)> {
    let (cache, trained) = (KvCache::new(&model.config), model.config.context);
    if let Some(context) = options.context.filter(|context| !(1..=trained).contains(context)) {
        return Err(Error::invalid(
            "context",
            format!("must be from 1 to this model's {trained}, not {context}"),
        ));
    }
    let left = available.saturating_sub(fixed);
    let for_caches = options.cache_bytes.map_or(left, |bytes| bytes.min(left));
    let fitting_context = (for_caches / cache.bytes_for(PAGE)).saturating_mul(PAGE);
    let context = options.context.unwrap_or(trained.min(fitting_context.max(PAGE)));
    if context > fitting_context {
        let (needed, available) =
            (fixed.saturating_add(cache.bytes_for(context)), available.min(fixed + for_caches));
        return Err(Error::OutOfMemory { needed, available, context, fitting_context });
    }
    if options.context.is_none() && context < trained {
        tracing::warn!(context, trained, "the context was lowered to fit memory");
    }
    let all_slots = cache.bytes_for(context).saturating_mul(options.parallel.get());
    let budget = if options.cache_bytes.is_some() { for_caches } else { all_slots.min(left / 2) };
    Ok((context, budget.max(cache.bytes_for(context))))
}
