"""The one consent that a user's text needs to leave this machine, whatever the route."""

from ipaddress import ip_address
from urllib.parse import urlsplit

from .errors import InputError

FORWARDING = "Loopback counts as this machine, but a gateway, a tunnel or a cloud model there sends the text on."


def is_loopback(address: str) -> bool:
    """Judge a URL or HOST:PORT by its text. No name is resolved, as it could resolve differently for the request."""
    try:
        host = urlsplit(address if "://" in address else f"//{address}").hostname or ""
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def refusal(sender: str, receiver: str) -> InputError:
    """Make the error for a route to another machine that the user has not allowed."""
    return InputError(
        f"{sender} would send your own text unprotected to {receiver}. None of it was sent there. If it may be read "
        "there, give --allow-cleartext (in Python, allow_cleartext=True)."
    )
