//! The report. It holds no time and no temporary path, so two runs print the same.

use anyhow::Result;

use super::limits::Limits;
use super::metrics::Comparison;
use crate::table;

const HEADER: [&str; 10] = [
    "model",
    "reference",
    "min cosine",
    "mean cosine",
    "mean KL",
    "same argmax",
    "our perplexity",
    "theirs",
    "first failure",
    "result",
];

/// One model against one reference.
pub(super) struct Row {
    pub(super) model: String,
    pub(super) reference: String,
    pub(super) limits: Limits,
    pub(super) found: Result<Comparison>,
}

impl Row {
    /// Why it fails; nothing if it passes.
    pub(super) fn faults(&self) -> Vec<String> {
        match &self.found {
            Ok(found) => self.limits.breaches(found).into_iter().map(|it| it.rule).collect(),
            Err(error) => vec![format!("{error:#}")],
        }
    }

    fn cells(&self) -> Vec<String> {
        let mut cells = vec![self.model.clone(), self.reference.clone()];
        if let Ok(found) = &self.found {
            cells.extend([found.min_cosine(), found.mean_cosine()].map(|it| format!("{it:.6}")));
            cells.push(format!("{:.2e}", found.mean_divergence()));
            cells.push(format!("{}/{}", found.same_argmaxes(), found.0.len()));
            cells.extend(found.perplexities().map(|it| format!("{it:.3}")));
            let first = self.limits.breaches(found).iter().find_map(|breach| breach.position);
            cells.push(first.map_or("none".into(), |at| format!("position {at}")));
        }
        cells.resize(HEADER.len() - 1, "-".into());
        cells.push(if self.faults().is_empty() { "pass" } else { "FAIL" }.into());
        cells
    }
}

pub(super) fn render(rows: &[Row], positions: usize, live: bool) -> String {
    let source = if live { "C++ engines run here" } else { "logits recorded from C++ engines" };
    let mut out = format!("The same {positions} ids through Trefoil, against {source}.\n\n");
    let mut cells = vec![HEADER.map(String::from).to_vec()];
    cells.extend(rows.iter().map(Row::cells));
    out += &table::markdown(&cells, |column| column < 2 || column == HEADER.len() - 1);

    out +=
        "\nKL is that of our distribution from the reference's, in nats. Positions count from 0.\n";
    let mut limits: Vec<_> = rows.iter().map(|row| (&row.model, row.limits.describe())).collect();
    limits.dedup_by(|next, first| next.1 == first.1);
    for (model, described) in &limits {
        let from = if limits.len() > 1 { format!(", from {model} on") } else { String::new() };
        out += &format!("Limits{from}: {described}.\n");
    }
    for row in rows {
        for fault in row.faults() {
            out += &format!("FAIL {} against {}: {fault}\n", row.model, row.reference);
        }
    }
    let passed = rows.iter().filter(|row| row.faults().is_empty()).count();
    out + &format!("{passed} of {} comparisons pass.\n", rows.len())
}
