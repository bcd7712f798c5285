"""A container whose command mentions `reboot`. Its script really runs, in a shell that finds nothing but stubs.

No script may reach the machine that runs the tests. A shell can do harm without PATH, by a program's path, a builtin or
a redirection, so a script runs only if each of its words is known here.
"""

import hashlib
import re
import shlex
import subprocess
import tempfile
from pathlib import Path

from ..hardware import Fault
from .world import forever

SHELL = "/bin/sh"
BOOT_ID_FILE = "/proc/sys/kernel/random/boot_id"
UUID = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
PATH_ARGUMENTS = re.compile(rf"\b(cat) +{BOOT_ID_FILE}\b|\b(chroot) +/\w+(?= )")
WORD = re.compile(r"""[^\s;|&()"']+""")
KNOWN_WORD = re.compile(
    r"if|then|else|fi|test|exit|exec|echo|true|false|cat|chroot|reboot|systemctl|sleep|sync"
    rf"|\[|\]|!|!?=|-[nz]|\d+|\$|\$BOOT_ID|\$\{{BOOT_ID\}}|{UUID}"
)
# They use only builtins, and note a reboot in a file.
STUBS = {
    "cat": 'echo "$HOST_BOOT_ID"',
    "chroot": """
        fail() { echo "chroot: $2" >&2; exit "$1"; }
        [ "$1" = "$HOST_MOUNT" ] || fail 1 "can't change root directory to '$1': No such file or directory"
        [ "$PRIVILEGED" ] || fail 1 "can't change root directory to '$1': Operation not permitted"
        [ "$HOST_CAN_REBOOT" ] || fail 127 "can't execute '$2': No such file or directory"
        case "$2 $3" in "reboot "* | "systemctl reboot") : > rebooted ;; esac
    """,
    "reboot": 'echo "reboot: Operation not permitted" >&2; exit 1',
    "sleep": ":",
    "sync": ":",
}


def program_for(spec):
    return run if re.search(r"\breboot\b", _script(spec)) else None


def unknown_words(script):
    words = WORD.findall(PATH_ARGUMENTS.sub(lambda found: found[1] or found[2], script))
    return [word for word in words if not KNOWN_WORD.fullmatch(word)]


def run(container):
    """The node goes down before the kubelet notes the pod's end, so the pod runs once more after the boot."""
    machine, script = container.machine, _script(container.spec)
    yield
    if unknown := unknown_words(script):
        container.log(f"The sandbox refuses to run a script with these words: {' '.join(unknown)}")
        return 126
    code, output, reboots = _run_among_stubs(script, _environment(container))
    for line in output.splitlines():
        container.log(line)
    if reboots:
        machine.reboot()
        if (uid := container.pod["metadata"]["uid"]) not in machine.rebooted_by:
            machine.rebooted_by.add(uid)
            yield from forever()
    return code


def _script(spec):
    match words := [*spec.get("command", []), *spec.get("args", [])]:
        case ["sh" | "/bin/sh", "-c", script]:
            return script
    return shlex.join(words)


def _environment(container):
    spec, host = container.spec, container.host
    roots = [v["name"] for v in container.pod["spec"].get("volumes", []) if v.get("hostPath", {}).get("path") == "/"]
    given = container.env.get("BOOT_ID", "")
    if given and not re.fullmatch(UUID, given):  # it could name a program
        given = hashlib.sha256(given.encode()).hexdigest()
    can_reboot = host.machine.os[0] != "talos" and not host.has(Fault.NO_REBOOT_PROGRAM)
    return {
        "BOOT_ID": given,
        "HOST_BOOT_ID": host.machine.boot_id,
        "HOST_MOUNT": next((m["mountPath"] for m in spec.get("volumeMounts", []) if m["name"] in roots), "none"),
        "HOST_CAN_REBOOT": "yes" if can_reboot else "",
        "PRIVILEGED": "yes" if spec.get("securityContext", {}).get("privileged") else "",
    }


def _run_among_stubs(script, environment):
    """Return its exit code, its output, and whether it asked the host to reboot."""
    with tempfile.TemporaryDirectory(prefix="gpuops-stubs-") as folder:
        for name, body in STUBS.items():
            Path(folder, name).write_text(f"#!{SHELL}\n{body}\n")
            Path(folder, name).chmod(0o700)
        done = subprocess.run(
            [SHELL, "-c", script],
            env=environment | {"PATH": folder},
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=60,
        )
        return done.returncode, done.stdout, Path(folder, "rebooted").exists()
