"""Plumbing that every layer uses: errors, options, storage, progress and memory."""
