//! Generates and prints one reply of a chat.

use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use anyhow::Result;
use furcate_engine::{Completion, Finish, GenerateRequest, Message, Parts, Piece, Stepper};
use furcate_report::printable;

use crate::failure::explain;
use crate::results::readable::CUT_OFF;
use crate::terminal::note;
use crate::word_wrap::WordWrap;

/// What a shell reports for a program that SIGINT has ended.
const INTERRUPTED_STATUS: i32 = 130;
const DIM: &str = "\x1b[2m";
const NORMAL: &str = "\x1b[0m";

/// The signal handler clears this to end a reply.
static IS_REPLYING: AtomicBool = AtomicBool::new(false);

/// At the prompt the editor takes Ctrl-C as a key, so a signal there means to leave.
pub fn handle_interrupts() -> Result<()> {
    Ok(ctrlc::set_handler(|| {
        if !IS_REPLYING.swap(false, Ordering::SeqCst) {
            std::process::exit(INTERRUPTED_STATUS);
        }
    })?)
}

/// Prints a reply, and returns as much of it as was said.
pub fn print_reply(
    stepper: &mut Stepper,
    request: &GenerateRequest,
    is_verbose: bool,
) -> Result<Option<Message>> {
    let mut printer = ReplyPrinter::new();
    IS_REPLYING.store(true, Ordering::SeqCst);
    let ending = stream_reply(stepper, request, &mut printer)?;
    IS_REPLYING.store(false, Ordering::SeqCst);
    printer.finish()?;
    match ending {
        Some(Ok(completion)) => {
            if completion.finish == Finish::Length {
                note(CUT_OFF);
            }
            if let Some(violation) = &completion.violation {
                note(format_args!("error: {violation}"));
            }
            if is_verbose {
                note(printer.statistics(&completion));
            }
        }
        Some(Err(error)) => note(format_args!("error: {}", explain(&error))),
        None => {}
    }
    let said = printer.said;
    if said == Parts::default() {
        return Ok(None);
    }
    let mut message = Message::new("assistant", &said.content);
    let reasoning = said.reasoning_content.into();
    message.fields.insert("reasoning_content".into(), reasoning);
    Ok(Some(message))
}

/// Returns `None` after Ctrl-C. The passes run on this thread, so that is seen after any of them,
/// even in a long prefill.
fn stream_reply(
    stepper: &mut Stepper,
    request: &GenerateRequest,
    printer: &mut ReplyPrinter,
) -> io::Result<Option<furcate_core::Result<Completion>>> {
    let mut ticket = match stepper.submit(request.clone()) {
        Ok(ticket) => ticket,
        Err(error) => return Ok(Some(Err(error))),
    };
    while IS_REPLYING.load(Ordering::SeqCst) {
        stepper.step();
        while let Some(piece) = ticket.try_piece() {
            printer.print(&piece)?;
        }
        if ticket.is_done() {
            return Ok(Some(ticket.wait()));
        }
    }
    Ok(None)
}

/// Reasoning is dimmed on a terminal, and elsewhere goes to standard error.
struct ReplyPrinter {
    said: Parts,
    /// Only a terminal has a width.
    wrap: Option<WordWrap>,
    dims_reasoning: bool,
    started: Instant,
    /// When the first tokens came, and how many they were.
    first_tokens: Option<(Instant, usize)>,
}

impl ReplyPrinter {
    fn new() -> Self {
        let size = console::Term::stdout().size_checked();
        Self {
            said: Parts::default(),
            wrap: size.map(|(_, columns)| WordWrap::new(columns.into())),
            dims_reasoning: io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none(),
            started: Instant::now(),
            first_tokens: None,
        }
    }

    fn print(&mut self, piece: &Piece) -> io::Result<()> {
        self.first_tokens
            .get_or_insert((Instant::now(), piece.tokens.len()));
        let said = &mut self.said;
        let parts = &piece.parts;
        said.reasoning_content += &parts.reasoning_content;
        let starts_answer = said.content.is_empty() && !parts.content.is_empty();
        let follows_thought = starts_answer && !said.reasoning_content.is_empty();
        said.content += &parts.content;

        let gap = if follows_thought { "\n\n" } else { "" };
        let thought = printable(&parts.reasoning_content) + gap;
        let mut out = io::stdout();
        if !self.dims_reasoning {
            write!(io::stderr(), "{thought}")?;
        } else if !thought.is_empty() {
            write!(out, "{DIM}{}{NORMAL}", self.wrapped(thought))?;
        }
        write!(out, "{}", self.wrapped(printable(&parts.content)))?;
        out.flush()
    }

    fn wrapped(&mut self, text: String) -> String {
        match &mut self.wrap {
            Some(wrap) => wrap.push(&text),
            None => text,
        }
    }

    fn finish(&mut self) -> io::Result<()> {
        let rest = self.wrap.as_mut().map(WordWrap::finish);
        writeln!(io::stdout(), "{}", rest.unwrap_or_default())
    }

    fn statistics(&self, completion: &Completion) -> String {
        let (first_at, first_count) = self.first_tokens.unwrap_or((Instant::now(), 0));
        let waited = (first_at - self.started).as_secs_f64();
        let read = completion.prompt_tokens;
        let cached = completion.cached_tokens;
        let written = completion.tokens.len();
        let rate = match written.saturating_sub(first_count) {
            0 => String::new(),
            later => format!(
                ", {:.1} tokens a second",
                later as f64 / first_at.elapsed().as_secs_f64()
            ),
        };
        format!(
            "[{read} tokens read, {cached} cached] [first token after {waited:.1} s; {written} written{rate}]"
        )
    }
}
