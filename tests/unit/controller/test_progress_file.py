import signal

from plugins.module_utils._ansible.progress_file import ProgressWriter, playbook_end


def test_the_thread_that_shows_progress_leaves_stop_signals_to_ansible():
    blocked = []
    with playbook_end(lambda line: blocked.extend(signal.pthread_sigmask(signal.SIG_BLOCK, ()))) as path:
        ProgressWriter(path).say("a line")
    assert {signal.SIGINT, signal.SIGTERM} <= set(blocked)
