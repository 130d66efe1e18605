"""`--executor ray`: cells, and shards of a cell, on the workers of a Ray cluster."""
