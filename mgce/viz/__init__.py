"""Plots, as pure functions that return a figure, and the widget that goes over them."""
