//! How questions are put to a model: the settings, and the files that they name.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use furcate_core::json::Json;
use furcate_core::{Error, ErrorDetail, Result};
use furcate_engine::settings::fields::{by_name, check_range, optional_by_name};
use furcate_engine::{
    Checkpoint, DecideOptions, Decider, Engine, Extraction, Heads, Layout, MinProbability,
    PromptTemplate, Question, QuestionKind, Readout, Request,
};
use furcate_records::read_text;
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::errors::io_error;
use crate::output::OutputOptions;

/// How questions are put, and how their answers are read.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct PromptSettings {
    /// How an answer is read. By default, `auto`.
    #[serde(deserialize_with = "optional_by_name")]
    pub readout: Option<Readout>,
    /// The order of a prompt's parts.
    #[serde(deserialize_with = "by_name")]
    pub layout: Layout,
    /// Averages over this many rotations of the options, to cancel the bias of position.
    pub rotations: usize,
    /// A file that replaces the prompts' wording.
    pub template: Option<PathBuf>,
    /// A file of answer heads, which answer the questions that they were fitted on.
    pub heads: Option<PathBuf>,
    /// Marks the answers whose probability is below this as unsure. Each question can have its own.
    pub min_probability: Option<MinProbability>,
}

/// [`PromptSettings`] whose files have been read.
#[derive(Clone)]
pub struct Prompts {
    pub(crate) settings: PromptSettings,
    pub(crate) options: DecideOptions,
    /// The text of the template's file.
    wording: Option<String>,
    heads: Option<HeadsFile>,
}

#[derive(Clone)]
struct HeadsFile {
    name: String,
    heads: Heads,
}

/// Reads a file that holds a `questions` object, bare or inside a request.
pub fn read_questions(path: &Path) -> Result<Vec<Question>> {
    let questions = Json::parse(&read_text(path)?).and_then(|json| Question::all_from_json(&json));
    questions.map_err(|error| error.at(path.display()))
}

/// Reads a file of answer heads.
#[doc(hidden)]
pub fn read_heads(path: &Path) -> Result<Heads> {
    Ok(HeadsFile::read(path)?.heads)
}

/// Reads the questions that a file of answer heads was fitted for.
pub fn read_heads_questions(path: &Path) -> Result<Vec<Question>> {
    let questions = HeadsFile::read(path)?.heads.questions();
    let request = Request::new("", questions);
    request.check().map_err(|error| error.at(path.display()))?;
    Ok(request.questions)
}

/// The questions that get a head: each tag is one, and an extraction's is its presence check.
pub(crate) fn fitted_parts(questions: &[Question]) -> Vec<Question> {
    let parts = questions.iter().flat_map(Question::parts);
    let fitted = |part: Question| match part.kind {
        QuestionKind::Extract => Extraction::presence_check(&part),
        _ => part,
    };
    parts.map(fitted).collect()
}

impl Default for PromptSettings {
    fn default() -> Self {
        Self {
            readout: None,
            layout: Layout::default(),
            rotations: 1,
            template: None,
            heads: None,
            min_probability: None,
        }
    }
}

impl PromptSettings {
    /// The values of `rotations`. A question has no more options than this.
    #[doc(hidden)]
    pub const ROTATIONS: RangeInclusive<usize> = 1..=1024;

    /// Checks the settings, and reads their files.
    pub fn read(&self) -> Result<Prompts> {
        check_range("rotations", Some(self.rotations), Self::ROTATIONS)?;
        let min_probability = self.min_probability.clone().unwrap_or_default();
        for probability in min_probability.values() {
            check_range("min_probability", Some(probability), 0.0..=1.0)?;
        }
        let mut options = DecideOptions::default().with_min_probabilities(min_probability);
        options.readout = match self.readout.unwrap_or_default() {
            Readout::Auto if self.template.is_some() => Readout::Label,
            readout => readout,
        };
        options.layout = self.layout;
        options.rotations = self.rotations;
        // The engine's own limit applies.
        options.max_request_tokens = usize::MAX;

        let wording = self.template.as_deref().map(read_text).transpose()?;
        if let Some(wording) = &wording {
            let template = PromptTemplate::parse(wording);
            options.template = template.map_err(|error| error.at(self.template_name()))?;
        }
        Ok(Prompts {
            settings: self.clone(),
            options,
            wording,
            heads: self.heads.as_deref().map(HeadsFile::read).transpose()?,
        })
    }

