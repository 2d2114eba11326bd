"""The model pool, and what calls to it share: rate limits, health and spending."""
