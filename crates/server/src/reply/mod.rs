//! From the engine's events to a response, whole or streamed.

mod logprobs;
mod parser;
mod plan;
mod run;
mod wire;

use std::convert::Infallible;
use std::time::Instant;

use axum::response::sse::{Event, KeepAlive};
use axum::response::{IntoResponse, Response, Sse};
use futures_util::{StreamExt, stream};

pub(crate) use self::parser::Parser;
pub(crate) use self::plan::{Endpoint, Plan, Style};
use self::run::{Update, Updates};
use self::wire::Writer;
pub(crate) use self::wire::unix_time;
use crate::error::{ApiResult, blocking, json_response};
use crate::pool::Lease;

pub(crate) async fn respond(plan: Plan, lease: Lease, arrived: Instant) -> ApiResult<Response> {
    let style = plan.style;
    let choices = plan.requests.len();
    let writer = Writer::new(style, lease.entry.name(), plan.n, choices);
    let updates = run::start(plan, lease, arrived);
    match style.streams {
        true => streamed(updates, writer, style).await,
        false => whole(updates, writer, choices).await,
    }
}

async fn whole(mut updates: Updates, mut writer: Writer, choices: usize) -> ApiResult<Response> {
    let mut totals: Vec<_> =
        (0..choices).map(|index| Update { index, ..Update::default() }).collect();
    while let Some(update) = updates.recv().await.transpose()? {
        let total = &mut totals[update.index];
        total.parts.extend(update.parts);
        total.tokens.extend(update.tokens);
        total.ending = update.ending;
    }
    blocking(move || {
        let choices = totals.into_iter().map(|total| writer.choice(total)).collect();
        Ok(json_response(writer.object(choices, true)))
    })
    .await
}

async fn streamed(mut updates: Updates, writer: Writer, style: Style) -> ApiResult<Response> {
    // Not even the headers go out before the first token. Until then an error can have its own
    // status, and a proxy can take the request elsewhere.
    let first = updates.recv().await.transpose()?;
    let updates =
        stream::iter(first.map(Ok)).chain(stream::poll_fn(move |cx| updates.poll_recv(cx)));
    let batches = stream::unfold(Some((updates, writer)), move |state| async move {
        let (mut updates, mut writer) = state?;
        Some(match updates.next().await {
            Some(Ok(update)) => (chunks(&mut writer, update), Some((updates, writer))),
            Some(Err(error)) => (vec![error.to_json().to_string()], None),
            None => {
                let usage = style.streams_usage.then(|| writer.object(vec![], true));
                (usage.into_iter().chain(["[DONE]".to_owned()]).collect(), None)
            }
        })
    });
    let events =
        batches.flat_map(stream::iter).map(|data| Ok::<_, Infallible>(Event::default().data(data)));
    let unbuffered = [("x-accel-buffering", "no")];
    Ok((unbuffered, Sse::new(events).keep_alive(KeepAlive::new())).into_response())
}

fn chunks(writer: &mut Writer, update: Update) -> Vec<String> {
    let choices = [writer.opening(update.index), Some(writer.choice(update))];
    choices.into_iter().flatten().map(|it| writer.object(vec![it], false)).collect()
}
