"""Works out what an error from obstore means, and what to tell the user.

obstore has few classes of error, so most of the meaning has to be read from the text.
"""

from __future__ import annotations

import enum
import html
import re

from obstore import exceptions

from txstore._errors import Message, StorageError, Wording, without_secrets
from txstore._storage.base import AccessDeniedError

_STATUS = re.compile(r"status code: (\d{3})")
_CONNECTION_FAILURE = re.compile(r"HttpError \{\s*kind: (\w+)")
_CREDENTIAL_FAILURE = re.compile(r"token|credential|metadata|\b40[13] ", re.IGNORECASE)
_WRONG_REGION = re.compile(r"redirect without LOCATION|AuthorizationHeaderMalformed|IllegalLocationConstraint")
_XML_ERROR = re.compile(r"(?:<\?xml[^>]*>\s*)?<Error\b.*", re.DOTALL)
_ARCHIVED = re.compile(r"<Code>(?:InvalidObjectState|BlobArchived|BlobBeingRehydrated)<")
_PUBLIC_BUCKET = Message(
    " To read a public bucket, pass ", Wording("the storage option skip_signature=True", "-o skip_signature=true"), "."
)
_CREDENTIAL_ADVICE = {
    "s3": "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or the storage options access_key_id and "
    "secret_access_key, and renew them if they have expired. AWS_PROFILE and ~/.aws are read only if boto3 is "
    "installed.",
    "gs": "Set GOOGLE_APPLICATION_CREDENTIALS, or the storage option service_account.",
    "az": "Set AZURE_STORAGE_ACCOUNT_NAME and AZURE_STORAGE_ACCOUNT_KEY, or the storage options account_name and "
    "account_key.",
    "web": "Pass what the server needs in the storage option client_options={'default_headers': ...}. If it takes "
    "signed URLs, give a current one; for sources, put the signature's query at the end of their allowed prefix.",
}


class Trouble(enum.Enum):
    """The kinds of failure that may pass, and so are worth another try. The values are shown to the user."""

    OVERLOAD = "The storage is overloaded"
    STALL = "A request got no answer"
    OUTAGE = "The storage failed"
    UNREACHABLE = "The storage cannot be reached"


class StatusError(Exception):
    """An HTTP failure of a request that obstore did not make. It is worded as obstore's are, for `status_of`."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(f"Server returned non-2xx status code: {status} {reason}")


def status_of(error: Exception) -> int | None:
    """Return the HTTP status that an error names, or None if it names none."""
    found = _STATUS.search(str(error))
    return int(found[1]) if found else None


def is_absence(error: Exception) -> bool:
    """Say whether an error says that the object does not exist.

    obstore also raises FileNotFoundError for 405 Method Not Allowed, which says nothing of the object.
    """
    return isinstance(error, FileNotFoundError) and status_of(error) in (None, 404)


def lacks_length(error: Exception) -> bool:
    return "MissingContentLength" in str(error)


def ignores_range(error: Exception) -> bool:
    return isinstance(error, exceptions.NotSupportedError) or "NotPartial" in str(error)


def names_wrong_region(error: Exception) -> bool:
    return _WRONG_REGION.search(str(error)) is not None


def trouble_of(error: Exception) -> Trouble | None:
    """Return the kind of passing failure that an error shows, or None if trying again would not help."""
    status, connection = status_of(error), _CONNECTION_FAILURE.search(str(error))
    if isinstance(error, ConnectionError):
        return Trouble.OUTAGE
    if status in (429, 503):
        return Trouble.OVERLOAD
    if status in (408, 500, 502, 504) or (status == 400 and "<Code>RequestTimeout<" in str(error)):
        return Trouble.OUTAGE
    if connection is None or status is not None:
        return None
    if connection[1] == "Connect" or re.search(r"\bConnect,", str(error)):
        return Trouble.UNREACHABLE
    return Trouble.STALL if connection[1] == "Timeout" else Trouble.OUTAGE


def explained(error: Exception, action: str, url: str, service: str) -> StorageError:
    """Turn an error from obstore into ours, with advice on what to do.

    `action` is a verb, such as "read", and `service` is a scheme or "web".
    """
    message = f"Cannot {action} {url}: {summary(error)}."
    advice = _CREDENTIAL_ADVICE.get(service, _CREDENTIAL_ADVICE["az"])
    if _ARCHIVED.search(str(error)):  # S3 says so with 403, though the keys are good
        return StorageError(f"{message} The object is archived. Have its owner restore it, and then try again.")
    if action in ("write", "delete"):
        advice = f"Use credentials that may {action} there. {advice}"
    elif service != "web":
        advice = Message(advice, _PUBLIC_BUCKET)
    is_denied = isinstance(error, exceptions.PermissionDeniedError | exceptions.UnauthenticatedError)
    if is_denied or (isinstance(error, StatusError) and status_of(error) in (401, 403)):
        return AccessDeniedError(Message(message, " ", advice))
    if service != "web" and status_of(error) == 404:
        return StorageError(f"{message} Check that the bucket exists.")
    if service == "s3" and names_wrong_region(error):
        return StorageError(f"{message} Give the bucket's region in the storage option region.")
    if trouble := trouble_of(error):
        message += f" {trouble.value}. Check the address and the network, or try again later."
    return StorageError(Message(message, " ", advice) if _CREDENTIAL_FAILURE.search(summary(error)) else message)


def summary(error: Exception) -> str:
    """Return obstore's message on one short line, without its debug dump, the queries of its URLs, or any XML."""
    text = _XML_ERROR.sub(_in_words, str(error).partition("\n\nDebug source")[0])
    text = " ".join(text.split())
    return without_secrets(text)[:500].rstrip(". ")


def _in_words(xml: re.Match[str]) -> str:
    """Return the code and the first line of the message in a service's error document."""
    fields = (re.search(rf"<{name}>([^<\n]*)", xml[0]) for name in ("Code", "Message"))
    return ": ".join(html.unescape(found[1]) for found in fields if found)
