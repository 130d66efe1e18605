"""What the built-in plug-ins need besides the public API. Any release may change or remove these names.

`_unstable.pyi` lists them. Each loads on first use, so a plug-in that needs no torch does not import it.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub("osnip_bench", __file__)
