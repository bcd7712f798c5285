"""Which proxy is chosen, for addresses that no test may connect to."""

import pytest

from plugins.module_utils._common.errors import InputError
from plugins.module_utils._kube.auth.connection import Connection
from plugins.module_utils._kube.auth.proxy import choose

NAMED, NUMBERED = {"server": "https://api.prod.example:6443"}, {"server": "https://192.0.2.7"}
WITH_URL = {**NAMED, "proxy-url": "socks5://file"}
VARIABLE = {"HTTPS_PROXY": "variable:3128"}


@pytest.mark.parametrize(
    ("options", "cluster", "environ", "expected"),
    [
        ({}, NAMED, VARIABLE, "http://variable:3128"),
        ({}, NAMED, {"https_proxy": "lower", **VARIABLE}, "http://variable:3128"),
        ({}, NAMED, {"https_proxy": "https://[2001:db8::1]"}, "https://[2001:db8::1]:443"),
        ({}, NAMED, {"HTTP_PROXY": "plain", "ALL_PROXY": "all"}, None),
        ({}, NAMED, {**VARIABLE, "NO_PROXY": "other, .prod.example"}, None),
        ({}, NAMED, {**VARIABLE, "no_proxy": "*"}, None),
        ({}, NAMED, {**VARIABLE, "NO_PROXY": "staging.example"}, "http://variable:3128"),
        ({}, NUMBERED, {**VARIABLE, "NO_PROXY": "192.0.2.0/24"}, None),
        ({}, NUMBERED, {**VARIABLE, "NO_PROXY": "*"}, None),
        ({}, {"server": "https://localhost"}, VARIABLE, None),
        ({}, WITH_URL, {**VARIABLE, "NO_PROXY": "*"}, "socks5://file:1080"),
        ({"no_proxy": "prod.example"}, WITH_URL, {}, None),
        ({"proxy": "http://option"}, WITH_URL, VARIABLE, "http://option:80"),
        ({"proxy": "http://option"}, NAMED, {"NO_PROXY": "*"}, None),
        (
            {"proxy": "a:b@option", "proxy_headers": {"proxy_basic_auth": "c:@/"}},
            NAMED,
            {},
            "http://c:%40%2F@option:80",
        ),
    ],
)
def test_the_choice(options, cluster, environ, expected):
    proxy = choose(Connection(**options), cluster, environ)
    assert (proxy and proxy.url) == expected


@pytest.mark.parametrize("url", ["socks4://me:hunter2@host:1", "http://me:hunter2@host:port", "http://", "http://["])
def test_an_unusable_url_is_refused_by_its_source_and_not_shown(url):
    with pytest.raises(InputError, match=r"^HTTPS_PROXY is no proxy URL") as refusal:
        choose(Connection(), NAMED, {"HTTPS_PROXY": url})
    assert "hunter2" not in str(refusal.value)
