import signal

import pytest

from plugins.module_utils._ansible.stop_signals import STOP_SIGNALS, StopSignals


@pytest.fixture(autouse=True)
def _own_handlers():
    """Start from handlers that fail the test, and put pytest's own back afterwards."""
    before = {number: signal.signal(number, lambda *_: pytest.fail("not handled")) for number in STOP_SIGNALS}
    yield
    for number, handler in before.items():
        signal.signal(number, handler)


@pytest.mark.parametrize("stop", STOP_SIGNALS, ids=lambda stop: stop.name)
def test_a_module_that_takes_nodes_is_only_told(stop):
    (signals := StopSignals(interrupts=False)).install()
    assert not signals.received
    signal.raise_signal(stop)
    assert signals.received


@pytest.mark.parametrize("stop", STOP_SIGNALS, ids=lambda stop: stop.name)
def test_another_module_is_interrupted_once_so_that_its_cleanup_can_finish(stop):
    StopSignals(interrupts=True).install()
    with pytest.raises(KeyboardInterrupt):
        signal.raise_signal(stop)
    try:
        signal.raise_signal(stop)
    except KeyboardInterrupt:
        pytest.fail("interrupted twice")


def test_nohup_is_respected():
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    (signals := StopSignals(interrupts=False)).install()
    signal.raise_signal(signal.SIGHUP)
    assert not signals.received
