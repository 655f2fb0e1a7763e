//! What a receipt says of its model, against the model itself.

use std::collections::BTreeSet;

use super::failure::{Failure, require};
use super::names::layout_of;
use super::work::PRODUCTS;
use crate::loaded::LoadedModel;
use crate::types::TernaryKernel;
use crate::types::receipt::{Document, LayerRun, ModelRecord};

pub(super) fn check_identity(recorded: &ModelRecord, loaded: &LoadedModel) -> Result<(), Failure> {
    let model = &loaded.checkpoint;
    let found = loaded.sha256.get();
    let files: Vec<_> = model.files.iter().map(|(path, _)| path).collect();
    require!(
        found == recorded.sha256,
        "model_sha256",
        "the receipt's model is {:?}, but {found:?} is the hash of {files:?}",
        recorded.sha256
    );
    let found = (model.spec.architecture, loaded.shape());
    let claimed = (recorded.architecture.as_str(), recorded.shape);
    require!(
        claimed == found,
        "model_shape",
        "the receipt has {claimed:?}, but the model has {found:?}"
    );
    let found = LayerRun::all_of(&model.spec);
    require!(
        recorded.layers == found,
        "model_shape",
        "the receipt's layers do not cost what the model's do, which is {found:?}"
    );
    Ok(())
}

/// The kernels must read the layouts that the model's matrices have under the option `kernel`.
pub(super) fn check_kernels(
    ids: &[String],
    kernel: TernaryKernel,
    format_version: u32,
    loaded: &LoadedModel,
) -> Result<(), Failure> {
    // Format 1 does not say which of the three, which give the same bits, was asked for.
    let class = |layout| match layout {
        "tl1" | "tl2" if format_version < 2 => "i2s",
        other => other,
    };
    let stored = &loaded.stored_layouts;
    let projections = kernel.layout().map_or_else(|| stored.projections.clone(), |it| [it].into());
    let expected: BTreeSet<_> = projections.union(&stored.others).copied().map(class).collect();
    let is_product = |id: &str| PRODUCTS.iter().any(|operation| id.contains(operation));
    let named = ids.iter().filter_map(|id| layout_of(id).or(is_product(id).then_some("unknown")));
    let named: BTreeSet<_> = named.map(class).collect();
    require!(
        named == expected,
        "model_kernels",
        "its kernels read the layouts {named:?}, but the model's matrices have {expected:?}"
    );
    Ok(())
}

/// Returns a note, if they differ from today's as those of format 1 may.
pub(super) fn check_repairs(
    recorded: &ModelRecord,
    format_version: u32,
    loaded: &LoadedModel,
) -> Result<Option<Difference>, Failure> {
    let today = loaded.repairs();
    if recorded.repairs == today {
        return Ok(None);
    }
    // A later loader may mend more, or word it otherwise, but mends nothing less.
    let item = |repair: &str| repair.split(':').next().map(str::to_owned);
    let is_known = |repair: &String| today.iter().any(|known| item(known) == item(repair));
    require!(
        format_version < 2 && recorded.repairs.iter().all(is_known),
        "repairs",
        "it has {:?}, but this model gets {today:?}",
        recorded.repairs
    );
    Ok(Some(Difference::new("model.repairs", &recorded.repairs, &today)))
}

/// The same for the tokens that end a reply, or that it never has. A replay obeys the receipt's.
pub(super) fn check_tokens(
    receipt: &Document,
    loaded: &LoadedModel,
) -> Result<Vec<Difference>, Failure> {
    let text = &loaded.checkpoint.text;
    let Document { stop_tokens, suppressed_tokens, .. } = receipt;
    // Every release stops at EOS, and none at an ordinary word.
    let may_stop = |id: &u32| text.stop_tokens.contains(id) || text.tokenizer.is_special(*id);
    let is_known = |id: &u32| (*id as usize) < receipt.model.shape.vocabulary;
    let odd = stop_tokens.iter().find(|id| !(is_known(id) && may_stop(id)));
    require!(odd.is_none(), "ending", "{} is no token that this model stops at", odd.unwrap_or(&0));
    let lost = text.eos.filter(|eos| !stop_tokens.contains(eos));
    require!(
        lost.is_none(),
        "ending",
        "its stop tokens lack the model's EOS, {}",
        lost.unwrap_or(0)
    );

    let is_old = receipt.format_version < 2;
    require!(
        is_old || *stop_tokens == text.stop_tokens,
        "ending",
        "its stop tokens are {stop_tokens:?}, but the model's are {:?}",
        text.stop_tokens
    );
    require!(
        is_old || *suppressed_tokens == text.suppressed_tokens,
        "sampling",
        "its suppressed tokens are not the model's"
    );
    let pairs = [
        ("stop_tokens", stop_tokens, &text.stop_tokens),
        ("suppressed_tokens", suppressed_tokens, &text.suppressed_tokens),
    ];
    let differing = pairs.into_iter().filter(|(_, recorded, today)| recorded != today);
    Ok(differing.map(|(field, recorded, today)| Difference::new(field, recorded, today)).collect())
}

/// A field of format 1 that today's loader would fill otherwise.
pub(super) struct Difference {
    pub(super) field: &'static str,
    pub(super) note: String,
}

impl Difference {
    fn new<T: std::fmt::Debug>(field: &'static str, recorded: &[T], today: &[T]) -> Self {
        let note = format!(
            "the loader has been mended since: {field} is {recorded:?}, and would now be {today:?}"
        );
        Self { field, note }
    }
}
