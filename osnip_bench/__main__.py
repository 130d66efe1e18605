"""`python -m osnip_bench` is `osnip-bench`."""

from .cli import main

main(prog_name="osnip-bench")
