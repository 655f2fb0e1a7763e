//! A loaded model: its weights, its limits, and the executor that computes with it.

mod budget;
mod pooling;
mod prompt;
mod repack;
mod reply;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::SystemTime;

use trefoil_files::Stamp;
use trefoil_kernels::{InputFormat, Isa, Kernels, SMALL_BATCH_TOKENS};
use trefoil_load::{Checkpoint, LoadOptions, Source};
use trefoil_model::{Linear, Weights};
use trefoil_text::ChatTemplate;
use trefoil_threads::ThreadPool;

use self::budget::Budget;
pub(crate) use self::pooling::{Framed, MAX_TEXTS_IN_PASS};
pub(crate) use self::repack::{Layouts, changes_bits, other_matrices, repack};
pub(crate) use self::reply::ReplyPlan;
use crate::exec::Executor;
use crate::exec::memory::{self, Room};
use crate::exec::turns::Turns;
use crate::forward::batch::BatchEntry;
use crate::forward::head::{self, Head, Screen};
use crate::forward::{DownColumns, Outcome, forward};
use crate::sample::constraint::Compiler;
use crate::state::{SequenceState, StateLayout};
use crate::types::fingerprint::Fingerprint;
use crate::types::permits::Permits;
use crate::types::sync::{get_or_try_init, lock};
use crate::types::{Error, ModelOptions, Result, Shape, Task, TernaryKernel};

/// The prompts that are tokenized at once. Each takes a hundred times its size in memory.
const MAX_TOKENIZING: usize = 8;

/// What every handle on a model shares.
pub(crate) struct LoadedModel {
    pub(crate) checkpoint: Checkpoint,
    pub(crate) name: String,
    /// At least one. Any that pools comes first.
    pub(crate) tasks: Vec<Task>,
    pub(crate) sha256: Fingerprint,
    pub(crate) options: ModelOptions,
    pub(crate) kernels: Kernels,
    pub(crate) threads: usize,
    pub(crate) budget: Budget,
    /// The weights as the file has them, if the `kernel` option changed the logits. A
    /// receipt that was made without that option replays with these.
    pub(crate) stored_weights: Option<Weights>,
    pub(crate) stored_layouts: Layouts,
    stamps: Vec<Stamp>,
    state_layout: StateLayout,
    pub(crate) turns: Arc<Turns>,
    /// Built after the first token, which would otherwise wait for it.
    screen: OnceLock<Option<Screen>>,
    /// Likewise, if the model has zeros to skip and the budget has room.
    down_columns: OnceLock<Option<DownColumns>>,
    compiler: Mutex<Option<Arc<Compiler>>>,
    /// Compiled on first use: a model whose template is broken can still continue text.
    template: OnceLock<ChatTemplate>,
    tool_template: OnceLock<ChatTemplate>,
    pub(crate) tokenizing: Permits,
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
        let mut pool = ThreadPool::new(threads).map_err(Error::System)?;

        if let Some(date) = options.date.as_ref().filter(|date| !ChatTemplate::is_date(date)) {
            let problem = format!("must be a day such as 2026-01-31, not {date:?}");
            return Err(Error::invalid("date", problem));
        }
        let room = memory::room().unwrap_or(Room::new(usize::MAX));
        let started = SystemTime::now();
        let files = LoadOptions {
            tokenizer: options.tokenizer.clone(),
            kernel_config: options.kernel_config.clone(),
        };
        let mut checkpoint = trefoil_load::load_with(&mut pool, source, &files)
            .map_err(|error| Error::Load(error.into()))?;
        let weights = &mut checkpoint.weights;
        let stored_layouts = Layouts::of(&checkpoint.spec, weights, &kernels);
        let stored_weights = (options.kernel != TernaryKernel::Auto && changes_bits(weights))
            .then(|| weights.clone());
        checkpoint.repacked_bytes += repack(&mut pool, weights, options.kernel)?;
        if options.strict {
            check_quantized(&checkpoint.weights)?;
        }
        let longest_pass = options.batch.get().max(SMALL_BATCH_TOKENS);
        let state_layout = StateLayout::new(&checkpoint.spec, longest_pass);
        let budget = Budget::new(&checkpoint, &state_layout, options, room)?;
        if let Some(long) = checkpoint.spec.long_rope() {
            checkpoint.spec.choose_long_rope(budget.context > long.original_context);
        }

