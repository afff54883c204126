//! Makes a sheet of unsure rows quick to correct.

use std::collections::HashSet;

use rust_xlsxwriter::{Color, DataValidation, Format, Formula, Workbook, Worksheet, XlsxError};

use crate::answer_columns::{AnswerColumns, Kind};
use crate::cell::DATE_CODE;
use crate::columns::AnsweredRow;

/// The hidden sheet with the drop-downs' entries. A list within a drop-down could hold only 255
/// characters, and no comma.
const OPTIONS_SHEET: &str = "options";
const UNSURE_COLOUR: Color = Color::RGB(0xFFEB9C);
/// In a cell of this format, a spreadsheet takes an entry such as `007` or `=a` as it is.
const TEXT_CODE: &str = "@";

/// Puts the rows first that a head would learn the most from: those with the most doubt. A text
/// that came before teaches nothing more, and goes last.
pub(super) fn sort_by_doubt(
    rows: &mut Vec<AnsweredRow>,
    added: &AnswerColumns,
    text_columns: &[String],
) {
    rows.sort_by(|left, right| {
        let doubt = |row: &AnsweredRow| added.doubt(&row.answers);
        doubt(right).total_cmp(&doubt(left))
    });
    let mut texts = HashSet::new();
    let is_new = |answered: &AnsweredRow| texts.insert(answered.row.text(text_columns).ok());
    let (new, repeated): (Vec<_>, Vec<_>) = rows.drain(..).partition(is_new);
    rows.extend(new);
    rows.extend(repeated);
}

/// Colours the unsure answers.
pub(super) fn mark_answers(
    sheet: &mut Worksheet,
    added: &AnswerColumns,
    first_added: usize,
    rows: &[AnsweredRow],
) -> Result<(), XlsxError> {
    for question in &added.questions {
        let column = column_number(first_added + question.answer)?;
        let sure = match added.kinds[question.answer] {
            Kind::Date => Format::new().set_num_format(DATE_CODE),
            Kind::Number => Format::new(),
            _ => Format::new().set_num_format(TEXT_CODE),
        };
        let unsure = sure.clone().set_background_color(UNSURE_COLOUR);
        for (line, row) in (1..).zip(rows) {
            let is_unsure = question.is_unsure(&row.answers);
            sheet.set_cell_format(line, column, if is_unsure { &unsure } else { &sure })?;
        }
    }
    Ok(())
}

fn column_number(index: usize) -> Result<u16, XlsxError> {
    u16::try_from(index).map_err(|_| XlsxError::RowColumnLimitError)
}

/// Gives the first sheet a filter, and a drop-down in each answer that has options.
pub(super) fn add_controls(
    workbook: &mut Workbook,
    added: &AnswerColumns,
    first_added: usize,
    last_row: u32,
) -> Result<(), XlsxError> {
    let column = |index: usize| column_number(first_added + index);
    let sheet = workbook.worksheet_from_index(0)?;
    sheet.autofilter(0, 0, last_row, column(added.names.len() - 1)?)?;
    if last_row == 0 {
        return Ok(());
    }

    let mut lists = Worksheet::new();
    lists.set_name(OPTIONS_SHEET)?.set_hidden(true);
    let questions = added.questions.iter().zip(&added.options);
    let with_options = questions.filter(|(_, options)| !options.is_empty());
    for (list, (question, options)) in (0..).zip(with_options) {
        // Below this title, no option can be taken for the header of a table.
        let title = format!("options of {}", added.names[question.answer]);
        lists.write_string(0, list, title)?;
        lists.write_column(1, list, options)?;

        let last_option = options.len() as u32;
        let range = rust_xlsxwriter::utility::cell_range_absolute(1, list, last_option, list);
        // Several tags are typed between semicolons, which is no entry of the list.
        let takes_only_entries = added.kinds[question.answer] != Kind::List;
        let drop_down = DataValidation::new()
            .allow_list_formula(Formula::new(format!("{OPTIONS_SHEET}!{range}")))
            .show_error_message(takes_only_entries);
        let answers = column(question.answer)?;
        sheet.add_data_validation(1, answers, last_row, answers, &drop_down)?;
    }
    workbook.push_worksheet(lists);
    Ok(())
}
