"""Start the app in a notebook, or as a server for this computer alone."""

import webbrowser
from contextlib import suppress
from weakref import WeakSet

try:
    import panel as pn
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'the app needs the extra `app`; in the smtrace directory, run: pip install ".[app]"', name=error.name
    ) from error
from bokeh.settings import settings
from tornado.netutil import bind_sockets

from smtrace.app.component import App

LOOPBACK = "127.0.0.1"
_OPEN_APPS = WeakSet[App]()


def view() -> App:
    """Return the app, for a notebook to show. Its `idata` is the latest result."""
    pn.extension(inline=True)
    return App()


def serve_app(port: int = 0, *, browser: bool = True) -> None:
    """Serve the app on the loopback address until Ctrl-C. Port 0 means any free one."""
    with bind_sockets(port, LOOPBACK)[0] as probe:  # the allowed origins must name the port
        port = probe.getsockname()[1]
    settings.resources.set_value("server")
    pn.extension(disconnect_notification="The connection to smtrace was lost.")
    server = pn.serve(
        _create_page,
        port=port,
        address=LOOPBACK,
        websocket_origin=[f"{host}:{port}" for host in (LOOPBACK, "localhost")],
        title="smtrace",
        start=False,
        show=False,
        verbose=False,
    )
    address = f"http://{LOOPBACK}:{port}/"
    print(f"smtrace is at {address} (Ctrl-C quits)", flush=True)
    if browser:
        webbrowser.open(address)
    with suppress(KeyboardInterrupt):
        server.run_until_shutdown()
    for app in _OPEN_APPS:  # or the exit would wait for their fits
        app.close()


def _create_page() -> App:
    _OPEN_APPS.add(app := App())
    pn.state.on_session_destroyed(lambda _: app.close())
    return app
