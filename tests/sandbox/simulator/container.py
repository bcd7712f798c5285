"""One container: runs its program, restarts it when it fails, and words its status as a kubelet does."""

import time

from .world import timestamp

OOM_KILLED = "OOMKilled"  # a program returns this instead of an exit code


class Container:
    def __init__(self, host, pod, spec, program, is_init, pullable, pod_files):
        self.host, self.pod, self.spec = host, pod, spec
        self.pod_files = pod_files  # what the containers of one pod share
        self.machine, self.delays = host.machine, host.world.delays
        self.env = {entry["name"]: entry.get("value", "") for entry in spec.get("env", [])}
        self.probe_passes = False
        self.completed, self.exit_code = False, None  # of a container that is not restarted
        self.lines, self.previous_lines = None, None
        self._program, self._is_init, self._pullable = program, is_init, pullable
        self._process = None
        self._state, self._last_state = {"waiting": {"reason": "PodInitializing"}}, {}
        self._restart_at = 0
        self._restarts = 0

    @property
    def running(self):
        return self._process is not None

    def log(self, line):
        self.lines.append((timestamp(), line))

    def mounted(self, volume):
        """A ConfigMap volume's files. Edits arrive late, as with a real kubelet, or when the pod is annotated."""
        world, meta = self.host.world, self.pod["metadata"]
        annotations = (world.pods.get(meta["name"], meta["namespace"]) or self.pod)["metadata"].get("annotations")
        files, since, seen = self.pod_files.get(("volume", volume), ({}, -float("inf"), None))
        if time.monotonic() - since > self.delays.volume_refresh or annotations != seen:
            source = next(entry for entry in self.pod["spec"]["volumes"] if entry["name"] == volume)
            files = (world.api.get("configmaps", source["configMap"]["name"], meta["namespace"]) or {}).get("data", {})
            self.pod_files["volume", volume] = (files, time.monotonic(), annotations)
        return files

    def step(self):
        if not self._pullable:
            message = f'Back-off pulling image "{self.spec["image"]}": ErrImagePull: {self.spec["image"]}: not found'
            self._state = {"waiting": {"reason": "ImagePullBackOff", "message": message}}
            return
        if not self.running and not self.completed and time.monotonic() >= self._restart_at:
            self._start()
        if self.running:
            try:
                next(self._process)
            except StopIteration as end:
                self._exited(end.value or 0)

    def kill(self):
        if self.running:
            self._process.close()
            self._process = None

    def start_over(self):
        """Run its program from the top, which the kubelet does not count as a restart."""
        if self.running:
            self._process.close()
            self._process = self._program(self)

    def stopped(self):
        """Note that the deletion of its pod has ended it."""
        if "running" in self._state:
            self._exited(143)

    def killed_by_probe(self, lifetime):
        """Return the exit code. Only an Event names the cause."""
        self._state = {"running": {"startedAt": timestamp(ago=lifetime)}}
        self.event("Normal", "Killing", f"Container {self.spec['name']} failed startup probe, will be restarted")
        return 137

    def event(self, kind, reason, message):
        meta = self.pod["metadata"]
        about = {"kind": "Pod", **{field: meta[field] for field in ("name", "namespace", "uid")}}
        body = {
            "involvedObject": about,
            "type": kind,
            "reason": reason,
            "message": message,
            "lastTimestamp": timestamp(),
        }
        self.host.world.api.create(
            "events", {"metadata": {"generateName": "kubelet."}, **body}, meta["namespace"], ignore=[403, 404]
        )

    def status(self):
        started = self.running and (self.probe_passes or "startupProbe" not in self.spec)
        return {
            "name": self.spec["name"],
            "image": self.spec["image"],
            "imageID": "",
            "started": started,
            "ready": self.completed if self._is_init else started,
            "restartCount": self._restarts,
            "state": self._state,
            "lastState": self._last_state,
        }

    def _start(self):
        self._restarts += self.lines is not None
        self.lines, self.probe_passes = [], False
        self._state = {"running": {"startedAt": timestamp()}}
        self._process = self._program(self)

    def _exited(self, result):
        self._process = None
        ended = {
            "exitCode": 137 if result == OOM_KILLED else result,
            "reason": {0: "Completed", OOM_KILLED: OOM_KILLED}.get(result, "Error"),
            "startedAt": self._state["running"]["startedAt"],
            "finishedAt": timestamp(),
        }
        is_final = result == 0 if self._is_init else self.pod["spec"].get("restartPolicy") == "Never"
        if is_final:
            self.completed, self.exit_code, self._state = True, ended["exitCode"], {"terminated": ended}
            return
        self.previous_lines = self.lines
        self._last_state = {"terminated": ended}
        self._state = {"waiting": {"reason": "CrashLoopBackOff", "message": "back-off restarting failed container"}}
        self._restart_at = time.monotonic() + self.delays.crash_backoff
