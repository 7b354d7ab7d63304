"""Plots, and the page that holds them. Figures come in as arguments; nothing is searched here."""
