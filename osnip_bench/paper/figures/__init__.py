"""The figures of the OSNIP paper. `measure` gives a figure's numbers, and `present` draws them."""

PROMPT = "My landlord, Ivo Brandt, wants 900 euros by Friday. What can I do?"
TOKEN = "doctor"
COSINES = "0+0.15+0.3+0.45+0.6+0.8"
