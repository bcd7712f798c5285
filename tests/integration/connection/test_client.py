"""Paging, retries, watches and leases, against the real API server."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from plugins.module_utils._cluster.snapshot import NVIDIA_DRIVERS
from plugins.module_utils._kube.api import client as client_module
from plugins.module_utils._kube.api import mirror as mirror_module
from plugins.module_utils._kube.api.client import EVERYTHING
from plugins.module_utils._kube.api.errors import ApiError, Unreachable
from plugins.module_utils._kube.api.lease import Lease
from plugins.module_utils._kube.api.mirror import Changes, Mirror
from plugins.module_utils._kube.api.resources import DAEMONSETS, NODES
from plugins.module_utils._kube.api.retry import RetryPolicy
from tests.integration import proxies
from tests.integration.logins import connect
from tests.sandbox.waiting import wait_until


def add_nodes(cluster, *names):
    for name in names:
        cluster.api.create("nodes", {"metadata": {"name": name}})


def names(nodes):
    return sorted(node.name for node in nodes)


def test_a_list_is_read_in_pages(cluster, monkeypatch):
    add_nodes(cluster, *"abcde")
    monkeypatch.setattr(client_module, "PAGE_SIZE", 2)
    audit = cluster.sandbox.audit()
    assert names(connect().list(NODES)) == list("abcde")
    assert [request.verb for request in audit.requests()] == ["list"] * 3


def test_the_next_page_is_asked_for_before_a_page_is_decoded(cluster, monkeypatch):
    add_nodes(cluster, *"abc")
    monkeypatch.setattr(client_module, "PAGE_SIZE", 2)
    client, audit = connect(), cluster.sandbox.audit()
    decode = client._decoded

    def decode_late(answer):
        wait_until(lambda: len(audit.requests()) == 2, "the request for the second page")
        return decode(answer)

    monkeypatch.setattr(client, "_decoded", decode_late)
    assert names(client.list(NODES)) == list("abc")


def test_a_list_of_custom_resources_is_read_in_pages_whatever_its_items_hold(cluster, monkeypatch):
    cluster.install_operator()
    for name in "abc":
        cluster.add_driver_object(name, "580.126.20", {"continue": "no-token"})
    monkeypatch.setattr(client_module, "PAGE_SIZE", 2)
    assert names(connect().list(NVIDIA_DRIVERS)) == list("abc")


def test_a_list_starts_again_when_its_token_expires(cluster, monkeypatch):
    add_nodes(cluster, *"abc")
    monkeypatch.setattr(client_module, "PAGE_SIZE", 2)
    faults = [None, 410, None, None]
    with proxies.unreliable(cluster.sandbox.control_plane, lambda method, path: faults.pop(0)) as proxy:
        assert names(connect(host=proxy).list(NODES)) == list("abc")


def test_a_list_whose_later_page_is_not_found_is_an_error_and_not_an_empty_list(cluster, monkeypatch):
    cluster.add_node("gpu", "L4")
    cluster.install_operator()
    monkeypatch.setattr(client_module, "PAGE_SIZE", 2)
    faults = [None, 404]
    with proxies.unreliable(cluster.sandbox.control_plane, lambda method, path: faults.pop(0)) as proxy:
        client = connect(host=proxy)
        with pytest.raises(ApiError, match="404"):
            client.list(DAEMONSETS)


def test_passing_faults_are_retried_and_lasting_ones_end(cluster):
    add_nodes(cluster, "a")
    faults = [None, 429, 500, 503, "reset", "lost", None]
    with proxies.unreliable(
        cluster.sandbox.control_plane, lambda method, path: faults.pop(0) if faults else 500
    ) as proxy:
        client = connect(host=proxy)
        assert names(client.list(NODES)) == names(client.list(NODES)) == ["a"]
        assert not faults
        with pytest.raises(ApiError, match=r"could not list nodes \(500"):
            connect(RetryPolicy(patience_before_contact=0.2), host=proxy).list(NODES)


def test_an_update_from_a_stale_copy_is_computed_again(cluster):
    add_nodes(cluster, "a")
    client = connect()
    stale = client.get(NODES, "a")
    cluster.api.patch("nodes", "a", {"metadata": {"labels": {"count": "1"}}})
    client.update(NODES, stale, lambda n: {"metadata": {"labels": {"count": str(int(n.labels.get("count", 0)) + 1)}}})
    assert cluster.labels("a") == {"count": "2"}


def test_an_object_that_took_anothers_name_is_neither_updated_nor_deleted(cluster):
    add_nodes(cluster, "a")
    client = connect()
    first = client.get(NODES, "a")
    cluster.api.delete("nodes", "a")
    add_nodes(cluster, "a")
    assert client.update(NODES, first, lambda node: {"metadata": {"labels": {"x": "y"}}}) is None
    client.delete(NODES, first)
    assert cluster.labels("a") == {}


def test_a_mirror_follows_changes_through_ended_watches_without_listing_again(cluster, monkeypatch):
    monkeypatch.setattr(mirror_module, "WATCH_SECONDS", 1)
    add_nodes(cluster, "a")
    audit = cluster.sandbox.audit()
    with closing(Mirror(connect(), NODES, EVERYTHING, Changes())) as mirror:
        wait_until(lambda: sum(request.verb == "watch" for request in audit.requests()) >= 2, "a second watch")
        add_nodes(cluster, "b")
        cluster.api.delete("nodes", "a")
        wait_until(lambda: names(mirror.all()) == ["b"], "the changes")
    assert sum(request.verb == "list" for request in audit.requests()) == 1


def test_a_mirror_recovers_from_an_api_server_restart(cluster):
    add_nodes(cluster, "a")
    plane = cluster.sandbox.control_plane
    down = []
    with (
        proxies.unreliable(plane, lambda method, path: 503 if down else None) as proxy,
        closing(Mirror(connect(host=proxy), NODES, EVERYTHING, Changes())) as mirror,
    ):
        down.append(True)
        plane.restart_api_server()
        cluster.api.delete("nodes", "a")
        add_nodes(cluster, "b")
        plane.restart_api_server()  # which forgets those events, so the mirror's version is too old
        down.clear()
        wait_until(lambda: names(mirror.all()) == ["b"], "the mirror to list again")


def test_a_mirror_that_cannot_follow_says_so(cluster):
    def fault(method, path):
        return 403 if "watch=" in path else None

    with proxies.unreliable(cluster.sandbox.control_plane, fault) as proxy:
        changes = Changes()
        mirror = Mirror(connect(host=proxy), NODES, EVERYTHING, changes)
        wait_until(lambda: changes.count > 1, "the watch to fail")
        with pytest.raises(ApiError, match="Not allowed to watch nodes"):
            mirror.all()


def test_a_quiet_watch_that_is_cut_again_and_again_uses_up_no_patience(cluster, monkeypatch):
    monkeypatch.setattr(mirror_module, "LEAST_LIFE", 0)
    cuts, audit = ["cut"] * 6, cluster.sandbox.audit()

    def fault(method, path):
        return cuts.pop() if cuts and "watch=" in path else None

    with (
        proxies.unreliable(cluster.sandbox.control_plane, fault) as proxy,
        closing(Mirror(connect(RetryPolicy(patience=0), host=proxy), NODES, EVERYTHING, Changes())) as mirror,
    ):
        wait_until(lambda: mirror.all() == [] and not cuts, "the cuts")
        add_nodes(cluster, "a")
        wait_until(lambda: names(mirror.all()) == ["a"], "the change")
    assert sum(request.verb == "list" for request in audit.requests()) == 1


@pytest.mark.parametrize(("trouble", "least_life"), [("cut", 3600), ("reset", 0)])
def test_a_watch_that_is_cut_at_once_or_never_accepted_ends_the_mirror(cluster, monkeypatch, trouble, least_life):
    monkeypatch.setattr(mirror_module, "LEAST_LIFE", least_life)
    with proxies.unreliable(
        cluster.sandbox.control_plane, lambda _, path: trouble if "watch=" in path else None
    ) as proxy:
        changes = Changes()
        mirror = Mirror(connect(RetryPolicy(patience=0.2), host=proxy), NODES, EVERYTHING, changes)
        wait_until(lambda: changes.count > 1, "the watch to fail")
        with pytest.raises(Unreachable, match="could not be reached"):
            mirror.all()


def test_a_lease_admits_one_holder_at_a_time(cluster):
    add_nodes(cluster, "a")

    def count_once(holder):
        with Lease(connect(), "default", "turn", holder).held():
            count = int(cluster.labels("a").get("count", 0))
            cluster.api.patch("nodes", "a", {"metadata": {"labels": {"count": str(count + 1)}}})

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(count_once, "abcdefgh"))
    assert cluster.labels("a") == {"count": "8"}
    assert cluster.api.list("leases", "default") == []


def test_a_held_lease_is_renewed(cluster, monkeypatch):
    monkeypatch.setattr("plugins.module_utils._kube.api.lease.DURATION", 1)

    def renewed():
        return cluster.api.get("leases", "turn", "default")["spec"]["renewTime"]

    with Lease(connect(), "default", "turn", "a").held():
        first = renewed()
        assert wait_until(lambda: renewed() > first, "a renewal")
