//! Which pages and memories a sequence keeps, and where it can return to.

use trefoil_load::{LoadOptions, Source};

use super::*;

/// One of its kinds of layer has a window, which is shorter than a page.
const GEMMA: &str = "windowed/gemma3.gguf";
const QWEN35: &str = "hybrid/qwen35.gguf";

fn spec(fixture: &str) -> ModelSpec {
    let path = format!("{}/../../fixtures/{fixture}", env!("CARGO_MANIFEST_DIR"));
    let checkpoint = trefoil_load::load(&Source::Path(path.into()), &LoadOptions::default());
    checkpoint.unwrap().spec
}

/// For passes of 100 tokens.
fn layout(fixture: &str) -> StateLayout {
    StateLayout::new(&spec(fixture), 100)
}

/// Appends tokens in passes of 100, and returns the most memory that was held.
fn grow(state: &mut SequenceState, len: usize) -> usize {
    let mut most = 0;
    while state.len() < len {
        let count = (len - state.len()).min(100);
        state.reserve(count).unwrap();
        most = most.max(state.bytes());
        if state.recurrent.is_used() {
            // As a pass would.
            let memory = state.recurrent.layer_mut(0);
            *memory.folded = memory.fold_to;
        }
        state.commit(&vec![7; count]);
    }
    most
}

#[test]
fn pages_behind_a_window_are_freed_and_the_budget_holds() {
    let layout = layout(GEMMA);
    let mut state = SequenceState::new(&layout);
    grow(&mut state, 1);
    let one_page_of_each = state.bytes();
    [250, 1270, 3330].into_iter().for_each(|len| state.add_rewind_point(len));
    let most = grow(&mut state, 100 * 128);
    assert!(most <= layout.bytes_for(state.len()));
    // One layer in seven has full attention.
    assert!(layout.bytes_for(state.len()) < 30 * one_page_of_each);
}

#[test]
fn a_rewind_lands_on_its_aim_nearby_or_at_a_rewind_point_and_else_falls_short() {
    let mut state = SequenceState::new(&layout(GEMMA));
    state.add_rewind_point(700);
    grow(&mut state, 2000);
    let rewound = |len| state.clone().rewind(len);
    assert_eq!([5000, 2000, 1999, 2000 - 128].map(rewound), [2000, 2000, 1999, 2000 - 128]);
    // The rewind point's page ends at 768.
    assert_eq!([700, 750, 1500].map(rewound), [700, 750, 768]);
    assert_eq!(rewound(300), 0);
}

#[test]
fn a_pass_changes_nothing_but_for_the_tokens_that_are_committed() {
    let mut state = SequenceState::new(&layout(GEMMA));
    grow(&mut state, 120);
    let before = state.bytes();
    state.reserve(12).unwrap();
    assert_eq!((state.len(), state.bytes()), (120, 2 * before));
    state.commit(&[1, 2]);
    assert_eq!((&state.ids()[119..], state.bytes()), (&[7, 1, 2][..], before));
}

#[test]
fn a_recurrent_state_takes_memory_only_as_it_is_used_and_the_budget_holds() {
    let layout = layout(QWEN35);
    let mut state = SequenceState::new(&layout);
    [250, 1270, 3330].into_iter().for_each(|len| state.add_rewind_point(len));
    assert_eq!(state.bytes(), 0);
    let mut most = 0;
    for len in [250, 1270, 3330, 4000] {
        most = grow(&mut state, len);
    }
    assert_eq!(most, layout.bytes_for(4000));
    let rewound = |len| state.clone().rewind(len);
    assert_eq!([4000, 3988, 3987, 1271, 1258, 237].map(rewound), [4000, 3988, 3330, 1270, 1258, 0]);
}
