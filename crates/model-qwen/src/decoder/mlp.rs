use std::sync::Arc;

use furcate_checkpoint::View;
use furcate_checkpoint::settings::unsupported;
use furcate_core::Result;
use furcate_kernels::{Activation, Kernels, List, Rows};

use super::expert_stack::ExpertStack;
use super::linear::{Linear, Multiply, Projection, project_with};
use super::loader::Loader;
use super::storage::Storage;
use crate::config::{ExpertsConfig, MlpConfig};

pub(super) enum FeedForward<S: Storage> {
    Dense(Mlp<S::Matrix>),
    Experts(Box<Experts<S>>),
}

pub(super) struct Mlp<M> {
    gate: Projection<M>,
    up: Projection<M>,
    down: Projection<M>,
}

pub(super) struct Experts<S: Storage> {
    config: ExpertsConfig,
    router: Linear<S>,
    routed: Mlp<ExpertStack<S>>,
    /// The expert that every row goes to, and the gate on its output.
    shared: Option<(Mlp<S::Matrix>, Linear<S>)>,
}

impl<S: Storage> FeedForward<S> {
    pub fn load(loader: &mut Loader<S>, name: &str, config: &MlpConfig) -> Result<Self> {
        match *config {
            MlpConfig::Dense { width } => load_dense(loader, name, width).map(Self::Dense),
            MlpConfig::Experts(config) => Experts::load(loader, name, config)
                .map(Box::new)
                .map(Self::Experts),
        }
    }
}

fn load_dense<S: Storage>(
    loader: &mut Loader<S>,
    name: &str,
    width: usize,
) -> Result<Mlp<S::Matrix>> {
    let (hidden, bias) = (loader.config().hidden, loader.config().mlp_bias);
    Mlp::load([width, hidden], |part, shape| {
        loader.linear(&format!("{name}.{part}"), shape, bias)
    })
}

impl<M> Mlp<M> {
    fn load(
        [width, hidden]: [usize; 2],
        mut projection: impl FnMut(&str, [usize; 2]) -> Result<Projection<M>>,
    ) -> Result<Self> {
        Ok(Self {
            gate: projection("gate_proj", [width, hidden])?,
            up: projection("up_proj", [width, hidden])?,
            down: projection("down_proj", [hidden, width])?,
        })
    }

    fn run<K: Kernels>(&self, kernels: &K, multiply: Multiply<K, M>, x: &Rows<K>) -> Rows<K> {
        let mut wide = project_with(kernels, multiply, x, &[&self.gate, &self.up]);
        let gated = kernels.gate(Activation::Silu, wide.remove(0), wide.remove(0));
        project_with(kernels, multiply, &gated, &[&self.down]).remove(0)
    }

    fn forward<K: Kernels<Weights = M>>(&self, kernels: &K, x: &Rows<K>) -> Rows<K> {
        self.run(kernels, &|products| kernels.linear(products), x)
    }
}

impl<S: Storage> Experts<S> {
    fn load(loader: &mut Loader<S>, name: &str, config: ExpertsConfig) -> Result<Self> {
        let (hidden, ExpertsConfig { count, width, .. }) = (loader.config().hidden, config);
        let fused = format!("{name}.experts.gate_up_proj");
        // Qwen3-VL's are published with their inputs first. Only one of the two can be square.
        let is_transposed = [
            (&fused, [hidden, 2 * width]),
            (&format!("{name}.experts.down_proj"), [width, hidden]),
        ]
        .iter()
        .all(|(tensor, [inputs, outputs])| {
            loader.shape(tensor) == Some(&[count, *inputs, *outputs])
        });
        let routed = Mlp::load([width, hidden], |part, [rows, columns]| {
            let (stacked, fused_down) = (
                format!("{name}.switch_mlp.{part}.weight"),
                format!("{name}.experts.down_proj"),
            );
            let (tensor, stride, offset) = match part {
                _ if loader.has(&stacked) => (stacked, rows, 0),
                _ if !loader.has(&fused) => {
                    let modules: Vec<_> = (0..count)
                        .map(|index| format!("{name}.experts.{index}.{part}"))
                        .collect();
                    return loader.experts(&modules, [rows, columns]);
                }
                "down_proj" => (fused_down, rows, 0),
                _ => (
                    fused.clone(),
                    2 * rows,
                    if part == "up_proj" { rows } else { 0 },
                ),
            };
            let own = offset..offset + rows;
            let views = if is_transposed {
                let all = loader.view(&tensor, &[count, columns, stride])?;
                let views = (0..count).map(|index| {
                    let view = all
                        .rows(index * columns..(index + 1) * columns)
                        .transposed();
                    let refusal = || {
                        unsupported(
                            format_args!("{tensor}, quantized and transposed,"),
                            "use the 16-bit checkpoint or a GGUF",
                        )
                    };
                    Ok(loader.rounded(&tensor, view.ok_or_else(refusal)?.rows(own.clone())))
                });
                views.collect::<Result<Vec<View>>>()?
            } else {
                let all = loader.weights(&tensor, &[count, stride, columns])?;
                (0..count)
                    .map(|index| all.rows(index * stride + own.start..index * stride + own.end))
                    .collect()
            };
            Ok(Projection {
                weights: loader.stack(views)?,
                update: None,
            })
        });
        let shared = config.shared_width.map(|width| {
            let gate = loader.linear(&format!("{name}.shared_expert_gate"), [1, hidden], false)?;
            Ok((
                load_dense(loader, &format!("{name}.shared_expert"), width)?,
                gate,
            ))
        });
        let router = loader.linear(&format!("{name}.gate"), [count, hidden], false)?;
        Ok(Self {
            config,
            router,
            routed: routed?,
            shared: shared.transpose()?,
        })
    }
}

impl<K: Kernels> FeedForward<K> {
    pub fn forward(&self, kernels: &K, x: &Rows<K>) -> Result<Rows<K>> {
        match self {
            Self::Dense(mlp) => Ok(mlp.forward(kernels, x)),
            Self::Experts(experts) => experts.forward(kernels, x),
        }
    }
}

impl<K: Kernels> Experts<K> {
    /// Each expert runs once, over the rows that are routed to it.
    fn forward(&self, kernels: &K, x: &Rows<K>) -> Result<Rows<K>> {
        let routes = kernels.route(
            self.router.apply(kernels, x),
            self.config.active,
            self.config.renormalise,
        );
        let stacks = [&self.routed.gate, &self.routed.up, &self.routed.down];
        let needs_disk = stacks.iter().any(|own| own.weights.is_on_disk());
        let used = if needs_disk {
            kernels.routed_experts(&routes)
        } else {
            Vec::new()
        };
        stacks.iter().for_each(|own| own.weights.prefetch(&used));
        let [gate, up, down] = stacks.map(|own| own.try_map(|stack| stack.with(kernels, &used)));
        let multiply = |products: &[(&Rows<K>, &Arc<K::Stack>)]| {
            let products = List::from_iter(products.iter().map(|&(x, stack)| (x, &**stack)));
            kernels.linear_routed(&routes, &products)
        };
        let routed = Mlp {
            gate: gate?,
            up: up?,
            down: down?,
        };
        let outputs = routed.run(kernels, &multiply, &kernels.spread(&routes, x));
        Ok(self
            .shared
            .iter()
            .fold(kernels.combine(&routes, outputs), |sum, (mlp, gate)| {
                kernels.add(
                    sum,
                    kernels.gate(
                        Activation::Sigmoid,
                        gate.apply(kernels, x),
                        mlp.forward(kernels, x),
                    ),
                )
            }))
    }
}
