"""Follows a page of docs/runbooks as its reader would.

A `yaml` block that starts with `# NAME` is a file to write, and one that starts with `# Add to NAME` is appended.
An `sh` block has a command on each line. The `text` block after it shows what the last command prints.
With UPDATE_RUNBOOKS=1, each `text` block is replaced with the real output.
"""

import os
import re
import shlex

from tests.sandbox.sandbox import ROOT

FOLDER = ROOT / "docs/runbooks"
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.M | re.S)
FILE_NAME = re.compile(r"# (Add to )?(\S+)\n")
# Progress lines start with a name in brackets too, so the summary is the last such line and those that follow it.
SUMMARY = re.compile(r"^\[[a-z ]+\] .*\n(?:(?!\[|ok: |changed: ).+\n)*", re.M)


class Runbook:
    def __init__(self, name, sandbox, folder):
        self._page, self._sandbox, self.folder = FOLDER / f"{name}.md", sandbox, folder
        self._position = 0

    def step(self, *flags, fails=False):
        """Write the files up to the next commands, run those, and compare the headline with the page's."""
        while (block := self._next_block())[1] == "yaml":
            append, name = FILE_NAME.match(block[2]).groups()
            with (self.folder / name).open("a" if append else "w") as file:
                file.write(block[2])
        assert block[1] == "sh"
        printed = [self._run(shlex.split(line, comments=True), flags, fails) for line in block[2].splitlines()][-1]
        shown = self._next_block()
        assert shown[1] == "text"
        if os.environ.get("UPDATE_RUNBOOKS"):
            self._page.write_text(shown.string[: shown.start(2)] + printed + shown.string[shown.end(2) :])
        else:
            assert printed.splitlines()[0] == shown[2].splitlines()[0], printed

    def is_finished(self):
        return self._position == len(self._blocks())

    def _blocks(self):
        return list(BLOCK.finditer(self._page.read_text()))

    def _next_block(self):
        self._position += 1
        return self._blocks()[self._position - 1]

    def _run(self, command, flags, fails):
        is_playbook = command[0] == "ansible-playbook"
        extra = ["-e", f"@{self._sandbox.chart_variables}", *flags] if is_playbook else []
        done = self._sandbox.run(*command, *extra, cwd=self.folder)
        assert done.returncode == (2 if fails else 0), done.stdout + done.stderr
        printed = SUMMARY.findall(done.stdout)[-1] if is_playbook else done.stdout
        return printed.replace(f"{self.folder}/", "")
