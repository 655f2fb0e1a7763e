//! A model's weights, the same whichever format they came from.

use std::collections::BTreeMap;
use std::ops::Index;

use bytes::Bytes;
use trefoil_kernels::{InputFormat, Matrix};

use crate::pooling::Pooled;
use crate::spec::ModelSpec;
use crate::tensors::Role;

/// A matrix that shares its file's mapping, unless it had to be repacked.
pub type Weight = Matrix<Bytes>;

/// A projection.
#[derive(Clone, Debug)]
pub struct Linear<W = Weight> {
    /// One row for each output.
    pub weight: W,
    /// Added to the outputs.
    pub bias: Option<Vec<f32>>,
    /// Whether its input goes through [`ModelSpec::hadamard`] first.
    pub is_rotated: bool,
    /// The gains of a norm of its input, which follows any of the layer's.
    pub input_norm: Option<Vec<f32>>,
}

/// The tensors that a [`crate::LayerSpec`] lists. Indexing by role gives a projection.
#[derive(Clone, Debug)]
pub struct LayerWeights<W = Weight> {
    /// Each norm's gains.
    pub norms: BTreeMap<Role, Vec<f32>>,
    /// The other floats.
    pub vectors: BTreeMap<Role, Vec<f32>>,
    /// The projections.
    pub projections: BTreeMap<Role, Linear<W>>,
    /// Those of the experts. The matrices in one list have the same layout.
    pub experts: BTreeMap<Role, Vec<Linear<W>>>,
}

/// What makes each layer's [`crate::LayerSpec::own_embedding`] of a token.
#[derive(Clone, Debug)]
pub struct OwnEmbeddings<W = Weight> {
    /// See [`crate::OWN_EMBEDDINGS`].
    pub table: W,
    /// See [`crate::OWN_PROJECTION`].
    pub projection: Linear<W>,
    /// See [`crate::OWN_NORM`].
    pub norm: Vec<f32>,
}

/// What BERT adds to each token's embedding, and the layer norm that follows.
#[derive(Clone, Debug)]
pub struct EncoderEmbeddings {
    /// See [`crate::POSITIONS`]. A model with RoPE has none.
    pub positions: Option<Vec<f32>>,
    /// See [`crate::TOKEN_TYPES`].
    pub token_types: Vec<f32>,
    /// The gains of [`crate::EMBEDDING_NORM`].
    pub gains: Vec<f32>,
    /// Its bias.
    pub bias: Vec<f32>,
}

impl<W> Linear<W> {
    /// With no bias, rotation or norm.
    pub fn plain(weight: W) -> Self {
        Self { weight, bias: None, is_rotated: false, input_norm: None }
    }

    fn map<V>(self, replace: impl FnOnce(W) -> V) -> Linear<V> {
        let Self { weight, bias, is_rotated, input_norm } = self;
        Linear { weight: replace(weight), bias, is_rotated, input_norm }
    }
}

impl<W> LayerWeights<W> {
    /// One of the other floats, if the layer has it.
    pub fn vector(&self, role: Role) -> Option<&[f32]> {
        self.vectors.get(&role).map(Vec::as_slice)
    }

    /// Every projection with its role, the experts' last.
    pub fn linears(&self) -> impl Iterator<Item = (Role, &Linear<W>)> {
        let own = self.projections.iter().map(|(&role, linear)| (role, linear));
        own.chain(self.experts.iter().flat_map(|(&role, all)| all.iter().map(move |it| (role, it))))
    }

    fn linears_mut(&mut self) -> impl Iterator<Item = &mut Linear<W>> {
        self.projections.values_mut().chain(self.experts.values_mut().flatten())
    }

    /// A norm's gains, if the layer has that norm.
    pub fn norm(&self, role: Role) -> Option<&[f32]> {
        self.norms.get(&role).map(Vec::as_slice)
    }
}

impl<W> Index<Role> for LayerWeights<W> {
    type Output = Linear<W>;

    fn index(&self, role: Role) -> &Linear<W> {
        &self.projections[&role]
    }
}

