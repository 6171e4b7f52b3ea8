import gzip
import json

import numpy as np
import pytest

from smtrace import peptide
from smtrace.peptide import files
from smtrace.peptide.parameters import (
    complete_parameters,
    list_names,
    parse_holds,
    parse_parameters,
    to_document,
)
from tests.peptide.cases import make_params

CLEAN = "2\n2\n3\n1.5\t-2\t3e3\t4\n5\t6\t7\t8\n9\t10\t11\t12\n"
VALUES = np.array([1.5, -2, 3000, *range(4, 13)]).reshape(3, 2, 2)


def write_file(tmp_path, content, name="reads.tsv"):
    path = tmp_path / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def mutate_bytes(rng, content):
    data = bytearray(content)
    for _ in range(rng.integers(1, 4)):
        at = rng.integers(len(data))
        data[at : at + rng.integers(3)] = rng.choice(
            list(b'09.-e,"{}[]: \t\nx\x00\xff'), rng.integers(3)
        ).tolist()
    return bytes(data)


@pytest.mark.parametrize("name", ["reads.tsv", "reads.tsv.gz", "reads.npy"])
def test_random_reads_survive_writing_and_reading(tmp_path, monkeypatch, name):
    monkeypatch.setattr(files, "CHUNK_CHARACTERS", 100)
    rng = np.random.default_rng(0)
    for _ in range(10):
        reads = rng.normal(size=rng.integers([1, 4, 1], [40, 12, 4])) * 10 ** rng.uniform(-15, 9)
        files.write_reads(reads, tmp_path / name)
        np.testing.assert_allclose(peptide.read(tmp_path / name), reads, rtol=1e-12)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\t", "   ").rstrip(),
        CLEAN.replace("\n", "\t\t\t\n"),
        "\n" + CLEAN.replace("\n", "\n\n"),
        "Run 7, flow cell 2\n\n" + CLEAN,
        CLEAN.replace("\t6", "\t\t6"),
        CLEAN.replace("\t", ", "),
        CLEAN.replace(".", ","),
        "Title;;;;\n2;;;;\n2;;;;\n3;;;;\n1,5;-2;3000;4;\n;;;;\n5;6;7;8;\n9;10;11;12;\n;;;;\n",
        CLEAN.replace("3e3", "3,000.0"),
        CLEAN.replace("\n3\n", "\n3\nfirst\tsecond\tthird\tfourth\n"),
    ],
)
def test_ordinary_forms_read_alike(tmp_path, text):
    np.testing.assert_array_equal(peptide.read(write_file(tmp_path, text)), VALUES)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("\n3\n", "\n4\n"), "announces 4 reads, but the file holds 3"),
        (CLEAN.replace("\n3\n", "\n2\n"), "announces 2 reads, but the file holds more"),
        (CLEAN.replace("\n3\n", "\n9000000000\n"), "would need 288 GB"),
        (CLEAN.replace("\n3\n", "\n90000000\n"), "announces 90,000,000 reads, but the file holds 3"),
        (CLEAN.replace("2\n2\n", "3\n2\n"), "line 4 has 4 values.* 6 values a line"),
        (CLEAN[:-4], "line 6 has 3 values.*is the file truncated"),
        (CLEAN[:6], "holds 0"),
        ("Title\n\n" + CLEAN.replace("\t8", "\t8\t0"), "line 7 has 5 values"),
        (CLEAN.replace("\t7", "\tnan"), "line 5 has 'nan' as value 3"),
        (CLEAN.replace("\t7", "\tinf"), "line 5 has 'inf'"),
        (CLEAN.replace("\t7", "\t7,5"), "'1.5'.*same decimal mark"),
        ("3\n1\n1\n9.117;10.456;426\n", "'9.117' could mark decimals or thousands"),
        (CLEAN.replace("1.5", "1,500"), "decimals or thousands"),
        (CLEAN[6:], "expected the number of cycles"),
        ("", "expected the number of cycles"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.replace("1.5", "#DIV/0!"), "'#DIV/0!' as value 1"),
    ],
)
def test_broken_radiometries_are_named(tmp_path, content, message):
    with pytest.raises(ValueError, match=rf"reads\.tsv: .*{message}"):
        peptide.read(write_file(tmp_path, content))


@pytest.mark.parametrize(("decimal", "first"), [(",", 1.5), (".", 1500)])
def test_the_decimal_mark_can_be_given(tmp_path, decimal, first):
    assert (
        peptide.read(write_file(tmp_path, CLEAN.replace("1.5", "1,500")), decimal=decimal)[0, 0, 0] == first
    )


@pytest.mark.parametrize("chunk_size", [1, 20, 100])
def test_a_long_line_is_noticed_at_the_start_of_a_chunk(tmp_path, monkeypatch, chunk_size):
    monkeypatch.setattr(files, "CHUNK_CHARACTERS", chunk_size)
    with pytest.raises(ValueError, match=r"line 6 has 5 values.* 4 values"):
        peptide.read(write_file(tmp_path, CLEAN.replace("\t12", "\t12\t13")))


def test_broken_gzip_is_named(tmp_path):
    with pytest.raises(ValueError, match="truncated"):
        peptide.read(write_file(tmp_path, gzip.compress(CLEAN.encode())[:-12], "reads.gz"))
    for start in (b"", CLEAN.encode()):
        with pytest.raises(ValueError, match="unpacks to over 100 times"):
            peptide.read(write_file(tmp_path, gzip.compress(start + (b" " * 999 + b"\n") * 5000), "reads.gz"))


