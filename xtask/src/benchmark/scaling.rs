//! `--scaling`: a model of Trefoil on more threads than this machine has.
//!
//! `trefoil bench --simulate` cuts the work as for so many threads, and times each tile on one.
//! That gives a critical path, to which this adds the limit of the memory's bandwidth.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::ceilings::Roofline;
use super::cost::Cost;
use super::engine::positive;
use super::options::Options;
use super::ours::{DECODE, Ours, PREFILL};
use super::samples::{figure, median};
use crate::table;

const THREADS: [usize; 7] = [1, 2, 4, 8, 16, 32, 64];

/// Tokens a second in each round, for prefill and for decode.
#[derive(Default)]
struct Speeds([Vec<f64>; 2]);

impl Speeds {
    fn record(&mut self, speeds: [f64; 2]) {
        self.0.iter_mut().zip(speeds).for_each(|(all, speed)| all.push(speed));
    }

    /// The median of each round's ratio.
    fn over(&self, other: &Self) -> [f64; 2] {
        [0, 1].map(|half| {
            let pairs = self.0[half].iter().zip(&other.0[half]);
            median(&pairs.map(|(own, other)| own / other).collect::<Vec<_>>())
        })
    }
}

pub(super) struct Scaling {
    /// In GB/s.
    bandwidth: f64,
    modelled: [Speeds; THREADS.len()],
    /// The threads of a real run, and its speeds.
    threads: usize,
    real: Speeds,
    /// The model of that run, with this machine's own bandwidth.
    of_real: Speeds,
}

/// The speeds that a simulated run stands for, if a decoded token's weights take `read_ms`.
fn speeds(run: &Value, read_ms: f64) -> Result<[f64; 2]> {
    let speed = |half: &str, least_ms: f64| {
        let part = |name| run["critical_path"][half][name].as_f64().context("no critical path");
        anyhow::Ok(1e3 / (part("serial_ms")? + part("phases_ms")?.max(least_ms)))
    };
    Ok([speed("prefill", 0.0)?, speed("decode", read_ms)?])
}

impl Scaling {
    pub(super) fn measure(options: &Options, ours: &Ours, cost: Cost) -> Result<Self> {
        let roofline = Roofline::new().context("--scaling needs AVX2 or NEON")?;
        let bench = |more: &[_]| ours.bench(options.prompt_tokens, options.decode_tokens, more);
        let read_ms = |gigabytes: f64| cost.bytes as f64 / 1e6 / gigabytes;
        let mut scaling = Self {
            bandwidth: options.bandwidth as f64,
            modelled: Default::default(),
            threads: ours.threads,
            real: Speeds::default(),
            of_real: Speeds::default(),
        };
        for round in 1..=options.rounds {
            eprintln!("round {round} of {}", options.rounds);
            let [own_bandwidth, _] = roofline.measure(ours.threads);
            let real = bench(&[])?;
            scaling.real.record([positive(&real, PREFILL)?, positive(&real, DECODE)?]);
            let of_real = bench(&[("--simulate", ours.threads)])?;
            scaling.of_real.record(speeds(&of_real, read_ms(own_bandwidth))?);
            for (threads, modelled) in THREADS.into_iter().zip(&mut scaling.modelled) {
                let run = match threads == ours.threads {
                    true => of_real.clone(),
                    false => bench(&[("--simulate", threads)])?,
                };
                modelled.record(speeds(&run, read_ms(scaling.bandwidth))?);
            }
        }
        Ok(scaling)
    }

    /// Each count of threads, with its speeds and their shares of that many times one thread's.
    fn rows(&self) -> impl Iterator<Item = (usize, [f64; 2], [f64; 2])> {
        THREADS.into_iter().zip(&self.modelled).map(|(threads, speeds)| {
            let efficiencies = speeds.over(&self.modelled[0]).map(|gain| gain / threads as f64);
            (threads, speeds.0.each_ref().map(|all| median(all)), efficiencies)
        })
    }

    pub(super) fn markdown(&self) -> String {
        let header =
            ["threads", "prefill, tokens/s", "efficiency", "decode, tokens/s", "efficiency"];
        let mut rows = vec![header.map(String::from).to_vec()];
        for (threads, speeds, efficiencies) in self.rows() {
            let cells =
                |half: usize| [figure(speeds[half]), format!("{:.0}%", 100.0 * efficiencies[half])];
            rows.push([&[threads.to_string()][..], &cells(0), &cells(1)].concat());
        }
        let [prefill, decode] = self.of_real.over(&self.real).map(|ratio| 100.0 * (ratio - 1.0));
        format!(
            "A model, not a measurement: the critical path through tiles that were timed on one \
             core, with a bandwidth of {} GB/s, against which no skipped zeros are \
             counted.\n\n{}\nOn {} real threads, with this machine's \
             bandwidth, it is off by {prefill:+.0}% for prefill and {decode:+.0}% for decode.\n",
            self.bandwidth,
            table::markdown(&rows, |_| false),
            self.threads
        )
    }

    pub(super) fn json(&self) -> Value {
        let halves = |[prefill, decode]: [f64; 2]| json!({ "prefill": prefill, "decode": decode });
        let rows = self.rows().map(|(threads, speeds, efficiencies)| {
            json!({ "threads": threads, "tokens_per_second": halves(speeds), "efficiency": halves(efficiencies) })
        });
        json!({
            "bandwidth_gb_per_s": self.bandwidth,
            "model": rows.collect::<Value>(),
            "real_threads": self.threads,
            "model_over_real": halves(self.of_real.over(&self.real)),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bandwidth_bounds_only_the_shared_part_of_a_decode_step() {
        let path = json!({ "serial_ms": 1.0, "phases_ms": 3.0 });
        let run = json!({ "critical_path": { "prefill": path, "decode": path } });
        assert_eq!(speeds(&run, 2.0).unwrap(), [250.0, 250.0]);
        assert_eq!(speeds(&run, 9.0).unwrap(), [250.0, 100.0]);
    }
}
