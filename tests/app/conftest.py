import asyncio

import pytest

from tests.app.driver import CHROMIUM, launch_chromium, serve_app
from tests.app.user import User


@pytest.fixture
def user(monkeypatch):
    """A page without a browser, whose fits are substitutes."""
    with asyncio.Runner() as runner:
        yield (user := User(runner, monkeypatch))
        user.finish_work()


@pytest.fixture(scope="module")
def chromium():
    if not CHROMIUM:
        pytest.skip("there is no chromium on PATH")
    with launch_chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    """The running app, which must log no error."""
    log = tmp_path_factory.mktemp("server") / "stderr"
    with log.open("w") as stderr, serve_app(stderr) as address:
        yield address
    assert "Traceback" not in log.read_text()


@pytest.fixture
def page(chromium, address):
    """The app in a browser, which must request nothing from another server and run no script from a name."""
    faults = []

    def block_remote_request(route):
        faults.append(route.request.url)
        route.abort()

    with chromium.new_page(viewport={"width": 1280, "height": 900}) as page:
        page.route(lambda url: not url.startswith((address, "blob:", "file:")), block_remote_request)
        page.on("pageerror", lambda error: faults.append(error))
        page.expose_function("alert", faults.append)
        page.set_default_timeout(180_000)
        page.goto(address)
        yield page
    assert not faults
