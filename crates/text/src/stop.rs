//! Ending a stream of text at the first stop string.
//!
//! This is an Aho-Corasick automaton. The crate of that name does not tell how much of a pattern
//! a state has seen, and that is exactly the text to hold back.

use std::sync::Arc;

use ahash::AHashMap;

const ROOT: usize = 0;

/// A prefix of some stop string.
#[derive(Clone, Copy, Debug, Default)]
struct State {
    /// The prefix is the first `len` bytes of this stop string.
    stop: usize,
    len: usize,
    /// The state of its longest proper suffix that has one.
    fallback: usize,
    /// The length of the longest stop string that it ends with, or 0.
    matched: usize,
}

#[derive(Debug)]
struct Automaton {
    stops: Vec<String>,
    states: Vec<State>,
    edges: AHashMap<(usize, u8), usize>,
}

impl Automaton {
    fn new(stops: Vec<String>) -> Self {
        let mut growing: Vec<_> = (0..stops.len()).map(|stop| (stop, ROOT)).collect();
        let mut this = Self { stops, states: vec![State::default()], edges: AHashMap::new() };
        // All strings grow a byte at a time, so a state's fallback is complete before it.
        while !growing.is_empty() {
            growing.retain_mut(|(stop, state)| {
                *state = this.extend(*state, *stop);
                let state = &mut this.states[*state];
                let is_whole = state.len == this.stops[*stop].len();
                if is_whole {
                    state.matched = state.len;
                }
                !is_whole
            });
        }
        this
    }

    /// The state for one more byte of `stop` than `parent` has, which is added if it is new.
    fn extend(&mut self, parent: usize, stop: usize) -> usize {
        let State { len, fallback, .. } = self.states[parent];
        let byte = self.stops[stop].as_bytes()[len];
        if let Some(&child) = self.edges.get(&(parent, byte)) {
            return child;
        }
        let fallback = match parent {
            ROOT => ROOT,
            _ => self.step(fallback, byte),
        };
        let child = self.states.len();
        self.states.push(State {
            stop,
            len: len + 1,
            fallback,
            matched: self.states[fallback].matched,
        });
        self.edges.insert((parent, byte), child);
        child
    }

    fn step(&self, mut state: usize, byte: u8) -> usize {
        loop {
            match self.edges.get(&(state, byte)) {
                Some(&next) => return next,
                None if state == ROOT => return ROOT,
                None => state = self.states[state].fallback,
            }
        }
    }

    fn prefix(&self, state: usize) -> &str {
        let State { stop, len, .. } = self.states[state];
        self.stops.get(stop).map_or("", |stop| &stop[..len])
    }
}

/// Passes text through until a stop string appears, holding back what may be the start of one.
///
/// The stop string that is completed first wins, however the text is cut into pieces. The time
/// is linear in the text, for any number of stop strings. Clones share the automaton.
#[derive(Clone, Debug)]
pub struct StopStrings {
    automaton: Arc<Automaton>,
    state: usize,
    /// The stop string that has appeared.
    found: Option<String>,
    released: String,
}

impl StopStrings {
    /// Watches for these strings. Empty ones are ignored.
    pub fn new(stops: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let stops = stops.into_iter().map(|stop| stop.as_ref().to_owned());
        let stops = stops.filter(|stop| !stop.is_empty()).collect();
        Self {
            automaton: Arc::new(Automaton::new(stops)),
            state: ROOT,
            found: None,
            released: String::new(),
        }
    }

    /// Takes the next piece, and returns the text now known to come before any stop string.
    pub fn push(&mut self, text: &str) -> &str {
        self.released.clear();
        if self.stopped() {
            return "";
        }
        let held = self.automaton.prefix(self.state);
        let mut release = 0;
        for (index, byte) in text.bytes().enumerate() {
            self.state = self.automaton.step(self.state, byte);
            let State { len, matched, .. } = self.automaton.states[self.state];
            let seen = held.len() + index + 1;
            if matched > 0 {
                release = seen - matched;
                self.found = Some(self.automaton.prefix(self.state)[len - matched..].to_owned());
                self.state = ROOT;
                break;
            }
            release = seen - len;
        }
        let from_held = release.min(held.len());
        self.released.push_str(&held[..from_held]);
        self.released.push_str(&text[..release - from_held]);
        &self.released
    }

    /// Whether a stop string has appeared. No text is released after that.
    pub fn stopped(&self) -> bool {
        self.found.is_some()
    }

    /// The stop string that has appeared.
    pub fn found(&self) -> Option<&str> {
        self.found.as_deref()
    }

    /// Whether some stop string holds this text.
    pub fn mentions(&self, text: &str) -> bool {
        self.automaton.stops.iter().any(|stop| stop.contains(text))
    }

    /// Ends the stream, and returns the held text that never became a stop string.
    pub fn finish(&mut self) -> &str {
        self.automaton.prefix(std::mem::replace(&mut self.state, ROOT))
    }
}
