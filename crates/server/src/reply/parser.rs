//! Splits a model's text into its thought, its answer and its tool calls, as the text arrives.
//! The result does not depend on where the text was cut into pieces.

use serde::Deserialize;
use serde_json::{Map, Value};
use trefoil_text::{THINK, THINK_END, Thinking};

const CALL: &str = "<tool_call>";
const CALL_END: &str = "</tool_call>";

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Part {
    Thought(String),
    Text(String),
    Call(Call),
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub(crate) struct Call {
    pub(crate) name: String,
    #[serde(default)]
    pub(crate) arguments: Map<String, Value>,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Start,
    Thought,
    Text,
}

#[derive(Clone)]
pub(crate) struct Parser {
    state: State,
    /// Without any, `<tool_call>` is plain text.
    tools: Vec<String>,
    /// Text whose meaning depends on what follows.
    held: String,
    /// A tag has just ended, and the whitespace after it belongs to it.
    after_tag: bool,
}

impl Parser {
    pub(crate) fn new(thinking: Thinking, tools: Vec<String>) -> Self {
        let state = match thinking {
            Thinking::Never => State::Text,
            Thinking::Possible => State::Start,
            Thinking::Begun => State::Thought,
        };
        Self { state, tools, held: String::new(), after_tag: state == State::Thought }
    }

    /// Adds text, and returns the parts that no later text can change.
    pub(crate) fn push(&mut self, piece: &str) -> Vec<Part> {
        self.held.push_str(piece);
        let mut parts = Vec::new();
        loop {
            if self.after_tag {
                self.take(self.held.len() - self.held.trim_start().len());
                self.after_tag = self.held.is_empty();
            }
            let goes_on = match self.state {
                State::Start => self.read_start(),
                State::Thought => self.read_thought(&mut parts),
                State::Text => self.read_text(&mut parts),
            };
            if !goes_on {
                parts.retain(
                    |part| !matches!(part, Part::Thought(s) | Part::Text(s) if s.is_empty()),
                );
                return parts;
            }
        }
    }

    /// What was held back. A call that the end cut short stays text, so that nothing is lost.
    pub(crate) fn finish(&mut self) -> Option<Part> {
        let rest = Some(std::mem::take(&mut self.held)).filter(|rest| !rest.is_empty())?;
        if self.state == State::Thought {
            return Some(Part::Thought(rest));
        }
        let unclosed = rest.trim_start().strip_prefix(CALL).and_then(|json| self.call(json));
        Some(unclosed.map_or(Part::Text(rest), Part::Call))
    }

    fn take(&mut self, len: usize) -> String {
        self.held.drain(..len).collect()
    }

    fn skip_tag(&mut self, end: usize, next: State) {
        self.take(end);
        self.state = next;
        self.after_tag = true;
    }

    /// Removes and returns the held text before `tag`. Whitespace before the tag stays held, as does
    /// an ending that could become the tag. If the tag is there, also returns where it now ends.
    fn take_until(&mut self, tag: &str) -> (String, Option<usize>) {
        let found = self.held.find(tag);
        let begun = (1..tag.len()).rev().find(|&len| self.held.ends_with(&tag[..len]));
        let start = found.unwrap_or(self.held.len() - begun.unwrap_or(0));
        let before = self.take(self.held[..start].trim_end().len());
        let end = found.map(|start| start - before.len() + tag.len());
        (before, end)
    }

    fn read_start(&mut self) -> bool {
        let text = self.held.trim_start();
        if let Some(rest) = text.strip_prefix(THINK) {
            self.skip_tag(self.held.len() - rest.len(), State::Thought);
        } else if !THINK.starts_with(text) {
            self.state = State::Text;
        }
        self.state != State::Start
    }

    fn read_thought(&mut self, parts: &mut Vec<Part>) -> bool {
        let (thought, end) = self.take_until(THINK_END);
        parts.push(Part::Thought(thought));
        end.inspect(|&end| self.skip_tag(end, State::Text)).is_some()
    }

    fn read_text(&mut self, parts: &mut Vec<Part>) -> bool {
        if self.tools.is_empty() {
            parts.push(Part::Text(std::mem::take(&mut self.held)));
            return false;
        }
        let (text, start) = self.take_until(CALL);
        parts.push(Part::Text(text));
        let Some(start) = start else { return false };
        let rest = &self.held[start..];
        // A closing tag inside one of the JSON's strings closes nothing.
        let closes = |&(len, _): &(usize, _)| {
            !serde_json::from_str::<Value>(&rest[..len + CALL_END.len()])
                .is_err_and(|error| error.is_eof())
        };
        let Some((len, _)) = rest.match_indices(CALL_END).find(closes) else { return false };
        let end = start + len + CALL_END.len();
        match self.call(&rest[..len]) {
            Some(call) => {
                parts.push(Part::Call(call));
                self.skip_tag(end, State::Text);
            }
            None => parts.push(Part::Text(self.take(end))),
        }
        true
    }

    fn call(&self, json: &str) -> Option<Call> {
        serde_json::from_str(json).ok().filter(|call: &Call| self.tools.contains(&call.name))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn thought(text: &str) -> Part {
        Part::Thought(text.to_owned())
    }

    fn text(text: &str) -> Part {
        Part::Text(text.to_owned())
    }

    fn call(arguments: Value) -> Part {
        Part::Call(serde_json::from_value(json!({"name": "f", "arguments": arguments})).unwrap())
    }

    fn parse(mut parser: Parser, pieces: &[&str]) -> Vec<Part> {
        let pushed: Vec<_> = pieces.iter().flat_map(|piece| parser.push(piece)).collect();
        let mut joined = Vec::new();
        for part in pushed.into_iter().chain(parser.finish()) {
            match (joined.last_mut(), part) {
                (Some(Part::Text(last)), Part::Text(more))
                | (Some(Part::Thought(last)), Part::Thought(more)) => last.push_str(&more),
                (_, part) => joined.push(part),
            }
        }
        joined
    }

    /// Cuts the reply at every pair of points, and at all points at once.
    fn check(thinking: Thinking, reply: &str, expected: &[Part]) {
        let parser = Parser::new(thinking, vec!["f".to_owned()]);
        let cuts: Vec<_> = (0..=reply.len()).filter(|&at| reply.is_char_boundary(at)).collect();
        for (index, &first) in cuts.iter().enumerate() {
            for &second in &cuts[index..] {
                let pieces = [&reply[..first], &reply[first..second], &reply[second..]];
                assert_eq!(parse(parser.clone(), &pieces), expected, "{pieces:?}");
            }
        }
        let characters: Vec<_> = cuts.windows(2).map(|cut| &reply[cut[0]..cut[1]]).collect();
        assert_eq!(parse(parser, &characters), expected);
    }

    #[test]
    fn a_thought_is_split_from_the_answer() {
        let parts = [thought("é < 2\nso"), text("Yes </think> ")];
        check(Thinking::Possible, "\n<think>\né < 2\nso\n</think>\n\nYes </think> ", &parts);
        check(Thinking::Begun, "\né < 2\nso\n</think>\n\nYes </think> ", &parts);
        check(Thinking::Possible, "<think>\n\n</think>\n\nYes", &[text("Yes")]);
        check(Thinking::Possible, "<think>cut </thi", &[thought("cut </thi")]);
    }

    #[test]
    fn text_that_only_resembles_a_tag_is_kept_exactly() {
        for reply in [" <thin ice> ", "<thi", " a <think>b</think>", "a <tool_ca", " \n", "<<tool"]
        {
            check(Thinking::Possible, reply, &[text(reply)]);
        }
        check(Thinking::Never, "<think>a</think>", &[text("<think>a</think>")]);
    }

    #[test]
    fn calls_are_split_from_the_text() {
        let one = "<tool_call>\n{\"name\": \"f\", \"arguments\": {\"a\": \"日\"}}\n</tool_call>";
        let parts =
            [thought("hm"), text("So:"), call(json!({"a": "日"})), call(json!({"a": "日"}))];
        check(Thinking::Possible, &format!("<think>hm</think>So:\n{one}\n{one}\n"), &parts);
        check(Thinking::Begun, &format!("{one}</think>"), &[thought(one)]);
        check(Thinking::Never, "<tool_call>{\"name\": \"f\"}", &[call(json!({}))]);
        assert_eq!(parse(Parser::new(Thinking::Never, Vec::new()), &[one]), [text(one)]);
    }

    #[test]
    fn a_closing_tag_in_an_argument_closes_nothing() {
        let reply = r#"<tool_call>{"name":"f","arguments":{"a":"\"</tool_call>"}}</tool_call> ok"#;
        check(Thinking::Never, reply, &[call(json!({"a": "\"</tool_call>"})), text("ok")]);
    }

    #[test]
    fn a_broken_or_unknown_call_stays_text() {
        for reply in [
            "a <tool_call>{\"name\": </tool_call> b",
            "<tool_call></tool_call>",
            "<tool_call>{\"name\": \"other\"}</tool_call>\n",
            "<tool_call>{\"name\": \"f\", \"arguments\": 1}</tool_call>",
            "\n<tool_call>\n{\"name\": \"f\", \"argu",
        ] {
            check(Thinking::Never, reply, &[text(reply)]);
        }
    }

    #[test]
    fn text_is_released_as_soon_as_it_is_decided() {
        let mut parser = Parser::new(Thinking::Possible, vec!["f".to_owned()]);
        assert_eq!(parser.push("<"), []);
        assert_eq!(parser.push("b> and <tool"), [text("<b> and")]);
        assert_eq!(parser.push("s"), [text(" <tools")]);
    }
}
