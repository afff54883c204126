//! Requests and results. With serde they are the records of `furcate embed` and `furcate rerank`.

use furcate_core::json::{Json, deserialize_with};
use furcate_core::spelling::refuse_misspelt;
use furcate_core::{Input, Result};
use serde::{Deserialize, Deserializer, Serialize};

const EMBED_FIELDS: [&str; 6] = [
    "text",
    "prompt_name",
    "instruction",
    "dimensions",
    "normalize",
    "truncate",
];
const RERANK_FIELDS: [&str; 5] = [
    "query",
    "documents",
    "instruction",
    "truncate",
    "max_tokens_per_doc",
];
/// Other programs' names for those fields, each with ours. They are refused with a hint.
const FOREIGN_FIELDS: [(&str, &str); 2] = [
    ("truncate_dim", "dimensions"),
    ("normalize_embeddings", "normalize"),
];

const FLAG: &str = "true or false";
const COUNT: &str = "a whole number";

/// One text to embed.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct EmbedRequest {
    /// It is repeated in the result.
    pub id: Option<Json>,
    /// The text, in which no control token is matched. Token ids are used as they are.
    pub input: Input,
    /// One of the checkpoint's prompts, such as `query`, which goes before the text.
    pub prompt_name: Option<String>,
    /// Makes the text a query for this task, in Qwen3-Embedding's wording.
    pub instruction: Option<String>,
    /// Keeps only the first so many values.
    pub dimensions: Option<usize>,
    /// Whether the vector gets unit length. By default, if the checkpoint says so.
    pub normalize: Option<bool>,
    /// Cuts a text that is too long. Otherwise it is refused.
    pub truncate: bool,
}

/// A text's vector.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Embedding {
    /// The request's.
    pub id: Option<Json>,
    /// Its values.
    #[serde(rename = "embedding")]
    pub vector: Vec<f32>,
    /// The tokens that the model read.
    pub prompt_tokens: usize,
}

/// Documents to be scored for one query.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct RerankRequest {
    /// It is repeated in the result.
    pub id: Option<Json>,
    /// What is searched for.
    pub query: String,
    /// The candidates.
    pub documents: Vec<String>,
    /// What makes a document relevant. By default, that it answers a web search.
    pub instruction: Option<String>,
    /// Cuts a document that is too long. Otherwise it is refused.
    pub truncate: bool,
    /// Cuts each document to about this many tokens.
    pub max_tokens_per_doc: Option<usize>,
}

/// How well each document fits a query.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Reranking {
    /// The request's.
    pub id: Option<Json>,
    /// In the documents' order. They are probabilities, unless the checkpoint says otherwise.
    pub scores: Vec<f32>,
    /// The same before the sigmoid, which rounds the best of them to 1.
    pub logits: Vec<f32>,
    /// The tokens of all documents' prompts.
    pub prompt_tokens: usize,
}

impl EmbedRequest {
    /// Embeds a text, with the checkpoint's default prompt if it has one.
    pub fn new(input: impl Into<Input>) -> Self {
        Self {
            id: None,
            input: input.into(),
            prompt_name: None,
            instruction: None,
            dimensions: None,
            normalize: None,
            truncate: false,
        }
    }

    /// Puts the checkpoint's prompt of this name before the text.
    #[must_use]
    pub fn with_prompt_name(mut self, name: impl Into<String>) -> Self {
        self.prompt_name = Some(name.into());
        self
    }

    /// Reads a record with a `text`. Settings that it lacks are taken from `defaults`.
    pub fn from_json(json: &Json, defaults: &Self) -> Result<Self> {
        refuse_misspelt(json, &EMBED_FIELDS, &FOREIGN_FIELDS)?;
        let mut request = defaults.clone().with_settings(json)?;
        request.id = json.get("id").cloned();
        request.input = json.required("text", Json::as_str)?.into();
        Ok(request)
    }

    /// Takes a record's settings, and ignores its other fields.
    pub fn with_settings(mut self, json: &Json) -> Result<Self> {
        let prompt_name = optional_text(json, "prompt_name")?;
        let instruction = optional_text(json, "instruction")?;
        // Either one replaces whichever of the two was the default.
        if prompt_name.is_some() || instruction.is_some() {
            self.prompt_name = prompt_name;
            self.instruction = instruction;
        }
        let dimensions = json.optional("dimensions", |count| count.to(COUNT))?;
        self.dimensions = dimensions.or(self.dimensions);
        self.normalize = optional_flag(json, "normalize")?.or(self.normalize);
        self.truncate = optional_flag(json, "truncate")?.unwrap_or(self.truncate);
        Ok(self)
    }
}

impl RerankRequest {
    /// Scores each of `documents` for `query`.
    pub fn new<T: Into<String>>(
        query: impl Into<String>,
        documents: impl IntoIterator<Item = T>,
    ) -> Self {
        Self {
            id: None,
            query: query.into(),
            documents: documents.into_iter().map(Into::into).collect(),
            instruction: None,
            truncate: false,
            max_tokens_per_doc: None,
        }
    }

    /// Reads a record with a `query` and `documents`. Settings that it lacks are taken from `defaults`.
    pub fn from_json(json: &Json, defaults: &Self) -> Result<Self> {
        refuse_misspelt(json, &RERANK_FIELDS, &[])?;
        let mut request = defaults.clone().with_settings(json)?;
        request.id = json.get("id").cloned();
        request.query = json.required("query", Json::as_str)?.to_owned();
        let documents = json.required("documents", |list| list.each(Json::as_str))?;
        request.documents = documents.into_iter().map(str::to_owned).collect();
        Ok(request)
    }

    /// Takes a record's settings, and ignores its other fields.
    pub fn with_settings(mut self, json: &Json) -> Result<Self> {
        self.instruction = optional_text(json, "instruction")?.or(self.instruction);
        self.truncate = optional_flag(json, "truncate")?.unwrap_or(self.truncate);
        let max_tokens = json.optional("max_tokens_per_doc", |count| count.to(COUNT))?;
        self.max_tokens_per_doc = max_tokens.or(self.max_tokens_per_doc);
        Ok(self)
    }
}

impl Default for EmbedRequest {
    fn default() -> Self {
        Self::new("")
    }
}

impl Default for RerankRequest {
    fn default() -> Self {
        Self::new::<String>("", [])
    }
}

impl Reranking {
    /// The documents' indices, best first. A tie goes to the earlier.
    pub fn order(&self) -> Vec<usize> {
        let mut order = Vec::from_iter(0..self.logits.len());
        order.sort_by(|&a, &b| self.logits[b].total_cmp(&self.logits[a]));
        order
    }
}

fn optional_text(json: &Json, field: &str) -> Result<Option<String>> {
    Ok(json.optional(field, Json::as_str)?.map(str::to_owned))
}

fn optional_flag(json: &Json, field: &str) -> Result<Option<bool>> {
    json.optional(field, |flag| flag.to(FLAG))
}

impl<'de> Deserialize<'de> for EmbedRequest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize_with(deserializer, |json| Self::from_json(json, &Self::default()))
    }
}

impl<'de> Deserialize<'de> for RerankRequest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize_with(deserializer, |json| Self::from_json(json, &Self::default()))
    }
}
