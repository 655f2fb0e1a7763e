//! From the engine's events to a response, whole or streamed.

mod cutoff;
mod logprobs;
mod plan;
mod run;
mod wire;

use std::convert::Infallible;
use std::sync::Arc;

use axum::response::sse::KeepAlive;
use axum::response::{IntoResponse, Response, Sse};
use futures_util::{StreamExt, stream};

pub(crate) use self::cutoff::Cutoff;
pub(crate) use self::plan::{Api, Echo, Plan};
use self::run::{Update, Updates};
use self::wire::Writer;
pub(crate) use self::wire::{unique_id, unix_time};
use crate::error::{ApiResult, blocking, json_response};
use crate::log::LogLine;
use crate::pool::Lease;

pub(crate) async fn respond(plan: Plan, lease: Lease, log: Arc<LogLine>) -> ApiResult<Response> {
    let writer = wire::writer(&plan, lease.entry.name());
    let choices = plan.choices();
    let streams = plan.streams;
    let updates = run::start(plan, lease, log);
    if streams { streamed(updates, writer).await } else { whole(updates, writer, choices).await }
}

async fn whole(
    mut updates: Updates,
    mut writer: Box<dyn Writer>,
    choices: usize,
) -> ApiResult<Response> {
    let mut totals: Vec<_> = (0..choices).map(|_| Update::default()).collect();
    while let Some(update) = updates.recv().await.transpose()? {
        totals[update.index].add(update);
    }
    blocking(move || Ok(json_response(writer.whole(totals)))).await
}

async fn streamed(mut updates: Updates, writer: Box<dyn Writer>) -> ApiResult<Response> {
    // Not even the headers go out before the first token. Until then an error can have its own
    // status, and a proxy can take the request elsewhere.
    let first = updates.recv().await.transpose()?;
    let updates =
        stream::iter(first.map(Ok)).chain(stream::poll_fn(move |cx| updates.poll_recv(cx)));
    let batches = stream::unfold(Some((updates, writer)), move |state| async move {
        let (mut updates, mut writer) = state?;
        Some(match updates.next().await {
            Some(Ok(update)) => (writer.events(update), Some((updates, writer))),
            Some(Err(error)) => (vec![writer.error_event(&error)], None),
            None => (writer.last_events(), None),
        })
    });
    let events = batches.flat_map(stream::iter).map(Ok::<_, Infallible>);
    let unbuffered = [("x-accel-buffering", "no")];
    Ok((unbuffered, Sse::new(events).keep_alive(KeepAlive::new())).into_response())
}
