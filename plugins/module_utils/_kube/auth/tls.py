"""Builds TLS contexts in memory. The `kubernetes` library keeps keys in temporary files, which outlive a killed run."""

from __future__ import annotations

import ssl
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from ..._common.errors import InputError

# ssl.VERIFY_X509_PARTIAL_CHAIN, which exists from Python 3.10 on. As with kubectl, the CA need not be a root CA.
PARTIAL_CHAIN = 0x80000


def context(verify: bool, authority: bytes | None, certificate: bytes | None, key: bytes | None) -> ssl.SSLContext:
    settings = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if verify:
        _load_ca(settings, authority)
    else:
        settings.check_hostname, settings.verify_mode = False, ssl.CERT_NONE
    if certificate and key:
        _load_client_certificate(settings, certificate, key)
    return settings


def _load_ca(settings: ssl.SSLContext, authority: bytes | None) -> None:
    settings.verify_flags |= PARTIAL_CHAIN
    if authority is None:
        import certifi

        system = ssl.get_default_verify_paths()  # some builds of Python have no default CA paths
        settings.load_verify_locations(system.cafile or (None if system.capath else certifi.where()), system.capath)
        return
    try:
        settings.load_verify_locations(cadata=authority.decode("ascii", errors="ignore"))
    except (ssl.SSLError, ValueError):
        raise InputError(
            "The cluster's CA is not a PEM certificate; check ca_cert, or the kubeconfig's certificate-authority."
        ) from None


def _load_client_certificate(settings: ssl.SSLContext, certificate: bytes, key: bytes) -> None:
    with _unnamed_file(certificate) as certificate_path, _unnamed_file(key) as key_path:
        try:
            settings.load_cert_chain(certificate_path, key_path, password="")  # else OpenSSL would prompt for one
        except ssl.SSLError as error:
            raise InputError(
                f"The client certificate and its key cannot be used ({error.reason or 'not PEM'}); "
                "give a pair that matches, in PEM format and without a passphrase."
            ) from None


@contextmanager
def _unnamed_file(content: bytes) -> Iterator[str]:
    """Yield a path to the content, in a file that is in no folder and so disappears with the process.

    A file is needed because Python loads a private key only from a path.
    """
    with tempfile.TemporaryFile() as file:
        file.write(content)
        file.seek(0)
        yield f"/dev/fd/{file.fileno()}"
