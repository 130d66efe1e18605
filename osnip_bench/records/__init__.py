"""The record of a cell, and the folder that holds records."""
