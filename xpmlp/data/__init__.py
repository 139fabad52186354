"""From the data that users pass to the rows that a step reads: checks, weights and sources."""
