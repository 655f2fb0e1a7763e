//! Telling thoughts from answers, in each family's format.

use trefoil_text::{Said, Style, Thinking, ThoughtSplitter};

fn split(thinking: Thinking, pieces: [&str; 3]) -> [String; 2] {
    let mut splitter = ThoughtSplitter::new(thinking);
    let said = pieces.map(|piece| splitter.push(piece)).concat();
    let mut parts = [String::new(), String::new()];
    for said in said.into_iter().chain(splitter.finish()) {
        match said {
            Said::Thought(text) => parts[0] += &text,
            Said::Answer(text) => parts[1] += &text,
        }
    }
    parts
}

#[test]
fn a_reply_is_split_alike_wherever_it_is_cut() {
    let call = "<|start|>assistant<|channel|>commentary to=functions.f<|message|>{}";
    let thought_and_call = format!("<|channel|>analysis<|message|>Hm<|end|>{call}");
    for (style, reply, expected) in [
        (Style::Gemma, "<|channel>thought\nHm < 1\n<channel|>Yes", ["Hm < 1", "Yes"]),
        (Style::Gemma, "<|channel>thought\n<channel|>Yes", ["", "Yes"]),
        (Style::Mistral, "[THINK]Hm [1][/THINK]Yes [THINK]", ["Hm [1]", "Yes [THINK]"]),
        (Style::Mistral, "[1] <think>", ["", "[1] <think>"]),
        (
            Style::Harmony,
            "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant<|channel|>final<|message|>Yes",
            ["Hm", "Yes"],
        ),
        (Style::Harmony, "<|channel|>final <|constrain|>JSON<|message|>{}", ["", "{}"]),
        (
            Style::Harmony,
            "<|channel|>commentary<|message|>So<|end|><|start|>assistant<|channel|>final<|message|>Yes",
            ["", "So\nYes"],
        ),
        (Style::Harmony, &thought_and_call, ["Hm", call]),
        (Style::Harmony, "<|channel|>analysis<|message|>Hm<|end|><|start|>assi", ["Hm", ""]),
        (Style::Harmony, "today", ["", "today"]),
    ] {
        for first in 0..=reply.len() {
            for second in first..=reply.len() {
                let pieces = [&reply[..first], &reply[first..second], &reply[second..]];
                assert_eq!(split(Thinking::Possible(style), pieces), expected, "{pieces:?}");
            }
        }
    }
}

#[test]
fn the_template_gives_the_style_and_the_prompt_the_start() {
    let gemma = "<|think|> <|channel>thought\n<channel|>";
    for (template, prompt, expected) in [
        (gemma, "<|turn>model\n", Thinking::Possible(Style::Gemma)),
        (gemma, "<|turn>model\n<|channel>thought\n", Thinking::Begun(Style::Gemma)),
        (gemma, "<|turn>model\n<|channel>thought\n<channel|>", Thinking::Never),
        ("[THINK]", "[/INST]", Thinking::Possible(Style::Mistral)),
        ("<|channel|>", "<|end|><|start|>assistant", Thinking::Possible(Style::Harmony)),
        ("<|channel|>", "<|channel|>final<|message|>", Thinking::Never),
    ] {
        let ids: Vec<_> = (0..prompt.len() as u32).collect();
        let byte = |id| &prompt.as_bytes()[id as usize..][..1];
        assert_eq!(Thinking::after(Some(template), &ids, byte), expected, "{prompt}");
    }
}
