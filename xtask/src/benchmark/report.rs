//! The results, as Markdown and as JSON.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::cost::Cost;
use super::options::Options;
use super::samples::{Measure, Samples, figure, median, range};
use crate::table;

/// The machine's limits, with a value for each round.
pub(super) struct Ceilings {
    pub(super) isa: &'static str,
    pub(super) gigabytes: Vec<f64>,
    pub(super) gigamacs: Vec<f64>,
}

pub(super) struct Report<'a> {
    pub(super) options: &'a Options,
    pub(super) cpu: String,
    pub(super) threads: usize,
    /// Ours, then the peers.
    pub(super) engines: Vec<Samples>,
    pub(super) ceilings: Option<Ceilings>,
    pub(super) cost: Option<Cost>,
    pub(super) profile: Option<String>,
}

/// A median and the range around it.
fn with_spread(values: &[f64]) -> String {
    let middle = figure(median(values));
    let (least, most) = range(values);
    match values.len() {
        1 => middle,
        _ => format!("{middle} ({}–{})", figure(least), figure(most)),
    }
}

fn statistics(values: &[f64]) -> Value {
    let (min, max) = range(values);
    json!({ "median": median(values), "min": min, "max": max, "samples": values })
}

impl Report<'_> {
    pub(super) fn measures(&self) -> BTreeSet<Measure> {
        self.engines.iter().flat_map(|engine| engine.values.keys().copied()).collect()
    }

    /// How many times better our median is than the peer's.
    fn ratio(&self, measure: Measure, peer: &Samples) -> Option<f64> {
        Some(measure.unit().advantage(self.engines[0].median(measure)?, peer.median(measure)?))
    }

    /// Our share of the ceiling that bounds `measure`, and that ceiling's name.
    fn share(&self, measure: Measure) -> Option<(f64, &'static str)> {
        let ceilings = self.ceilings.as_ref()?;
        let cost = self.cost?;
        let (work, ceiling, name) = match measure {
            Measure::Prefill => (cost.macs, &ceilings.gigamacs, "int8 rate"),
            Measure::Decode => (cost.bytes, &ceilings.gigabytes, "bandwidth"),
            _ => return None,
        };
        Some((self.engines[0].median(measure)? * work as f64 / 1e9 / median(ceiling), name))
    }

    /// What our figure is to be read against: a ceiling, or another figure of ours.
    fn against(&self, measure: Measure) -> Option<String> {
        if let Some((share, ceiling)) = self.share(measure) {
            return Some(format!("{:.0}% of the {ceiling}", share * 100.0));
        }
        let ours = |measure| self.engines[0].median(measure);
        let times = |base| Some(measure.unit().advantage(ours(measure)?, ours(base)?));
        Some(match measure {
            Measure::ManySequences => format!("{:.2}× one", times(Measure::OneSequence)?),
            Measure::ManyClients => format!("{:.2}× one", times(Measure::OneClient)?),
            Measure::RepeatedPrefix => format!("{:.1}× sooner", times(Measure::NewPrefix)?),
            Measure::Startup => {
                format!("{:+.0} ms on the work", ours(measure)? - ours(Measure::StartupWork)?)
            }
            _ => return None,
        })
    }

    fn table(&self) -> String {
        let ours = &self.engines[0];
        let peers = &self.engines[1..];
        let mut header = vec!["case".into(), "unit".into(), ours.name.clone()];
        header.extend(peers.iter().flat_map(|peer| [peer.name.clone(), "ratio".into()]));
        header.push("Trefoil reaches".into());
        let last = header.len() - 1;

        let mut rows = vec![header];
        for measure in self.measures() {
            let cell = |engine: &Samples| {
                let mark = if engine.notes.contains_key(&measure) { " †" } else { "" };
                engine.values.get(&measure).map_or(String::new(), |it| with_spread(it)) + mark
            };
            let mut row =
                vec![measure.label(self.options), measure.unit().symbol().into(), cell(ours)];
            for peer in peers {
                let ratio = self.ratio(measure, peer).map(|ratio| format!("{ratio:.2}×"));
                row.extend([cell(peer), ratio.unwrap_or_default()]);
            }
            row.push(self.against(measure).unwrap_or_default());
            rows.push(row);
        }
        table::markdown(&rows, |column| column < 2 || column == last)
    }

    pub(super) fn markdown(&self) -> String {
        let mut out = format!(
            "{}. Threads: {}. Rounds: {}, interleaved. Figures are medians, with their range.\n\n{}\n",
            self.cpu,
            self.threads,
            self.options.rounds,
            self.table()
        );
        let mut item =
            |text: String| out += &format!("- {}\n", text.replace(char::is_control, " "));
        for engine in &self.engines {
            item(format!("{}: {}.", engine.name, engine.about));
        }
        if self.engines.len() > 1 {
            item("A ratio compares medians, and is above 1 where Trefoil is ahead.".into());
        }
        if self.options.wants_ceilings() {
            item(match &self.ceilings {
                Some(Ceilings { isa, gigabytes, gigamacs }) => format!(
                    "Ceilings: {} GB/s read; {} int8 GMAC/s with {isa}.",
                    with_spread(gigabytes),
                    with_spread(gigamacs)
                ),
                None => "The ceilings were skipped: measuring them takes AVX2 or NEON.".into(),
            });
            item(match self.cost {
                Some(Cost { macs, bytes, is_screened }) => format!(
                    "A prompt token takes {:.3} GMAC. A decoded token reads up to {:.3} GB: the layers, \
                     and the head {}.",
                    macs as f64 / 1e9,
                    bytes as f64 / 1e9,
                    if is_screened { "at 3 bits" } else { "as it is stored" }
                ),
                None => "The shares of the ceilings were skipped: they need a GGUF file.".into(),
            });
        }
        for engine in &self.engines {
            for (measure, note) in &engine.notes {
                item(format!("† {}, {}: {note}.", engine.name, measure.label(self.options)));
            }
        }
        if let Some(profile) = &self.profile {
            out += &format!("\nWhere the time goes, in one more run:\n\n```text\n{profile}\n```\n");
        }
        out
    }

    pub(super) fn json(&self) -> Value {
        let engine = |(index, engine): (usize, &Samples)| {
            let results = engine.values.iter().map(|(&measure, values)| {
                let mut result = statistics(values);
                result["label"] = measure.label(self.options).into();
                result["unit"] = measure.unit().symbol().into();
                match index {
                    0 => result["share_of_ceiling"] = self.share(measure).map(|it| it.0).into(),
                    _ => result["trefoil_ratio"] = self.ratio(measure, engine).into(),
                }
                (measure.key(), result)
            });
            let notes = engine.notes.iter().map(|(measure, note)| (measure.key(), note.as_str()));
            json!({
                "name": engine.name,
                "about": engine.about,
                "results": results.collect::<Value>(),
                "notes": notes.collect::<Value>(),
            })
        };
        json!({
            "cpu": self.cpu,
            "threads": self.threads,
            "rounds": self.options.rounds,
            "ceilings": self.ceilings.as_ref().map(|ceilings| json!({
                "isa": ceilings.isa,
                "read_gb_per_s": statistics(&ceilings.gigabytes),
                "int8_gmac_per_s": statistics(&ceilings.gigamacs),
            })),
            "macs_per_prompt_token": self.cost.map(|cost| cost.macs),
            "bytes_per_decoded_token": self.cost.map(|cost| cost.bytes),
            "engines": self.engines.iter().enumerate().map(engine).collect::<Value>(),
            "profile": self.profile,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn medians_ratios_and_shares() {
        let engine = |values: [(Measure, &[f64]); 3]| Samples {
            values: values.into_iter().map(|(measure, it)| (measure, it.to_vec())).collect(),
            ..Samples::default()
        };
        let prefill = Measure::Prefill;
        let decode = Measure::Decode;
        let wait = Measure::NewPrefix;
        let report = Report {
            options: &Options::from_args(&[]).unwrap(),
            cpu: String::new(),
            threads: 2,
            engines: vec![
                engine([(prefill, &[310., 100., 300.]), (decode, &[50., 40.]), (wait, &[500.])]),
                engine([(prefill, &[120.]), (decode, &[60.]), (wait, &[2000.])]),
            ],
            ceilings: Some(Ceilings { isa: "", gigabytes: vec![25.], gigamacs: vec![800.] }),
            cost: Some(Cost { macs: 2_000_000_000, bytes: 500_000_000, is_screened: true }),
            profile: None,
        };
        let text = report.markdown().split_whitespace().collect::<Vec<_>>().join(" ");
        for row in [
            "| prefill 512 | tokens/s | 300 (100–310) | 120 | 2.50× | 75% of the int8 rate |",
            "| decode 128 | tokens/s | 45.0 (40.0–50.0) | 60.0 | 0.75× | 90% of the bandwidth |",
            "| ms | 500 | 2000 | 4.00× |",
        ] {
            assert!(text.contains(row), "{row} is not in {text}");
        }
        let engines = &report.json()["engines"];
        assert_eq!(engines[0]["results"]["prefill"]["share_of_ceiling"], 0.75);
        assert_eq!(engines[1]["results"]["prefill"]["trefoil_ratio"], 2.5);
    }
}
