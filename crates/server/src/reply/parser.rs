//! Splits a model's text into its thought, its answer and its tool calls, as the text arrives.
//! The result does not depend on where the text was cut into pieces.

use serde::Deserialize;
use serde_json::{Map, Value};
use trefoil_text::{Said, Thinking, ThoughtSplitter};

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

#[derive(Clone)]
pub(crate) struct Parser {
    thoughts: ThoughtSplitter,
    /// Without any, `<tool_call>` is plain text.
    tools: Vec<String>,
    /// Text of the answer whose meaning depends on what follows.
    held: String,
    /// A call has just ended, and the whitespace after it belongs to it.
    after_call: bool,
}

impl Parser {
    pub(crate) fn new(thinking: Thinking, tools: Vec<String>) -> Self {
        let thoughts = ThoughtSplitter::new(thinking);
        Self { thoughts, tools, held: String::new(), after_call: false }
    }

    /// Adds text, and returns the parts that no later text can change.
    pub(crate) fn push(&mut self, piece: &str) -> Vec<Part> {
        let said = self.thoughts.push(piece);
        self.read(said)
    }

    /// What was held back. A call that the end cut short stays text, so that nothing is lost.
    pub(crate) fn finish(&mut self) -> Vec<Part> {
        let said = self.thoughts.finish();
        let mut parts = self.read(said);
        let rest = std::mem::take(&mut self.held);
        if !rest.is_empty() {
            let unclosed = rest.trim_start().strip_prefix(CALL).and_then(|json| self.call(json));
            parts.push(unclosed.map_or(Part::Text(rest), Part::Call));
        }
        parts
    }

    fn read(&mut self, pieces: impl IntoIterator<Item = Said>) -> Vec<Part> {
        let mut parts = Vec::new();
        for said in pieces {
            match said {
                Said::Thought(thought) => parts.push(Part::Thought(thought)),
                Said::Answer(text) => {
                    self.held.push_str(&text);
                    while self.read_text(&mut parts) {}
                }
            }
        }
        parts.retain(|part| !matches!(part, Part::Text(text) if text.is_empty()));
        parts
    }

    fn take(&mut self, len: usize) -> String {
        self.held.drain(..len).collect()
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

    /// Says whether there may be more to read.
    fn read_text(&mut self, parts: &mut Vec<Part>) -> bool {
        if self.after_call {
            self.take(self.held.len() - self.held.trim_start().len());
            self.after_call = self.held.is_empty();
        }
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
                self.take(end);
                self.after_call = true;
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
    use trefoil_text::Style;

    use super::*;

    const POSSIBLE: Thinking = Thinking::Possible(Style::Think);
    const BEGUN: Thinking = Thinking::Begun(Style::Think);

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
        check(POSSIBLE, "\n<think>\né < 2\nso\n</think>\n\nYes </think> ", &parts);
        check(BEGUN, "\né < 2\nso\n</think>\n\nYes </think> ", &parts);
        check(POSSIBLE, "<think>\n\n</think>\n\nYes", &[text("Yes")]);
        check(POSSIBLE, "<think>cut </thi", &[thought("cut </thi")]);
    }

    #[test]
    fn text_that_only_resembles_a_tag_is_kept_exactly() {
        for reply in [" <thin ice> ", "<thi", " a <think>b</think>", "a <tool_ca", " \n", "<<tool"]
        {
            check(POSSIBLE, reply, &[text(reply)]);
        }
        check(Thinking::Never, "<think>a</think>", &[text("<think>a</think>")]);
    }

    #[test]
    fn calls_are_split_from_the_text() {
        let one = "<tool_call>\n{\"name\": \"f\", \"arguments\": {\"a\": \"日\"}}\n</tool_call>";
        let parts =
            [thought("hm"), text("So:"), call(json!({"a": "日"})), call(json!({"a": "日"}))];
        check(POSSIBLE, &format!("<think>hm</think>So:\n{one}\n{one}\n"), &parts);
        check(BEGUN, &format!("{one}</think>"), &[thought(one)]);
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
        let mut parser = Parser::new(POSSIBLE, vec!["f".to_owned()]);
        assert_eq!(parser.push("<"), []);
        assert_eq!(parser.push("b> and <tool"), [text("<b> and")]);
        assert_eq!(parser.push("s"), [text(" <tools")]);
    }
}
