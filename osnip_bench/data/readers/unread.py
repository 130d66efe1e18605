"""Find what a row or a conversation sends beside the text that is read as prompts."""

from collections.abc import Collection, Sequence

from .chats import ROLES, Message, is_part_of_request, speaker_in
from .doubts import Doubts
from .mark_fields import has_marks
from .paths import Fields

_TAKE_IN = f"--roles {','.join(ROLES)} scores them too, and --roles user says that only the user's turns count."


def doubt_messages(doubts: Doubts, place: str, messages: Sequence[Message], roles: Collection[str] | None) -> None:
    """Note what is not scored of one conversation. Roles that the user left out with --roles are no doubt."""
    for message in messages:
        if message.role in (roles or ["user"]):
            if message.has_unread_part:
                cause = "Messages with a part that is not scored, such as an image, a file or a tool call"
                remedy = "Write it as a text part, or pass --accept unread-text if it holds nothing private."
                doubts.add("unread-text", place, cause, remedy)
        elif roles is None and message.role not in ROLES:
            remedy = "Name every role that is sent with --roles."
            doubts.add("unread-text", place, "Messages of an unknown role, which are not scored", remedy)
        elif roles is None and (has_marks(message.fields) or not message.is_blank or message.has_unread_part):
            cause = "System, tool and assistant messages, which the server sees too but are not scored"
            doubts.add("unread-text", place, cause, _TAKE_IN)
            if has_marks(message.fields):
                doubts.add("unread-text", place, "Those of them that mark secrets", "Add their role to --roles.")


def doubt_row(doubts: Doubts, place: str, fields: Fields, is_column_chosen: bool) -> None:
    """Note what shows that a row with a plain prompt is not the user's, or not all that was sent."""
    if speaker_in(fields) not in (None, "user"):
        cause = "Rows of the model, the system or a tool, which are scored as the user's prompts"
        remedy = "Remove them, or pass --accept mixed-roles if the defense is meant to protect them too."
        doubts.add("mixed-roles", place, cause, remedy)
    if not is_column_chosen and any(is_part_of_request(name, value) for name, value in fields.items()):
        cause = "Rows with a system prompt, a conversation or an attachment beside the prompt, which is not scored"
        doubts.add("unread-text", place, cause, "Name the one column to score with --column.")
