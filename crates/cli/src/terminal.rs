//! Standard error: notes and progress bars. Bars show only on a terminal.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::{Mutex, PoisonError};

use furcate_engine::Download;
use furcate_report::printable;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Unlike `eprintln!`, this survives a closed standard error.
pub fn note(message: impl Display) {
    writeln!(io::stderr(), "{}", printable(&message.to_string())).ok();
}

pub fn plural(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn bar(length: Option<u64>, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the template is well formed");
    let bar = length.map_or_else(ProgressBar::no_length, ProgressBar::new);
    bar.with_style(style).with_finish(ProgressFinish::AndClear)
}

/// Shows each download as a bar, or as a line where there is no terminal.
pub fn download_observer() -> impl Fn(&Download) + Send + Sync {
    let current = Mutex::new(None::<ProgressBar>);
    move |download| {
        let mut current = current.lock().unwrap_or_else(PoisonError::into_inner);
        let shown = current.get_or_insert_with(|| {
            if !io::stderr().is_terminal() && download.total >= 1_000_000 {
                note(format_args!(
                    "downloading {} ({} MB)",
                    download.file,
                    download.total / 1_000_000
                ));
            }
            let template = "{msg} {wide_bar} {decimal_bytes} of {decimal_total_bytes}, {eta} left";
            bar(Some(download.total), template).with_message(download.file.clone())
        });
        shown.set_position(download.done);
        current.take_if(|_| download.done >= download.total);
    }
}
