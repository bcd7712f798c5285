"""Keeps the bytecode of what Python imports from a zip file, in the folder that SANDBOX_CACHE names.

Ansible sends a module as a zip of sources, so every task would compile the whole collection again. An entry is found by
its source text, so it cannot be stale.
"""

import _imp
import gc
import marshal
import os
import sys
import zipimport


def compile_once(source, filename, mode, **options):
    from hashlib import sha256

    digest = sha256(source.encode() if isinstance(source, str) else source).hexdigest()
    entry = os.path.join(os.environ["SANDBOX_CACHE"], f"{digest}.{sys.implementation.cache_tag}")
    try:
        with open(entry, "rb") as file:
            code = marshal.loads(file.read())
    except FileNotFoundError:
        code = compile(source, filename, mode, **options)
        with open(draft := f"{entry}.{os.urandom(8).hex()}", "wb") as file:
            marshal.dump(code, file)
        os.replace(draft, entry)
    _imp._fix_co_filename(code, filename)
    return code


zipimport.compile = compile_once
gc.set_threshold(100_000)  # these programs spend their short lives importing, which leaves no garbage
