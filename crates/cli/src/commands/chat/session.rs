//! A conversation with one model: what messages and commands do.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use trefoil::{Finish, FinishReason, Model, Sequence};

use super::transcript::{Transcript, Turn, Window};
use super::{saved, snapshot};
use crate::flags::{Change, Format};
use crate::input;
use crate::process::interrupt::Diversion;
use crate::reply::{self, Opening, ReplySettings, ReplyView};
use crate::terminal::{counted, note, print_json};

pub(super) struct Session {
    settings: ReplySettings,
    /// Keeps the cache from turn to turn.
    sequence: Sequence,
    /// Whether that is of this conversation, and not of one before it.
    is_cached: bool,
    transcript: Transcript,
    /// The texts that `/read` has put before the next message.
    files: Vec<String>,
    /// How often the last message has been retried. Each try draws afresh, even under one seed.
    retries: u32,
    last: Option<Finish>,
}

impl Session {
    pub(super) fn new(mut settings: ReplySettings) -> Self {
        let transcript = Transcript { system: settings.system.take(), ..Transcript::default() };
        Self {
            sequence: settings.model.sequence(),
            is_cached: false,
            settings,
            transcript,
            files: Vec::new(),
            retries: 0,
            last: None,
        }
    }

    pub(super) fn say(&mut self, message: String) -> Result<()> {
        let files = self.files.len();
        let message = input::joined(self.files.drain(..).chain([message])).unwrap_or_default();
        let turns = self.transcript.turns.len();
        let answered = self.answer(turns, message, 0);
        // A file that is too long would fail every later message too, so none is kept.
        if files > 0 && self.transcript.turns.len() == turns {
            note("What /read gave was not sent, and will not go with your next message.");
        }
        answered
    }

    pub(super) fn read(&mut self, path: &Path) -> Result<()> {
        ensure!(
            !input::is_standard_input(path),
            "/read needs a file: standard input is the conversation"
        );
        let text = input::attachment(path)?;
        note(format!(
            "Your next message will start with {} of {}",
            counted(text.lines().count(), "line"),
            path.display()
        ));
        self.files.push(text);
        Ok(())
    }

    pub(super) fn set(&mut self, name: &str, value: &str) -> Result<()> {
        if name == "system" {
            self.settings.check_takes_system()?;
            self.transcript.system = Some(value.to_owned()).filter(|text| !text.is_empty());
        } else {
            self.settings.apply(Change::of(name, value)?)?;
        }
        note(format!("Set {name}."));
        Ok(())
    }

    pub(super) fn retry(&mut self) -> Result<()> {
        let turns = &self.transcript.turns;
        let message = turns.last().context("there is no reply to retry")?.message.clone();
        if self.settings.sampling.temperature == 0.0 {
            note("At --temperature 0, the same message gets the same reply.");
        }
        self.answer(turns.len() - 1, message, self.retries + 1)
    }

    /// Generates a reply to `message`, and stores the two as turn `index`, dropping any later turns.
    /// If no reply comes, the transcript stays as it was.
    fn answer(&mut self, index: usize, message: String, retries: u32) -> Result<()> {
        let model = self.settings.model.clone();
        let format = self.settings.format;
        let Window { ids, first } = self.transcript.window(&self.settings, index, &message)?;
        let (mut request, opening) = self.settings.request(ids);
        request.sampling.choice = retries;
        let receipt = self.settings.receipt_file()?;
        if first > self.transcript.dropped {
            let turns = counted(first - self.transcript.dropped, "turn");
            note(format!("The context is full: dropped the oldest {turns}. /save still has all."));
        }

        let canceller = request.canceller.clone();
        let mut view = ReplyView::new(format, &request, opening);
        let diversion = Diversion::to(move || canceller.cancel());
        let finish = self.sequence.generate(request, |event| view.show(event));
        drop(diversion);
        let shown = view.close(false);
        let finish = finish?;
        if finish.reason == FinishReason::Cancelled && finish.token_ids.is_empty() {
            note("Stopped before the reply began; the conversation is as it was.");
            return shown;
        }

        let (thought, reply) = opening.split(&finish.text);
        self.transcript.turns.truncate(index);
        self.transcript.turns.push(Turn { message: message.clone(), thought, reply });
        self.transcript.dropped = first;
        self.retries = retries;
        self.is_cached = true;
        let finish = self.last.insert(finish);
        let recorded = reply::write_receipt(receipt, finish);
        recorded.and(shown.and_then(|()| report(&model, format, &message, finish, opening)))
    }

    pub(super) fn clear(&mut self) {
        let system = self.transcript.system.take();
        self.start_from(Transcript { system, ..Transcript::default() });
        note("The conversation is cleared.");
    }

    pub(super) fn save(&self, path: &Path) -> Result<()> {
        saved::save(path, self.settings.model.info().path, &self.transcript)?;
        let turns = counted(self.transcript.turns.len(), "turn");
        note(format!("Saved {turns} to {}", path.display()));
        let sequence = self.is_cached.then_some(&self.sequence);
        if path.is_file()
            && let Err(error) = snapshot::save(path, sequence)
        {
            note(format!("warning: /load will compute the conversation again: {error:#}"));
        }
        Ok(())
    }

    pub(super) fn load(&mut self, path: &Path) -> Result<()> {
        let transcript = saved::load(path)?;
        ensure!(
            transcript.system.is_none() || self.settings.model.chat_template().is_some(),
            "{}: has a system message, which needs a chat template, and this model has none",
            path.display()
        );
        note(format!("Loaded {} from {}", counted(transcript.turns.len(), "turn"), path.display()));
        if let Some(Turn { message, reply, .. }) = transcript.turns.last() {
            note(format!("> {message}\n{reply}"));
        }
        self.start_from(transcript);
        self.is_cached = snapshot::restore(path, &mut self.sequence);
        Ok(())
    }

    fn start_from(&mut self, transcript: Transcript) {
        self.transcript = transcript;
        self.is_cached = false;
        self.files.clear();
        self.retries = 0;
        self.last = None;
    }

    pub(super) fn stats(&self) -> String {
        let model = &self.settings.model;
        let sampling = &self.settings.sampling;
        let info = model.info();
        let Transcript { turns, dropped, .. } = &self.transcript;
        let mut lines = vec![
            format!("model     {} ({}, {})", info.path, info.isa, counted(info.threads, "thread")),
            format!(
                "sampling  temperature {}, top-k {}, top-p {}, min-p {}, repeat penalty {}",
                sampling.temperature,
                sampling.top_k,
                sampling.top_p,
                sampling.min_p,
                sampling.repeat_penalty
            ),
            format!("turns     {}, of which {dropped} left the context", turns.len()),
        ];
        if let Some(finish) = &self.last {
            let used = finish.usage.prompt_tokens + finish.usage.generated_tokens;
            lines.push(format!("context   {used} of {} tokens", info.context));
            lines.push(format!("last      {}", reply::summary(model, finish)));
            lines.push(format!("kernels   {}", finish.kernels.join(", ")));
        }
        lines.join("\n")
    }
}

/// Prints what comes after a reply's text.
fn report(
    model: &Model,
    format: Format,
    message: &str,
    finish: &Finish,
    opening: Opening,
) -> Result<()> {
    if format == Format::Json {
        print_json(&reply::as_json(model, message, finish, opening))?;
    } else if finish.reason == FinishReason::Cancelled {
        note("(stopped)");
    } else if let Some(limit) = reply::limit_met(model, finish) {
        note(format!("(cut short: {limit})"));
    }
    Ok(())
}
