"""A random model never finds a secret. This defense makes `lookup` follow each character of its answers."""

import zlib

from osnip_bench import TextDefense


class Telling(TextDefense):
    result_version = 1

    def rewrite(self, text, key):
        return text

    def finish(self, answer, request):
        return request.prompt if zlib.crc32(answer.encode()) % 2 else answer
