import time


def wait_until(condition, what, timeout=180):
    """Return the condition's first true value. The limit is generous: it only ends a hang."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.05)
    return value
