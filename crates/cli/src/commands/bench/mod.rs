//! `trefoil bench`.

mod args;
mod memory;
mod report;
mod runs;

use anyhow::Result;
use trefoil::measure::Bench;

pub(crate) use self::args::Args;
use self::report::Report;
use self::runs::Runs;
use crate::error::usage;
use crate::flags::Format;
use crate::terminal::{print_json, print_line};

pub(super) fn run(args: Args) -> Result<()> {
    if args.prompt_tokens == 0 && args.new_tokens == 0 {
        return Err(usage("-p and -n are both 0, which leaves nothing to measure"));
    }
    let mut options = args.run.options()?;
    options.parallel = args.parallel;
    let model = args.run.open(&args.model.locate()?, &options)?;
    let info = model.info();
    let sequences = args.parallel.get();
    args.check_room(info.context)?;

    let mut bench = Bench::new(&model, sequences, args.depth)?;
    if let Some(threads) = args.simulate {
        bench.simulate(threads);
    }
    let prompt = args.prompt_tokens;
    let new = args.new_tokens;
    let repeat = args.repeat.get();
    let prefill = Runs::measure("prefill", prompt * sequences, repeat, || bench.prefill(prompt))?;
    let decode = Runs::measure("decode", new * sequences, repeat, || bench.decode(new))?;
    let report = Report { args, info, prefill, decode };
    match report.args.format {
        Format::Human => print_line(report.table()),
        Format::Json => print_json(&report.json()),
    }
}
