"""etcd, behind the API server's back: for states that would otherwise take hours to reach, and for cleaning up."""

import base64
from itertools import batched

import urllib3

WRITES_PER_TRANSACTION = 50


def _encoded(content):
    return base64.b64encode(content.encode() if isinstance(content, str) else content).decode()


class Store:
    def __init__(self, url):
        self._url = url

    def read(self, key):
        return base64.b64decode(self._ask("range", {"key": _encoded(key)})["kvs"][0]["value"])

    def write(self, values):
        """Return the version that the last of them got."""
        for batch in batched(values.items(), WRITES_PER_TRANSACTION, strict=False):
            puts = [{"requestPut": {"key": _encoded(key), "value": _encoded(value)}} for key, value in batch]
            answer = self._ask("txn", {"success": puts})
        return int(answer["header"]["revision"])

    def keys(self, prefix):
        after = prefix[:-1] + chr(ord(prefix[-1]) + 1)
        found = self._ask("range", {"key": _encoded(prefix), "range_end": _encoded(after), "keys_only": True})
        return [base64.b64decode(entry["key"]).decode() for entry in found.get("kvs", [])]

    def delete(self, keys):
        for batch in batched(keys, WRITES_PER_TRANSACTION, strict=False):
            self._ask("txn", {"success": [{"requestDeleteRange": {"key": _encoded(key)}} for key in batch]})

    def _ask(self, verb, body):
        response = urllib3.request("POST", f"{self._url}/v3/kv/{verb}", json=body, timeout=120)
        if response.status != 200:
            raise RuntimeError(f"etcd refused: {response.data!r}")
        return response.json()
