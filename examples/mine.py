"""A sanitizer for the defense `command`, which keeps its stand-ins through a conversation and puts the values back."""

import json
import re
import sys

# Models change a stand-in's case and drop its brackets. One that the user typed is hidden like a value.
STAND_IN = re.compile(r"(?i)<ID_(\d+)>|\bID_(\d+)\b")
PRIVATE = re.compile(STAND_IN.pattern + r"|[\w.+-]+@[\w-]+(?:\.[\w-]+)+|\d[\d -]{3,}\d")
conversations = {}


def hide(text, names):
    return PRIVATE.sub(lambda found: names.setdefault(found[0], f"<ID_{len(names) + 1}>"), text)


def restore(answer, names):
    values = {name: value for value, name in names.items()}
    return STAND_IN.sub(lambda found: values.get(f"<ID_{found[1] or found[2]}>", found[0]), answer)


for line in sys.stdin:
    request = json.loads(line)
    if "restore" in request:
        reply = {"text": restore(request["text"], request["restore"])}
    else:
        names = conversations.setdefault(request["conversation"], {}) if "conversation" in request else {}
        reply = {"text": hide(request["text"], names), "restore": names}
    print(json.dumps(reply), flush=True)
