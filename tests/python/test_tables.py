"""Tables give the command's columns."""

import json

import furcate
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from conftest import EXAMPLES, FIXTURES, QUESTIONS, command

KINDS = {"arrow": lambda table: table, "pandas": pa.Table.to_pandas, "polars": pl.from_arrow}
EVERY_TYPE = QUESTIONS | {
    "faults": {"type": "tags", "instructions": "What?", "criteria": {"late": None, "broken": None}},
    "count": {"type": "extract", "instructions": "How many?", "format": "number"},
    "day": {"type": "extract", "instructions": "When?", "format": "date"},
}
LABELLED = [EXAMPLES / "tickets.csv", "--questions", EXAMPLES / "questions.json", "--json"]


def rows(table):
    return pa.table(table).to_pylist()


def by_command(folder, table, questions, *flags):
    (folder / "q.json").write_text(json.dumps(questions))
    pq.write_table(table, folder / "in.parquet")
    files = [folder / "in.parquet", "--questions", folder / "q.json", "--out", folder / "out.parquet"]
    command("decide", *files, "--force", *flags)
    return pq.read_table(folder / "out.parquet")


@pytest.mark.parametrize("kind", KINDS)
def test_a_table_keeps_its_kind_and_gains_the_columns_of_the_command(engine, tmp_path, kind):
    texts = ["3 lamps on 2024-03-05", None, "", "lamp " * 3000, "é", "3 lamps on 2024-03-05"]
    table = pa.table({"id": range(6), "text": texts})
    expected = by_command(tmp_path, table, EVERY_TYPE, "--min-probability=0.6")
    given = KINDS[kind](table)
    answered = engine.decide_table(given, EVERY_TYPE, min_probability=0.6)
    assert type(answered) is type(given) and len(given.columns) == 2
    assert pa.table(answered).column_names == expected.column_names
    expected = rows(expected)
    # Only the command has a file to name.
    expected[3]["error"] = expected[3]["error"].split("line 4: ")[1]
    assert rows(answered) == expected
    assert expected[0]["team"] and "tokens" in expected[3]["error"]


@pytest.mark.parametrize("kind", KINDS)
def test_typed_cells_are_read_as_the_command_reads_them(engine, tmp_path, kind):
    table = pq.read_table(FIXTURES / "tables/typed.parquet")
    table = table.append_column("float32", pa.array([0.1] * len(table), pa.float32()))
    given = table.to_pandas(types_mapper=pd.ArrowDtype) if kind == "pandas" else KINDS[kind](table)
    for name in table.column_names:
        expected = by_command(tmp_path, table, QUESTIONS, f"--column={name}")["team_probability"]
        assert pa.table(engine.decide_table(given, QUESTIONS, name))["team_probability"] == expected, name


def test_pandas_keeps_its_index_and_may_mix_objects(engine):
    frame = pd.DataFrame({"a": pd.Series(["lamp", 3, None, "\ud800"], dtype=object), "b": "sofa"})
    frame.index = [9, 9, 2, 1]
    answered = engine.decide_table(frame, QUESTIONS, ["a", "b"])
    plain = engine.decide_table(pd.DataFrame({"text": ["a: lamp\nb: sofa", "a: 3\nb: sofa", "b: sofa"]}), QUESTIONS)
    assert list(answered.index) == [9, 9, 2, 1]
    assert list(answered["team_probability"][:3]) == list(plain["team_probability"])
    assert "no text" in answered["error"].iloc[3]


def test_an_empty_table_gains_the_columns(engine):
    answered = engine.decide_table(pl.DataFrame(schema={"text": pl.String}), QUESTIONS)
    assert answered.shape == (0, 6) and answered.schema["team_probability"] == pl.Float64


@pytest.mark.parametrize(
    ("table", "cause"),
    [(pa.table({"body": ["a"]}), '"text".*body'), (pa.table({"text": ["a"], "team": [1]}), "team"), ([], "not a list")],
)
def test_a_wrong_table_is_refused(engine, table, cause):
    with pytest.raises(furcate.InputError, match=cause):
        engine.decide_table(table, QUESTIONS)


def untimed(lines):
    """Also turns a file's line numbers into indices of rows."""
    for line in lines:
        line.pop("rows_per_second", None)
        for row in line.get("wrong_rows", []):
            row["row"] = row.pop("line") - 2 if "line" in row else row["row"]
    return lines


def test_fitting_and_evaluating_equal_the_commands(engine, tmp_path):
    table = pl.from_arrow(pyarrow.csv.read_csv(EXAMPLES / "tickets.csv"))
    ours = tmp_path / "ours.safetensors"
    theirs = tmp_path / "theirs.safetensors"
    fitted = engine.fit_answers(table, QUESTIONS, out=ours)
    assert untimed(fitted.to_dicts()) == untimed(command("fit", "answers", *LABELLED, "--out", theirs))
    assert ours.read_bytes() == theirs.read_bytes()
    with pytest.raises(furcate.Error, match="force"):
        engine.fit_answers(table, QUESTIONS, out=ours)

    measured = engine.evaluate(table, QUESTIONS, readout="likelihood", heads=ours)
    assert untimed(measured.to_dicts()) == untimed(command("eval", *LABELLED, "--readout=likelihood", "--heads", ours))
    assert len(measured) == 4


def test_a_column_of_labels_and_then_the_heads_stand_for_the_questions(engine, tmp_path):
    table = pd.read_csv(EXAMPLES / "tickets.csv")
    asked = {"ask": "Which team?", "labels": "team"}
    flags = [EXAMPLES / "tickets.csv", "--ask", "Which team?", "--labels", "team"]
    heads = tmp_path / "heads.safetensors"
    measured = engine.evaluate(pa.table(table), readout="label", **asked)
    assert untimed(rows(measured)) == untimed(command("eval", *flags, "--readout=label"))
    assert 0 < engine.fit_answers(table, out=heads, **asked)["accuracy_before"][0] < 1

    answered = engine.decide_table(table[["text"]], heads=heads, min_probability={"*": 0, "team": 1})
    assert set(answered["team"]) == set(table["team"]) and answered["team_unsure"].any()
    assert engine.evaluate(table, heads=heads, readout="label")["learned_rows"].tolist() == [60, 0]
    with pytest.raises(furcate.InputError, match='no question "teem"'):
        engine.decide_table(table[["text"]], heads=heads, min_probability={"teem": 1})
    with pytest.raises(furcate.InputError, match="there are no questions"):
        engine.decide_table(table)


def test_an_extraction_is_measured_if_it_has_a_column(engine):
    table = pd.DataFrame({"text": ["3 lamps", "lamps"], "count": [3, None]})
    with pytest.warns(match="day has no column"):
        measured = engine.evaluate(table, {name: EVERY_TYPE[name] for name in ["count", "day"]}, readout="label")
    assert [(counts["present"], counts["absent"]) for counts in measured["extraction"]] == [(1, 1)]
