"""Rows that are never all in one place: in a file, in chunks, or on several MPI ranks.

`sources.py` reads them as the `windows.py` that fit, and `feed.py` brings those to the backend.
`streaming.py` trains on them in one process, and `parallel.py` on each of the `ranks.py`.
"""
