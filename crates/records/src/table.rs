//! A table of texts: CSV, TSV, a workbook, Parquet, or JSON objects.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use furcate_core::json::Json;
use furcate_core::{Error, Image, Result};

use crate::cell::{Cell, Fault, Formatted};
use crate::error::{bail, read_error};
use crate::form::Form;
use crate::header::{
    Line, TITLE_ROWS, cell_text, is_blank, missing_column, same_name, text_columns,
};
use crate::images::{self, ImageColumn};
use crate::split::Splitter;

/// In a table in memory, a cell with this key is an image: `{"x_image": PATH or DATA_URL}`.
const IMAGE_KEY: &str = "x_image";

/// A table whose header is read.
pub struct Table {
    /// How it is stored.
    pub form: Form,
    /// The names of the columns. For JSON, those of the first rows.
    pub header: Vec<String>,
    /// The columns that hold the text.
    pub text_columns: Vec<String>,
    /// The rows below the header.
    pub rows: Box<dyn Iterator<Item = Result<Row>> + Send>,
}

/// One row.
pub struct Row {
    /// The line that it starts on.
    pub line: usize,
    /// Its cells, under their names.
    pub cells: Vec<(String, Json)>,
    /// The cells that lie past the last column.
    pub stray: Vec<Json>,
    /// Why it cannot be read.
    pub problem: Option<Error>,
    /// Its dates and other numbers with a format, by the index of their cell.
    pub(crate) formatted: HashMap<usize, Formatted>,
    /// Its formulas that have no value, by the index of their cell.
    faults: HashMap<usize, Fault>,
    image_cells: ImageCells,
    /// Keeps the images that its texts have marks of.
    images: Mutex<Vec<Image>>,
}

/// Which of a row's cells are images. In a file, none is unless the user says so.
enum ImageCells {
    None,
    Column(Arc<ImageColumn>),
    Tagged,
}

impl Table {
    pub(crate) fn new(
        form: Form,
        header: Vec<String>,
        rows: impl Iterator<Item = Result<Row>> + Send + 'static,
    ) -> Self {
        Self {
            form,
            header,
            text_columns: Vec::new(),
            rows: Box::new(rows),
        }
    }

    /// A table in memory, whose first `text_count` columns hold the text. Its lines count from 0.
    pub fn of_rows(header: Vec<String>, text_count: usize, rows: Vec<Result<Vec<Json>>>) -> Self {
        let names = header.clone();
        let text_columns = header[..text_count].to_vec();
        let rows = rows.into_iter().enumerate().map(move |(line, cells)| {
            let problem = cells.as_ref().err().cloned();
            Ok(Row {
                problem,
                image_cells: ImageCells::Tagged,
                ..Row::under(&names, line, cells.unwrap_or_default())
            })
        });
        Self {
            text_columns,
            ..Self::new(Form::Json, header, rows)
        }
    }

    /// Makes a column of images the first of those that hold the text.
    pub(crate) fn put_images_first(&mut self, column: Arc<ImageColumn>) {
        self.text_columns
            .retain(|name| !same_name(name, &column.name));
        self.text_columns.insert(0, column.name.clone());
        let rows = std::mem::replace(&mut self.rows, Box::new(std::iter::empty()));
        self.rows = Box::new(rows.map(move |row| {
            let image_cells = ImageCells::Column(column.clone());
            row.map(|row| Row { image_cells, ..row })
        }));
    }

    /// The columns that `column` stands for: itself, or else each that it lists between commas.
    pub fn listed(&self, column: &str) -> Vec<String> {
        text_columns(column, &self.header)
    }

    /// Where a column is in the header. Letter case counts only if it tells two apart.
    pub fn position(&self, column: &str) -> Result<usize> {
        self.require(column)?;
        let exact = self.header.iter().position(|name| name == column);
        let found = exact.or_else(|| self.header.iter().position(|name| same_name(name, column)));
        found.ok_or_else(|| missing_column(column, &self.header))
    }

    /// Whether it has such a column, in any letter case.
    pub fn has(&self, column: &str) -> bool {
        self.header.iter().any(|name| same_name(name, column))
    }

    /// Refuses a table that has no such column, or two.
    pub fn require(&self, column: &str) -> Result<()> {
        let count = |test: fn(&str, &str) -> bool| {
            self.header.iter().filter(|name| test(name, column)).count()
        };
        let exact_matches = count(|name, column| name == column);
        let matches = count(same_name);
        if matches == 0 {
            return Err(missing_column(column, &self.header));
        }
        if exact_matches != 1 && matches > 1 && self.form != Form::Json {
            bail!("several columns are named {column:?}; rename all but one");
        }
        Ok(())
    }

    pub(crate) fn of_json(
        head: &[u8],
        whole: impl std::io::BufRead + Send + 'static,
        column: &str,
    ) -> Result<Self> {
        let first: Vec<_> = Splitter::new(head).take(TITLE_ROWS).flatten().collect();
        let objects = first
            .iter()
            .flat_map(|record| record.json.iter().flat_map(Json::as_object));
        let mut seen = HashSet::new();
        let keys = objects
            .flatten()
            .map(|(key, _)| key)
            .filter(|key| seen.insert(*key));
        let mut header: Vec<String> = keys.cloned().collect();
        // A first row that is too long or malformed says nothing, and gets its own error.
        if header.is_empty() && !first.is_empty() {
            header.push(column.to_owned());
        }
        let rows = Splitter::new(whole).map(|record| {
            let record = record.map_err(read_error)?;
            let cells = record
                .json
                .and_then(|json| json.as_object().map(<[_]>::to_vec));
            let problem = cells.as_ref().err().cloned();
            let empty = Row::under(&[], record.line, Vec::new());
            Ok(Row {
                problem,
                cells: cells.unwrap_or_default(),
                ..empty
            })
        });
        Ok(Self::new(Form::Json, header, rows))
    }