    /// As [`read`](Self::read). A run that 0.1.0 started goes on with that version's readout.
    #[doc(hidden)]
    pub fn read_for(&self, output: &OutputOptions) -> Result<Prompts> {
        let mut settings = self.clone();
        if output
            .earlier_run()
            .is_some_and(|run| run.version == "0.1.0")
        {
            settings.readout.get_or_insert(Readout::Label);
        }
        settings.read()
    }

    /// The files that are read, which no output may replace.
    #[doc(hidden)]
    pub fn files(&self) -> Vec<PathBuf> {
        self.template.iter().chain(&self.heads).cloned().collect()
    }

    fn template_name(&self) -> String {
        match &self.template {
            Some(path) => path.display().to_string(),
            None => "the prompts".to_owned(),
        }
    }
}

impl HeadsFile {
    fn read(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let bytes = std::fs::read(path);
        let bytes = bytes.map_err(|cause| io_error(format_args!("cannot read {name}"), cause))?;
        let heads = Heads::from_bytes(&bytes).map_err(|error| error.at(&name))?;
        Ok(Self { name, heads })
    }
}

impl Prompts {
    /// The options of a [`Decider`].
    pub fn options(&self) -> &DecideOptions {
        &self.options
    }

    /// Compiles the prompts for an engine's model.
    pub fn decider(&self, engine: &Engine) -> Result<Decider> {
        let decider = engine.decider(&self.options);
        decider.map_err(|error| error.at(self.settings.template_name()))
    }

    /// The same for a model whose weights are not loaded, to look at its prompts.
    #[doc(hidden)]
    pub fn decider_without_weights(&self, checkpoint: &Checkpoint) -> Result<Decider> {
        let decider = Decider::for_model(
            &checkpoint.info(),
            checkpoint.tokenizer().clone(),
            checkpoint.chat_template(),
            &self.options,
        );
        decider.map_err(|error| error.at(self.settings.template_name()))
    }

    /// The engine with the answer heads, if there are any.
    #[doc(hidden)]
    pub fn attach_heads(&self, engine: &Engine) -> Result<Engine> {
        let Some(file) = &self.heads else {
            return Ok(engine.clone());
        };
        let with_heads = engine.with_heads(file.heads.clone());
        with_heads.map_err(|error| error.at(&file.name))
    }

    /// Refuses answer heads that serve none of the questions, or a question that has changed.
    /// It also refuses a minimum probability for a question that is not among them.
    #[doc(hidden)]
    pub fn check_questions(&self, questions: &[Question]) -> Result<()> {
        self.options.min_probabilities().check_ids(questions)?;
        self.parts_with_heads(&fitted_parts(questions))?;
        Ok(())
    }

    /// Whether the answer heads are known to have learned from this text.
    pub(crate) fn heads_learned_from(&self, text: &str) -> bool {
        let file = self.heads.as_ref();
        file.is_some_and(|file| file.heads.has_learned_from(text))
    }

    /// The indices of those [`fitted_parts`] that have a head.
    pub(crate) fn parts_with_heads(&self, parts: &[Question]) -> Result<Vec<usize>> {
        let Some(HeadsFile { name, heads }) = &self.heads else {
            return Ok(Vec::new());
        };
        let mut indices = Vec::new();
        for (index, part) in parts.iter().enumerate() {
            if heads.covers(part).map_err(|error| error.at(name))? {
                indices.push(index);
            }
        }
        if indices.is_empty() {
            let message = format!(
                "{name} was fitted on none of these questions; \
                 fit heads for them, or leave the file out"
            );
            return Err(Error::input(message).with_detail(ErrorDetail::Settings(&["heads"])));
        }
        Ok(indices)
    }

    /// Changes whenever the answers could. `FILE.resume` stores it, so its order cannot change.
    pub(crate) fn identity(&self) -> Value {
        let digest = |file: &HeadsFile| format!("{:x}", Sha256::digest(file.heads.to_bytes()));
        let mut identity = vec![
            json!(self.options.readout.to_string()),
            json!(self.options.layout.to_string()),
            json!(self.options.rotations),
            json!(self.wording),
            json!(self.heads.as_ref().map(digest)),
        ];
        let min_probability = self.settings.min_probability.as_ref();
        identity.extend(min_probability.map(|values| json!(values)));
        Value::Array(identity)
    }
}
