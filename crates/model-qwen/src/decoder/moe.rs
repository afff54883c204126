//! A mixture of experts: a router sends each row through a few of many MLPs.

use std::sync::Arc;

use furcate_core::Result;
use furcate_kernels::{Activation, Cpu, Dims, Kernels, List, RowUpdate, Rows};

use super::adapters::RowAdapters;
use super::expert_weights::ExpertWeights;
use super::linear::{LinearSpec, Projection, Projector};
use super::load::{ExpertPart, Linear, Loader, Storage};
use super::mlp::Mlp;
use crate::config::ExpertsConfig;

pub(super) struct MixtureOfExperts<S: Storage> {
    router: Linear<S>,
    routed: Placed<S>,
    shared: Option<SharedExpert<S>>,
}

enum Placed<S: Storage> {
    OnDevice(RoutedExperts<S>),
    /// A token uses few of them, so the CPU can run them while a small GPU runs the rest.
    OnHost(Arc<Cpu>, RoutedExperts<Cpu>),
}

struct RoutedExperts<S: Storage> {
    config: ExpertsConfig,
    mlp: Mlp<ExpertWeights<S>>,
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
        let combined = match &self.routed {
            Placed::OnDevice(experts) => experts.forward(projector, router_logits, x)?,
            Placed::OnHost(cpu, experts) => {
                experts.forward_for(cpu, projector, router_logits, x)?
            }
        };
        let Some(shared) = &self.shared else {
            return Ok(combined);
        };
        let gate = shared.output_gate.forward(projector, x);
        let shared_output =
            kernels.gate(Activation::Sigmoid, gate, shared.mlp.forward(projector, x));
        Ok(kernels.add(combined, shared_output))
    }
}

impl RoutedExperts<Cpu> {
    /// As [`forward`](Self::forward), for rows that are on another device.
    fn forward_for<K: Kernels>(
        &self,
        cpu: &Cpu,
        projector: &Projector<K>,
        router_logits: Rows<K>,
        x: &Rows<K>,
    ) -> Result<Rows<K>> {
        let device = projector.kernels;
        let logits_shape = router_logits.dims();
        let shape = x.dims();
        let logits = device.download(router_logits);
        let inputs = device.download(x.clone());
        let adapters = projector.adapters.clone().into_owned();
        let outputs = cpu.enter(|| {
            let logits = cpu.upload(logits, logits_shape);
            let x = cpu.upload(inputs, shape);
            let outputs = self.forward(&Projector::new(cpu, adapters), logits, &x);
            outputs.map(|rows| cpu.download(rows))
        })?;
        Ok(device.upload(outputs, shape))
    }
}

impl<K: Kernels> RoutedExperts<K> {
    /// Routing reorders the rows on the device. So where adapters change the experts, each adapter's
    /// rows are routed by themselves.
    fn forward(
        &self,
        projector: &Projector<K>,
        router_logits: Rows<K>,
        x: &Rows<K>,
    ) -> Result<Rows<K>> {
        let kernels = projector.kernels;
        let Mlp { gate, up, down } = &self.mlp;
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
        let Mlp { gate, up, down } = &self.mlp;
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

impl<S: Storage> RoutedExperts<S> {
    fn load(loader: &mut Loader<S>, name: &str, config: ExpertsConfig) -> Result<Self> {
        let mut load_part = |part| -> Result<Projection<ExpertWeights<S>>> {
            let source = loader.reader.experts(name, part, &config)?;
            ExpertWeights::load_projection(loader, source)
        };
        let mlp = Mlp {
            gate: load_part(ExpertPart::Gate)?,
            up: load_part(ExpertPart::Up)?,
            down: load_part(ExpertPart::Down)?,
        };
        Ok(Self { config, mlp })
    }
}

impl<S: Storage> MixtureOfExperts<S> {
    pub fn load(loader: &mut Loader<S>, name: &str, config: ExpertsConfig) -> Result<Self> {
        let hidden_size = loader.config().hidden_size;
        let routed = match loader.experts_host.clone() {
            None => Placed::OnDevice(RoutedExperts::load(loader, name, config)?),
            Some(cpu) => {
                let sources = loader.reader.sources;
                let load = || RoutedExperts::load(&mut Loader::new(&*cpu, sources), name, config);
                let experts = cpu.enter(load)?;
                Placed::OnHost(cpu, experts)
            }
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
            router,
            routed,
            shared,
        })
    }
}
