"""A sanitizer for the defense `command`, which keeps its stand-ins through a conversation and puts the values back."""

import json
import re
import sys

PRIVATE = re.compile(r"<ID_\d+>|[\w.+-]+@[\w-]+(?:\.[\w-]+)+|\d[\d -]{3,}\d")
conversations = {}


def hide(text, names):
    return PRIVATE.sub(lambda found: names.setdefault(found[0], f"<ID_{len(names) + 1}>"), text)


def restore(answer, names):
    values = {name: value for value, name in names.items()}
    return re.sub(r"<ID_\d+>", lambda found: values.get(found[0], found[0]), answer)


for line in sys.stdin:
    request = json.loads(line)
    if "restore" in request:
        reply = {"text": restore(request["text"], request["restore"])}
    else:
        names = conversations.setdefault(request["conversation"], {}) if "conversation" in request else {}
        reply = {"text": hide(request["text"], names), "restore": names}
    print(json.dumps(reply), flush=True)
