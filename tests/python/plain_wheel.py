"""What must work with the wheel's own dependencies alone."""

import importlib.util
import sys
from pathlib import Path

import furcate
import pyarrow as pa

assert not any(map(importlib.util.find_spec, ["daft", "lm_eval", "pandas", "polars", "ray"]))
assert Path(furcate.__file__).is_relative_to(sys.prefix)
assert all(Path(furcate.__file__).with_name(name).exists() for name in ["py.typed", "_native.pyi"])
engine = furcate.Engine(Path(__file__).parents[1] / "fixtures/qwen3")
table = engine.decide_table(pa.table({"text": ["lamp"]}), {"q": {"type": "noul", "instructions": "Broken?"}})
assert table["q"][0].as_py() in ["Yes", "No"], table
