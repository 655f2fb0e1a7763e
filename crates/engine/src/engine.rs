//! A loaded model: its weights, its limits, and the machine that computes with it.

use std::sync::{Mutex, MutexGuard, OnceLock};

use trefoil_kernels::{InputFormat, Kernels};
use trefoil_load::{Checkpoint, LoadOptions, Source};
use trefoil_team::Team;
use trefoil_text::ChatTemplate;

use crate::budget::Budget;
use crate::cache::KvCache;
use crate::constraint::{Compiler, Constrainer};
use crate::crew::Crew;
use crate::fingerprint::Fingerprint;
use crate::head::Head;
use crate::machine::Machine;
use crate::profile::Profile;
use crate::repack::repack;
use crate::sync::{get_or_try_init, lock};
use crate::{Constraint, Error, Isa, ModelOptions, Result, available_memory};

/// What every handle on a model shares.
pub(crate) struct Engine {
    pub(crate) model: Checkpoint,
    pub(crate) name: String,
    pub(crate) sha256: Fingerprint,
    pub(crate) options: ModelOptions,
    pub(crate) kernels: Kernels,
    pub(crate) threads: usize,
    pub(crate) budget: Budget,
    machine: Mutex<Machine>,
    /// Held while waiting for `machine`, so that a busy scheduler cannot starve a [`crate::Sequence`].
    turnstile: Mutex<()>,
    compiler: OnceLock<Compiler>,
    /// Compiled on first use: a model whose template is broken can still continue text.
    pub(crate) template: OnceLock<ChatTemplate>,
}

impl Engine {
    pub(crate) fn new(source: &Source, options: &ModelOptions) -> Result<Self> {
        let isa = options.isa.unwrap_or_else(Isa::best);
        let kernels = Kernels::new(isa).ok_or(Error::UnsupportedIsa(isa))?;
        let threads = options.threads.unwrap_or_else(trefoil_team::default_members);
        if threads.get() > ModelOptions::MAX_THREADS {
            let problem = format!("must be at most {}, not {threads}", ModelOptions::MAX_THREADS);
            return Err(Error::invalid("threads", problem));
        }

        let available = available_memory().unwrap_or(usize::MAX);
        let mut files = LoadOptions::default();
        (files.tokenizer, files.kernel_config) =
            (options.tokenizer.clone(), options.kernel_config.clone());
        let mut model =
            trefoil_load::load(source, &files).map_err(|error| Error::Load(error.into()))?;
        repack(&mut model, options.kernel)?;
        if options.strict {
            check_quantized(&model)?;
        }
        let budget = Budget::new(&model, options, available)?;

        let crew = Crew {
            kernels,
            team: Team::new(threads).map_err(Error::System)?,
            profile: Profile::new(),
        };
        let name = match source {
            Source::Path(path) => path.display().to_string(),
            Source::Bytes { name, .. } => name.clone(),
        };
        tracing::info!(model = name, %isa, threads, context = budget.context, "loaded");
        Ok(Self {
            sha256: Fingerprint::new(&model),
            model,
            name,
            options: options.clone(),
            kernels,
            threads: threads.get(),
            budget,
            machine: Mutex::new(Machine::new(crew)),
            turnstile: Mutex::new(()),
            compiler: OnceLock::new(),
            template: OnceLock::new(),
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
        let context = self.budget.context;
        match tokens <= context {
            true => Ok(()),
            false => Err(Error::PromptTooLong { tokens, at_least: false, context }),
        }
    }

    pub(crate) fn constrainer(
        &self,
        constraint: Option<&Constraint>,
    ) -> Result<Option<Constrainer>> {
        let Some(constraint) = constraint else { return Ok(None) };
        let compiler = get_or_try_init(&self.compiler, || Compiler::new(&self.model))?;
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
