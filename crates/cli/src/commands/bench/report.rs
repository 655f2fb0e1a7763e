//! The benchmark's results, as a table or as JSON.

use std::collections::BTreeSet;

use serde_json::json;
use trefoil::Info;

use super::args::Args;
use super::memory;
use super::runs::{Path, Runs};
use crate::terminal::{counted, megabytes};

pub(super) struct Report {
    pub(super) args: Args,
    pub(super) info: Info,
    pub(super) prefill: Option<Runs>,
    pub(super) decode: Option<Runs>,
}

impl Report {
    fn halves(&self) -> impl Iterator<Item = &Runs> {
        self.prefill.iter().chain(&self.decode)
    }

    fn kernels(&self) -> Vec<&str> {
        self.halves().flat_map(Runs::kernels).collect::<BTreeSet<_>>().into_iter().collect()
    }

    pub(super) fn json(&self) -> serde_json::Value {
        let args = &self.args;
        let prefill = self.prefill.as_ref();
        let decode = self.decode.as_ref();
        let mut object = json!({
            "prefill_tokens_per_second": prefill.map(Runs::median),
            "decode_tokens_per_second": decode.map(Runs::median),
            "prefill_runs": prefill.map(Runs::rates),
            "decode_runs": decode.map(Runs::rates),
            "model_path": self.info.path,
            "prompt_tokens": args.prompt_tokens,
            "new_tokens": args.new_tokens,
            "depth": args.depth,
            "parallel": args.parallel,
            "threads": self.info.threads,
            "isa": self.info.isa,
            "kernels": self.kernels(),
            "peak_rss_bytes": memory::peak_resident(),
            "own_memory_bytes": memory::own(),
        });
        if args.profile {
            let prefill = prefill.map(Runs::profile);
            let decode = decode.map(Runs::profile);
            object["profile"] = json!({ "prefill": prefill, "decode": decode });
        }
        if args.simulate.is_some() {
            let [prefill, decode] = [prefill, decode].map(|runs| runs?.critical_path());
            object["critical_path"] = json!({ "prefill": prefill, "decode": decode });
        }
        object
    }

    pub(super) fn table(&self) -> String {
        let args = &self.args;
        let info = &self.info;
        let mut lines = vec![
            format!("model    {}", info.path),
            format!(
                "setting  {}, {}, {} at depth {}",
                info.isa,
                counted(info.threads, "thread"),
                counted(args.parallel.get(), "sequence"),
                args.depth
            ),
            format!("kernels  {}", self.kernels().join(", ")),
        ];
        if let Some(peak) = memory::peak_resident() {
            let own = memory::own().map(|own| format!("; {} is its own", megabytes(own)));
            let own = own.unwrap_or_default();
            lines.push(format!("memory   {} resident at the peak{own}", megabytes(peak)));
        }
        for runs in self.halves() {
            lines.push(runs.to_string());
            if let Some((threads, Path { serial_ms, phases_ms })) =
                args.simulate.zip(runs.critical_path())
            {
                lines.push(format!(
                    "  that is on one thread; on {threads}, a token would take {serial_ms:.3} ms of serial work and {phases_ms:.3} ms of phases"
                ));
            }
            if args.profile {
                lines.extend(runs.profile().iter().map(|stage| format!("  {stage}")));
            }
        }
        lines.join("\n")
    }
}
