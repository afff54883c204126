//! A mixture of experts: a router sends each row through a few of many MLPs.

use std::sync::Arc;

use furcate_core::Result;
use furcate_kernels::{Activation, Dims, Kernels, List, RowUpdate, Rows};

use super::adapters::RowAdapters;
use super::expert_weights::ExpertWeights;
use super::linear::{LinearSpec, Projection, Projector};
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
    pub fn forward(&self, projector: &Projector<K>, x: &Rows<K>) -> Result<Rows<K>> {
        let kernels = projector.kernels;
        let router_logits = self.router.forward(projector, x);
        let combined = self.run_routed(projector, router_logits, x)?;
        let Some(shared) = &self.shared else {
            return Ok(combined);
        };
        let gate = shared.output_gate.forward(projector, x);
        let shared_output =
            kernels.gate(Activation::Sigmoid, gate, shared.mlp.forward(projector, x));
        Ok(kernels.add(combined, shared_output))
    }

    /// Routing reorders the rows on the device. So where adapters change the experts, each adapter's
    /// rows are routed by themselves.
    fn run_routed(
        &self,
        projector: &Projector<K>,
        router_logits: Rows<K>,
        x: &Rows<K>,
    ) -> Result<Rows<K>> {
        let kernels = projector.kernels;
        let Mlp { gate, up, down } = &self.routed;
        let is_adapted = [gate, up, down].into_iter().any(Projection::is_adapted);
        let rows_of = match &*projector.adapters {
            RowAdapters::Mixed { rows_of, .. } if is_adapted => rows_of,
            adapters => return self.run_experts(kernels, adapters.of(0), router_logits, x),
        };
        let mut parts = Vec::new();
        for (&adapter, rows) in rows_of {
            let logits = kernels.select(&router_logits, rows);
            parts.push((
                rows,
                self.run_experts(kernels, adapter, logits, &kernels.select(x, rows))?,
            ));
        }
        let updates = Vec::from_iter(parts.iter().map(|(rows, terms)| RowUpdate { rows, terms }));
        let [row_count, width] = x.dims();
        // Adding to minus zero changes no bit of any number.
        let zeros = kernels.upload(vec![-0.0; row_count * width], [row_count, width]);
        Ok(kernels.add_to_rows(zeros, &updates))
    }

    /// Each expert runs once, over all the rows that are routed to it.
    fn run_experts(
        &self,
        kernels: &K,
        adapter: Option<usize>,
        router_logits: Rows<K>,
        x: &Rows<K>,
    ) -> Result<Rows<K>> {
        let routes = kernels.route(router_logits, self.config.active, self.config.renormalise);

        let experts = self.fetch_experts(kernels, &routes)?;
        let routed_matmuls = |matmuls: &[(&Rows<K>, &Arc<K::ExpertWeights>)]| {
            let matmuls: List<_> = matmuls
                .iter()
                .map(|&(x, weights)| (x, &**weights))
                .collect();
            kernels.linear_routed(&routes, &matmuls)
        };
        let projector = Projector::new(kernels, RowAdapters::Same(adapter));
        let outputs =
            experts.forward_with(&projector, &routed_matmuls, &kernels.dispatch(&routes, x));
        Ok(kernels.combine(&routes, outputs))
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
