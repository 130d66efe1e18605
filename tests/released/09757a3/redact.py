import json
import re
import sys

for line in sys.stdin:
    print(json.dumps({"text": re.sub(r"\d", "#", json.loads(line)["text"])}), flush=True)
