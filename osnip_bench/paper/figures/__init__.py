"""The figures of the OSNIP paper. `measure` gives a figure's numbers, and `present` draws them."""
