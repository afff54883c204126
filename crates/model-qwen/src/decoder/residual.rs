//! The residual stream, or several side by side, and how blocks read from it and add to it.

use furcate_core::Result;
use furcate_kernels::{Activation, Kernels, Rows};

use super::context::Context;
use super::linear::{Linear, project};
use super::loader::Loader;
use super::storage::Storage;
use crate::config::StreamsConfig;

pub(super) struct Residual<K: Kernels> {
    x: Rows<K>,
    /// One stream's last term waits, to be added in the same operation as the next norm.
    term: Option<Rows<K>>,
    /// For each of several streams, the gate on the next term.
    gates: Option<Rows<K>>,
}

/// What makes a block's input, or the model's output, of the residual.
pub(super) enum Inlet<S: Storage> {
    Norm(S::Values),
    Streams(StreamMixer<S>),
}

/// A gated mean of the normed streams.
pub(super) struct StreamMixer<S: Storage> {
    count: usize,
    /// A row for each stream. It also divides by their count, as all that follows it must.
    norm: S::Values,
    down: Linear<S>,
    up: Linear<S>,
    /// Gives the gates on the block's output. No block follows the last mixer.
    inject: Option<Linear<S>>,
}

impl<K: Kernels> Residual<K> {
    pub fn new(x: Rows<K>) -> Self {
        Self {
            x,
            term: None,
            gates: None,
        }
    }

    pub fn plus(self, kernels: &K, term: Rows<K>) -> Self {
        match &self.gates {
            Some(gates) => Self::new(kernels.add_to_streams(self.x, &term, gates)),
            None => Self {
                x: self.into_rows(kernels),
                term: Some(term),
                gates: None,
            },
        }
    }

    pub fn into_rows(self, kernels: &K) -> Rows<K> {
        self.term
            .into_iter()
            .fold(self.x, |x, term| kernels.add(term, x))
    }

    pub fn only(self, context: &Context<K>, rows: &[usize]) -> Self {
        let only = |x| context.only(x, rows);
        Self {
            x: only(self.x),
            term: self.term.map(only),
            gates: self.gates.map(only),
        }
    }
}

impl<S: Storage> Inlet<S> {
    /// `names` are those of the norm and of the mixer, of which a model has one.
    pub fn load(
        loader: &mut Loader<S>,
        prefix: &str,
        [norm, mixer]: [&str; 2],
        streams: Option<StreamsConfig>,
    ) -> Result<Self> {
        let hidden = loader.config().hidden;
        let Some(StreamsConfig { count, rank }) = streams else {
            return loader
                .norm(&format!("{prefix}{norm}"), hidden)
                .map(Self::Norm);
        };
        let (name, width) = (format!("{prefix}{mixer}"), count * hidden);
        let norm = loader.norm_weight(&format!("{name}.hc_norm"), width)?;
        let norm = loader.store(
            norm.into_iter().map(|own| own / count as f32).collect(),
            count,
        );
        let mut linear = |part, shape| loader.linear(&format!("{name}.{part}"), shape, false);
        Ok(Self::Streams(StreamMixer {
            count,
            norm,
            down: linear("input_mix_weight_down", [rank, width])?,
            up: linear("input_mix_weight_up", [width, rank])?,
            inject: (mixer != LAST[1])
                .then(|| linear("block_inject_weight", [count, width]))
                .transpose()?,
        }))
    }
}

/// The names of what follows the last layer.
pub(super) const LAST: [&str; 2] = ["norm", "hyper_connection_mixer"];

impl<K: Kernels> Inlet<K> {
    /// The residual, ready for the block's output, and the block's input.
    pub fn read(&self, context: &Context<K>, residual: Residual<K>) -> (Residual<K>, Rows<K>) {
        let (kernels, epsilon) = (context.kernels, context.config.epsilon);
        let (x, input, gates) = match (self, residual) {
            (
                Self::Norm(weight),
                Residual {
                    x,
                    term: Some(term),
                    ..
                },
            ) => {
                let (x, normed) = kernels.add_norm([term, x], weight, epsilon);
                (x, normed, None)
            }
            (Self::Norm(weight), Residual { x, .. }) => (x.clone(), context.norm(x, weight), None),
            (Self::Streams(mixer), residual) => {
                let x = residual.into_rows(kernels);
                let (mixed, gates) = mixer.mix(kernels, x.clone(), epsilon);
                (x, mixed, gates)
            }
        };
        (
            Residual {
                x,
                term: None,
                gates,
            },
            input,
        )
    }

    /// What a state keeps of the last layer's output, and an MTP head reads: the normed stream, or
    /// all the streams.
    pub fn final_rows(&self, context: &Context<K>, residual: Residual<K>) -> Rows<K> {
        match self {
            Self::Norm(_) => self.read(context, residual).1,
            Self::Streams(_) => residual.into_rows(context.kernels),
        }
    }

    /// What is projected onto the vocabulary, from the [`final_rows`](Self::final_rows).
    pub fn output(&self, kernels: &K, rows: Rows<K>, epsilon: f32) -> Rows<K> {
        match self {
            Self::Norm(_) => rows,
            Self::Streams(mixer) => mixer.mix(kernels, rows, epsilon).0,
        }
    }
}

impl<K: Kernels> StreamMixer<K> {
    fn mix(&self, kernels: &K, streams: Rows<K>, epsilon: f32) -> (Rows<K>, Option<Rows<K>>) {
        let normed = kernels.rms_norm(streams, &self.norm, epsilon);
        let mut narrow = project(
            kernels,
            &normed,
            [&self.down].into_iter().chain(&self.inject),
        );
        let low = narrow.remove(0);
        let gates = self.up.apply(
            kernels,
            &kernels.gate(Activation::Sigmoid, low.clone(), low),
        );
        (
            kernels.sum_streams(&normed, &gates, self.count),
            narrow.pop(),
        )
    }
}
