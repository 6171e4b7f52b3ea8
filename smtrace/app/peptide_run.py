"""One run of a peptide command on uploaded files. It is a process, so that it can be stopped at any time."""

import re
import shlex
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from threading import Event

from smtrace.app.forms import Fields
from smtrace.app.results import Download, build_archive, name_archive
from smtrace.app.sources import Uploads, sanitize_file_name
from smtrace.options import Option

TASKS = {
    "fit": "Error rates of a control peptide",
    "classify": "Classify reads",
    "abundance": "Protein abundance",
}
OPEN_SAVED = "report"  # the task that shows a saved result
COMPLETED_STATUSES = (0, 3)  # with 3, the report says why the result cannot be trusted
FILE_OPTIONS = (
    Option("radiometries", "Reads", "Text, .gz or .npy; several for a joint fit of error rates."),
    Option("seqparams", "Error rates", "A params.json. A fit takes it as initial values, and needs none."),
    Option("fasta", "Proteins", "FASTA, to digest into a library."),
    Option("dyeseqs", "Dye sequences", "A whatprot library, in place of the proteins or peptide."),
)
TEXT_OPTIONS = (
    Option(
        "dyeseqstring", "Peptide", "Its dye sequence: a dot or a channel per residue.", placeholder=".0..1"
    ),
    Option("contaminants", "Contaminants", "Other peptides in the sample; repeatable.", placeholder="none"),
    Option("hold", "Hold", "A parameter to hold, such as p_detach; repeatable.", placeholder="none"),
    Option("labels", "Labels", "The labelled residues of each channel.", placeholder="DE,C,Y"),
    Option("protease", "Protease", "trypsin, cyanogen-bromide, lysc and others.", placeholder="trypsin"),
    Option("missed_cleavages", "Missed cleavages", "Uncut sites in a peptide.", placeholder="0"),
    Option("fdr", "False discovery rate", "Of the accepted reads.", placeholder="0.05"),
    Option("mock_cycles", "Mock cycles", "Leading images to drop.", placeholder="0"),
    Option("decimal", "Decimal mark of reads", "Only if it is ambiguous.", choices={".": ".", ",": ","}),
    Option("seed", "Random seed", "Fix the random draws."),
)
_SHARED = ("radiometries", "seqparams", "mock_cycles", "decimal")
_DIGESTION = ("fasta", "labels", "protease", "missed_cleavages")
TASK_KEYWORDS = {
    "fit": (*_SHARED, "dyeseqs", "dyeseqstring", "contaminants", "hold", "seed"),
    "classify": (*_SHARED, *_DIGESTION, "dyeseqs", "fdr"),
    "abundance": (*_SHARED, *_DIGESTION, "seed"),
}
_OPTIONS = {option.keyword: option for option in (*FILE_OPTIONS, *TEXT_OPTIONS)}
_SHORT_FLAGS = {"radiometries": "-R", "seqparams": "-P", "dyeseqs": "-S", "dyeseqstring": "-x"}


def _name_fields(message: str) -> str:
    """Return an error of the command line, with the page's labels in place of its flags."""
    message = re.split(r"^(?:Error|smtrace): ", message, flags=re.MULTILINE)[-1].replace(
        "Missing option", "Fill in"
    )
    for keyword, option in _OPTIONS.items():
        short = _SHORT_FLAGS.get(keyword, option.flag)
        flags = rf"(?:'{short}' / )?'{option.flag}'|(?<![\w-])(?:{option.flag}|{short})\b(?!-)"
        message = re.sub(flags, f"“{option.label}”", message).replace(f"inputs/{keyword}/", "")
    return message.strip()


@dataclass(frozen=True)
class PeptideSpec:
    task: str
    files: tuple[tuple[str, Uploads], ...]  # by keyword
    fields: Fields = ()

    def list_paths(self) -> list[tuple[str, str]]:
        return [
            (key, f"inputs/{key}/{sanitize_file_name(name)}")
            for key, files in self.files
            for name in files.names
        ]

    def list_arguments(self, output: str) -> list[str]:
        paths = self.list_paths()
        if self.task == OPEN_SAVED:
            return [OPEN_SAVED, paths[0][1], "-o", output]
        texts = [(keyword, item.strip()) for keyword, text in self.fields for item in text.split(";")]
        options = [f"{_OPTIONS[keyword].flag}={value}" for keyword, value in (*paths, *texts)]
        return ["peptide", self.task, *options, "-o", output]

    def format_command(self) -> str:
        return shlex.join(["smtrace", *self.list_arguments("repeated")])

    def write_inputs(self, directory: Path) -> None:
        for keyword, uploads in self.files:
            uploads.write_files(directory / "inputs" / keyword)


@dataclass(frozen=True, eq=False)
class PeptideResult:
    spec: PeptideSpec
    outputs: dict[str, bytes]  # by file name
    archive_stem: str

    @property
    def report_body(self) -> str:
        """The HTML of the report, in which the templates have escaped all text."""
        return (
            self.outputs["report.html"].decode().partition('<body class="page">')[2].partition("</body>")[0]
        )

    def build_download(self, outdated_reason: str) -> Download:
        def write_files(directory: Path) -> None:
            Uploads(tuple(self.outputs), tuple(self.outputs.values())).write_files(directory / "results")
            self.spec.write_inputs(directory)
            (directory / "repeat.sh").write_text(self.spec.format_command() + "\n", encoding="utf-8")

        return build_archive(self.archive_stem, write_files, outdated_reason)


def run_peptide_command(spec: PeptideSpec, stop_requested: Event) -> PeptideResult | None:
    """Return None if the run was stopped."""
    command = [sys.executable, "-P", "-X", "utf8", "-m", "smtrace.cli", *spec.list_arguments("results")]
    with tempfile.TemporaryDirectory() as temporary, tempfile.TemporaryFile() as log:
        spec.write_inputs(directory := Path(temporary))
        with subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL, stderr=log) as process:
            while process.poll() is None:
                if stop_requested.wait(0.1):
                    process.kill()
                    return None
        if process.returncode not in COMPLETED_STATUSES:
            log.seek(0)
            message = log.read().decode(errors="replace")
            if process.returncode == 2:
                raise ValueError(_name_fields(message))
            raise RuntimeError(f"exit status {process.returncode}: {message[-500:]}")
        outputs = {path.name: path.read_bytes() for path in (directory / "results").glob("[!.]*")}
    return PeptideResult(spec, outputs, name_archive(spec.files[0][1].names[0]))
