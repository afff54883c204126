use furcate_core::{Error, ErrorKind, Prompt, Result, TextTemplate, named_enum};
use serde::Deserialize;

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

/// The wording of the prompts: a TOML file of Jinja templates.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PromptTemplate(pub(crate) File);

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct File {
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

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Section {
    question: Option<String>,
    options_first: Option<String>,
    text_last: Option<String>,
    #[serde(default)]
    reply: String,
    /// Goes before each label in the reply, such as a space.
    #[serde(default)]
    label_prefix: String,
    option: Option<String>,
    proposal: Option<String>,
    yes: Option<String>,
    no: Option<String>,
}

/// A template's parts for one readout and layout, compiled.
#[derive(Clone, Debug)]
pub(crate) struct Wording {
    pub question: TextTemplate,
    pub reply: Prompt,
    pub ending: Ending,
}

#[derive(Clone, Debug)]
pub(crate) enum Ending {
    Label {
        prefix: Prompt,
    },
    Likelihood {
        option: TextTemplate,
    },
    Verify {
        proposal: TextTemplate,
        yes_no: [Prompt; 2],
    },
}

impl PromptTemplate {
    /// The built-in wording, as a file to start from.
    pub const DEFAULT_SOURCE: &str = include_str!("default-template.toml");

    /// Reads a template file.
    pub fn parse(source: &str) -> Result<Self> {
        let source = source.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let malformed = |error: toml::de::Error| {
            let line = error
                .span()
                .map_or(1, |span| source[..span.start].matches('\n').count() + 1);
            invalid(format!("line {line}: {}", error.message())).with_source(error)
        };
        // The version comes first, because a later one may have other keys.
        #[derive(Deserialize)]
        struct Versioned {
            version: Option<i64>,
        }
        match toml::from_str::<Versioned>(&source)
            .map_err(malformed)?
            .version
        {
            Some(VERSION) => toml::from_str(&source).map(Self).map_err(malformed),
            Some(other) => Err(invalid(format!(
                "it has version {other}, and this furcate reads {VERSION}; upgrade furcate"
            ))),
            None => Err(invalid(format!(
                "it has no version; start it with `version = {VERSION}`"
            ))),
        }
    }

    /// The question of `extract`: its own, or else the built-in one.
    pub(crate) fn extraction(&self) -> String {
        let own = self
            .0
            .extract
            .as_ref()
            .and_then(|section| section.question.clone());
        own.unwrap_or_else(|| Self::default().extraction())
    }

    pub(crate) fn wording(&self, readout: Readout, layout: Layout) -> Result<Wording> {
        let file = &self.0;
        let section = match readout {
            Readout::Likelihood => &file.likelihood,
            Readout::Verify => &file.verify,
            _ => &file.label,
        };
        let section = section.as_ref().ok_or_else(|| {
            invalid(format!(
                "the template has no [{readout}] section; add one, or use another readout"
            ))
        })?;
        let part = |key: &str, source: &Option<String>| {
            source
                .clone()
                .ok_or_else(|| invalid(format!("the template has no {readout}.{key}; add it")))
        };
        let compile =
            |key: &str, source| TextTemplate::new(&format!("{readout}.{key}"), &part(key, source)?);
        Ok(Wording {
            question: match layout {
                Layout::QuestionFirst => compile("question", &section.question)?,
                Layout::OptionsFirst => compile("options_first", &section.options_first)?,
                Layout::TextLast => compile("text_last", &section.text_last)?,
            },
            reply: Prompt::markup(&section.reply),
            ending: match readout {
                Readout::Likelihood => Ending::Likelihood {
                    option: compile("option", &section.option)?,
                },
                Readout::Verify => Ending::Verify {
                    proposal: compile("proposal", &section.proposal)?,
                    yes_no: [part("yes", &section.yes)?, part("no", &section.no)?]
                        .map(|word| Prompt::markup(&word)),
                },
                _ => Ending::Label {
                    prefix: Prompt::markup(&section.label_prefix),
                },
            },
        })
    }
}

impl Default for PromptTemplate {
    fn default() -> Self {
        Self::parse(Self::DEFAULT_SOURCE).expect("the built-in template is well formed")
    }
}

pub(crate) fn invalid(message: String) -> Error {
    Error::new(ErrorKind::Template, message)
}
