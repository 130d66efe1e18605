"""Text output: for a terminal, and as Markdown, LaTeX and CSV."""
