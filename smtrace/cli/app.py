"""`smtrace app`: the graphical app, in a browser on this computer."""

import click


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="Port on 127.0.0.1 [any free one].")
@click.option("--no-browser", is_flag=True, help="Only print the address.")
def app(port: int, no_browser: bool) -> None:
    """Load, crop, fit and export traces in a browser. Only this computer can connect."""
    try:
        from smtrace.app.launch import serve_app
    except ModuleNotFoundError as error:
        raise ValueError(str(error)) from error

    serve_app(port, browser=not no_browser)
