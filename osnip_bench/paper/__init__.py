"""The tables and figures of the OSNIP paper. Nothing is imported here, as the tables must load without torch."""