def test_arrays_are_transposed_and_lose_their_mock_cycles(tmp_path):
    array = np.arange(30, dtype=np.float32).reshape(3, 2, 5)
    np.save(path := tmp_path / "reads.npy", array)
    np.testing.assert_array_equal(peptide.read(path, mock_cycles=2).sel(read=1, channel=1), array[1, 1, 2:])
    with pytest.raises(ValueError, match="cannot drop 5 mock cycles"):
        peptide.read(path, mock_cycles=5)


def test_saved_array_of_read_is_read_back(tmp_path):
    reads = np.arange(60.0).reshape(3, 10, 2)
    np.save(path := tmp_path / "reads.npy", reads)
    np.testing.assert_array_equal(peptide.read(path), reads)


@pytest.mark.parametrize(
    ("line", "decimal", "expected"),
    [
        ("9.117;10.456;426", ",", [9117, 10456, 426]),
        ("9.117;10.456;426", ".", [9.117, 10.456, 426]),
        ("9.117,5;10.456,0;426,1", None, [9117.5, 10456, 426.1]),
        ("9.117;10.456;0.426", None, [9.117, 10.456, 0.426]),
    ],
)
def test_points_as_thousands_marks(tmp_path, line, decimal, expected):
    reads = peptide.read(write_file(tmp_path, f"3\n1\n1\n{line}\n"), decimal=decimal)
    np.testing.assert_allclose(reads[0, :, 0], expected)


def test_pickles_and_overstated_arrays_are_refused(tmp_path):
    np.save(path := tmp_path / "reads.npy", np.array([[[{}]]]), allow_pickle=True)
    with pytest.raises(ValueError, match="not a plain"):
        peptide.read(path)
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f8", "fortran_order": False, "shape": (10**10, 1, 9)}
        )
    with pytest.raises(ValueError, match="truncated"):
        peptide.read(path)


def test_damaged_radiometries_are_read_as_written_or_refused(tmp_path):
    rng, accepted = np.random.default_rng(0), 0
    for _ in range(400):
        content = mutate_bytes(rng, CLEAN.encode())
        try:
            reads = peptide.read(write_file(tmp_path, content))
        except ValueError as error:
            assert "reads.tsv" in str(error)
        else:
            accepted += 1
            words = (word.strip(b",").replace(b",", b".") for word in content.replace(b'"', b"").split())
            cells = [float(word) for word in words if word]
            np.testing.assert_allclose(
                [*reads.shape[1:], len(reads), *reads.values.flat], cells, err_msg=content
            )
    assert 20 < accepted < 380


def test_damaged_parameters_are_valid_or_refused(tmp_path):
    rng, accepted = np.random.default_rng(0), 0
    params = make_params()
    params["channel_models"][0]["interactions"] = [{"other_channel": 0, "effect": 0.1}]
    for _ in range(500):
        try:
            parsed = complete_parameters(write_file(tmp_path, mutate_bytes(rng, json.dumps(params).encode())))
        except ValueError:
            continue
        accepted += 1
        assert (parsed.values[:-3] >= 0).all() and (parsed.values[:-6] <= 1).all()
        for first, second in zip(parsed, complete_parameters(to_document(parsed)), strict=True):
            np.testing.assert_array_equal(first, second)
    assert 20 < accepted < 450


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"p_detatch": 0.1}', "unknown key 'p_detatch'; did you mean 'p_detach'"),
        ('{"p_detach": 5}', r"p_detach is 5, outside \[0, 1\]"),
        ('{"p_detach": "0.1"}', "must be a finite number"),
        ('{"p_detach": NaN}', "must be a finite number"),
        ('{"p_detach": 0.1, "p_detach": 0.2}', "appears twice"),
        ('{"p_detach": 0.6, "p_initial_detach": 0.6}', "exceeds 1"),
        ('{"channel_models": [{"p_dud": -0.1}]}', r"p_dud\[0\] is -0.1"),
        ('{"channel_models": [{"mu": 0}]}', "must be positive"),
        ('{"contaminants": {"0": 0.6, ".0": 0.6}}', "sum to more than 1"),
        ('{"channel_models": [{"interactions": [{"other_channel": 1}]}]}', "not a channel"),
        ("[]", "expected an object"),
        ('{"p_detach": 0.1', "line 1"),
        pytest.param("[" * 100_000, "cannot be read", id="deep"),
        pytest.param(" " * 1_000_001, "larger than the limit", id="large"),
    ],
)
def test_bad_parameters_are_named(tmp_path, text, message):
    with pytest.raises(ValueError, match=rf"start\.json: .*{message}"):
        parse_parameters(write_file(tmp_path, text, "start.json"), 1)


@pytest.mark.parametrize("key", ["channel_settings", "channel_models"])
def test_holds_are_read_under_both_names(key):
    held = parse_holds({"hold_p_detach": True, "hold_p_cyclic_block": False, key: [{"hold_p_dud": True}]}, 2)
    assert np.array(list_names(2))[held].tolist() == ["p_detach", "p_dud[0]"]
    with pytest.raises(ValueError, match="unknown key 'hold_dud'"):
        parse_holds({key: [{"hold_dud": True}]}, 2)
    with pytest.raises(ValueError, match="true or false"):
        parse_holds({"hold_p_detach": "no"}, 2)
