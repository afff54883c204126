"""Turns the reports in docs/reports into the tables and the chart of the manual."""
