"""Runs the matrix of cells."""
