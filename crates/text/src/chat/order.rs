//! Messages in an order that an API allows and a template may not: it fails on them, or drops some.

use serde_json::Value;

use super::adapt::{content, joined};
use super::tool_use::{exchange, probe_tools};
use super::{Chat, ChatTemplate, Message};

const FIRST: &str = "The first probing text";
const SECOND: &str = "The second probing text";

/// Which unusual orders a template lays out whole.
#[derive(Clone, Copy, Debug)]
pub(super) struct Orders {
    two_systems: bool,
    later_system: bool,
    two_users: bool,
    user_after_result: bool,
}

/// Whether any message follows one that many templates do not let it follow.
pub(super) fn is_unusual(messages: &[Message]) -> bool {
    let roles = messages.windows(2).map(|pair| [&*pair[0].role, &*pair[1].role]);
    roles.into_iter().any(|pair| matches!(pair, [_, "system"] | ["user" | "tool", "user"]))
}

impl ChatTemplate {
    /// The first call renders it a few times.
    pub(super) fn orders(&self) -> Orders {
        *self.orders.get_or_init(|| self.probe_orders())
    }

    fn probe_orders(&self) -> Orders {
        let shows = |chat: Chat| {
            self.render(&chat).is_ok_and(|it| it.contains(FIRST) && it.contains(SECOND))
        };
        let two_systems = [Message::system(FIRST), Message::system(SECOND), Message::user("Hi")];
        let later_system = [
            Message::system(FIRST),
            Message::user("Hi"),
            Message::assistant("Hi"),
            Message::system(SECOND),
            Message::user("Hi"),
        ];
        let mut after_result = exchange(1);
        after_result[0] = Message::user(FIRST);
        after_result.push(Message::user(SECOND));
        Orders {
            two_systems: shows(Chat::new(&two_systems)),
            later_system: shows(Chat::new(&later_system)),
            two_users: shows(Chat::new(&[Message::user(FIRST), Message::user(SECOND)])),
            user_after_result: shows(Chat { tools: &probe_tools(), ..Chat::new(&after_result) }),
        }
    }
}

impl Orders {
    /// Joins each message that cannot stand where it is to the one before it. A system message that
    /// comes too late becomes the user's.
    pub(super) fn mend(self, messages: Vec<Value>) -> Vec<Value> {
        let mut mended = Vec::<Value>::new();
        for mut message in messages {
            let has_begun = mended.last().is_some_and(|last| last["role"] != "system");
            if message["role"] == "system" && has_begun && !self.later_system {
                message["role"] = "user".into();
            }
            let roles = mended.last().map(|last| [last, &message].map(|it| it["role"].as_str()));
            let may_follow = match roles {
                Some([Some("system"), Some("system")]) => self.two_systems,
                Some([Some("user"), Some("user")]) => self.two_users,
                Some([Some("tool"), Some("user")]) => self.user_after_result,
                _ => true,
            };
            match mended.last_mut().filter(|_| !may_follow) {
                Some(last) => {
                    last["content"] = joined(content(last), "\n\n", content(&message)).into()
                }
                None => mended.push(message),
            }
        }
        mended
    }
}
