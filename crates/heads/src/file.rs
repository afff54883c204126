//! A safetensors file. Its metadata has the format and its version, and a description in JSON. Head
//! number N has the f32 tensors `N.mean`, `N.deviation`, `N.weight` and `N.bias`.

use std::collections::HashMap;

use furcate_core::{Error, ErrorKind, Result};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde::{Deserialize, Serialize};

use crate::Heads;
use crate::features::Frame;
use crate::head::Head;
use crate::ridge::Linear;

/// One key, because several would be written in no fixed order.
const KEY: &str = "furcate-heads";
const VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
struct Description {
    version: u64,
    model: String,
    fingerprint: String,
    prompt: Frame,
    heads: Vec<Described>,
}

#[derive(Serialize, Deserialize)]
struct Described {
    id: String,
    #[serde(rename = "type")]
    kind: String,
    instructions: String,
    options: Vec<String>,
    layer: usize,
    pooling: String,
}

impl Heads {
    /// The contents of their file.
    pub fn to_bytes(&self) -> Vec<u8> {
        let heads = self.heads.iter().map(|head| Described {
            id: head.id.clone(),
            kind: head.kind.clone(),
            instructions: head.instructions.clone(),
            options: head.options.clone(),
            layer: head.layer,
            pooling: head.pooling.to_string(),
        });
        let description = Description {
            version: VERSION,
            model: self.model.clone(),
            fingerprint: self.fingerprint.clone(),
            prompt: self.frame.clone(),
            heads: heads.collect(),
        };
        let metadata = HashMap::from([(
            KEY.to_owned(),
            serde_json::to_string(&description).expect("it is plain data"),
        )]);
        let tensors = self.heads.iter().enumerate().flat_map(|(index, head)| {
            let Linear {
                means,
                deviations,
                weights,
                biases,
            } = &head.linear;
            let (count, width) = (biases.len(), means.len());
            [
                ("mean", means, vec![width]),
                ("deviation", deviations, vec![width]),
                ("weight", weights, vec![count, width]),
                ("bias", biases, vec![count]),
            ]
            .map(|(name, values, shape)| {
                (
                    format!("{index}.{name}"),
                    shape,
                    Vec::from_iter(values.iter().flat_map(|value| value.to_le_bytes())),
                )
            })
        });
        let tensors: Vec<_> = tensors.collect();
        let views = tensors.iter().map(|(name, shape, bytes)| {
            (
                name,
                TensorView::new(Dtype::F32, shape.clone(), bytes).expect("the shape fits"),
            )
        });
        safetensors::serialize(views, Some(metadata)).expect("the tensors are well formed")
    }

    /// Reads the contents of a file.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let refusal = |message: String| Error::new(ErrorKind::Checkpoint, message);
        let damaged = |cause: &dyn std::fmt::Display| {
            refusal(format!(
                "the file of heads is cut off or damaged ({cause}); fit them again"
            ))
        };
        let (_, header) = SafeTensors::read_metadata(bytes).map_err(|error| damaged(&error))?;
        let json = header
            .metadata()
            .as_ref()
            .and_then(|metadata| metadata.get(KEY));
        let json = json.ok_or_else(|| {
            refusal("this is no file of heads; make one with `furcate fit answers`".into())
        })?;
        let json: serde_json::Value =
            serde_json::from_str(json).map_err(|error| damaged(&error))?;
        if json["version"] != VERSION {
            return Err(refusal(format!(
                "the heads have format version {}, and this furcate reads {VERSION}; upgrade furcate",
                json["version"]
            )));
        }
        let Description {
            model,
            fingerprint,
            prompt,
            heads,
            ..
        } = serde_json::from_value(json).map_err(|error| damaged(&error))?;
        let tensors = SafeTensors::deserialize(bytes).map_err(|error| damaged(&error))?;
        let heads = heads.into_iter().enumerate().map(
            |(
                index,
                Described {
                    id,
                    kind,
                    instructions,
                    options,
                    layer,
                    pooling,
                },
            )| {
                let values = |name: &str, shape: &[usize]| {
                    let tensor = tensors
                        .tensor(&format!("{index}.{name}"))
                        .map_err(|error| damaged(&error))?;
                    let values: Vec<f32> = tensor
                        .data()
                        .as_chunks()
                        .0
                        .iter()
                        .map(|&word| f32::from_le_bytes(word))
                        .collect();
                    let fits = tensor.dtype() == Dtype::F32 && tensor.shape() == shape;
                    let sound = fits
                        && layer > 0
                        && !values.is_empty()
                        && values.iter().all(|value| value.is_finite());
                    if sound {
                        Ok(values)
                    } else {
                        Err(damaged(&format_args!("the {name} of {id} is wrong")))
                    }
                };
                let width = tensors
                    .tensor(&format!("{index}.mean"))
                    .map_or(0, |means| means.data().len() / size_of::<f32>());
                let linear = Linear {
                    means: values("mean", &[width])?,
                    deviations: values("deviation", &[width])?,
                    weights: values("weight", &[options.len(), width])?,
                    biases: values("bias", &[options.len()])?,
                };
                let pooling = pooling.parse().map_err(|error| damaged(&error))?;
                Ok(Head {
                    id,
                    kind,
                    instructions,
                    options,
                    layer,
                    pooling,
                    linear,
                }
                .into())
            },
        );
        Ok(Self {
            model,
            fingerprint,
            frame: prompt,
            heads: heads.collect::<Result<_>>()?,
        })
    }
}
