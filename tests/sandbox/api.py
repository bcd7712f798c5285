"""The sandbox's own API client, so that tests do not judge the collection by its own code."""

import json
import threading
import time
from urllib.parse import urlencode

import urllib3

GROUPS = {
    "admissionregistration.k8s.io/v1beta1": ["mutatingadmissionpolicies", "mutatingadmissionpolicybindings"],
    "apps/v1": ["controllerrevisions", "daemonsets", "deployments", "replicasets"],
    "apiextensions.k8s.io/v1": ["customresourcedefinitions"],
    "batch/v1": ["jobs"],
    "authentication.k8s.io/v1": ["selfsubjectreviews"],
    "authorization.k8s.io/v1": ["subjectaccessreviews"],
    "coordination.k8s.io/v1": ["leases"],
    "helm.cattle.io/v1": ["helmcharts"],
    "node.k8s.io/v1": ["runtimeclasses"],
    "nvidia.com/v1": ["clusterpolicies"],
    "nvidia.com/v1alpha1": ["gpuclusters", "nvidiadrivers"],
    "policy/v1": ["poddisruptionbudgets"],
    "rbac.authorization.k8s.io/v1": ["clusterroles", "clusterrolebindings", "roles", "rolebindings"],
    "resource.k8s.io/v1": ["deviceclasses", "resourceclaims", "resourceclaimtemplates", "resourceslices"],
    "resource.k8s.io/v1alpha3": ["devicetaintrules"],
}
PREFIXES = {resource: f"/apis/{group}" for group, resources in GROUPS.items() for resource in resources}


class ApiError(Exception):
    def __init__(self, status, body):
        super().__init__(f"{status}: {body}")
        self.status = status


def path_of(resource, name=None, namespace=None):
    scope = f"/namespaces/{namespace}" if namespace else ""
    return f"{PREFIXES.get(resource, '/api/v1')}{scope}/{resource}" + (f"/{name}" if name else "")


class Api:
    def __init__(self, url, ca_file, token):
        self._url = url
        self._headers = {"Authorization": f"Bearer {token}"}
        self._pool = urllib3.PoolManager(ca_certs=str(ca_file), maxsize=16, retries=False, timeout=120)

    def open(self, method, path, body=None, content_type="application/json", **query):
        return self._pool.urlopen(
            method,
            f"{self._url}{path}?{urlencode(query)}",
            body=None if body is None else json.dumps(body),
            headers={**self._headers, "Content-Type": content_type},
            preload_content=False,
        )

    def request(self, method, path, body=None, ignore=(), **options):
        response = self.open(method, path, body, **options)
        data = response.data
        if response.status in ignore:
            return None
        if response.status >= 400:
            raise ApiError(response.status, data.decode())
        return json.loads(data)

    def get(self, resource, name, namespace=None):
        return self.request("GET", path_of(resource, name, namespace), ignore=[404])

    def list(self, resource, namespace=None, **query):
        found = self.request("GET", path_of(resource, None, namespace), ignore=[404], **query)
        return found["items"] if found else []

    def create(self, resource, body, namespace=None, ignore=()):
        return self.request("POST", path_of(resource, None, namespace), body, ignore)

    def patch(self, resource, name, body, namespace=None, kind="merge", ignore=()):
        content_type = f"application/{kind}-patch+json"
        return self.request("PATCH", path_of(resource, name, namespace), body, ignore, content_type=content_type)

    def delete(self, resource, name=None, namespace=None, **options):
        return self.request("DELETE", path_of(resource, name, namespace), options, ignore=[404, 409])

    def evict(self, pod):
        name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        self.request("POST", path_of("pods", f"{name}/eviction", namespace), eviction, ignore=[404, 429])


class Cache:
    """All objects of one resource, kept current by a watch. `on_change` sees every version that arrives."""

    def __init__(self, api, resource, on_change=lambda: None, **selectors):
        self._api, self._path, self._on_change = api, path_of(resource), on_change
        self._selectors = selectors
        self._objects = {}
        self.version = 0  # of the last change, in an order that all resources share
        self._lock = threading.Lock()
        self._closed = False
        self.synced = threading.Event()
        threading.Thread(target=self._follow, daemon=True).start()

    def all(self):
        with self._lock:
            return list(self._objects.values())

    def get(self, name, namespace=None):
        return self._objects.get((namespace, name))

    def refresh(self, written):
        """Take the reply to a write, so that the writer need not wait for the watch."""
        with self._lock:
            if written and self._key(written) in self._objects:
                self._keep_newer(written)

    def close(self):
        self._closed = True

    @staticmethod
    def _key(item):
        return item["metadata"].get("namespace"), item["metadata"]["name"]

    def _keep_newer(self, item):
        known = self._objects.get(self._key(item))
        if not known or int(known["metadata"]["resourceVersion"]) < int(item["metadata"]["resourceVersion"]):
            self._objects[self._key(item)] = item

    def _follow(self):
        while not self._closed:
            try:
                self._list_and_watch()
            except (ApiError, urllib3.exceptions.HTTPError):
                time.sleep(0.2)  # the API server is restarting, or the CRD is not installed yet

    def _list_and_watch(self):
        listed = self._api.request("GET", self._path, **self._selectors)
        with self._lock:
            self._objects = {self._key(item): item for item in listed["items"]}
        self.version = int(listed["metadata"]["resourceVersion"])
        self.synced.set()
        self._on_change()
        query = {"watch": 1, "resourceVersion": self.version, "timeoutSeconds": 100, **self._selectors}
        for line in self._api.open("GET", self._path, **query):
            event = json.loads(line)
            if self._closed or event.get("type") not in ("ADDED", "MODIFIED", "DELETED"):
                return
            with self._lock:
                if event["type"] == "DELETED":
                    self._objects.pop(self._key(event["object"]), None)
                else:
                    self._keep_newer(event["object"])
            self.version = int(event["object"]["metadata"]["resourceVersion"])
            self._on_change()
