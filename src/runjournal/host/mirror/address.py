"""Parts a mirror's URL into what may be stored and what may not, and names each run's stream."""

import os
import re
from base64 import b64encode, urlsafe_b64encode
from importlib.util import find_spec
from urllib.parse import quote, unquote_to_bytes, urlsplit

from runjournal.errors import InvalidSetting

_DEFAULT_PORTS = {"http": 80, "https": 443}
_HOST = r"(?:[\w-]{1,63}\.)*[\w-]{1,63}\.?|[0-9a-f.]*:[0-9a-f:.]+"
# An "@" in the path is the end of a password that holds a "/".
_PATH = r"[\w.~%!$&'()*+,;=:/-]*"


class Address:
    """`url` holds no credential, and is the same however the server's name was spelt."""

    def __init__(self, url: str) -> None:
        try:
            self.url, userinfo = _split(url.strip())
        except (ValueError, AttributeError, TypeError):
            # Neither the URL nor the parser's words are shown, since they may hold a password.
            raise InvalidSetting(
                "a mirror is a URL such as https://[USER:PASSWORD@]HOST[:PORT][/PATH], with no query,"
                " and with special characters percent-encoded"
            ) from None
        self.headers = _authorization(userinfo)
        if not find_spec("httpx"):
            raise InvalidSetting("a mirror needs runjournal's extra `mirror`, which installs httpx")

    def stream_url(self, owner: str, run_id: str) -> str:
        """Where TanStack AI's `durableStream` looks, with the prefix `runs` or `owners/OWNER/runs`."""
        name = f"{f'owners/{_part(owner)}/' if owner else ''}runs/{_part(run_id)}"
        # These are the marks that JavaScript's encodeURIComponent leaves.
        return f"{self.url}/streams/" + quote(name, safe="!*'()")


def _split(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    host, port = parts.hostname or "", parts.port
    if not (
        re.fullmatch(r"[!-~]+", url)
        and not re.search("[?#]", url)
        and parts.scheme in _DEFAULT_PORTS
        and re.fullmatch(_HOST, host)
        and port != 0
        and re.fullmatch(_PATH, parts.path)
    ):
        raise ValueError
    host = f"[{host}]" if ":" in host else host
    host += "" if port in (None, _DEFAULT_PORTS[parts.scheme]) else f":{port}"
    return f"{parts.scheme}://{host}{parts.path.rstrip('/')}", parts.netloc.rpartition("@")[0]


def _authorization(userinfo: str) -> dict[str, str]:
    if userinfo:
        pair = unquote_to_bytes(userinfo if ":" in userinfo else f"{userinfo}:")
        return {"authorization": f"Basic {b64encode(pair).decode()}"}
    token = os.environ.get("RUNJOURNAL_MIRROR_TOKEN", "").strip()
    if not re.fullmatch(r"[!-~]*", token):
        raise InvalidSetting("$RUNJOURNAL_MIRROR_TOKEN must be printable ASCII with no space")
    return {"authorization": f"Bearer {token}"} if token else {}


def _part(text: str) -> str:
    """A proxy may decode a path and resolve its dots, and an id must not then lead to another owner's."""
    if re.search(r"[/\\%]|^~|^\.\.?$", text):
        return "~" + urlsafe_b64encode(text.encode()).decode().rstrip("=")
    return text
