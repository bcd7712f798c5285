"""Packs files into a gzipped tar archive of a bounded size, whose README says what is missing."""

from __future__ import annotations

import io
import re
import tarfile
from collections.abc import Sequence

from ..._common.text import counted, printable, shortened

FOLDER = "gpu-support-bundle"
README_SHARE = 8  # an eighth of the size is kept for the README, up to its own limit
LONGEST_README = 256 * 1024
FILE_SHARE = 8  # no file takes more than an eighth, so that it cannot crowd out the others
OVERHEAD = tarfile.RECORDSIZE + 4 * tarfile.BLOCKSIZE  # the end of the archive, and the README's header
NO_ROOM = "left out, for lack of room; raise gpu_fleet_support_bundle_size or choose fewer nodes"


def member_name(*parts: str) -> str:
    """Return a relative path that stays inside its folder on any system, whatever the parts hold."""
    return "/".join(re.sub(r"[^A-Za-z0-9_.-]|^[.-]|\.$", "_", part)[-200:] or "_" for part in parts)


class Archive:
    """Takes files until the uncompressed archive has `size` bytes, so add the most useful files first."""

    def __init__(self, size: int, now: float) -> None:
        self._now, self._longest = int(now), size // FILE_SHARE
        self._readme_room = min(size // README_SHARE, LONGEST_README)
        self._room = size - self._readme_room - OVERHEAD
        self._packed = io.BytesIO()
        self._tar = tarfile.open(fileobj=self._packed, mode="w:gz", compresslevel=6)  # noqa: SIM115
        self.gaps: dict[str, list[str]] = {}  # the files that are incomplete or missing, by the reason

    @property
    def is_full(self) -> bool:
        return self._room < 4 * tarfile.BLOCKSIZE

    def note(self, name: str, reason: str) -> None:
        self.gaps.setdefault(shortened(printable(reason)), []).append(name)

    def add(self, name: str, text: str) -> None:
        """Add as much of a file as fits: the end of a log, or the start of anything else."""
        content, header = text.encode(errors="replace"), len(self._info(name, 0).tobuf())
        room = min(self._longest, (self._room - header) // tarfile.BLOCKSIZE * tarfile.BLOCKSIZE)
        if room <= 0:
            self.note(name, NO_ROOM)
            return
        if len(content) > room:
            is_log = name.endswith(".log")
            content = content[-room:] if is_log else content[:room]
            self.note(name, f"cut to its {'end' if is_log else 'start'}, for lack of room")
        self._room -= header + len(content) + -len(content) % tarfile.BLOCKSIZE
        self._tar.addfile(self._info(name, len(content)), io.BytesIO(content))

    def finish(self, introduction: Sequence[str]) -> bytes:
        """Add the README, and return the compressed archive."""
        lines = [*introduction, "", "Incomplete or missing:" if self.gaps else "Nothing else was cut or unreadable."]
        for most in (1000, 30, 3, 0):
            readme = "\n".join([*lines, *self._gap_lines(most), ""]).encode(errors="replace")
            if len(readme) <= self._readme_room:
                break
        readme = readme[: self._readme_room]
        self._tar.addfile(self._info("README.txt", len(readme)), io.BytesIO(readme))
        self._tar.close()
        return self._packed.getvalue()

    def _gap_lines(self, most: int) -> list[str]:
        lines = []
        for reason, names in self.gaps.items():
            lines += [f"- {counted(len(names), 'file')}: {reason}", *(f"    {name}" for name in names[:most])]
            if len(names) > most > 0:
                lines.append(f"    and {len(names) - most} more")
        return lines

    def _info(self, name: str, size: int) -> tarfile.TarInfo:
        info = tarfile.TarInfo(f"{FOLDER}/{name}")
        info.size, info.mtime, info.mode = size, self._now, 0o600
        return info
