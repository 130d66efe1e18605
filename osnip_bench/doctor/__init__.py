"""Examines an installation. Each module imports what it examines inside its functions, as that may be broken."""
