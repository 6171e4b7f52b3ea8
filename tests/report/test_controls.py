import pytest

from smtrace.options import parse_names
from smtrace.report.controls import name_controls


@pytest.mark.parametrize(
    ("message", "cli", "app"),
    [
        ("add drift=True, or", "add --drift on, or", "add “Drift” = on, or"),
        ("give columns=[2, 3] (--columns 2,3).", "give --columns 2,3.", "give “Columns” = 2, 3."),
        (
            "Sample for longer (draws=, --draws).",
            "Sample for longer (--draws).",
            "Sample for longer (“Draws”).",
        ),
        ("use set_corrections(traces, leakage=0).", "use --leakage 0.", "use “Leakage” = 0."),
        ("Declare gamma= with set_corrections.", "Declare --gamma.", "Declare “Gamma”."),
        ("find_masks(traces, include=[...]) keeps it", "--include keeps it", "“Include this trace” keeps it"),
        ("Fit HMM(2).", "Fit --states 2.", "Fit “States” = 2."),
        ("`mask_table` lists them.", "masks.csv lists them.", "The Masks table lists them."),
        ("day1/dt=0.5.csv: is empty", "day1/dt=0.5.csv: is empty", "day1/dt=0.5.csv: is empty"),
    ],
)
def test_messages_name_the_controls_of_each_front_end(message, cli, app):
    assert name_controls(message, "python") == message
    assert name_controls(message, "cli") == cli
    assert name_controls(message, "app") == app


@pytest.mark.parametrize("text", ["2, 3", "2,3", "[2, 3]", "['2', '3']"])
def test_advised_column_lists_are_accepted(text):
    assert parse_names(text) == ["2", "3"]
