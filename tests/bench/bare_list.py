"""The least that any tool must do: page through the nodes and the operator's pods, and keep nothing."""

import base64
import json
import os
from pathlib import Path

import urllib3

config = json.loads(Path(os.environ["KUBECONFIG"]).read_text())
cluster = config["clusters"][0]["cluster"]
pool = urllib3.PoolManager(
    ca_cert_data=base64.b64decode(cluster["certificate-authority-data"]).decode(),
    headers={"Authorization": f"Bearer {config['users'][0]['user']['token']}", "Accept-Encoding": "gzip"},
)
for path in ("nodes", "namespaces/gpu-operator/pods"):
    token = ""
    while token is not None:
        page = pool.request("GET", f"{cluster['server']}/api/v1/{path}", fields={"limit": 500, "continue": token})
        token = json.loads(page.data)["metadata"].get("continue")
