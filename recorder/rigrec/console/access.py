"""Who may do what: a token for each role, and the address that the console answers on."""

import ipaddress
import os
import secrets
import socket
import ssl
from dataclasses import dataclass
from pathlib import Path

from rigrec.errors import InputError

OPERATOR, LABELLER, METRICS = ROLES = ("operator", "labeller", "metrics")
_LOCAL_NAMES = ("localhost", "127.0.0.1", "::1")
_MIN_TOKEN_LENGTH = 22


class Tokens:
    """Kept on disk, so that open pages and their waiting labels outlive a restart of the console."""

    def __init__(self, *, renew: bool = False) -> None:
        self.folder = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "rigrec" / "tokens"
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.of = {role: self._token(self.folder / role, renew) for role in ROLES}
        if len(set(self.of.values())) < len(ROLES):
            raise InputError(f"two roles in {self.folder} have the same token. Run `rigrec web --new-tokens`.")

    def role(self, token: str) -> str | None:
        offered = token.encode(errors="replace")
        return next((role for role, own in self.of.items() if secrets.compare_digest(offered, own.encode())), None)

    def _token(self, path: Path, renew: bool) -> str:
        if renew or not path.exists():
            path.touch(mode=0o600)
            path.write_text(secrets.token_hex(16))
        token = path.read_text(errors="replace").strip()
        if len(token) < _MIN_TOKEN_LENGTH or not (token.isascii() and token.isalnum()):
            raise InputError(f"{path} holds no usable token. Run `rigrec web --new-tokens`.")
        return token


@dataclass(frozen=True)
class Site:
    address: str
    name: str
    """What browsers call this machine."""
    tls: ssl.SSLContext | None

    @classmethod
    def checked(cls, address: str, name: str | None, certificate: Path | None, key: Path | None) -> Site:
        try:
            parsed = ipaddress.ip_address("127.0.0.1" if address == "localhost" else address)
        except ValueError:
            raise InputError(f"--listen takes an IP address of this machine, not {address!r}.") from None
        name = (name or (socket.gethostname() if parsed.is_unspecified else str(parsed))).lower()
        if certificate is None and (key or not parsed.is_loopback):
            kind = "IP" if name == str(parsed) else "DNS"
            raise InputError(
                "beyond loopback, tokens and video need TLS. Give --cert and --key, which this makes:\n"
                f"  openssl req -x509 -newkey rsa:2048 -nodes -days 825 -subj /CN={name} "
                f"-addext subjectAltName={kind}:{name} -out console.crt -keyout console.key"
            )
        return cls(str(parsed), name, _tls(certificate, key) if certificate else None)

    @property
    def is_loopback(self) -> bool:
        return ipaddress.ip_address(self.address).is_loopback

    def link(self, port: int, path: str) -> str:
        return f"http{'s' * bool(self.tls)}://{f'[{self.name}]' if ':' in self.name else self.name}:{port}/{path}"

    def answers_to(self, host: str | None, reached_at: str) -> bool:
        """Any other name may be one that a foreign page has pointed at this machine."""
        return host in (self.name, reached_at, *_LOCAL_NAMES)


def _tls(certificate: Path, key: Path | None) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, key)
    except OSError as error:
        raise InputError(
            f"cannot use the certificate {certificate} with the key in {key or certificate}: {error.strerror}. "
            "Both must be PEM files, and belong together."
        ) from None
    return context
