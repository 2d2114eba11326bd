"""Model backends, and what is known of each provider."""
