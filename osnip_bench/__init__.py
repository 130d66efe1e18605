"""Measure what an LLM server still learns through a prompt privacy defense, and what the defense costs.

`__init__.pyi` lists the public API. Each name loads on first use, so importing the package is instant.
"""

import lazy_loader

__version__ = "0.1.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
