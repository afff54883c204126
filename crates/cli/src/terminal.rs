//! Standard error: notes and progress bars. Bars show only on a terminal.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::Duration;

use furcate_engine::Download;
use furcate_report::printable;
use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};

const MEGABYTE: u64 = 1_000_000;
const SPINNER_TICK: Duration = Duration::from_millis(100);

/// Keeps a spinner, a download's bar and notes from overwriting each other.
static LOADING: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Prints a line to standard error. Unlike `eprintln!`, it survives that being closed.
pub fn note(message: impl Display) {
    LOADING.suspend(|| writeln!(io::stderr(), "{}", printable(&message.to_string())).ok());
}

/// Whether results are printed for a person, and not as JSON.
pub fn is_readable(json_flag: bool) -> bool {
    !json_flag && io::stdout().is_terminal()
}

pub fn bar(length: Option<u64>, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the template is well formed");
    let bar = length.map_or_else(ProgressBar::no_length, ProgressBar::new);
    bar.with_style(style).with_finish(ProgressFinish::AndClear)
}

/// Shows that something slow is under way, until it is dropped.
pub fn spinner(message: String) -> ProgressBar {
    let spinner = LOADING.add(bar(None, "{spinner} {wide_msg}"));
    spinner.set_message(printable(&message));
    spinner.enable_steady_tick(SPINNER_TICK);
    spinner
}

/// A bar for one named step of some work.
pub fn step_bar(name: &str, length: usize) -> ProgressBar {
    let template = "{msg} {wide_bar} {pos} of {len}, {eta} left";
    bar(Some(length as u64), template).with_message(name.to_owned())
}

/// Shows each download as a bar, or as a line where there is no terminal.
pub fn download_observer() -> impl Fn(&Download) + Send + Sync {
    let current_bar = Mutex::new(None);
    move |download| {
        let mut current_bar = current_bar.lock().unwrap_or_else(PoisonError::into_inner);
        let bar = current_bar.get_or_insert_with(|| download_bar(download));
        bar.set_position(download.done);
        if download.done >= download.total {
            *current_bar = None;
        }
    }
}

fn download_bar(download: &Download) -> ProgressBar {
    let megabytes = download.total / MEGABYTE;
    if !io::stderr().is_terminal() && megabytes > 0 {
        note(format!("downloading {} ({megabytes} MB)", download.file));
    }
    let template = "{msg} {wide_bar} {decimal_bytes} of {decimal_total_bytes}, {eta} left";
    LOADING.add(bar(Some(download.total), template).with_message(download.file.clone()))
}