        let mapped = checkpoint.files.iter().filter(|_| matches!(source, Source::Path(_)));
        let stamps = mapped.filter_map(|(path, _)| Stamp::new(path, started)).collect();
        let name = match source {
            Source::Path(path) => path.display().to_string(),
            Source::Bytes { name, .. } => name.clone(),
        };
        tracing::info!(model = name, %isa, threads, context = budget.context, "loaded");
        Ok(Self {
            sha256: Fingerprint::new(&checkpoint),
            tasks: Task::all_of(&checkpoint.spec),
            stamps,
            stored_layouts,
            checkpoint,
            name,
            options: options.clone(),
            kernels,
            threads: threads.get(),
            budget,
            stored_weights,
            state_layout,
            turns: match options.share_threads {
                true => Turns::shared(Executor::new(kernels, pool)),
                false => Turns::new(Executor::new(kernels, pool)),
            },
            screen: OnceLock::new(),
            down_columns: OnceLock::new(),
            compiler: Mutex::default(),
            template: OnceLock::new(),
            tool_template: OnceLock::new(),
            tokenizing: Permits::new(MAX_TOKENIZING),
        })
    }

    /// Waits for a turn with the executor.
    pub(crate) fn executor(&self) -> MutexGuard<'_, Executor> {
        let mut executor = self.turns.take();
        // A model that shares it may have another instruction set.
        executor.kernels = self.kernels;
        executor
    }

    /// Runs the entries through the transformer, and their logit rows through the head. The caller
    /// then commits each entry.
    pub(crate) fn run(
        &self,
        executor: &mut Executor,
        entries: &mut [BatchEntry],
        abandoned: &dyn Fn() -> bool,
    ) -> Result<Outcome> {
        let Checkpoint { spec, weights, .. } = &self.checkpoint;
        let down_columns = self.down_columns.get().and_then(Option::as_ref);
        self.reading_weights(|| {
            let outcome = forward(spec, weights, down_columns, executor, entries, abandoned)?;
            if outcome == Outcome::Done {
                head::score(self.head(), executor, entries)?;
            }
            Ok(outcome)
        })
    }

    pub(crate) fn head(&self) -> Head<'_> {
        let screen = self.screen.get().and_then(Option::as_ref);
        Head::new(&self.checkpoint.spec, self.checkpoint.weights.head(), screen)
    }

    /// Whether the screen may serve a search for the best `count` tokens.
    pub(crate) fn may_screen(&self, count: usize) -> bool {
        self.budget.has_screen && Screen::helps(self.checkpoint.weights.head(), count)
    }

    /// The head's screen, which the first call builds. `None` if it would not pay.
    pub(crate) fn build_screen(&self, executor: &mut Executor) -> Result<Option<&Screen>> {
        let Checkpoint { spec, weights, .. } = &self.checkpoint;
        let build = || self.reading_weights(|| Screen::build(spec, weights, executor));
        get_or_try_init(&self.screen, build).map(Option::as_ref)
    }

    /// Builds the copies that make decoding faster, if they are not there yet. It does without one
    /// for which the system has no memory.
    pub(crate) fn prepare_to_decode(&self, executor: &mut Executor, screens: bool) -> Result<()> {
        if screens {
            match self.build_screen(executor) {
                Err(Error::System(cause)) => {
                    _ = self.screen.set(without("the head's screen", &cause))
                }
                built => _ = built?,
            }
        }
        if self.budget.down_columns.is_some() {
            let copy = || DownColumns::build(&self.checkpoint.weights, &mut executor.pool);
            let build = || match self.reading_weights(copy) {
                Err(Error::System(cause)) => Ok(without("the copy for skipping zeros", &cause)),
                built => built.map(Some),
            };
            get_or_try_init(&self.down_columns, build)?;
        }
        Ok(())
    }

    /// Fails if the mapped weights may no longer be those that were loaded.
    pub(crate) fn check_files(&self) -> Result<()> {
        let stale = self.stamps.iter().find(|stamp| stamp.is_stale());
        stale.map_or(Ok(()), |stamp| Err(Error::FileChanged(stamp.path().to_owned())))
    }

    /// Does work that reads the weights. If they changed meanwhile, its result is of no model.
    pub(crate) fn reading_weights<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.check_files()?;
        let result = work();
        self.check_files().and(result)
    }

    pub(crate) fn new_state(&self) -> SequenceState {
        SequenceState::new(&self.state_layout)
    }

    /// The most memory that one sequence's state takes on its way to `len` tokens.
    pub(crate) fn state_bytes(&self, len: usize) -> usize {
        self.state_layout.bytes_for(len)
    }

    pub(crate) fn shape(&self) -> Shape {
        Shape::of(&self.checkpoint.spec, self.checkpoint.vocabulary)
    }

    pub(crate) fn repairs(&self) -> Vec<String> {
        self.checkpoint.repairs.iter().map(ToString::to_string).collect()
    }

    pub(crate) fn check_task(&self, asked: Task) -> Result<()> {
        match self.tasks.contains(&asked) {
            true => Ok(()),
            false => Err(Error::WrongTask { asked, made_for: self.tasks[0] }),
        }
    }

    pub(crate) fn check_ids(&self, ids: impl IntoIterator<Item = u32>) -> Result<()> {
        let vocabulary = self.checkpoint.vocabulary;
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

    /// What compiles constraints. The first call builds it, and others wait for that.
    pub(crate) fn compiler(&self) -> Result<Arc<Compiler>> {
        let mut compiler = lock(&self.compiler);
        if let Some(compiler) = &*compiler {
            return Ok(Arc::clone(compiler));
        }
        let new = Compiler::new(&self.checkpoint, &self.checkpoint.text.stop_tokens)?;
        Ok(Arc::clone(compiler.insert(Arc::new(new))))
    }
}

fn without<T>(copy: &str, cause: &std::io::Error) -> Option<T> {
    tracing::warn!(%cause, "decoding goes on without {copy}");
    None
}

fn check_quantized(weights: &Weights) -> Result<()> {
    for (layer, weights) in weights.layers.iter().enumerate() {
        for (role, Linear { weight, .. }) in weights.linears() {
            if weight.input_format() == InputFormat::Floats && !role.is_small() {
                return Err(Error::NotQuantized { layer, layout: weight.layout().name() });
            }
        }
    }
    Ok(())
}
