"""Spans, and what follows from them: cost, timing, the critical path and traces."""
