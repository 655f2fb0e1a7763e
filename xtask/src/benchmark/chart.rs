//! A bar chart in SVG. It has no background, and its colours suit both light and dark pages.

use super::report::Report;
use super::samples::{Measure, figure};

const INK: &str = "#788088";
const OUR_BAR: &str = "#1f9d63";
const PEER_BAR: &str = "#9098a1";

const PANEL_WIDTH: usize = 400;
const NAME_WIDTH: usize = 112;
const LONGEST_BAR: f64 = 220.0;
const MAX_NAME_CHARS: usize = 15;
const LINE_HEIGHT: usize = 26;
const BAR_HEIGHT: usize = 18;

fn escape(text: &str) -> String {
    let text = text.replace(char::is_control, " ");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

fn text(x: f64, y: usize, style: &str, content: &str) -> String {
    format!("<text x=\"{x:.0}\" y=\"{y}\"{style}>{}</text>\n", escape(content))
}

/// One case: its title, then a bar for each engine. Bars start at zero; `most` fills the width.
fn panel(report: &Report, measure: Measure, most: f64) -> String {
    const BOLD: &str = " font-weight=\"600\"";
    let mut out = text(0.0, BAR_HEIGHT, BOLD, &measure.label(report.options));
    for (index, engine) in report.engines.iter().enumerate() {
        let top = (index + 1) * LINE_HEIGHT + 4;
        let left = NAME_WIDTH as f64;
        let (colour, weight) = if index == 0 { (OUR_BAR, BOLD) } else { (PEER_BAR, "") };
        let name: String = engine.name.chars().take(MAX_NAME_CHARS).collect();
        out += &text(0.0, top + 14, "", &name);
        let Some(speed) = engine.median(measure) else {
            out += &text(left, top + 14, "", "not measured");
            continue;
        };
        let width = speed / most * LONGEST_BAR;
        out += &format!(
            "<rect x=\"{left}\" y=\"{top}\" width=\"{width:.1}\" height=\"{BAR_HEIGHT}\" rx=\"2\" \
             fill=\"{colour}\"/>\n"
        );
        let mark = if engine.notes.contains_key(&measure) { " †" } else { "" };
        out += &text(left + width + 7.0, top + 14, weight, &(figure(speed) + mark));
    }
    out
}

/// Prefill on the left and decode on the right, each on its own scale, with the deep cases below.
pub(super) fn svg(report: &Report) -> String {
    let measured = report.measures();
    let columns: Vec<Vec<_>> =
        [[Measure::Prefill, Measure::DeepPrefill], [Measure::Decode, Measure::DeepDecode]]
            .map(|column| column.into_iter().filter(|it| measured.contains(it)).collect::<Vec<_>>())
            .into_iter()
            .filter(|column| !column.is_empty())
            .collect();
    let panel_height = (report.engines.len() + 1) * LINE_HEIGHT + 16;
    let mut body = String::new();
    let mut bottom = 0;
    let mut derived = false;
    for (across, column) in columns.iter().enumerate() {
        let cells = || column.iter().flat_map(|it| report.engines.iter().map(move |by| (by, it)));
        let most = cells().filter_map(|(engine, &it)| engine.median(it)).fold(0.0, f64::max);
        derived |= cells().any(|(engine, measure)| engine.notes.contains_key(measure));
        for (down, &measure) in column.iter().enumerate() {
            let x = across * PANEL_WIDTH + 4;
            let y = down * panel_height;
            let panel = panel(report, measure, most);
            body += &format!("<g transform=\"translate({x} {y})\">\n{panel}</g>\n");
            bottom = bottom.max(y + panel_height);
        }
    }
    let caption = format!(
        "Tokens a second; longer is faster. {}, threads: {}.{}",
        report.cpu,
        report.threads,
        if derived { " † From the difference of two runs." } else { "" }
    );
    body += &text(4.0, bottom + 12, " font-size=\"12\"", &caption);
    let width = 2 * PANEL_WIDTH;
    let height = bottom + 20;
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" \
         viewBox=\"0 0 {width} {height}\" role=\"img\" fill=\"{INK}\" font-size=\"14\" \
         font-family=\"system-ui, Helvetica, Arial, sans-serif\">\n\
         <title>{}</title>\n{body}</svg>\n",
        escape(&caption)
    )
}
