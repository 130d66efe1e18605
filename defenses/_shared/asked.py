"""What `command` and `http` are asked: to rewrite the texts of a prompt or conversation, and to restore its answer."""

from abc import abstractmethod
from functools import cached_property
from typing import Any, ClassVar

import jmespath
from pydantic import field_validator

from osnip_bench import Key, PluginError, Request, Turn

from .dialogue import Dialogue
from .sanitizer import LiveSanitizer


class AskedSanitizer(LiveSanitizer):
    """A sanitizer that gets one JSON object for each text, and may offer a way back."""

    who: ClassVar[str]
    """How errors name it."""

    stand_ins: str = "stand_ins"
    """Where a reply may map stand-ins to their values, in JMESPath: an object, or a list of pairs."""

    _has_way_back: bool = False
    """Whether any text so far could have its answer restored."""

    @field_validator("stand_ins")
    @classmethod
    def _require_expression(cls, expression: str) -> str:
        try:
            jmespath.compile(expression)
        except jmespath.exceptions.JMESPathError:
            raise ValueError("it is no JMESPath expression") from None
        return expression

    @abstractmethod
    def ask(self, text: str, position: str, dialogue: Dialogue) -> Any:
        """Return the reply to a text that is to be rewritten."""

    @abstractmethod
    def restores(self, dialogue: Dialogue) -> bool:
        """Say whether the sanitizer itself restores the answer."""

    @abstractmethod
    def restore(self, answer: str, dialogue: Dialogue) -> str:
        """Have the sanitizer restore an answer."""

    def question(self, text: str, position: str, dialogue: Dialogue) -> dict[str, Any]:
        told = {"position": position, "conversation": dialogue.id} if dialogue.is_conversation else {}
        return self._beside(text, told)

    def restoring_question(self, answer: str, dialogue: Dialogue) -> dict[str, Any]:
        told = {"conversation": dialogue.id} if dialogue.is_conversation else {}
        return self._beside(answer, told | {"restore": dialogue.state})

    def rewrite(self, text: str, key: Key) -> str:
        sent = self._rewrite(text, "user", dialogue := Dialogue(is_conversation=False))
        if dialogue.values or self.restores(dialogue):
            self._prompts[text, sent] = dialogue
        return sent

    def rewrite_turn(self, text: str, key: Key, turn: Turn) -> str:
        if "dialogue" not in turn.state:
            turn.state["dialogue"] = Dialogue(is_conversation=True)
        return self._rewrite(text, turn.position, turn.state["dialogue"])

    def finishes(self) -> bool:
        return self._has_way_back

    def finish(self, answer: str, request: Request) -> str:
        """Put the values back, if the sanitizer gave a way back for this prompt or conversation."""
        if request.turn:
            dialogue = request.turn.state.get("dialogue")
        else:
            dialogue = request.rewrite and self._prompts.get((request.rewrite.original, request.rewrite.text))
        if not dialogue or dialogue.reply is None or not answer.strip():
            return answer
        if not self.restores(dialogue):
            return dialogue.restored(answer)
        restored = self.restore(answer, dialogue)
        if not dialogue.only_restores(answer, restored):
            raise PluginError(
                f"{self.who} was asked to restore an answer, and changed words that are no stand-ins of its prompt or "
                "conversation. It must leave the rest of the answer as it is."
            )
        return restored

    @cached_property
    def _prompts(self) -> dict[tuple[str, str], Dialogue]:
        """The way back of each plain prompt that has one. `forget` keeps it, as a rewrite may be answered later."""
        return {}

    def _beside(self, text: str, fields: dict[str, Any]) -> dict[str, Any]:
        fields.pop(self.input.partition(".")[0], None)
        return self.asked(text, fields)

    def _rewrite(self, text: str, position: str, dialogue: Dialogue) -> str:
        if not text.strip():
            return text
        reply = self.ask(text, position, dialogue)
        sent = self.rewrite_in(reply, self.who)
        dialogue.note(text, sent, self._stand_ins_in(reply))
        dialogue.reply = reply
        if isinstance(reply, dict) and (state := reply.get("restore")) is not None and state is not False:
            dialogue.state = state
        self._has_way_back |= bool(dialogue.values) or self.restores(dialogue)
        return sent

    def _stand_ins_in(self, reply: Any) -> list[tuple[str, str]]:
        try:
            found = jmespath.search(self.stand_ins, reply) or {}
        except jmespath.exceptions.JMESPathError:  # whose words quote the reply
            found = None
        pairs = [list(pair) for pair in found.items()] if isinstance(found, dict) else found
        if not isinstance(pairs, list) or not all(
            isinstance(pair, list) and list(map(type, pair)) == [str, str] for pair in pairs
        ):
            raise PluginError(
                f"{self.who} answered with no map of texts in '{self.stand_ins}'. It takes an object from each "
                "stand-in to its value, or a list of such pairs. Name its place with stand_ins=."
            )
        return [(stand_in, value) for stand_in, value in pairs]
