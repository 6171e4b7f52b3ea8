"""The choice of device, with a stand-in for an accelerator."""

import jax

from smtrace import runtime


def test_only_large_fits_go_to_the_accelerator_unless_the_user_chooses(monkeypatch):
    monkeypatch.setattr(runtime, "get_device", lambda: "accelerator")
    assert runtime.choose_device(2000).platform == "cpu"
    assert runtime.choose_device(2_000_000) == "accelerator"
    with jax.default_device(jax.devices()[0]):
        assert runtime.choose_device(2000) == "accelerator"
