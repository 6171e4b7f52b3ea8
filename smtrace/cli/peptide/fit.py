"""`smtrace peptide fit`: error rates of a control peptide, with whatprot's flags."""

from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from typing import Any

import click

from smtrace.cli.peptide.options import (
    FILE,
    add_reading_options,
    claim_outputs,
    exit_if_untrusted,
    output_option,
    overwrite_option,
    seed_option,
)


@click.command()
@click.option("-x", "--dyeseqstring", "dye_seqs", multiple=True, help="The peptide, as in .0..1")
@click.option("-S", "--dyeseqs", "mixture", type=FILE, help="A table of mixed peptides, in place of -x.")
@click.option(
    "-R", "--radiometries", type=FILE, multiple=True, required=True, help="Reads: text, .gz or .npy."
)
@click.option("-P", "--seqparams", type=FILE, multiple=True, help="JSON of start values; any may be absent.")
@click.option("-F", "--fitsettings", type=FILE, help="JSON of what to hold.")
@output_option
@click.option("-L", "--stoppingthreshold", "tolerance", type=float, help="Distance to the optimum [1e-6].")
@click.option("-M", "--maxruntime", "max_minutes", type=float, help="Minutes allowed for the EM.")
@click.option("-b", "--numbootstrap", type=int, help="Take intervals from this many bootstrap rounds.")
@click.option("-c", "--confidenceinterval", "interval", type=float, help="Probability of intervals [0.95].")
@click.option("-Y", "--results", type=FILE, help="CSV of the bootstrap rounds.")
@click.option("--nuts", is_flag=True, help="Take intervals from NUTS.")
@click.option("--hold", multiple=True, help="A parameter to hold, such as p_detach or p_dud[0].")
@click.option("--share", multiple=True, help="A parameter that runs share, or none [the rates that agree].")
@click.option("--contaminants", multiple=True, help="Another peptide in the sample, such as ..0 or fixed:0.")
@click.option(
    "--select-terms/--no-select-terms", default=True, help="Add the terms that the reads need [on]."
)
@click.option("--refit-intensities", is_flag=True, help="Treat given mu, sig and bg_sig as start values.")
@click.option("--contaminant/--no-contaminant", default=True, help="Fit a fraction of outlier reads [on].")
@click.option(
    "--correction", type=click.Choice(["exact", "whatprot", "none"]), default="exact", show_default=True
)
@add_reading_options
@seed_option
@overwrite_option
def fit(
    dye_seqs: tuple[str, ...],
    mixture: Path | None,
    radiometries: tuple[Path, ...],
    seqparams: tuple[Path, ...],
    fitsettings: Path | None,
    output: Path | None,
    numbootstrap: int | None,
    results: Path | None,
    nuts: bool,
    hold: tuple[str, ...],
    share: tuple[str, ...],
    refit_intensities: bool,
    contaminant: bool,
    contaminants: tuple[str, ...],
    correction: Any,
    mock_cycles: int,
    decimal: str | None,
    overwrite: bool,
    **settings: Any,
) -> None:
    """Estimate error rates from the reads of a known peptide.

    Repeat -R, and -x and -P if they differ, for a joint fit. Exits with 3 if the fit cannot be trusted.
    """
    from smtrace.report.export import POSTERIOR, export
    from smtrace.report.peptide_files import list_fit_files

    if bool(dye_seqs) == bool(mixture):
        raise click.UsageError("give either -x or -S")
    if nuts and numbootstrap is not None:
        raise click.UsageError("choose either --nuts or -b")
    if fitsettings and hold:
        raise click.UsageError("choose either -F or --hold")
    if results and (numbootstrap is None or len(radiometries) > 1):
        raise click.UsageError("-Y needs -b and a single run")
    names = [POSTERIOR, *list_fit_files(len(radiometries))]
    with claim_outputs([*radiometries, fitsettings, mixture], [results], output, names, overwrite=overwrite):
        from smtrace.peptide.files import read
        from smtrace.peptide.fitting import Settings, solve_problem
        from smtrace.peptide.library import read_library
        from smtrace.peptide.problem import make_problem

        fit_settings = Settings(
            "nuts" if nuts else "curvature" if numbootstrap is None else "bootstrap",
            numbootstrap,
            may_unshare=not share,
            **{name: value for name, value in settings.items() if value is not None},
        )
        reads = [read(path, mock_cycles=mock_cycles, decimal=decimal) for path in radiometries]
        with ThreadPoolExecutor(1) as background:
            if output:
                background.submit(_preload_writers)  # while compiled code has released the GIL
            problem = make_problem(
                reads,
                read_library(mixture) if mixture else dye_seqs[0] if len(dye_seqs) == 1 else dye_seqs,
                seqparams[0] if len(seqparams) == 1 else seqparams or None,
                hold=fitsettings or hold,
                share=None if not share else [name for name in share if name != "none"],
                refit_intensities=refit_intensities,
                contaminant=contaminant,
                contaminants=contaminants,
                correction=correction,
            )
            idata = solve_problem(problem, fit_settings)
        _print_estimates(idata)
        if output:
            export(idata, output, overwrite=True)
        if results and idata["posterior"].attrs["uncertainty"] == "bootstrap":
            _write_rounds(idata, results)
    exit_if_untrusted(idata)


def _preload_writers() -> None:
    """Import the report's modules, and those that xarray imports when it first writes NetCDF."""
    import xarray as xr

    import_module("smtrace.report.peptide")
    xr.DataTree(xr.Dataset({"value": ("index", [0.0])})).to_netcdf(engine="h5netcdf")


def _write_rounds(idata: Any, path: Path) -> None:
    from smtrace.peptide.summaries import build_bootstrap_table
    from smtrace.report.files import write_table

    write_table(build_bootstrap_table(idata), path)


def _print_estimates(idata: Any) -> None:
    from smtrace.peptide.summaries import summary

    attrs = idata["posterior"].attrs
    click.echo(
        f"{'Converged' if attrs['converged'] else 'NOT converged'} after "
        f"{idata['em_history'].sizes['iteration'] - 1} iterations on "
        f"{idata['constant_data']['reads'].sum().item():,} reads; "
        f"log-likelihood {attrs['log_likelihood']:.3f}\n"
        f"{100 * idata['estimates'].attrs['interval']:g}% intervals by {attrs['uncertainty']}"
        f"{' (approximate)' * attrs['approximate']}\n"
    )
    click.echo(summary(idata).rename_axis(None).to_string(na_rep="", float_format="{:.5g}".format))
