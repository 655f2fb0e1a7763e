//! Choosing each row's experts, and grouping the rows by expert.

use trefoil_kernels::NotFinite;
use trefoil_model::{Experts, LayerWeights, Role, Routing};

use super::pass::Pass;
use crate::exec::FiniteCheck;
use crate::exec::profile::Stage;
use crate::exec::scratch::{Choice, Routes};

/// Added to the sum of the chosen sigmoids, as in transformers.
const SIGMOID_EPSILON: f32 = 1e-6;

impl Pass<'_> {
    /// Fills the pass's [`Routes`], given the router's `scores`.
    pub(super) fn route(
        &mut self,
        experts: &Experts,
        layer: &LayerWeights,
        scores: &[f32],
    ) -> Result<(), NotFinite> {
        let has_own_norm = layer.vector(Role::RouterNorm).is_some();
        let factor = if has_own_norm { 1.0 / (self.spec.width as f32).sqrt() } else { 1.0 };
        let finite = FiniteCheck::default();
        self.routes.choices.resize(self.rows.len() * experts.used, Choice::default());
        self.pool.chunks(&mut self.routes.choices, experts.used, |row, choices, scratch| {
            let own = scratch.floats.resize(experts.count);
            own.iter_mut().zip(&scores[row * experts.count..]).for_each(|(to, x)| *to = x * factor);
            match own.iter().all(|score| score.is_finite()) {
                true => choose(experts.routing, layer, own, choices),
                false => finite.note(Err(NotFinite)),
            }
        });
        finite.into_result()?;
        group(self.routes, experts);
        self.profile.charge(Stage::Normalize);
        Ok(())
    }
}

/// This uses `libm`: platforms' own functions differ in the last bit.
fn choose(routing: Routing, layer: &LayerWeights, scores: &mut [f32], choices: &mut [Choice]) {
    let total = if routing == Routing::Sigmoid {
        scores.iter_mut().for_each(|score| *score = 1.0 / (1.0 + libm::expf(-*score)));
        let biases = layer.vectors[&Role::ChoiceBias].iter();
        take_best(scores.iter().zip(biases).map(|(score, bias)| score + bias), choices);
        choices.iter_mut().for_each(|choice| choice.weight = scores[choice.expert]);
        choices.iter().map(|choice| choice.weight).sum::<f32>() + SIGMOID_EPSILON
    } else {
        take_best(scores.iter().copied(), choices);
        let top = choices[0].weight;
        choices.iter_mut().for_each(|choice| choice.weight = libm::expf(choice.weight - top));
        match routing {
            Routing::SoftmaxOverAll => scores.iter().map(|score| libm::expf(score - top)).sum(),
            _ => choices.iter().map(|choice| choice.weight).sum(),
        }
    };
    let scales = layer.vector(Role::ExpertScales);
    for choice in choices {
        choice.weight = choice.weight / total * scales.map_or(1.0, |scales| scales[choice.expert]);
    }
}

/// Writes the experts with the best scores, best first, and each score as a weight.
fn take_best(scores: impl Iterator<Item = f32>, best: &mut [Choice]) {
    best.fill(Choice { weight: f32::NEG_INFINITY, ..Choice::default() });
    for (expert, weight) in scores.enumerate() {
        // Of equal scores, the earlier stays ahead.
        if weight > best[best.len() - 1].weight {
            let place = best.partition_point(|choice| choice.weight >= weight);
            best[place..].rotate_right(1);
            best[place] = Choice { expert, weight, slot: 0 };
        }
    }
}

/// Gives each choice its slot, by a counting sort.
fn group(routes: &mut Routes, spec: &Experts) {
    let Routes { choices, rows, experts, edges, next_slots, .. } = routes;
    next_slots.clear();
    next_slots.resize(spec.count, 0);
    choices.iter().for_each(|choice| next_slots[choice.expert] += 1);
    experts.clear();
    edges.clear();
    let mut end = 0;
    for (expert, count) in next_slots.iter_mut().enumerate().filter(|(_, count)| **count > 0) {
        experts.push(expert);
        edges.push(end);
        end += std::mem::replace(count, end);
    }
    edges.push(end);
    rows.resize(end, 0);
    for (index, choice) in choices.iter_mut().enumerate() {
        choice.slot = next_slots[choice.expert];
        next_slots[choice.expert] += 1;
        rows[choice.slot] = index / spec.used;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ties_go_to_the_lower_expert() {
        let mut best = [Choice::default(); 3];
        take_best([1.0, 2.0, 1.0, 0.5, 2.0, 1.0].into_iter(), &mut best);
        assert_eq!(best.map(|choice| choice.expert), [1, 4, 0]);
    }
}
