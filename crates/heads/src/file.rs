//! Writes and reads a file of heads.
//!
//! It is a safetensors file, whose metadata has a description in JSON. Head number N has the f32
//! tensors `N.mean`, `N.deviation`, `N.weight` and `N.bias`. Version 2 adds the questions as they
//! were asked, a hash of each text that was learned from, and the limit on the size of their images.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Display;
use std::sync::Arc;

use furcate_core::json::Json;
use furcate_core::{Error, ErrorKind, Result};
use furcate_decide::{Question, Request};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde::{Deserialize, Serialize};

use crate::features::Frame;
use crate::head::Head;
use crate::heads::{Heads, Origin};
use crate::ridge::Linear;

/// The metadata has only this key, because several would be written in no fixed order.
const METADATA_KEY: &str = "furcate-heads";
const VERSION: u64 = 2;
const FIRST_VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
struct Description {
    version: u64,
    model: String,
    fingerprint: String,
    prompt: Frame,
    heads: Vec<HeadDescription>,
    /// A request with an empty text.
    #[serde(skip_serializing_if = "Option::is_none")]
    asked: Option<Json>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    text_hashes: BTreeSet<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_image_tokens: Option<usize>,
}

#[derive(Serialize, Deserialize)]
struct HeadDescription {
    id: String,
    #[serde(rename = "type")]
    kind: String,
    instructions: String,
    options: Vec<String>,
    layer: usize,
    pooling: String,
}

/// A tensor that is about to be written.
struct EncodedTensor {
    name: String,
    shape: Vec<usize>,
    bytes: Vec<u8>,
}

impl Heads {
    /// The contents of their file.
    pub fn to_bytes(&self) -> Vec<u8> {
        // Heads from a file of version 1 give its very bytes, as a `.resume` file has their digest.
        let mut description = Description {
            version: FIRST_VERSION,
            asked: None,
            text_hashes: BTreeSet::new(),
            max_image_tokens: None,
            model: self.model.clone(),
            fingerprint: self.fingerprint.clone(),
            prompt: self.frame.clone(),
            heads: self.heads.iter().map(|head| describe(head)).collect(),
        };
        if let Some(origin) = &self.origin {
            description.version = VERSION;
            description.asked = Some(request_json(&origin.questions));
            description.text_hashes = origin.text_hashes.clone();
            description.max_image_tokens = origin.max_image_tokens;
        }
        let description = serde_json::to_string(&description).expect("it is plain data");
        let metadata = HashMap::from([(METADATA_KEY.to_owned(), description)]);
        let mut tensors = Vec::new();
        for (index, head) in self.heads.iter().enumerate() {
            tensors.extend(encode_linear(index, &head.linear));
        }
        let views = tensors.iter().map(|tensor| {
            let view = TensorView::new(Dtype::F32, tensor.shape.clone(), &tensor.bytes);
            (&tensor.name, view.expect("the shape fits"))
        });
        safetensors::serialize(views, Some(metadata)).expect("the tensors are well formed")
    }

    /// Reads the contents of a file.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let description = read_description(bytes)?;
        let tensors = SafeTensors::deserialize(bytes).map_err(damaged)?;
        let mut heads = Vec::new();
        for (index, head) in description.heads.into_iter().enumerate() {
            heads.push(Arc::new(read_head(&tensors, index, head)?));
        }
        let mut origin = None;
        if let Some(asked) = &description.asked {
            origin = Some(Origin {
                questions: Request::from_json(asked).map_err(damaged)?.questions,
                text_hashes: description.text_hashes,
                max_image_tokens: description.max_image_tokens,
            });
        }
        Ok(Self {
            origin,
            model: description.model,
            fingerprint: description.fingerprint,
            frame: description.prompt,
            heads,
        })
    }
}

fn request_json(questions: &[Question]) -> Json {
    let text = serde_json::to_string(&Request::new("", questions.to_vec()));
    Json::parse(&text.expect("the questions are storable")).expect("it was just written")
}

fn describe(head: &Head) -> HeadDescription {
    HeadDescription {
        id: head.id.clone(),
        kind: head.kind.clone(),
        instructions: head.instructions.clone(),
        options: head.options.clone(),
        layer: head.layer,
        pooling: head.pooling.to_string(),
    }
}

fn encode_linear(index: usize, linear: &Linear) -> [EncodedTensor; 4] {
    let encode = |name: &str, values: &[f32], shape: &[usize]| EncodedTensor {
        name: format!("{index}.{name}"),
        shape: shape.to_vec(),
        bytes: values
            .iter()
            .flat_map(|value| value.to_le_bytes())
            .collect(),
    };
    let option_count = linear.biases.len();
    let feature_count = linear.means.len();
    [
        encode("mean", &linear.means, &[feature_count]),
        encode("deviation", &linear.deviations, &[feature_count]),
        encode("weight", &linear.weights, &[option_count, feature_count]),
        encode("bias", &linear.biases, &[option_count]),
    ]
}

fn read_description(bytes: &[u8]) -> Result<Description> {
    let (_, header) = SafeTensors::read_metadata(bytes).map_err(damaged)?;
    let metadata = header.metadata().as_ref();
    let Some(text) = metadata.and_then(|metadata| metadata.get(METADATA_KEY)) else {
        let message = "this is no file of heads; make one with `furcate fit answers`";
        return Err(Error::new(ErrorKind::Checkpoint, message));
    };
    // The version is read first, because a later one may have other fields.
    let json: serde_json::Value = serde_json::from_str(text).map_err(damaged)?;
    let version = &json["version"];
    if *version != FIRST_VERSION && *version != VERSION {
        let message = format!(
            "the heads have format version {version}, and this furcate reads up to {VERSION}; \
             upgrade furcate"
        );
        return Err(Error::new(ErrorKind::Checkpoint, message));
    }
    serde_json::from_str(text).map_err(damaged)
}

fn read_head(tensors: &SafeTensors, index: usize, head: HeadDescription) -> Result<Head> {
    let tensor = |name: &str| tensors.tensor(&format!("{index}.{name}")).map_err(damaged);
    let read = |name: &str, shape: &[usize]| {
        let tensor = tensor(name)?;
        let (words, _) = tensor.data().as_chunks();
        let values: Vec<f32> = words.iter().copied().map(f32::from_le_bytes).collect();
        let is_valid = tensor.dtype() == Dtype::F32
            && tensor.shape() == shape
            && head.layer > 0
            && !values.is_empty()
            && values.iter().all(|value| value.is_finite());
        if !is_valid {
            return Err(damaged(format!("the {name} of {} is wrong", head.id)));
        }
        Ok(values)
    };
    let option_count = head.options.len();
    let feature_count = tensor("mean")?.data().len() / size_of::<f32>();
    let linear = Linear {
        means: read("mean", &[feature_count])?,
        deviations: read("deviation", &[feature_count])?,
        weights: read("weight", &[option_count, feature_count])?,
        biases: read("bias", &[option_count])?,
    };
    Ok(Head {
        pooling: head.pooling.parse().map_err(damaged)?,
        id: head.id,
        kind: head.kind,
        instructions: head.instructions,
        options: head.options,
        layer: head.layer,
        linear,
    })
}

fn damaged(cause: impl Display) -> Error {
    let message = format!("the file of heads is cut off or damaged ({cause}); fit them again");
    Error::new(ErrorKind::Checkpoint, message)
}
