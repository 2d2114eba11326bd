"""One run from its request to its result, with the streamed and the synchronous way in."""
