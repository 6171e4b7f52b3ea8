"""`smtrace peptide`: fluorosequencing commands, which accept whatprot's flags."""

import click

from smtrace.cli.peptide.abundance import abundance
from smtrace.cli.peptide.classify import classify
from smtrace.cli.peptide.fit import fit
from smtrace.cli.peptide.library import library
from smtrace.cli.peptide.simulate import simulate


@click.group(commands=[fit, library, classify, abundance, simulate])
def peptide() -> None:
    """Fluorosequencing: error rates, peptide identification and protein abundance."""
