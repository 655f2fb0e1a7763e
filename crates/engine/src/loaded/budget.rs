//! Fitting a model and its caches into the memory that there is.

use trefoil_kernels::attention::PAGE;
use trefoil_load::Checkpoint;

use super::pooling;
use crate::exec::memory::Room;
use crate::forward::DownColumns;
use crate::forward::head::Screen;
use crate::state::StateLayout;
use crate::types::{Error, ModelOptions, Result};

/// How a model's memory is divided.
pub(crate) struct Budget {
    /// The most tokens in a sequence.
    pub(crate) context: usize,
    /// Whether that is all that this machine's memory allows, and not the caller's choice.
    pub(crate) was_lowered: bool,
    /// The bytes that a sequence of that length takes.
    pub(crate) one_context: usize,
    /// The bytes of the weights, and of the copies that make decoding faster.
    pub(crate) weights: usize,
    /// The bytes for all caches together: at least one full context.
    pub(crate) caches: usize,
    /// Whether those include the head's screen.
    pub(crate) has_screen: bool,
    /// The part of `weights` for [`DownColumns`], which get only what the caches leave.
    pub(crate) down_columns: Option<usize>,
}

impl Budget {
    /// `room` is what there was before the model was loaded.
    pub(crate) fn new(
        model: &Checkpoint,
        layout: &StateLayout,
        options: &ModelOptions,
        mut room: Room,
    ) -> Result<Self> {
        let trained = model.spec.context;
        let generates = model.spec.generates;
        let bytes_for = |len| match generates {
            true => layout.bytes_for(len),
            false => pooling::bytes_for(model, len, options.batch.get()),
        };
        if let Some(context) = options.context.filter(|context| !(1..=trained).contains(context)) {
            let problem = format!("must be from 1 to this model's {trained}, not {context}");
            return Err(Error::invalid("context", problem));
        }
        let files: usize = model.files.iter().map(|(_, bytes)| bytes.len()).sum();
        room.lower(room.unmapped.saturating_add(files), "ulimit -d");
        // The screen only makes decoding faster, so it is never the reason for a refusal.
        let least = (files + model.repacked_bytes)
            .saturating_add(bytes_for(options.context.unwrap_or(1).next_multiple_of(PAGE)));
        let screen = Screen::bytes_for(model.weights.head()).filter(|&bytes| {
            generates && !options.exact_head && bytes <= room.bytes.saturating_sub(least)
        });
        let weights = files + model.repacked_bytes + screen.unwrap_or(0);

        let left = room.bytes.saturating_sub(weights);
        let for_caches = options.cache_bytes.map_or(left, |bytes| bytes.min(left));
        let fits = |pages: &usize| bytes_for(pages * PAGE) <= for_caches;
        let fitting_context = (1..=trained.div_ceil(PAGE)).take_while(fits).count() * PAGE;
        let context = options.context.unwrap_or(trained.min(fitting_context.max(PAGE)));
        let one_context = bytes_for(context);
        if context > fitting_context {
            let needed = weights.saturating_add(one_context);
            room.lower(weights + for_caches, "--cache-memory");
            let Room { bytes: available, limit, .. } = room;
            return Err(Error::OutOfMemory { needed, available, context, fitting_context, limit });
        }
        let was_lowered = options.context.is_none() && context < trained;
        if was_lowered {
            tracing::warn!(context, trained, "the context was lowered to fit memory");
        }
        let caches = match options.cache_bytes {
            // Texts that are pooled keep nothing from one pass to the next.
            _ if !generates => one_context,
            Some(_) => for_caches,
            None => {
                one_context.saturating_mul(options.parallel.get()).min(left.midpoint(one_context))
            }
        };
        let caches = caches.max(one_context);
        let down_columns = DownColumns::bytes_for(&model.spec, &model.weights).filter(|&bytes| {
            generates && options.skip_zeros && bytes <= left.saturating_sub(caches)
        });
        let weights = weights + down_columns.unwrap_or(0);
        Ok(Self {
            context,
            was_lowered,
            one_context,
            weights,
            caches,
            has_screen: screen.is_some(),
            down_columns,
        })
    }
}
