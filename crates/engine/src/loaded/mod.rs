//! A loaded model: its weights, its limits, and the machine that computes with it.

mod budget;
mod prompt;
mod repack;

use std::sync::{Mutex, MutexGuard, OnceLock};

use trefoil_kernels::{InputFormat, Kernels};
use trefoil_load::{Checkpoint, LoadOptions, Source};
use trefoil_text::ChatTemplate;
use trefoil_threads::ThreadPool;

use self::budget::Budget;
use self::repack::repack;
use crate::exec::Executor;
use crate::exec::profile::Profile;
use crate::forward::head::Head;
use crate::forward::machine::Machine;
use crate::sample::constraint::{Compiler, Constrainer};
use crate::state::SequenceState;
use crate::types::fingerprint::Fingerprint;
use crate::types::sync::{get_or_try_init, lock};
use crate::{Constraint, Error, Isa, ModelOptions, Result, available_memory};

/// What every handle on a model shares.
pub(crate) struct LoadedModel {
    pub(crate) checkpoint: Checkpoint,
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

impl LoadedModel {
    pub(crate) fn new(source: &Source, options: &ModelOptions) -> Result<Self> {
        let isa = options.isa.unwrap_or_else(Isa::best);
        let kernels = Kernels::new(isa).ok_or(Error::UnsupportedIsa(isa))?;
        let threads = options.threads.unwrap_or_else(trefoil_threads::default_threads);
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

        let executor = Executor {
            kernels,
            pool: ThreadPool::new(threads).map_err(Error::System)?,
            profile: Profile::new(),
        };
        let name = match source {
            Source::Path(path) => path.display().to_string(),
            Source::Bytes { name, .. } => name.clone(),
        };
        tracing::info!(model = name, %isa, threads, context = budget.context, "loaded");
        Ok(Self {
            sha256: Fingerprint::new(&model),
            checkpoint: model,
            name,
            options: options.clone(),
            kernels,
            threads: threads.get(),
            budget,
            machine: Mutex::new(Machine::new(executor)),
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

    pub(crate) fn repairs(&self) -> Vec<String> {
        self.checkpoint.repairs.iter().map(ToString::to_string).collect()
    }

    pub(crate) fn new_state(&self) -> SequenceState {
        SequenceState::new(&self.checkpoint.config)
    }

    /// Whether the screen may serve a search for the best `count` tokens.
    pub(crate) fn may_screen(&self, count: usize) -> bool {
        !self.options.exact_head && Head::can_screen(&self.checkpoint.weights, count)
    }

    pub(crate) fn check_ids(&self, ids: impl IntoIterator<Item = u32>) -> Result<()> {
        let vocabulary = self.checkpoint.config.vocabulary;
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
        let compiler = get_or_try_init(&self.compiler, || Compiler::new(&self.checkpoint))?;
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
