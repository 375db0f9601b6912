"""The data behind a page's plots and timelines, and the matplotlib figures made of it."""
