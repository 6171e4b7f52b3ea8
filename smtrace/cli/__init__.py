"""The command line. Command modules import the library inside their functions, so help is instant."""

import atexit
import gc
from typing import Any

import click

from smtrace.cli.app import app
from smtrace.cli.demo import demo
from smtrace.cli.fit import fit
from smtrace.cli.info import info
from smtrace.cli.peptide import peptide
from smtrace.cli.report import report
from smtrace.report.controls import name_controls

BAD_INPUT = 2
UNTRUSTED = 3
GC_THRESHOLD = 2_000_000  # allocations between collections


class Commands(click.Group):
    """Turns bad input into one message and exit status 2."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (ValueError, OSError) as error:
            click.echo(click.format_filename(f"smtrace: {name_controls(str(error), 'cli')}"), err=True)
            ctx.exit(BAD_INPUT)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="smtrace")
def main() -> None:
    """Bayesian analysis of single-molecule data."""
    # The libraries create millions of long-lived objects, which every collection and the exit would scan.
    gc.set_threshold(GC_THRESHOLD)
    atexit.register(gc.freeze)


main.add_command(app)
main.add_command(demo)
main.add_command(fit)
main.add_command(info)
main.add_command(peptide)
main.add_command(report)
