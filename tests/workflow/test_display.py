"""What a notebook shows."""

import smtrace as smt
from tests.simulated.ground_truth import build_hopping_truth


def test_tables_show_their_length_and_units():
    idata = build_hopping_truth(10, 10)
    idata["posterior"].attrs["signal_unit"] = "<b>pA"
    assert repr(smt.rates(idata).round(2)).endswith("[2 rows; rates per s]")
    assert repr(smt.levels(idata).head(1)).endswith("[1 row; times in s; signal in <b>pA]")
    assert smt.levels(idata)._repr_html_().endswith("signal in &lt;b&gt;pA</p>")
