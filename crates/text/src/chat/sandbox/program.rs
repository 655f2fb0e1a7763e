//! Compiling a template, with checks between its instructions.

use minijinja::Error;
use minijinja::machinery::{CodeGenerator, Instruction, Instructions, parse};

use super::values::{CHECK, COLLECT, FIELDS, STEP};
use crate::chat::dialect;
use crate::chat::limits::refusal;
use crate::chat::printing::CONCATENATE;

const NAME: &str = "template";
/// Tells minijinja to look a filter or a test up by name, and not in its cache.
const UNCACHED: u8 = u8::MAX;

/// The instructions of a source from [`rewrite`](super::source::rewrite).
pub(super) fn compile(source: &str) -> Result<Instructions<'_>, Error> {
    let mut generator = CodeGenerator::new(NAME, source);
    generator.compile_stmt(&parse(source, NAME, dialect::syntax())?);
    let (plain, _) = generator.finish();

    let mut checked = Instructions::new(NAME, source);
    let mut new_addresses = vec![0];
    for (address, instruction) in (0..).map_while(|at| Some((at, plain.get(at)?))) {
        let line = plain.get_line(address).unwrap_or(1) as u16;
        let mut end = new_addresses[address as usize];
        for step in with_checks(instruction.clone(), end)? {
            end = checked.add_with_line(step, line) + 1;
        }
        new_addresses.push(end);
    }
    for &address in &new_addresses {
        if let Some(target) = checked.get_mut(address).and_then(jump_target) {
            *target = new_addresses[*target as usize];
        }
    }
    Ok(checked)
}

/// What takes the place of an instruction, starting at `address`.
fn with_checks(instruction: Instruction<'_>, address: u32) -> Result<Vec<Instruction<'_>>, Error> {
    use Instruction::*;
    let check = PerformTest(CHECK, Some(1), UNCACHED);
    let filter = |name| ApplyFilter(name, Some(1), UNCACHED);
    Ok(match instruction {
        // `loop.changed` keeps its arguments out of the check's sight; `loop.cycle()` panics.
        CallMethod(name @ "changed", _) | CallMethod(name @ "cycle", Some(1) | None) => {
            return Err(refusal(format!("this use of loop.{name} is not supported")));
        }
        StringConcat => {
            vec![BuildList(Some(2)), filter(CONCATENATE), DupTop, check, DiscardTop]
        }
        SetAttr(_) => vec![filter(FIELDS), instruction],
        // These may give a view of another value. Views of views would hide their depth, so the
        // check answers whether this is one, and then it becomes a list.
        Mul | ApplyFilter(..) | CallMethod(..) => {
            vec![instruction, DupTop, check, JumpIfFalse(address + 5), filter(COLLECT)]
        }
        Slice => {
            vec![filter(STEP), Slice, DupTop, check, JumpIfFalse(address + 6), filter(COLLECT)]
        }
        // These make values, or take time in proportion to their operands.
        Add
        | EndCapture
        | CallFunction(..)
        | CallObject(_)
        | BuildList(_)
        | BuildTuple(_)
        | BuildMap(_)
        | BuildKwargs(_)
        | MergeKwargs(_)
        | GetItem
        | Eq
        | Ne
        | Lt
        | Lte
        | Gt
        | Gte
        | In
        | CompareAndPreserve(_)
        | PerformTest(_, Some(2..) | None, _) => {
            vec![instruction, DupTop, check, DiscardTop]
        }
        _ => vec![instruction],
    })
}

fn jump_target<'a>(instruction: &'a mut Instruction<'_>) -> Option<&'a mut u32> {
    use Instruction::*;
    match instruction {
        Jump(target)
        | JumpIfFalse(target)
        | JumpIfFalseOrPop(target)
        | JumpIfTrueOrPop(target)
        | Iterate(target)
        | BuildMacro(_, target, _) => Some(target),
        _ => None,
    }
}
