//! Streams the continuation of a text: `generate MODEL TEXT`.

use std::error::Error;
use std::io::{Write, stdout};

use trefoil::{Model, Request};

fn main() -> Result<(), Box<dyn Error>> {
    let [_, model, text] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: generate MODEL TEXT".into());
    };
    let mut out = stdout();
    for piece in Model::load(model)?.generate(Request::text(text).max_tokens(64))?.text() {
        write!(out, "{}", piece?)?;
        out.flush()?;
    }
    Ok(writeln!(out)?)
}
