"""PostgreSQL connection strings, and the form of them that is safe to store.

libpq's own parser decides which part of a string is a secret, so what is hidden is exactly what the client would use.
"""

import os
import re
from urllib.parse import quote, urlencode

from graphops.errors import InputError
from graphops.io.location import is_uri

_POSTGRES_SCHEME = re.compile(r"\s*(jdbc:)?postgres(ql)?(\+\w+)?://", re.IGNORECASE)  # SQLAlchemy adds "+driver"
_FIRST_KEYWORD = re.compile(r"\s*(\w+)\s*=")
# The forms of JDBC, ODBC and .NET are recognised only so that they are refused without being quoted.
_OTHER_CLIENTS = re.compile(r"^jdbc:|(password|pwd)\s*=", re.IGNORECASE)
_EXAMPLES = "postgresql://user@host:5432/database or 'host=HOST dbname=DATABASE user=USER'"
_ESCAPING = "Percent-encode any @, /, ?, & or % in a URL's password, or put the password in PGPASSWORD"


def is_connection_string(source: str) -> bool:
    """Return whether `source` names a database server. An existing folder such as `user=3` does not."""
    if _POSTGRES_SCHEME.match(source):
        return True
    if is_uri(source) or os.path.exists(source):
        return False
    keyword = _FIRST_KEYWORD.match(source)
    return bool(_OTHER_CLIENTS.search(source) or (keyword and keyword[1].lower() in _keywords()))


def parse(source: str) -> dict[str, str]:
    """Return libpq's parameters. No error quotes a string that may hold a password."""
    from psycopg import ProgrammingError
    from psycopg.conninfo import conninfo_to_dict

    scheme = _POSTGRES_SCHEME.match(source)
    text = _as_libpq_url(source[scheme.end() :].strip()) if scheme else source
    try:
        parameters = {key: str(value) for key, value in conninfo_to_dict(text).items()}
    except (ProgrammingError, UnicodeError) as error:
        may_hold_secret = re.search("@|pass|pwd|secret|_key", source, re.IGNORECASE)
        cause = "" if may_hold_secret else f" ({str(error).strip()})"
        raise InputError(
            f"the connection string is not one that PostgreSQL accepts{cause}. Give {_EXAMPLES}. {_ESCAPING}"
        ) from None
    # libpq takes the rest of a password with an unescaped / or @ for the host, the port or the database.
    has_bad_port = not re.fullmatch(r"[\d,]*", parameters.get("port", ""))
    has_stray_at = scheme and ("@" in parameters.get("host", "")[1:] or re.match(r"[^/]*//[^/]*/[^?]*@", text))
    if has_bad_port or has_stray_at:
        raise InputError(f"the connection string's host, port or database name is not valid. {_ESCAPING}")
    return parameters


def without_secrets(source: str) -> str:
    """Return a URL for the same server, database and user that holds no secret. A path is returned as it is."""
    if not is_connection_string(source):
        return source
    is_secret = _keywords()
    rest = {key: value for key, value in parse(source).items() if not is_secret[key]}
    user = f"{quote(rest.pop('user'), safe='')}@" if rest.get("user") else ""
    address = ""
    if re.fullmatch(r"[\w.-]+", rest.get("host", "")):  # sockets, IPv6 and lists of hosts go in the query
        address = rest.pop("host") + (f":{rest.pop('port')}" if rest.get("port") else "")
    database = quote(rest.pop("dbname", ""), safe="")
    query = urlencode(rest, quote_via=quote, safe="/,:")
    return f"postgresql://{user}{address}/{database}?{query}".removesuffix("?")


def _keywords() -> dict[str, bool]:
    """Return libpq's keywords, and for each whether its value is a secret."""
    from psycopg import pq

    # libpq marks passwords with "*". Its SCRAM keys stand in for a password, but have no such mark.
    return {
        option.keyword.decode(): option.dispchar == b"*" or option.keyword.startswith(b"scram_")
        for option in pq.Conninfo.parse(b"")
    }


def _as_libpq_url(after_scheme: str) -> str:
    """Rewrite the two URL forms that other clients accept, and in which libpq would misplace a password."""
    # A query that follows the host without a slash. libpq would take everything before an @ in it for the user.
    query = re.match(r"([^/?@]*(?:@[^/?]*)?)\?(\w+)=", after_scheme)
    if query and query[2] in _keywords():
        after_scheme = f"{query[1]}/{after_scheme[query.end(1) :]}"
    # An unescaped @ in the user name (as on Azure) or the password. The last one is the one that precedes the host.
    authority, slash, path = after_scheme.partition("/")
    authority = authority.replace("@", "%40", max(authority.count("@") - 1, 0))
    return f"postgresql://{authority}{slash}{path}"
