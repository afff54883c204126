"""The files that `decide` writes, as other programs read them."""

import datetime
import json
import signal
import subprocess

import openpyxl
import pyarrow.parquet as pq
from conftest import BINARY, FIXTURES, wait_for

QUESTIONS = {
    "q": {"type": "choice", "instructions": "Which?", "criteria": {"=1+1": None, "=2+2": None}},
    "t": {"type": "tags", "instructions": "What?", "criteria": {"late": None, "broken": None}},
    "n": {"type": "extract", "instructions": "How many?", "format": "number"},
    "d": {"type": "extract", "instructions": "When?", "format": "date"},
}


def decide(folder, table, *flags):
    (folder / "q.json").write_text(json.dumps(QUESTIONS))
    command = [BINARY, "decide", table, "--questions", "q.json", "--model", FIXTURES / "qwen3.5", *flags]
    return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout


def test_a_workbook_keeps_its_types_and_gains_no_formula(tmp_path):
    table = FIXTURES / "tables/cells.xlsx"
    decide(tmp_path, table, "--out", "out.xlsx")
    before = openpyxl.load_workbook(table).active
    after = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    # The input has a title above its header, and the output does not.
    for old, new in zip(before[3], after[2], strict=False):
        # This column's number has more digits than a spreadsheet keeps, so it becomes text.
        is_long_number = old.column_letter == "B"
        assert new.value == (str(old.value) if is_long_number else old.value)
        assert new.number_format == old.number_format
    row = {name.value: cell for name, cell in zip(after[1], after[2], strict=True)}
    expected = json.loads(decide(tmp_path, table, "--json").splitlines()[0])
    assert row["q"].value == expected["q"]
    assert row["q"].data_type == "s"
    assert row["q_probability"].value == expected["q_probability"]
    assert (row["t"].value or "") == "; ".join(expected["t"])


def test_the_workbook_of_unsure_rows_is_ready_to_correct_and_to_fit_on(tmp_path):
    texts = [f"lamp {'sofa ' * index}" for index in range(12)]
    (tmp_path / "in.csv").write_text("\n".join(["text", *texts, *texts[:2]]))
    # A drop-down's own list could not hold a comma, and a sheet of options could pass for a table.
    options = ["text", "a, b"]
    # With random weights, only options of one letter get enough probability not to be unsure anyway.
    questions = {
        "q": {"type": "choice", "criteria": options},
        "yes": {"type": "noul"},
        "sure": {"type": "choice", "criteria": ["a", "b"]},
    }
    (tmp_path / "q.json").write_text(json.dumps(questions))
    shared = ["--questions", "q.json", "--model", FIXTURES / "qwen3.5"]
    flags = ["--readout", "likelihood", "--min-probability", "q=1", "--unsure", "check.xlsx"]
    subprocess.run([BINARY, "decide", "in.csv", *shared, *flags], cwd=tmp_path, check=True)

    workbook = openpyxl.load_workbook(tmp_path / "check.xlsx")
    sheet = workbook.active
    assert sheet.auto_filter.ref == "A1:K15"
    entries = {}
    for drop_down in sheet.data_validations.dataValidation:
        name, cells = drop_down.formula1.split("!")
        entries[str(drop_down.sqref)] = [row[0].value for row in workbook[name][cells]]
    assert entries == {"B2:B15": options, "E2:E15": ["Yes", "No"], "H2:H15": ["a", "b"]}
    assert [cell.column_letter for cell in sheet[2] if cell.fill.fill_type] == ["B", "E"]
    rows = list(sheet.values)[1:13]
    assert sorted(row[0] for row in rows) == sorted(texts)
    least_sure = [min(row[2], row[5]) for row in rows]
    assert least_sure == sorted(least_sure)

    for line in range(2, 14):
        sheet[f"B{line}"] = options[line % 2]
        sheet[f"E{line}"] = ["Yes", "No"][line % 2]
        sheet[f"H{line}"] = ["a", "b"][line % 2]
    sheet.delete_rows(14, 2)
    workbook.save(tmp_path / "check.xlsx")
    fit = [BINARY, "fit", "answers", "check.xlsx", *shared, "--out", "heads"]
    report = json.loads(subprocess.check_output(fit, cwd=tmp_path).splitlines()[0])
    assert [option["rows"] for option in report["options"]] == [6, 6]


def test_parquet_keeps_its_columns_and_gains_typed_ones(tmp_path):
    table = FIXTURES / "tables/typed.parquet"
    flags = ["--min-probability", "1"]
    decide(tmp_path, table, *flags, "--out", "out.parquet", "--unsure", "few.parquet")
    before = pq.read_table(table)
    after = pq.read_table(tmp_path / "out.parquet")
    unsure = pq.read_table(tmp_path / "few.parquet")
    assert after.select(before.column_names).equals(before)
    assert unsure.equals(after.take([0, 2]))
    expected = [json.loads(line) for line in decide(tmp_path, table, *flags, "--json").splitlines()]
    for name in after.column_names[before.num_columns :]:
        cells = [str(cell) if isinstance(cell, datetime.date) else cell for cell in after[name].to_pylist()]
        assert cells == [float(row[name]) if name == "n" and row[name] is not None else row[name] for row in expected]
    assert [str(after[name].type) for name in ("n", "d", "q_unsure")] == ["double", "date32[day]", "bool"]

    (tmp_path / "in.jsonl").write_text('{"text": "a", "n1": 1, "n2": 1}\n{"n2": 2.5, "text": "b", "late": true}\n')
    decide(tmp_path, "in.jsonl", "--out", "new.parquet")
    columns = pq.read_table(tmp_path / "new.parquet").select(["n1", "n2", "late"]).to_pydict()
    # Comparing the text tells 1 from 1.0.
    assert repr(columns) == "{'n1': [1, None], 'n2': [1.0, 2.5], 'late': [None, True]}"


def test_a_killed_run_leaves_no_workbook_and_loses_no_row(tmp_path):
    (tmp_path / "in.csv").write_text("text\n" + "".join(f"lamp {index}\n" for index in range(400)))
    command = [BINARY, "decide", "in.csv", "--ask", "Why?", "--model", FIXTURES / "qwen3.5", "--out", "out.xlsx"]
    journal = tmp_path / "out.xlsx.rows"
    with subprocess.Popen(command, cwd=tmp_path) as process:
        wait_for(lambda: journal.exists() and journal.stat().st_size > 0)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert not (tmp_path / "out.xlsx").exists()
    subprocess.run([*command, "--resume"], cwd=tmp_path, check=True)
    subprocess.run([*command[:-1], "whole.xlsx"], cwd=tmp_path, check=True)
    resumed = list(openpyxl.load_workbook(tmp_path / "out.xlsx").active.values)
    whole = list(openpyxl.load_workbook(tmp_path / "whole.xlsx").active.values)
    assert resumed == whole
    assert len(whole) == 401


def test_parquet_keeps_the_types_that_only_arrows_schema_has(tmp_path):
    table = FIXTURES / "tables/logical.parquet"
    decide(tmp_path, table, "--out", "out.parquet")
    before = pq.read_table(table)
    after = pq.read_table(tmp_path / "out.parquet")
    assert after.select(before.column_names).schema == before.schema
    assert after["waited"] == before["waited"]
    assert after["t"].type.value_type == "string"
