//! The wording of furcate's own prompts, and the two settings that pick a part of it.

use furcate_core::{Error, ErrorKind, Prompt, Result, TextTemplate, named_enum};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The version of the template files that this furcate reads.
const VERSION: i64 = 1;

named_enum! {
    /// How an answer is read from the model.
    pub enum Readout {
        /// Lists the options under the labels A, B, …, and reads the labels' probabilities.
        Label = "label",
        /// Reads the probability of each option's own words.
        Likelihood = "likelihood",
        /// Proposes each option, and reads how much likelier yes is than no.
        Verify = "verify",
        /// A decision model's own prompts, and its own labels or head.
        Trained = "trained",
        /// `trained` for a decision model, `label` with a template of your own, and otherwise what
        /// measures best for the model's size and the question's kind.
        #[default]
        Auto = "auto",
    }
}

named_enum! {
    /// The order of a prompt's parts.
    pub enum Layout {
        /// The text, the question, then its options.
        #[default]
        QuestionFirst = "default",
        /// The options before the question, so that a list that questions share is computed once.
        OptionsFirst = "options-first",
        /// The text after the question, so that texts share that. Each question reads the text anew.
        TextLast = "text-last",
    }
}

/// The wording of the prompts: a TOML file of Jinja templates. With serde it is that file's text.
#[derive(Clone, Debug)]
pub struct PromptTemplate {
    source: String,
    file: TemplateFile,
}

/// The keys of a template file. The head of `default-template.toml` says how they make a prompt.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct TemplateFile {
    version: i64,
    pub chat: Option<bool>,
    pub system: Option<String>,
    #[serde(default)]
    pub plain_turn: String,
    pub text: String,
    label: Option<Section>,
    likelihood: Option<Section>,
    verify: Option<Section>,
    extract: Option<Section>,
}

/// The keys for one readout.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Section {
    question: Option<String>,
    options_first: Option<String>,
    text_last: Option<String>,
    #[serde(default)]
    reply: String,
    #[serde(default)]
    label_prefix: String,
    option: Option<String>,
    proposal: Option<String>,
    yes: Option<String>,
    no: Option<String>,
}

/// A template's parts for one readout and layout, compiled.
#[derive(Debug)]
pub(crate) struct Wording {
    pub question: TextTemplate,
    /// The start of the model's reply, before the answer.
    pub reply: Prompt,
    pub readout: ReadoutWording,
}

/// The parts that only one readout has.
#[derive(Debug)]
pub(crate) enum ReadoutWording {
    Label {
        /// What goes before a label in the reply, such as a space.
        prefix: Prompt,
    },
    Likelihood {
        option: TextTemplate,
    },
    Verify {
        proposal: TextTemplate,
        yes: Prompt,
        no: Prompt,
    },
}

impl PromptTemplate {
    /// The built-in wording, as a file to start from.
    pub const DEFAULT_SOURCE: &str = include_str!("default-template.toml");

    /// Reads a template file.
    pub fn parse(source: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: Option<i64>,
        }

        let source = source.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        // The version is read first, because a later one may have other keys.
        match parse_toml::<Versioned>(&source)?.version {
            Some(VERSION) => Ok(Self {
                file: parse_toml(&source)?,
                source,
            }),
            Some(other) => Err(template_error(format!(
                "it has version {other}, and this furcate reads {VERSION}; upgrade furcate"
            ))),
            None => Err(template_error(format!(
                "it has no version; start it with `version = {VERSION}`"
            ))),
        }
    }

    pub(crate) fn file(&self) -> &TemplateFile {
        &self.file
    }

    /// The question of `extract`. A template without one has the built-in one.
    pub(crate) fn extract_question(&self) -> String {
        if let Some(section) = &self.file.extract
            && let Some(question) = &section.question
        {
            return question.clone();
        }
        Self::default().extract_question()
    }

    pub(crate) fn wording(&self, readout: Readout, layout: Layout) -> Result<Wording> {
        let section = match readout {
            Readout::Likelihood => &self.file.likelihood,
            Readout::Verify => &self.file.verify,
            _ => &self.file.label,
        };
        let Some(section) = section else {
            return Err(template_error(format!(
                "the template has no [{readout}] section; add one, or use another readout"
            )));
        };
        let require = |key: &str, value: &Option<String>| match value {
            Some(value) => Ok(value.clone()),
            None => Err(template_error(format!(
                "the template has no {readout}.{key}; add it"
            ))),
        };
        let compile = |key: &str, source| {
            TextTemplate::new(&format!("{readout}.{key}"), &require(key, source)?)
        };
        let question = match layout {
            Layout::QuestionFirst => compile("question", &section.question)?,
            Layout::OptionsFirst => compile("options_first", &section.options_first)?,
            Layout::TextLast => compile("text_last", &section.text_last)?,
        };
        let readout = match readout {
            Readout::Likelihood => ReadoutWording::Likelihood {
                option: compile("option", &section.option)?,
            },
            Readout::Verify => ReadoutWording::Verify {
                proposal: compile("proposal", &section.proposal)?,
                yes: Prompt::markup(&require("yes", &section.yes)?),
                no: Prompt::markup(&require("no", &section.no)?),
            },
            _ => ReadoutWording::Label {
                prefix: Prompt::markup(&section.label_prefix),
            },
        };
        Ok(Wording {
            question,
            reply: Prompt::markup(&section.reply),
            readout,
        })
    }
}

impl Default for PromptTemplate {
    fn default() -> Self {
        Self::parse(Self::DEFAULT_SOURCE).expect("the built-in template is well formed")
    }
}

/// Templates are equal if they give the same prompts. Comments in their files do not count.
impl PartialEq for PromptTemplate {
    fn eq(&self, other: &Self) -> bool {
        self.file == other.file
    }
}

impl Eq for PromptTemplate {}

impl Serialize for PromptTemplate {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.source)
    }
}

impl<'de> Deserialize<'de> for PromptTemplate {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let source = String::deserialize(deserializer)?;
        Self::parse(&source).map_err(serde::de::Error::custom)
    }
}

fn parse_toml<T: DeserializeOwned>(source: &str) -> Result<T> {
    toml::from_str(source).map_err(|error| {
        let offset = error.span().map_or(0, |span| span.start);
        let line = source[..offset].matches('\n').count() + 1;
        template_error(format!("line {line}: {}", error.message())).with_source(error)
    })
}

pub(crate) fn template_error(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Template, message)
}