    /// The first of `lines` is the header.
    pub(crate) fn of_lines(
        form: Form,
        mut lines: impl Iterator<Item = Result<Line>> + Send + 'static,
    ) -> Self {
        let header = lines
            .next()
            .and_then(Result::ok)
            .map(|line| line.texts())
            .unwrap_or_default();
        let names = header.clone();
        let lines = lines.filter(|line| !line.as_ref().is_ok_and(|line| line.width() == 0));
        let rows =
            lines.map(move |line| line.map(|line| Row::under(&names, line.number, line.cells)));
        Self::new(form, header, rows)
    }
}

impl Row {
    fn under(names: &[String], line: usize, mut cells: Vec<Json>) -> Self {
        let mut stray = cells.split_off(cells.len().min(names.len()));
        while stray.pop_if(|cell| is_blank(cell)).is_some() {}
        cells.resize(names.len(), Json::String(String::new()));
        // JSON and Parquet have no other place for those cells than the message.
        let problem = (!stray.is_empty()).then(|| {
            Error::input(format!(
                "the row has {} cells and the header {}, so {} is left over; \
                 put quotes around a cell that holds the separator",
                names.len() + stray.len(),
                names.len(),
                Json::Array(stray.clone())
            ))
        });
        let cells = names.iter().cloned().zip(cells).collect();
        Self {
            line,
            cells,
            stray,
            problem,
            formatted: HashMap::new(),
            faults: HashMap::new(),
            image_cells: ImageCells::None,
            images: Mutex::default(),
        }
    }

    pub(crate) fn of_cells(
        names: &[String],
        line: usize,
        cells: impl IntoIterator<Item = Cell>,
    ) -> Self {
        let mut shown = Vec::new();
        let mut formatted = HashMap::new();
        let mut faults = HashMap::new();
        for (index, cell) in cells.into_iter().enumerate() {
            shown.push(cell.shown);
            formatted.extend(cell.formatted.map(|number| (index, number)));
            faults.extend(cell.fault.map(|fault| (index, fault)));
        }
        Self {
            formatted,
            faults,
            ..Self::under(names, line, shown)
        }
    }

    /// The text in `columns`. Of several, each that is not empty comes under its name. An image
    /// stands in it as its mark, for as long as the row exists.
    pub fn text(&self, columns: &[String]) -> Result<String> {
        if let Some(problem) = &self.problem {
            return Err(problem.clone());
        }
        let mut texts = Vec::new();
        for name in columns {
            if let Some(index) = self.position(name) {
                texts.push((
                    name,
                    self.cell_as_text(index)
                        .map_err(|error| error.within(name))?,
                ));
            }
        }
        match (columns, &texts[..]) {
            (_, []) => Err(Error::input("this field is required").within(&columns[0])),
            ([_], [(_, text)]) => Ok(text.clone()),
            _ => {
                let filled = texts.iter().filter(|(_, text)| !text.is_empty());
                let lines: Vec<_> = filled
                    .map(|(name, text)| format!("{name}: {text}"))
                    .collect();
                Ok(lines.join("\n"))
            }
        }
    }

    fn cell_as_text(&self, index: usize) -> Result<String> {
        let (name, cell) = &self.cells[index];
        match (&self.image_cells, cell.get(IMAGE_KEY)) {
            (ImageCells::Column(column), _) if same_name(name, &column.name) => {
                return self.image_mark(cell, &column.folder);
            }
            (ImageCells::Tagged, Some(image)) => return self.image_mark(image, Path::new("")),
            _ => {}
        }
        let text = cell_text(cell);
        match self.faults.get(&index) {
            Some(Fault::NotComputed) => bail!(
                "the formula {text} has no stored value; open the workbook in a spreadsheet, and save it"
            ),
            Some(Fault::Failed) => bail!("the cell holds the error {text}; mend its formula"),
            None => Ok(text.trim().replace("\r\n", "\n").replace('\r', "\n")),
        }
    }

    fn image_mark(&self, cell: &Json, folder: &Path) -> Result<String> {
        let Some(image) = images::of_cell(cell, folder)? else {
            return Ok(String::new());
        };
        let mark = image.mark();
        let mut images = self.images.lock().unwrap_or_else(PoisonError::into_inner);
        images.push(image);
        Ok(mark)
    }

    /// Letter case counts only if it tells two cells apart.
    pub(crate) fn position(&self, column: &str) -> Option<usize> {
        let exact = self.cells.iter().position(|(name, _)| name == column);
        exact.or_else(|| {
            self.cells
                .iter()
                .position(|(name, _)| same_name(name, column))
        })
    }

    pub(crate) fn cell(&self, column: &str) -> Option<&Json> {
        self.position(column).map(|index| &self.cells[index].1)
    }
}
