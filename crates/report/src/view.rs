//! What a reader is shown of a report, and how that is written for a terminal and as Markdown.

use unicode_width::UnicodeWidthStr;

use crate::content::Content;
use crate::escape::{escape_markdown, printable};
use crate::glossary::Glossary;
use crate::sheet::Sheet;
use crate::table::Table;

pub(crate) struct View {
    pub title: String,
    /// The hardware, the version and the date.
    pub circumstances: Vec<String>,
    pub headline: Option<String>,
    /// Each with its title.
    pub tables: Vec<(String, Table)>,
    pub remarks: Vec<String>,
    pub glossary: Glossary,
}

impl View {
    pub fn of(report: &(impl Content + ?Sized)) -> Self {
        Self {
            title: report.run().title(),
            circumstances: report.run().circumstances(),
            headline: report.headline(),
            tables: Self::tables(report.sheets()),
            remarks: report.remarks(),
            glossary: Glossary::of(report),
        }
    }

    /// Leaves out the sheets without rows.
    pub fn tables(sheets: Vec<Sheet>) -> Vec<(String, Table)> {
        let titled = |sheet: &Sheet| Some((sheet.title.clone(), sheet.to_table()?));
        sheets.iter().filter_map(titled).collect()
    }

    pub fn to_text(&self) -> String {
        let mut paragraphs = vec![format!(
            "{}\n{}\n",
            self.title,
            self.circumstances.join("\n")
        )];
        paragraphs.extend(self.headline.iter().map(|line| format!("{line}\n")));
        for (title, table) in &self.tables {
            paragraphs.push(format!("{title}\n{table}"));
        }
        if !self.remarks.is_empty() {
            paragraphs.push(self.remarks.join("\n") + "\n");
        }
        for (heading, terms) in self.glossary.lists() {
            let widths = terms.iter().map(|term| term.name.width());
            let width = widths.max().unwrap_or(0);
            let mut list = format!("{heading}\n");
            for term in terms {
                list += &format!("  {:width$}  {}\n", term.name, term.meaning);
            }
            paragraphs.push(list);
        }
        printable(&paragraphs.join("\n"))
    }

    pub fn to_markdown(&self) -> String {
        let line = |text: &String| escape_markdown(text) + "\n";
        let mut paragraphs = vec![format!("## {}", line(&self.title))];
        if let Some(headline) = &self.headline {
            paragraphs.push(format!("**{}**\n", escape_markdown(headline)));
        }
        paragraphs.extend(self.circumstances.iter().map(line));
        for (title, table) in &self.tables {
            paragraphs.push(format!("### {}", line(title)));
            paragraphs.push(table.to_markdown());
        }
        paragraphs.extend(self.remarks.iter().map(line));
        for (heading, terms) in self.glossary.lists() {
            let mut list = format!("### {heading}\n\n");
            for term in terms {
                list += &format!(
                    "- **{}**: {}",
                    escape_markdown(&term.name),
                    line(&term.meaning)
                );
            }
            paragraphs.push(list);
        }
        paragraphs.join("\n")
    }
}
