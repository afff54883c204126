use furcate_core::Result;
use furcate_kernels::{Activation, Kernels, Rows};

use super::linear::{Linear, apply_all};
use super::loader::{Loader, Storage};
use crate::config::{ExpertsConfig, MlpConfig};

pub(super) enum FeedForward<S: Storage> {
    Dense(Mlp<S>),
    Experts(Experts<S>),
}

pub(super) struct Mlp<S: Storage> {
    gate: Linear<S>,
    up: Linear<S>,
    down: Linear<S>,
}

pub(super) struct Experts<S: Storage> {
    config: ExpertsConfig,
    router: Linear<S>,
    routed: Vec<Mlp<S>>,
    /// The expert that every row goes to, and the gate on its output.
    shared: Option<(Mlp<S>, Linear<S>)>,
}

impl<S: Storage> FeedForward<S> {
    pub fn load(loader: &mut Loader<S>, name: &str, config: &MlpConfig) -> Result<Self> {
        match *config {
            MlpConfig::Dense { width } => Mlp::load(loader, name, width).map(Self::Dense),
            MlpConfig::Experts(config) => Experts::load(loader, name, config).map(Self::Experts),
        }
    }
}

impl<S: Storage> Mlp<S> {
    fn load(loader: &mut Loader<S>, name: &str, width: usize) -> Result<Self> {
        let (hidden, bias) = (loader.config().hidden, loader.config().mlp_bias);
        let mut linear = |part, shape| loader.linear(&format!("{name}.{part}"), shape, bias);
        Ok(Self {
            gate: linear("gate_proj", [width, hidden])?,
            up: linear("up_proj", [width, hidden])?,
            down: linear("down_proj", [hidden, width])?,
        })
    }
}

impl<S: Storage> Experts<S> {
    fn load(loader: &mut Loader<S>, name: &str, config: ExpertsConfig) -> Result<Self> {
        let (hidden, ExpertsConfig { count, width, .. }) = (loader.config().hidden, config);
        let fused = format!("{name}.experts.gate_up_proj");
        let routed: Result<_> = if loader.has(&fused) {
            let gate_up = loader.view(&fused, &[count, 2 * width, hidden])?;
            let down =
                loader.view(&format!("{name}.experts.down_proj"), &[count, hidden, width])?;
            let part = |all: &crate::tensors::View, index: usize, rows: usize| {
                Ok(Linear {
                    weights: loader.pack(&all.rows(index * rows..(index + 1) * rows), None)?,
                    update: None,
                })
            };
            let expert = |index| {
                let (gate, up) =
                    (part(&gate_up, 2 * index, width)?, part(&gate_up, 2 * index + 1, width)?);
                Ok(Mlp { gate, up, down: part(&down, index, hidden)? })
            };
            (0..count).map(expert).collect()
        } else {
            (0..count)
                .map(|index| Mlp::load(loader, &format!("{name}.experts.{index}"), width))
                .collect()
        };
        let shared = config.shared_width.map(|width| {
            let gate = loader.linear(&format!("{name}.shared_expert_gate"), [1, hidden], false)?;
            Ok((Mlp::load(loader, &format!("{name}.shared_expert"), width)?, gate))
        });
        let router = loader.linear(&format!("{name}.gate"), [count, hidden], false)?;
        Ok(Self { config, router, routed: routed?, shared: shared.transpose()? })
    }
}

impl<K: Kernels> FeedForward<K> {
    pub fn forward(&self, kernels: &K, x: &Rows<K>) -> Rows<K> {
        match self {
            Self::Dense(mlp) => run_all(kernels, &[(x, mlp)]).remove(0),
            Self::Experts(experts) => experts.forward(kernels, x),
        }
    }
}

impl<K: Kernels> Experts<K> {
    /// Each expert runs once, over the rows that are routed to it.
    fn forward(&self, kernels: &K, x: &Rows<K>) -> Rows<K> {
        let routes = kernels.route(
            self.router.apply(kernels, x),
            self.config.active,
            self.config.renormalise,
        );
        let inputs: Vec<_> = routes.iter().map(|route| kernels.select(x, &route.rows)).collect();
        let routed = inputs.iter().zip(&routes).map(|(x, route)| (x, &self.routed[route.expert]));
        let work: Vec<_> = routed.chain(self.shared.iter().map(|(mlp, _)| (x, mlp))).collect();
        let mut outputs = run_all(kernels, &work);
        let shared = self.shared.as_ref().map(|(_, gate)| {
            kernels.gate(Activation::Sigmoid, gate.apply(kernels, x), outputs.remove(routes.len()))
        });
        shared
            .into_iter()
            .fold(kernels.combine(&routes, outputs, x.dims()[0]), |sum, term| sum + term)
    }
}

fn run_all<K: Kernels>(kernels: &K, work: &[(&Rows<K>, &Mlp<K>)]) -> Vec<Rows<K>> {
    let first: Vec<_> = work.iter().flat_map(|&(x, mlp)| [(x, &mlp.gate), (x, &mlp.up)]).collect();
    let mut wide = apply_all(kernels, &first).into_iter();
    let gated =
        std::iter::from_fn(|| Some(kernels.gate(Activation::Silu, wide.next()?, wide.next()?)));
    let gated: Vec<_> = gated.collect();
    let second: Vec<_> = gated.iter().zip(work).map(|(x, (_, mlp))| (x, &mlp.down)).collect();
    apply_all(kernels, &second)
}
