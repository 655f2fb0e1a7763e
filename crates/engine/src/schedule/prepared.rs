//! The slow work that comes before a request's jobs, and is done once for all its choices.

use std::time::Instant;

use trefoil_text::ReplyParser;

use crate::loaded::{LoadedModel, ReplyPlan};
use crate::sample::constraint::Constrainer;
use crate::types::permits::Interruption;
use crate::types::{Error, FinishReason, Prompt, Request, Result, Task};

/// A request that has been checked, with its prompt tokenized and its constraint compiled.
#[derive(Clone)]
pub(crate) struct Prepared {
    /// With the constraint and the stop strings that its prompt implies, and without that prompt.
    pub(crate) request: Request,
    pub(super) requested: Instant,
    pub(super) ids: Vec<u32>,
    pub(super) parser: Option<ReplyParser>,
    pub(super) constrainer: Option<Constrainer>,
    /// Why it ended before its constraint was compiled, if it did.
    pub(super) interrupted: Option<FinishReason>,
}

impl Prepared {
    /// `has_left` says whether nobody waits for the reply any more.
    pub(crate) fn new(
        loaded: &LoadedModel,
        mut request: Request,
        has_left: &dyn Fn() -> bool,
    ) -> Result<Self> {
        let requested = Instant::now();
        check(loaded, &request)?;
        let departure = || has_left().then_some(FinishReason::Cancelled);
        let prompt = std::mem::replace(&mut request.prompt, Prompt::Ids(Vec::new()));
        let ids = loaded.tokenizing.take(&departure).and_then(|_turn| loaded.encode(&prompt))?;
        if matches!(prompt, Prompt::Infill(_)) {
            request.stop.extend(loaded.checkpoint.text.tokenizer.infill_ends());
        }
        let plan = match &prompt {
            Prompt::Chat(chat) => {
                chat.reply.as_ref().map(|it| ReplyPlan::new(loaded, chat, it, &ids))
            }
            _ => None,
        };
        let plan = plan.transpose()?;
        let parser = plan.as_ref().map(ReplyPlan::parser);

        let canceller = request.canceller.clone();
        let deadline = request.deadline;
        let interruption = || departure().or_else(|| canceller.interruption(deadline));
        let (constrainer, interrupted) = match compile(loaded, &mut request, plan, &interruption) {
            Err(Error::Interrupted(reason)) => (None, Some(reason)),
            compiled => (compiled?, None),
        };
        Ok(Self { request, requested, ids, parser, constrainer, interrupted })
    }
}

fn check(loaded: &LoadedModel, request: &Request) -> Result<()> {
    loaded.check_task(Task::Generate)?;
    request.sampling.check()?;
    loaded.check_ids(request.sampling.logit_bias.keys().copied())?;
    if request.stop.iter().any(String::is_empty) {
        return Err(Error::invalid("stop", "must not hold an empty string"));
    }
    Ok(())
}

fn compile(
    loaded: &LoadedModel,
    request: &mut Request,
    plan: Option<ReplyPlan>,
    interruption: Interruption,
) -> Result<Option<Constrainer>> {
    match (plan.filter(ReplyPlan::is_bound), &request.constraint) {
        (None, None) => Ok(None),
        (None, Some(own)) => loaded.compiler()?.compile(own, interruption).map(Some),
        (Some(plan), None) => {
            let (constraint, constrainer) = plan.compile(interruption)?;
            request.constraint = Some(constraint);
            Ok(Some(constrainer))
        }
        (Some(_), Some(_)) => Err(Error::invalid(
            "constraint",
            "cannot go with a reply form that has its own grammar",
        )),
    }
}
