"""One model call: its context window, retries, failover, hedges, timeouts and bill."""
