//! A mixture of experts: a router sends each row through a few of many MLPs.

use std::sync::Arc;

use furcate_core::Result;
use furcate_kernels::{Activation, Kernels, List, Rows};

use super::expert_weights::ExpertWeights;
use super::linear::{LinearSpec, Projection};
use super::load::{ExpertPart, Linear, Loader, Storage};
use super::mlp::Mlp;
use crate::config::ExpertsConfig;

pub(super) struct MixtureOfExperts<S: Storage> {
    config: ExpertsConfig,
    router: Linear<S>,
    routed: Mlp<ExpertWeights<S>>,
    shared: Option<SharedExpert<S>>,
}

/// The expert that every row goes through.
struct SharedExpert<S: Storage> {
    mlp: Mlp<S::Matrix>,
    output_gate: Linear<S>,
}

impl<K: Kernels> MixtureOfExperts<K> {
    /// Each expert runs once, over all the rows that are routed to it.
    pub fn forward(&self, kernels: &K, x: &Rows<K>) -> Result<Rows<K>> {
        let router_logits = self.router.forward(kernels, x);
        let routes = kernels.route(router_logits, self.config.active, self.config.renormalise);

        let experts = self.fetch_experts(kernels, &routes)?;
        let routed_matmuls = |matmuls: &[(&Rows<K>, &Arc<K::ExpertWeights>)]| {
            let matmuls: List<_> = matmuls
                .iter()
                .map(|&(x, weights)| (x, &**weights))
                .collect();
            kernels.linear_routed(&routes, &matmuls)
        };
        let outputs = experts.forward_with(kernels, &routed_matmuls, &kernels.dispatch(&routes, x));
        let combined = kernels.combine(&routes, outputs);

        let Some(shared) = &self.shared else {
            return Ok(combined);
        };
        let gate = shared.output_gate.forward(kernels, x);
        let shared_output = kernels.gate(Activation::Sigmoid, gate, shared.mlp.forward(kernels, x));
        Ok(kernels.add(combined, shared_output))
    }

    /// The weights of at least the experts that `routes` use, in memory.
    fn fetch_experts(&self, kernels: &K, routes: &K::Routes) -> Result<Mlp<Arc<K::ExpertWeights>>> {
        let Mlp { gate, up, down } = &self.routed;
        let projections = [gate, up, down];
        // Asking a GPU which experts are used waits for it, so this asks only if it must.
        let mut used = Vec::new();
        if projections
            .iter()
            .any(|projection| projection.weights.is_on_disk())
        {
            used = kernels.routed_experts(routes);
        }
        for projection in projections {
            projection.weights.prefetch(&used);
        }
        let fetch = |weights: &ExpertWeights<K>| weights.fetch(kernels, &used);
        Ok(Mlp {
            gate: gate.try_map(fetch)?,
            up: up.try_map(fetch)?,
            down: down.try_map(fetch)?,
        })
    }
}

impl<S: Storage> MixtureOfExperts<S> {
    pub fn load(loader: &mut Loader<S>, name: &str, config: ExpertsConfig) -> Result<Self> {
        let hidden_size = loader.config().hidden_size;
        let mut load_routed = |part| -> Result<Projection<ExpertWeights<S>>> {
            let source = loader.reader.experts(name, part, &config)?;
            ExpertWeights::load_projection(loader, source)
        };
        let routed = Mlp {
            gate: load_routed(ExpertPart::Gate)?,
            up: load_routed(ExpertPart::Up)?,
            down: load_routed(ExpertPart::Down)?,
        };
        let shared = match config.shared_width {
            Some(width) => Some(SharedExpert {
                output_gate: loader.linear(&LinearSpec::new(
                    name,
                    "shared_expert_gate",
                    1,
                    hidden_size,
                ))?,
                mlp: Mlp::load(loader, &format!("{name}.shared_expert"), width)?,
            }),
            None => None,
        };
        let router = loader.linear(&LinearSpec::new(name, "gate", config.count, hidden_size))?;
        Ok(Self {
            config,
            router,
            routed,
            shared,
        })
    }
}
