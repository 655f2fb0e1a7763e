//! Markdown as a list of steps from which the page builds elements. No HTML is made, so a model's
//! text cannot become any.

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag};
use serde_json::{Value, json};

use crate::api::Object;
use crate::error::{ApiError, ApiResult};

const MAX_TEXT_BYTES: usize = 1 << 20;

/// A string is text, an object opens the element `tag`, and null closes the latest one.
pub(crate) fn steps(body: &Object) -> ApiResult<Value> {
    let text = body.get("text").and_then(Value::as_str).filter(|it| it.len() <= MAX_TEXT_BYTES);
    let problem = || format!("must be a string of at most {MAX_TEXT_BYTES} bytes");
    let text = text.ok_or_else(|| ApiError::invalid("text", problem()))?;
    let mut steps = Vec::new();
    for event in Parser::new_ext(text, Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH) {
        match event {
            Event::Start(tag) => steps.push(opening(tag)),
            Event::End(_) => steps.push(Value::Null),
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => {
                steps.push(json!(*text))
            }
            Event::Code(code) => {
                steps.extend([json!({ "tag": "code" }), json!(*code), Value::Null])
            }
            Event::SoftBreak | Event::HardBreak => {
                steps.extend([json!({ "tag": "br" }), Value::Null])
            }
            Event::Rule => steps.extend([json!({ "tag": "hr" }), Value::Null]),
            // The other kinds need options that are off.
            _ => {}
        }
    }
    Ok(steps.into())
}

fn opening(tag: Tag) -> Value {
    let name = match tag {
        Tag::Heading { level, .. } => return json!({ "tag": level.to_string() }),
        Tag::List(Some(start)) => return json!({ "tag": "ol", "start": start }),
        Tag::CodeBlock(CodeBlockKind::Fenced(language)) => {
            return json!({ "tag": "pre", "language": *language });
        }
        // An image is only linked to: fetching it would tell its host what the model wrote.
        Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }
            if ["http://", "https://", "mailto:"].iter().any(|it| dest_url.starts_with(it)) =>
        {
            return json!({ "tag": "a", "href": *dest_url });
        }
        Tag::Paragraph | Tag::HtmlBlock => "p",
        Tag::CodeBlock(_) => "pre",
        Tag::BlockQuote(_) => "blockquote",
        Tag::List(None) => "ul",
        Tag::Item => "li",
        Tag::Table(_) => "table",
        Tag::TableHead => "thead",
        Tag::TableRow => "tr",
        Tag::TableCell => "td",
        Tag::Emphasis => "em",
        Tag::Strong => "strong",
        Tag::Strikethrough => "s",
        _ => "span",
    };
    json!({ "tag": name })
}
