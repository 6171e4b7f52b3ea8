import gzip
from pathlib import Path

import numpy as np
import pytest

from smtrace import peptide
from smtrace.peptide.library import read_amounts
from tests.peptide.cases import draw_proteins, make_three_colour_params

DIGEST_DIRECTORY = Path(__file__).parents[3] / "shared/fluorosequencing/classify/digest"
FASTA = ">sp|A|first protein\nADKPCR\nGGKYAR\n>B\nYGKDD\n"
DYE_SEQS = "2\n2\n.0\t3\t0\n1.0\t1\t7\n"


def write_file(tmp_path, name, text):
    (path := tmp_path / name).write_bytes(text.encode())
    return path


@pytest.mark.parametrize(
    "text",
    [
        FASTA,
        FASTA.rstrip(),
        "\ufeff" + FASTA.replace("\n", "\r\n\r\n"),
        "; note\n" + FASTA.replace("YGKDD", "ygk dd*"),
    ],
)
def test_fasta_is_digested_and_labelled(tmp_path, text):
    library = peptide.build_library(write_file(tmp_path, "p.fasta", text), "trypsin", "DE,C,Y")
    assert library.proteins == ("sp|A|first", "B")
    assert library.peptides["peptide"].tolist() == ["ADKPCR", "GGK", "YAR", "YGK", "DD"]
    assert (library.dye_seqs, library.ids.tolist()) == ([".0..1", "2", "00"], [0, 2, 4])
    np.testing.assert_array_equal(library.copies.toarray(), [[1, 1, 0], [0, 1, 1]])


@pytest.mark.skipif(not DIGEST_DIRECTORY.exists(), reason="whatprot's digests are not in ../shared")
@pytest.mark.parametrize("protease", ["trypsin", "cyanogen-bromide", "endopro"])
def test_digest_equals_whatprots(tmp_path, protease):
    peptide.build_library(DIGEST_DIRECTORY / "proteins.fasta.gz", protease, "DE,C,Y").write(
        tmp_path / "out.tsv"
    )
    expected = gzip.decompress((DIGEST_DIRECTORY / f"{protease}-dye-seqs.tsv.gz").read_bytes()).decode()
    assert (tmp_path / "out.tsv").read_text().split() == expected.split()


def test_missed_cleavages_conserve_each_site():
    library = peptide.build_library({"p": "DKAKDRD"}, labels="D", missed_cleavages=3, p_missed_cleavage=0.2)
    assert len(library.peptides) == 10
    assert library.weights @ [dye_seq.count("0") for dye_seq in library.dye_seqs] == pytest.approx(3)
    assert library.weights[library.dye_seqs.index("0...0.0")] == pytest.approx(0.2**3)


def test_library_files_round_trip(tmp_path):
    library = peptide.build_library(draw_proteins(5) | {"dark": "AAK"})
    library.write(paths := tmp_path / "seqs.tsv.gz", tmp_path / "proteins.tsv")
    for _ in range(2):
        reopened = peptide.read_library(paths, tmp_path / "proteins.tsv")
        assert (reopened.dye_seqs, reopened.proteins) == (library.dye_seqs, library.proteins)
        np.testing.assert_array_equal(reopened.copies.toarray(), library.copies.toarray())
        reopened.write(paths, tmp_path / "proteins.tsv", overwrite=True)
    with pytest.raises(ValueError, match="exists already"):
        library.write(paths)


def test_ambiguities_depend_on_the_cycles():
    proteins = {"a": "DAAAYK", "b": "DAAAAYK", "twice": "DAAAYKDAAAYK", "c": "CK", "dark": "AK"}
    library = peptide.build_library(proteins)
    assert peptide.find_ambiguities(library, 4).proteins["group"].tolist() == ["a", "a", "a", "c", ""]
    peptides, table = peptide.find_ambiguities(library, 6)
    assert table["group"].tolist() == ["a", "b", "a", "c", ""]
    assert table["unique_dye_seqs"].tolist() == [1, 1, 1, 1, 0]
    assert peptides["group_size"].tolist() == [3, 1, 3, 3, 1]


def test_mixture_follows_the_amounts(tmp_path):
    library = peptide.build_library({"a": "DK", "b": "CKCK", "c": "YK"})
    amounts = read_amounts(write_file(tmp_path, "amounts.csv", "protein,amount\na,2\nb,3\n"))
    reads = peptide.simulate_mixture(
        library, make_three_colour_params(p_dud=0), molecules=4000, cycles=3, amounts=amounts, seed=0
    )
    assert set(reads["true_id"].values) == {0, 1}
    assert abs((reads["true_id"] == 0).mean() - 0.25) < 4 * np.sqrt(0.25 * 0.75 / 4000)
    with pytest.raises(ValueError, match="'d', which is not in the library"):
        library.apply_amounts({"d": 1})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no protein"),
        ("ADK\n", "line 1: expected a FASTA header"),
        (">a\n>b\nADK\n", "line 1: protein 'a' has no sequence"),
        (">a\nADK\n>b\n", "line 3: protein 'b' has no sequence"),
        (">a\nADK\n>a x\nADK\n", "line 3 repeats the protein 'a' of line 1"),
        (">a\nADK\nA1K\n", "line 3: '1' is not"),
        (">a\nADK*\nAK\n", "line 3: .*stop sign"),
        (">\nADK\n", "line 1: the header has no protein name"),
    ],
)
def test_bad_fasta_names_the_file_line_and_cause(tmp_path, text, message):
    with pytest.raises(ValueError, match=rf"p\.fasta: .*{message}"):
        peptide.build_library(write_file(tmp_path, "p.fasta", text))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (DYE_SEQS.replace("1.0", "1x0"), "line 4: '1x0' is not a dye sequence"),
        (DYE_SEQS.replace("1.0", "2.0"), "line 4 uses channel 2"),
        (DYE_SEQS.replace("\t7", "\t0"), "line 4 repeats the id 0 of line 3"),
        (DYE_SEQS.replace("\t3", "\t0"), "line 3: expected a dye sequence, a positive count"),
        (DYE_SEQS.replace("2\n2", "2\n5"), "announces 5 sequences"),
        (DYE_SEQS[2:], "line 2: expected the number of sequences"),
    ],
)
def test_bad_library_names_the_file_line_and_cause(tmp_path, text, message):
    with pytest.raises(ValueError, match=rf"seqs\.tsv: .*{message}"):
        peptide.read_library(write_file(tmp_path, "seqs.tsv", text))


@pytest.mark.parametrize(
    "options",
    [
        {"protease": "papain"},
        {"labels": "D,DE"},
        {"labels": "D,,E"},
        {"labels": "W"},
        {"missed_cleavages": -1},
    ],
)
def test_bad_option_is_named(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} is "):
        peptide.build_library({"a": "ADK"}, **options)
