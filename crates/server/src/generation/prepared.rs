//! A request to generate, once it is tokenized, checked, and completed with the server's defaults.

use furcate_core::{Chat, Error, ErrorKind, Input, Result, Token, check_request_tokens};
use furcate_engine::{GenerateRequest, Start, TaskContext};

use super::conversation::{Conversation, Settings, hide_images_of_tools};
use super::events::Events;
use crate::overflow::Overflow;
use crate::parameters::cache_salt;
use crate::queue::Admission;
use crate::service::Service;

/// OpenAI's default for raw prompts.
const DEFAULT_PROMPT_MAX_TOKENS: usize = 16;
const TOOL_CALL_TAG: &str = "<tool_call>";

/// All the choices of one HTTP request.
pub(crate) struct Generation {
    pub prompts: Vec<Vec<Token>>,
    pub choices_per_prompt: usize,
    /// Whether the reply starts with the prompt.
    pub echo: bool,
    pub lists_log_probs: bool,
    /// Whether only the prompt is wanted. One token is generated all the same, and dropped.
    pub is_prompt_only: bool,
    /// The seed of each prompt's first choice. Its other choices take the seeds after it.
    pub first_seed: u64,
    /// What each choice asks of the engine, but for its seed and its raw prompt.
    pub request: GenerateRequest,
}

impl Generation {
    pub fn of_conversation(service: &Service, conversation: Conversation) -> Result<Self> {
        let Conversation {
            mut chat,
            settings,
            messages_field,
        } = conversation;
        let context = &prepare_images(service, &mut chat, &settings)?;
        let has_tools = !chat.tools.is_empty();
        let mut request = GenerateRequest::chat(chat);
        let prompt =
            tokenize(context, &request.start).map_err(|error| place(error, messages_field))?;
        check_total(context, prompt.len(), &settings)?;
        if has_tools {
            check_tool_support(context)?;
        }
        request.stop.max_tokens = service.options.chat_max_tokens;
        request.sampling = service.options.chat_sampling(context).clone();
        Self::new(service, vec![prompt], request, &settings)
    }

    pub fn of_prompts(service: &Service, inputs: Vec<Input>, settings: &Settings) -> Result<Self> {
        let context = service.context();
        let is_list = inputs.len() > 1;
        let mut prompts = Vec::new();
        let mut prompt_tokens = 0;
        for (index, input) in inputs.into_iter().enumerate() {
            let prompt = tokenize(context, &Start::Prompt(input)).map_err(|error| {
                if is_list {
                    error.within(index).within("prompt")
                } else {
                    error.within("prompt")
                }
            })?;
            // Checking after each prompt bounds the work that a request which is too large costs.
            prompt_tokens += prompt.len();
            check_total(context, prompt_tokens, settings)?;
            prompts.push(prompt);
        }
        let mut request = GenerateRequest::prompt("").with_max_tokens(DEFAULT_PROMPT_MAX_TOKENS);
        request.sampling = service.options.sampling.clone();
        Self::new(service, prompts, request, settings)
    }

    fn new(
        service: &Service,
        prompts: Vec<Vec<Token>>,
        mut request: GenerateRequest,
        settings: &Settings,
    ) -> Result<Self> {
        request.structure.inline_reasoning = service.options.inline_reasoning;
        // A seed among the defaults would give every client the same draws.
        request.sampling.seed = None;
        let mut request = request.with_settings(&settings.record)?;
        let first_seed = request.sampling.ensure_seed();

        let max_tokens = settings.max_tokens.unwrap_or(request.stop.max_tokens);
        let is_prompt_only = settings.echo && max_tokens == 0;
        request.stop.max_tokens = if is_prompt_only { 1 } else { max_tokens };
        let lists_log_probs = settings.top_log_probs.is_some();
        request.detail.top = settings.top_log_probs.unwrap_or(0);
        request.detail.prompt = settings.echo && lists_log_probs;
        Ok(Self {
            prompts,
            choices_per_prompt: settings.choices_per_prompt,
            echo: settings.echo,
            lists_log_probs,
            is_prompt_only,
            first_seed,
            request,
        })
    }

    pub fn choice_count(&self) -> usize {
        self.prompts.len() * self.choices_per_prompt
    }

    pub fn prompt_of(&self, choice: usize) -> &[Token] {
        &self.prompts[choice / self.choices_per_prompt]
    }

    /// Starts all its choices, or none if the engine refuses one.
    pub fn submit(&self, service: &Service, admission: Admission) -> Result<Events> {
        let requests = (0..self.choice_count()).map(|choice| self.request_of(choice));
        let tickets = service.submit(requests, admission)?;
        Ok(Events::new(tickets))
    }

    fn request_of(&self, choice: usize) -> GenerateRequest {
        let mut request = self.request.clone();
        if let Start::Prompt(prompt) = &mut request.start {
            *prompt = Input::Tokens(self.prompt_of(choice).to_vec());
        }
        let seed_offset = (choice % self.choices_per_prompt) as u64;
        request.with_seed(self.first_seed.wrapping_add(seed_offset))
    }
}

/// The length of a conversation's prompt. It may be past the context.
pub(crate) fn count_tokens(service: &Service, mut conversation: Conversation) -> Result<usize> {
    let context = prepare_images(service, &mut conversation.chat, &conversation.settings)?;
    let tokens = context.prompt_tokens(&Start::Chat(conversation.chat));
    Ok(tokens
        .map_err(|error| place(error, conversation.messages_field))?
        .len())
}

/// Gives the context to tokenize `chat` in. Tokenizing decodes images and remembers them, so it
/// needs the request's salt too.
fn prepare_images(service: &Service, chat: &mut Chat, settings: &Settings) -> Result<TaskContext> {
    let context = service.context();
    if !context.model().info().reads_images {
        hide_images_of_tools(chat);
    }
    Ok(context.with_cache_salt(cache_salt(&settings.record)?.unwrap_or_default()))
}

/// Places an error inside `field`, unless it names one already.
fn place(error: Error, field: &str) -> Error {
    if error.field().is_empty() {
        error.within(field)
    } else {
        error
    }
}

fn tokenize(context: &TaskContext, start: &Start) -> Result<Vec<Token>> {
    let tokens = context.prompt_tokens(start)?;
    let info = context.model().info();
    Overflow::check(context, tokens.len())?;
    info.check_prompt(tokens.iter().copied())?;
    Ok(tokens)
}

/// A prompt counts once for each of its choices.
fn check_total(context: &TaskContext, prompt_tokens: usize, settings: &Settings) -> Result<()> {
    let total = prompt_tokens * settings.choices_per_prompt;
    check_request_tokens(total, context.limits().max_request_tokens)
}

/// A client that offers tools must not get a model that never hears of them.
fn check_tool_support(context: &TaskContext) -> Result<()> {
    let template_asks_for_calls = context
        .chat_template()
        .is_some_and(|template| template.source().contains(TOOL_CALL_TAG));
    if template_asks_for_calls && context.tokenizer().token_id(TOOL_CALL_TAG).is_some() {
        return Ok(());
    }
    let message = "this model's template asks for no <tool_call>; \
                   use a Qwen or SmolLM3, or leave the tools out";
    Err(Error::new(ErrorKind::Unsupported, message).within("tools"))
}