/// Every weight of a model, with shapes that agree with its [`crate::ModelSpec`].
#[derive(Clone, Debug)]
pub struct Weights<W = Weight> {
    /// One row for each token.
    pub embedding: W,
    /// The layers.
    pub layers: Vec<LayerWeights<W>>,
    /// The gains of the last norm, unless each layer ends in one.
    pub final_norm: Option<Vec<f32>>,
    /// `None` if the head is tied to the embedding.
    pub own_head: Option<W>,
    /// Only Gemma 4 has these.
    pub own_embeddings: Option<OwnEmbeddings<W>>,
    /// Only BERT and its kin have these.
    pub encoder_embeddings: Option<EncoderEmbeddings>,
    /// What follows pooling.
    pub pooled: BTreeMap<Pooled, Linear<W>>,
}

impl<W> Weights<W> {
    /// The matrix that gives the logits: one row for each token.
    pub fn head(&self) -> &W {
        self.own_head.as_ref().unwrap_or(&self.embedding)
    }

    /// The matrices in the layers, each with its layer's number.
    pub fn projections(&self) -> impl Iterator<Item = (usize, &W)> {
        self.layers.iter().enumerate().flat_map(|(index, layer)| {
            layer.linears().map(move |(_, linear)| (index, &linear.weight))
        })
    }

    /// The same, to be replaced.
    pub fn projections_mut(&mut self) -> impl Iterator<Item = (usize, &mut W)> {
        self.layers.iter_mut().enumerate().flat_map(|(index, layer)| {
            layer.linears_mut().map(move |linear| (index, &mut linear.weight))
        })
    }

    /// Every matrix: the embedding, any head, any for single layers or for after pooling, then
    /// the projections.
    pub fn matrices(&self) -> impl Iterator<Item = &W> {
        let tables = [&self.embedding].into_iter().chain(&self.own_head);
        let own = self.own_embeddings.iter().flat_map(|own| [&own.table, &own.projection.weight]);
        let pooled = self.pooled.values().map(|linear| &linear.weight);
        tables.chain(own).chain(pooled).chain(self.projections().map(|(_, weight)| weight))
    }

    /// The gains of every norm.
    pub fn norms_mut(&mut self) -> impl Iterator<Item = &mut Vec<f32>> {
        let in_layers = self.layers.iter_mut().flat_map(|layer| layer.norms.values_mut());
        in_layers.chain(&mut self.final_norm)
    }

    /// Replaces each matrix, in the order of [`Self::matrices`].
    pub fn map<V>(self, mut replace: impl FnMut(W) -> V) -> Weights<V> {
        let embedding = replace(self.embedding);
        let own_head = self.own_head.map(&mut replace);
        let own_embeddings = self.own_embeddings.map(|own| OwnEmbeddings {
            table: replace(own.table),
            projection: own.projection.map(&mut replace),
            norm: own.norm,
        });
        let pooled = self.pooled.into_iter().map(|(part, it)| (part, it.map(&mut replace)));
        let pooled = pooled.collect();
        let layers = self.layers.into_iter().map(|layer| {
            let mut replace = |linear: Linear<W>| linear.map(&mut replace);
            let projections = layer.projections.into_iter().map(|(role, it)| (role, replace(it)));
            let projections = projections.collect();
            let experts = (layer.experts.into_iter())
                .map(|(role, all)| (role, all.into_iter().map(&mut replace).collect()))
                .collect();
            LayerWeights { norms: layer.norms, vectors: layer.vectors, projections, experts }
        });
        let layers = layers.collect();
        let Self { final_norm, encoder_embeddings, .. } = self;
        Weights {
            embedding,
            layers,
            final_norm,
            own_head,
            own_embeddings,
            encoder_embeddings,
            pooled,
        }
    }
}

impl Weights {
    /// Decides how each matrix's activations are rounded, where its type leaves a choice. That
    /// decides the bits, so it never changes for a model that has been released.
    pub fn choose_input_formats(&mut self, spec: &ModelSpec) {
        let linears = self.layers.iter_mut().flat_map(LayerWeights::linears_mut);
        for linear in linears.filter(|linear| linear.is_rotated) {
            prefer_groups(&mut linear.weight);
        }
        if spec.head_rotation().is_some() {
            prefer_groups(self.own_head.as_mut().unwrap_or(&mut self.embedding));
        }
    }
}

/// Rotated activations have no outliers, so one scale serves 128 of them, which is faster.
fn prefer_groups(weight: &mut Weight) {
    if let Ok(grouped) = weight.clone().with_input_format(InputFormat::Int8Groups) {
        *weight = grouped;
    }
}
