"""The certificates and the key of an OPC UA client."""

from pathlib import Path

from asyncua import Client, ua
from asyncua.crypto import security_policies
from asyncua.crypto.uacrypto import CertProperties
from cryptography import x509
from cryptography.hazmat.primitives import serialization

from iac_control.errors import InputError
from iac_control.runtime.io.protocols import OpcUa
from iac_control.runtime.io.secrets import content, reveal


class ClientIdentity:
    """The certificates and the key, read once so that a fault in them stops the start."""

    def __init__(self, settings: OpcUa, directory: Path) -> None:
        self._policy = getattr(security_policies, f"SecurityPolicy{settings.policy}")
        self._own = _load_certificate(directory, settings.certificate, "opcua.certificate")
        self._server = _load_certificate(
            directory, settings.server_certificate, "opcua.server_certificate"
        )
        key = content(directory, settings.private_key or "", "opcua.private_key")
        password = reveal(settings.key_password, directory, "opcua.key_password")
        load = (
            serialization.load_pem_private_key
            if b"-----BEGIN" in key
            else serialization.load_der_private_key
        )
        try:
            self._key = load(key, password.encode() if password else None)
        except ValueError, TypeError:
            raise InputError(
                "opcua.private_key: it is not a PEM or DER key that `key_password` opens. "
                "Check both."
            ) from None
        try:
            names = self._own.extensions.get_extension_for_class(x509.SubjectAlternativeName)
            self._uri = names.value.get_values_for_type(x509.UniformResourceIdentifier)[0]
        except x509.ExtensionNotFound, IndexError:
            raise InputError(
                "opcua.certificate: it names no application. Make one with a URI as its "
                "subject alternative name."
            ) from None

    async def configure_security(self, client: Client) -> None:
        der, plain = serialization.Encoding.DER, serialization.NoEncryption()
        key = self._key.private_bytes(der, serialization.PrivateFormat.PKCS8, plain)
        client.application_uri = self._uri
        await client.set_security(
            self._policy,
            CertProperties(self._own.public_bytes(der), "der"),
            CertProperties(key, "der"),
            server_certificate=CertProperties(self._server.public_bytes(der), "der"),
            mode=ua.MessageSecurityMode.SignAndEncrypt,
        )


def _load_certificate(directory: Path, name: str | None, key: str) -> x509.Certificate:
    data = content(directory, name or "", key)
    pem = b"-----BEGIN" in data
    try:
        return (x509.load_pem_x509_certificate if pem else x509.load_der_x509_certificate)(data)
    except ValueError:
        raise InputError(
            f"{key}: {name} is not a PEM or DER certificate. Check the path."
        ) from None
