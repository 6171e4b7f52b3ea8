"""The file names of a peptide fit, which are needed before the slow imports of its report."""


def list_run_files(stem: str, suffix: str, run_count: int) -> list[str]:
    return [stem + suffix] if run_count == 1 else [f"{stem}-{run}{suffix}" for run in range(run_count)]


def list_fit_files(run_count: int) -> list[str]:
    return [
        "estimates.csv",
        *list_run_files("params", ".json", run_count),
        *list_run_files("check", ".png", run_count),
        "report.html",
    ]
