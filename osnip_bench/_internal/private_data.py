"""The one rule for whose data a command reads.

File modes, what an error may quote, what a page may hold, and the consent to reach another machine all follow from it.
"""

PUBLIC = ("builtin", "builtin-chats", "alpaca", "composite", "public", "paper")
"""The names of the texts that anyone may read. Any file, and any dataset on the Hub, may be the user's own."""


def is_private(*sources: object) -> bool:
    """Tell whether any of these sources of text, as `--data` or `--public-data` names them, is the user's own."""
    return any(not (isinstance(source, str) and source in PUBLIC) for source in sources)
