"""The way from a prompt, through a defense, to the server."""
