from ._internal.errors import suggest as suggest
from ._internal.progress import progress_bar as progress_bar
from .data.corpora import ALPACA as ALPACA
from .data.corpora import text_hash as text_hash
from .keys import seeded_generator as seeded_generator
from .model.generation import Frame as Frame
from .scoring.secrets import holds as holds
from .training.batches import with_random_tokens as with_random_tokens
