"""Offline HTML reports: of a training, and of the plant loop's journal."""
