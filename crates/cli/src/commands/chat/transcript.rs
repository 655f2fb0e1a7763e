//! What has been said, and how much of it the model can still see.

use trefoil::{Error, Message, Prompt};

use crate::reply::ReplySettings;

/// The room that is kept for a reply, unless that is over a quarter of the context.
const REPLY_ROOM_TOKENS: usize = 512;

/// A message and its reply.
#[derive(Clone, Debug)]
pub(super) struct Turn {
    pub(super) message: String,
    /// What the model thought before its reply. The template decides whether later turns see it.
    pub(super) thought: Option<String>,
    pub(super) reply: String,
}

#[derive(Debug, Default)]
pub(super) struct Transcript {
    pub(super) system: Option<String>,
    pub(super) turns: Vec<Turn>,
    /// How many of the oldest turns have left the context. They are still saved.
    pub(super) dropped: usize,
}

/// The prompt for a reply.
pub(super) struct Window {
    pub(super) ids: Vec<u32>,
    /// The first turn in it.
    pub(super) first: usize,
}

impl Transcript {
    /// The system message, then `turns`.
    pub(super) fn messages(&self, turns: &[Turn]) -> Vec<Message> {
        let system = self.system.iter().map(Message::system);
        let turns = turns.iter().flat_map(|turn| {
            let mut reply = Message::assistant(&turn.reply);
            reply.reasoning_content.clone_from(&turn.thought);
            [Message::user(&turn.message), reply]
        });
        system.chain(turns).collect()
    }

    /// The prompt for `message`, after as many of the turns before `end` as leave room for a reply.
    pub(super) fn window(
        &self,
        settings: &ReplySettings,
        end: usize,
        message: &str,
    ) -> trefoil::Result<Window> {
        let model = &settings.model;
        let encode = |first: usize| {
            let ids = model.encode(&self.prompt(settings, &self.turns[first..end], message))?;
            Ok(Window { ids, first })
        };
        let within = |first, limit| match encode(first) {
            Err(Error::PromptTooLong { .. }) => Ok(None),
            result => result.map(|window| Some(window).filter(|window| window.ids.len() <= limit)),
        };
        let context = model.context();
        // A turn takes two tokens at least, so older ones cannot fit. Skipping them unread keeps a
        // very long saved chat within the template's limits.
        let first = self.dropped.clamp(end.saturating_sub(context / 2), end);
        let room = settings.max_tokens.unwrap_or(REPLY_ROOM_TOKENS).min(context / 4);
        if let Some(window) = within(first, context - room)? {
            return Ok(window);
        }
        // Dropping a turn invalidates the cache of all later ones. To make that rare, search for the
        // earliest turn that leaves half of the context free.
        let mut too_early = first;
        let mut best = encode(end)?;
        while too_early + 1 < best.first {
            let middle = too_early.midpoint(best.first);
            match within(middle, context / 2)? {
                Some(window) => best = window,
                None => too_early = middle,
            }
        }
        Ok(best)
    }

    fn prompt(&self, settings: &ReplySettings, turns: &[Turn], message: &str) -> Prompt {
        if settings.model.chat_template().is_none() {
            let earlier = turns.iter().flat_map(|turn| [&turn.message, &turn.reply, "\n"]);
            return settings.raw_prompt(earlier.chain([message]).collect());
        }
        let mut messages = self.messages(turns);
        messages.push(Message::user(message));
        settings.chat_prompt(messages)
    }
}
