"""Find what a row or a conversation sends, or marks, beside the text that is read as prompts."""

from collections.abc import Collection, Sequence

from .chats import ROLES, Message, is_part_of_request, speaker_in
from .doubts import Doubts
from .mark_fields import holds_marks, looks_like_marks
from .source import PromptFile, RawPrompt

_TAKE_IN = f"--roles {','.join(ROLES)} scores them too, and --roles user says that only the user's turns count."


def doubt_messages(
    doubts: Doubts, place: str, messages: Sequence[Message], chosen: Collection[str], is_default: bool
) -> None:
    """Note what is not scored of one conversation. Roles that the user left out with --roles are no doubt."""
    for message in messages:
        if message.role in chosen:
            if message.has_unread_part:
                cause = "Messages with a part that is not scored, such as an image, a file or a tool call"
                remedy = "Write it as a text part, or pass --accept unread-text if it holds nothing private."
                doubts.add("unread-text", place, cause, remedy)
            if _has_unread_marks(message):
                cause = "Messages with a field that looks like marked secrets, and is not read"
                doubts.add("unread-marks", place, cause, 'Put their marks in the message\'s own "secrets".')
        elif is_default and message.role not in ROLES:
            remedy = "Name every role that is sent with --roles."
            doubts.add("unread-text", place, "Messages of an unknown role, which are not scored", remedy)
        elif is_default and (message.secrets or not message.is_blank or message.has_unread_part):
            cause = "System, tool and assistant messages, which the server sees too but are not scored"
            doubts.add("unread-text", place, cause, _TAKE_IN)
            if message.secrets:
                doubts.add("unread-text", place, "Those of them that mark secrets", "Add their role to --roles.")


def doubt_row(file: PromptFile, raw: RawPrompt) -> None:
    """Note what shows that a row with a plain prompt is not the user's, or not all that was sent."""
    if speaker_in(raw.fields) not in (None, "user"):
        cause = "Rows of the model, the system or a tool, which are scored as the user's prompts"
        remedy = "Remove them, or pass --accept mixed-roles if the defense is meant to protect them too."
        file.doubts.add("mixed-roles", raw.place, cause, remedy)
    if file.column is None and any(is_part_of_request(name, value) for name, value in raw.fields.items()):
        cause = "Rows with a system prompt, a conversation or an attachment beside the prompt, which is not scored"
        file.doubts.add("unread-text", raw.place, cause, "Name the one column to score with --column.")


def _has_unread_marks(message: Message) -> bool:
    """A tool's result and a call's arguments are data of any shape, so only a mark's customary name counts there."""
    fields = {name: value for name, value in message.fields.items() if name != "secrets"}
    if message.role in ("tool", "assistant"):
        return any(holds_marks(name, value) and value for name, value in fields.items())
    return any(
        looks_like_marks(name, value, message.content)
        for name, value in fields.items()
        if not (isinstance(value, str) and value == message.content)
    )
