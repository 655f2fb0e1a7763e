//! Whether a receipt passes, and what that does and does not mean.

use anyhow::{Error, Result, anyhow, bail, ensure};
use serde_json::{Map, Value, json};
use trefoil::receipt::{Level, Report, Verified};
use trefoil_text::{escape_controls, one_line};

use super::finding::{Found, Said};

const NOT_REPLAYED: &str = "the prompt and the reply were NOT checked; only a replay checks tokens";
const IS_THE_REPLY: &str = "the response's text is this reply";
/// The most of a reply that a line about one of many receipts has.
const BRIEF_CHARS: usize = 60;

pub(super) struct Verdict {
    report: Report,
    required: Level,
    /// What went wrong outside the receipt itself.
    error: Option<String>,
}

impl Verdict {
    pub(super) fn new(mut report: Report, found: &Found, required: Level) -> Self {
        let compared = report.verified.as_ref().zip(found.beside.as_ref());
        let compared = compared.map(|(verified, said)| compare(verified, said)).transpose();
        let error = compared.map(|note| report.notes.extend(note.map(str::to_owned))).err();
        Self { report, required, error: error.map(|error| error.to_string()) }
    }

    pub(super) fn of_error(error: &Error, required: Level) -> Self {
        Self { report: Report::default(), required, error: Some(one_line(&format!("{error:#}"))) }
    }

    pub(super) fn outcome(&self) -> Result<()> {
        let Self { report, required, error } = self;
        if let Some(problem) = error.clone().or(report.failure.as_ref().map(ToString::to_string)) {
            bail!(problem);
        }
        let reason = report.skipped.as_deref().unwrap_or_default();
        ensure!(report.level >= Some(*required), "the level {required} was not reached: {reason}");
        Ok(())
    }

    pub(super) fn to_json(&self) -> Value {
        let mut object = json!(self.report);
        object["tokens_checked"] = self.report.verified.is_some().into();
        object["error"] = json!(self.error);
        object["required"] = json!(self.required);
        object["passed"] = self.outcome().is_ok().into();
        object
    }

    /// One line.
    pub(super) fn in_brief(&self) -> String {
        let notes = self.report.notes.iter().filter(|note| *note != IS_THE_REPLY);
        notes.fold(self.gist(), |line, note| format!("{line}; note: {note}"))
    }

    fn gist(&self) -> String {
        let level = self.report.level.map(|level| level.to_string()).unwrap_or_default();
        match (self.outcome(), &self.report.verified) {
            (Err(error), _) => format!("FAILED: {error}"),
            (Ok(()), None) => format!("passed {level}; tokens NOT checked"),
            (Ok(()), Some(Verified { reply: None, task, .. })) => format!("passed {level}; {task}"),
            (Ok(()), Some(Verified { reply: Some(reply), steering, .. })) => {
                let names: Vec<_> = steering.keys().map(String::as_str).collect();
                let steered = if names.is_empty() {
                    String::new()
                } else {
                    format!(", steered by {}", names.join(", "))
                };
                let start: String = reply.chars().take(BRIEF_CHARS).collect();
                format!(
                    "passed {level}{steered}; {start:?}{}",
                    if start == *reply { "" } else { "..." }
                )
            }
        }
    }

    pub(super) fn in_full(&self) -> String {
        let report = &self.report;
        let reached = match report.level {
            None => "none".to_owned(),
            Some(Level::Names) => "names (it names real kernels, which anyone can type)".to_owned(),
            Some(Level::Work) => {
                "work (its counts fit the model's shape and the tokens)".to_owned()
            }
            Some(Level::Replay) => "replay (the same results came again, bit for bit)".to_owned(),
            Some(other) => other.to_string(),
        };
        let passed = self.outcome().is_ok();
        let mut lines =
            vec![format!("{}; level reached: {reached}", if passed { "passed" } else { "FAILED" })];
        lines.extend(report.failure.iter().map(|failure| format!("broken rule: {}", failure.rule)));
        lines.extend(report.skipped.iter().map(|reason| format!("went no further: {reason}")));
        match &report.verified {
            Some(verified) => lines.extend(describe(verified, &report.unchecked)),
            None => lines.extend(report.failure.is_none().then(|| NOT_REPLAYED.to_owned())),
        }
        lines.extend(report.notes.iter().map(|note| format!("note: {note}")));
        if !report.screen_misses.is_empty() {
            lines.push(format!(
                "screen misses: at tokens {:?} of the reply, the full head would have chosen otherwise",
                report.screen_misses
            ));
        }
        lines.join("\n")
    }
}

/// Holds what a response says beside its receipt to the reply that was replayed.
fn compare(verified: &Verified, Said { texts, calls }: &Said) -> Result<&'static str> {
    let Some(reply) = &verified.reply else {
        return Ok("the response's own numbers were NOT checked");
    };
    let text = texts.concat();
    let with_prompt = format!("{}{reply}", verified.prompt.as_deref().unwrap_or_default());
    let is_echo = with_prompt.ends_with(&text) && text.ends_with(reply);
    if calls.is_empty() && (text.trim() == reply.trim() || is_echo) {
        return Ok(IS_THE_REPLY);
    }
    // Thoughts and calls have lost their tags, and text that stood around a call has been joined.
    let has_parts = texts.len() > 1 || !calls.is_empty() || reply.contains(['<', '[']);
    let mut parts =
        texts.iter().chain(calls).flat_map(|text| text.split(|it| it == '\n' && !calls.is_empty()));
    match parts.find(|part| !(has_parts && reply.contains(part.trim()))) {
        Some(part) => {
            Err(anyhow!("the response says what the reply does not: {:?}", one_line(part)))
        }
        None => Ok(
            "the response has parts of this reply; what it leaves out, and its calls' arguments, were NOT checked",
        ),
    }
}

fn describe(verified: &Verified, unchecked: &[String]) -> Vec<String> {
    let mut lines =
        vec![format!("model: {:?}", verified.model), format!("sha256: {}", verified.sha256)];
    lines.extend(
        verified.inputs.iter().zip(0..).map(|(text, n)| quoted(&format!("input {n}"), text)),
    );
    if let (Some(prompt), Some(reply), Some(ending)) =
        (&verified.prompt, &verified.reply, verified.finish_reason)
    {
        lines.push(quoted("prompt", prompt));
        lines.push(quoted(&format!("reply, ended by {}", ending.name()), reply));
        lines.push(format!("sampling: {}", listed(&verified.sampling)));
        lines.push(match verified.steering.is_empty() {
            true => "steered by: no schema, grammar, bias, penalty or stop string".to_owned(),
            false => format!("STEERED by: {}", listed(&verified.steering)),
        });
    }
    let (settings, own): (Vec<_>, Vec<_>) =
        unchecked.iter().map(String::as_str).partition(|field| Report::SETTINGS.contains(field));
    lines.push(format!("unchecked, as the run's own report: {}", own.join(", ")));
    lines.push(format!(
        "unchecked, as other values might give the same result: {}",
        settings.join(", ")
    ));
    lines
}

fn listed(settings: &Map<String, Value>) -> String {
    settings.iter().map(|(name, value)| format!("{name} {value}")).collect::<Vec<_>>().join(", ")
}

/// Every line is marked, so that no text can pose as part of the verdict.
fn quoted(label: &str, text: &str) -> String {
    let lines = text
        .split('\n')
        .map(|line| format!("\n  | {}", escape_controls(line).replace('\r', "\\r")));
    format!("{label}:{}", lines.collect::<String>())
}
