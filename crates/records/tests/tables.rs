//! Tables as people save them: reading, labels, and writing them back.

use std::fs;
use std::io::{Cursor, Write};
use std::path::Path;

use furcate_core::Result;
use furcate_core::json::Json;
use furcate_decide::Question;
use furcate_records::{AnswerColumns, Assembly, Form, Row, Source, Table};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tempfile::{NamedTempFile, TempDir};

fn open(content: impl AsRef<[u8]>) -> Result<Table> {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, content).unwrap();
    Source::new(file.path(), None)?.table("text", None)
}

fn fixture(name: &str) -> Table {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/tables");
    Source::new(&folder.join(name), None)
        .unwrap()
        .table("text", None)
        .unwrap()
}

/// Each row's text, or its error.
fn texts(table: Table) -> Vec<String> {
    let text = |row: Result<Row>| row.unwrap().text(&table.text_columns);
    table
        .rows
        .map(text)
        .map(|text| text.unwrap_or_else(|error| error.to_string()))
        .collect()
}

fn rows_as_json(table: Table) -> Vec<String> {
    table
        .rows
        .map(|row| Json::Object(row.unwrap().cells).to_string())
        .collect()
}

#[test]
fn only_a_plain_title_may_stand_above_the_header() {
    let readable = [
        ",kind,text\n0,text,a\n1,text,b\n",
        "Tickets\nid,text\n1,a\n2,b\n",
        "Tickets, March\nid,text,note\n1,a,\n2,b,\n",
        "Text\n\nid,text\n1,a\n2,b\n",
        "Exported by,Ana\nRows,2\n\nid,text,note\n1,a,\n2,b,\n",
        "Customer,,Ticket,\nid,name,text,day\n1,,a,\n2,,b,\n",
        "Tickets of March\n\ntext\na\nb\n",
        "sep=,\ntext\na\nb\n",
    ];
    for table in readable {
        assert_eq!(texts(open(table).unwrap()), ["a", "b"], "{table}");
    }
    // A second table below the first takes nothing from it.
    let stacked = texts(open("id,text\n1,a\n\nid,text,lang\n2,b,en\n").unwrap());
    assert_eq!((stacked.len(), &stacked[0][..]), (3, "a"));
    let with_commas = open("id;text\n1;Call, text, or write\n").unwrap();
    assert_eq!(texts(with_commas), ["Call, text, or write"]);

    let without_the_column = [
        (
            "id,type,message\n1,image,a\n2,Text,b\n3,text,c\n",
            r#""id", "type", "message""#,
        ),
        (",type\n0,text\n1,image\n", r#""type""#),
        ("type\tmessage\nx1\ttext\ta\n", r#""type", "message""#),
        ("message\nHello\ntext\nBye\n", r#""message""#),
        ("the message\nHello you\n\ntext\nBye\n", r#""the message""#),
        ("message\nCall, text, or write\nBye\n", r#""message""#),
        ("id;message\nA1;call,text,write\n", r#""id", "message""#),
        ("Tickets\n\ntype,message\ntext,a\n", r#""type", "message""#),
    ];
    for (table, names) in without_the_column {
        let error = open(table)
            .err()
            .unwrap_or_else(|| panic!("{table}"))
            .to_string();
        assert!(
            error.contains(&format!("no column \"text\"; the table has {names}")),
            "{error}"
        );
    }
}

#[test]
fn parquets_logical_types_read_as_people_write_them() {
    let expected = [
        concat!(
            r#"{"text": "It broke.", "opened": "08:30:00", "waited": "1:30:00", "until": "infinity", "#,
            r#""key": "00000000-0000-0000-0000-000000000007", "team": "billing", "#,
            r#""seen": "1970-01-01 00:00:00", "ratio": "inf", "calls": [{"took": "0:01:01"}]}"#
        ),
        concat!(
            r#"{"text": "It is late.", "opened": "00:00:00.000000001", "waited": "-36:00:00.250", "#,
            r#""until": "-infinity", "key": "30313233-3435-3637-3839-616263646566", "team": "sales", "#,
            r#""seen": "1970-01-01 00:01:00", "ratio": null, "calls": []}"#
        ),
    ];
    assert_eq!(rows_as_json(fixture("logical.parquet")), expected);
    let expected = r#"{"text": "a", "waited": "26:00:00", "until": "infinity"}"#;
    assert_eq!(rows_as_json(fixture("duckdb.parquet")), [expected]);
}

#[test]
fn a_formula_without_a_value_is_no_text() {
    let found = texts(fixture("formulas.xlsx"));
    assert!(
        found[0].starts_with(r#"text: the formula =B2&"!" has no stored value"#),
        "{found:?}"
    );
    assert_eq!(
        found[1..],
        [
            "It is late.",
            "text: the cell holds the error #N/A; mend its formula"
        ]
    );
    assert!(rows_as_json(fixture("formulas.xlsx"))[1].contains(r#""total": "=1+1""#));

    // It stores 0 for every formula, as the XlsxWriter behind pandas does.
    let mut workbook = rust_xlsxwriter::Workbook::new();
    let sheet = workbook.add_worksheet();
    sheet
        .write(0, 0, "text")
        .unwrap()
        .write_formula(1, 0, "=B2")
        .unwrap()
        .write(2, 0, 0)
        .unwrap();
    let found = texts(open(workbook.save_to_buffer().unwrap()).unwrap());
    assert!(
        found[0].contains("no stored value") && found[1] == "0",
        "{found:?}"
    );
}

/// An `.ods` file with one sheet, whose first row is the header `text`.
fn open_document(rows: &str) -> Vec<u8> {
    let content = format!(
        "<office:document-content><table:table table:name='S'>\
         <table:table-row><table:table-cell><text:p>text</text:p></table:table-cell></table:table-row>\
         {rows}</table:table></office:document-content>"
    );
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    archive
        .start_file("content.xml", zip::write::SimpleFileOptions::default())
        .unwrap();
    archive.write_all(content.as_bytes()).unwrap();
    archive.finish().unwrap().into_inner()
}

#[test]
fn an_open_document_takes_memory_only_for_its_cells() {
    let rows = "<table:table-row table:number-rows-repeated='2'><table:table-cell office:value-type='string'>\
            <office:annotation><text:p>a comment</text:p></office:annotation>\
            <text:p>a<text:s text:c='2'/><text:span>&amp;</text:span></text:p><text:p>b</text:p>\
        </table:table-cell></table:table-row>\
        <table:table-row><table:table-cell office:value='42'><text:p>00042</text:p></table:table-cell></table:table-row>\
        <table:table-row><table:table-cell table:formula='of:=[.B1]'/></table:table-row>\
        <table:table-row table:number-rows-repeated='1000000'><table:table-cell/></table:table-row>\
        <table:table-row><table:table-cell table:number-columns-repeated='16000'/>\
            <table:table-cell><text:p>stray</text:p></table:table-cell></table:table-row>";
    let found = texts(open(open_document(rows)).unwrap());
    assert_eq!(found[..3], ["a  &\nb", "a  &\nb", "00042"]);
    assert!(
        found[3].contains("=[.B1] has no stored value") && found.len() == 5,
        "{found:?}"
    );

    let everywhere = "<table:table-row table:number-rows-repeated='1000000'>\
        <table:table-cell table:number-columns-repeated='16000' office:value='1'/></table:table-row>";
    let error = open(open_document(everywhere)).err().unwrap().to_string();
    assert!(
        error.contains("the cell A2 of the sheet \"S\" is repeated"),
        "{error}"
    );
}

fn labels(questions: &[Question], table: &str) -> Result<Vec<Vec<Option<usize>>>> {
    let rows = open(table)?.labelled_rows(questions, usize::MAX, |line| format!("line {line}"))?;
    Ok(rows.into_iter().map(|row| row.labels).collect())
}

#[test]
fn a_whole_column_tells_what_its_numbers_stand_for() {
    let levels = |names: [&str; 3], cells: &str| {
        let rows: String = cells.split(' ').map(|cell| format!("a,{cell}\n")).collect();
        let labels = labels(
            &[Question::score("q", "", names)],
            &format!("text,q\n{rows}"),
        )?;
        Ok(labels.concat().into_iter().flatten().collect::<Vec<_>>())
    };
    let refusal = |names, cells| {
        levels(names, cells)
            .map_err(|error: furcate_core::Error| error.to_string())
            .unwrap_err()
    };
    let stars = ["1 star", "2 stars", "3 stars"];
    let moods = ["calm", "annoyed", "furious"];
    assert_eq!(levels(stars, "1 2.0"), Ok(vec![0, 1]));
    assert_eq!(levels(stars, "2 0"), Ok(vec![2, 0]));
    assert_eq!(
        levels(["3 stars", "2 stars", "1 star"], "1 3"),
        Ok(vec![2, 0])
    );
    assert_eq!(levels(moods, "1 0 Furious"), Ok(vec![1, 0, 2]));
    assert_eq!(levels(moods, "1 3"), Ok(vec![0, 2]));
    assert!(refusal(moods, "1 2").contains("ambiguous"));
    assert!(refusal(moods, "0 3").contains("do not all fit"));
    assert!(refusal(["1", "2", "3"], "1 0").contains("line 3: \"0\" is no option"));
}

#[test]
fn a_row_without_any_label_is_not_one_without_tags() {
    let questions = [
        Question::noul("ok", ""),
        Question::tags("tags", "", ["late", "broken"]),
    ];
    let table = "text,ok,tags\na,1.0,late\nb,0.0,\nc,,\nd,,none\ne,,\"['late', 'broken']\"\n";
    let [yes, no] = [Some(0), Some(1)];
    let expected = [
        [yes, yes, no],
        [no, no, no],
        [None, no, no],
        [None, yes, yes],
    ];
    assert_eq!(labels(&questions, table).unwrap(), expected);
    let answered = "text,tags,tags_late_probability\na,,0.1\nb,,\n";
    assert_eq!(labels(&questions[1..], answered).unwrap(), [[no, no]]);
}

/// Writes `input` again as `output`, with each row's index as its answer.
fn convert(input: &Path, output: &Path) -> Result<()> {
    let source = Source::new(input, None)?;
    let table = source.table("text", None)?;
    let added = AnswerColumns::new(&[Question::noul("q", "")], false, &table, source.name())?;
    let assembly = Assembly {
        source: &source,
        column: "text",
        sheet: None,
        added: &added,
        decimal_comma: false,
    };
    let form = Form::named_by(output)?.unwrap();
    let count = assembly.count_rows(&[form], usize::MAX)?;
    let journal = NamedTempFile::new().unwrap();
    let lines: String = (0..count)
        .map(|index| format!("[\"row {index}\", 0.5, null]\n"))
        .collect();
    fs::write(&journal, lines).unwrap();
    assembly.write(
        output,
        form,
        furcate_records::Purpose::Output,
        journal.path(),
        |_, _| true,
    )
}

#[test]
fn rows_with_keys_of_their_own_are_written_up_to_a_limit() {
    let folder = TempDir::new().unwrap();
    let input = folder.path().join("in.jsonl");
    let write_rows = |count: usize| {
        let rows =
            (0..count).map(|index| format!("{{\"text\": \"a\", \"key{index}\": {index}}}\n"));
        fs::write(&input, rows.collect::<String>()).unwrap();
    };
    for name in ["out.csv", "out.xlsx", "out.parquet"] {
        let output = folder.path().join(name);
        write_rows(40);
        convert(&input, &output).unwrap();
        let last = rows_as_json(
            Source::new(&output, None)
                .unwrap()
                .table("text", None)
                .unwrap(),
        )
        .remove(39);
        assert!(
            last.replace('"', "").contains("key39: 39, q: row 39"),
            "{last}"
        );
        write_rows(17_000);
        let error = convert(&input, &output).unwrap_err().to_string();
        assert!(error.contains("more than 16384 columns"), "{error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn all_rows_come_out_once_each_and_in_order(
        cells in vec(vec("(text|Text|id|=A1|'|-|@|é|,|;|\t|\"|\n|a b){1,3}x|text|Text", 2), 1..40),
        title in "(Tickets\n|Tickets of March\n\n)?",
        separator in prop::sample::select(&b",;\t"[..]),
        extension in prop::sample::select(&["csv", "tsv", "jsonl", "xlsx", "parquet"][..]),
    ) {
        let mut writer = csv::WriterBuilder::new().delimiter(separator).from_writer(title.into_bytes());
        writer.write_record(["", "type", "text"]).unwrap();
        for (index, row) in cells.iter().enumerate() {
            writer.write_record([&index.to_string(), &row[0], &row[1]]).unwrap();
        }
        let folder = TempDir::new().unwrap();
        let input = folder.path().join("in");
        let output = folder.path().join("out").with_extension(extension);
        fs::write(&input, writer.into_inner().unwrap()).unwrap();
        convert(&input, &output).unwrap();

        let read = |path: &Path| Source::new(path, None).unwrap().table("text", None).unwrap();
        let before: Vec<Row> = read(&input).rows.map(Result::unwrap).collect();
        let after: Vec<Row> = read(&output).rows.map(Result::unwrap).collect();
        prop_assert_eq!((before.len(), after.len()), (cells.len(), cells.len()));
        for (index, (before, after)) in before.iter().zip(&after).enumerate() {
            prop_assert_eq!(&after.cells[0].1, &Json::String(index.to_string()));
            prop_assert_eq!(&after.cells[..3], &before.cells[..]);
            prop_assert_eq!(&after.cells[3].1, &Json::String(format!("row {index}")));
        }
    }
}
